"""Gathering and scattering rows in plain torch, with repeatable derivatives that use little memory."""

from math import prod

import torch
from torch import Tensor

from workbench.dispatch.batching import broadcast_shapes
from workbench.dispatch.memory import check_memory
from workbench.dispatch.modes import is_concrete, is_tracing
from workbench.torch_internals import is_transform_active


def take_rows(values: Tensor, idx: Tensor) -> Tensor:
    """Rows (..., M, C) of `values` (..., P, C) at `idx` (..., M), which must be in range.

    If P is 0, index 0 gives a row of zeros. The batch dimensions broadcast without copying `values`, in the
    backward pass as well.
    """
    if values.shape[-2] == 0:
        values = torch.nn.functional.pad(values, (0, 0, 0, 1))
    width = values.shape[-1]
    # Not `flatten`, which autograd cannot apply to a batch of gradients.
    flat = values if values.ndim == 2 else values.reshape(prod(values.shape[:-1]), width)
    idx = flat_row_indices(values, idx)
    if not is_tracing():
        check_memory(
            idx.numel() * width * flat.element_size(), flat.device, f"Values of shape {(*idx.shape, width)}"
        )
    if is_transform_active():
        return flat[idx]  # Under vmap, index_select's gradient has a copy of `values` for every item.
    return flat.index_select(0, idx.flatten()).view(*idx.shape, width)


def flat_row_indices(values: Tensor, idx: Tensor) -> Tensor:
    """Where the rows `idx` (..., M) of `values` (..., P, C) lie in `values.flatten(0, -2)`."""
    *batch, count, _ = values.shape
    if not batch:
        return idx
    return idx + torch.arange(prod(batch), device=idx.device).view(*batch, 1) * count


def take_rows_or_zero(values: Tensor, idx: Tensor) -> Tensor:
    """As `take_rows`, with zeros and no gradient at negative indices."""
    if is_concrete(idx) and idx.is_cpu and idx.numel() and idx.min() >= 0:
        return take_rows(values, idx)
    return torch.where(idx[..., None] >= 0, take_rows(values, idx.clamp(min=0)), values.new_zeros(()))


def scatter_sum(values: Tensor, idx: Tensor, size: int) -> Tensor:
    """(..., size) sums of `values` (..., M) by their `idx` (..., M), which are in range."""
    batch = broadcast_shapes(values.shape[:-1], idx.shape[:-1])
    idx, values = (x if x.shape[:-1] == batch else x.expand(*batch, -1) for x in (idx, values))
    return values.new_zeros((*batch, size)).scatter_add(-1, idx, values)


def sum_by_edge(values: Tensor, face_edges: Tensor, num_edges: int) -> Tensor:
    """(..., E) sums of `values` (..., F, 3) by the edge (F, 3) along each side of each face, or -1."""
    # Sides that are no edge fall into a spare first slot.
    return scatter_sum(values.flatten(-2), face_edges.flatten() + 1, num_edges + 1).narrow(-1, 1, num_edges)
