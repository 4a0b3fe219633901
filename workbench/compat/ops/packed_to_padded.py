"""Between the packed and the padded layout, for items that are given by their first rows."""

from math import prod

import torch
from torch import Tensor

from workbench.compat._arguments import segments_from_first_rows
from workbench.dispatch.eager_only import outside_graphs
from workbench.dispatch.memory import check_memory
from workbench.mesh.topology import Segments
from workbench.ops.options import as_count


@outside_graphs
def packed_to_padded(inputs: Tensor, first_idxs: Tensor, max_size: int) -> Tensor:
    """Packed rows (T, ...) as (N, max_size, ...), padded with zeros. `first_idxs` (N,) starts each item.

    Example:
        >>> packed_to_padded(torch.tensor([1.0, 2, 3]), torch.tensor([0, 2]), 2)
        tensor([[1., 2.],
                [3., 0.]])
    """
    name = "packed_to_padded"
    if not isinstance(inputs, Tensor) or inputs.ndim == 0:
        raise ValueError(f"{name}: inputs must be a tensor of shape (T, ...).")
    items = segments_from_first_rows(name, "first_idxs", first_idxs, len(inputs), inputs.device)
    shape = len(items.counts), as_count(name, "max_size", max_size, 0), *inputs.shape[1:]
    check_memory(prod(shape) * inputs.element_size(), inputs.device, f"{name}: a result of shape {shape}")
    return inputs.new_zeros(shape).index_put(_places(name, items, shape[1]), inputs)


@outside_graphs
def padded_to_packed(inputs: Tensor, first_idxs: Tensor, num_inputs: int, max_size_dim: int = 1) -> Tensor:
    """The inverse of `packed_to_padded`: (num_inputs, ...) from `inputs` (N, max_size, ...).

    `max_size_dim` is the dimension of `inputs` that is padded.
    """
    name = "padded_to_packed"
    if not isinstance(inputs, Tensor) or inputs.ndim < 2:
        raise ValueError(f"{name}: inputs must be a tensor of shape (N, max_size, ...).")
    inputs, num_inputs = inputs.movedim(max_size_dim, 1), as_count(name, "num_inputs", num_inputs, 0)
    items = segments_from_first_rows(name, "first_idxs", first_idxs, num_inputs, inputs.device)
    if len(items.counts) != len(inputs):
        raise ValueError(f"{name}: inputs has {len(inputs)} items, but first_idxs has {len(items.counts)}.")
    return inputs[_places(name, items, inputs.shape[1])]


def _places(function: str, items: Segments, max_size: int) -> tuple[Tensor, Tensor]:
    """The item of each packed row, and its row within that item."""
    if (longest := max([0, *items.counts])) > max_size:
        raise ValueError(f"{function}: an item has {longest} rows, but the padded size is {max_size}.")
    rows = torch.arange(len(items.item_ids), device=items.item_ids.device)
    return items.item_ids, rows - items.offsets[items.item_ids]
