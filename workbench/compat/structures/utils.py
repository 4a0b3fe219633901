"""Converting a list of tensors to the padded and the packed layout, and back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.mesh.tensors import concat
from workbench.mesh.topology import Segments


def list_to_padded(
    x: Sequence[Tensor],
    pad_size: Sequence[int] | None = None,
    pad_value: float = 0.0,
    equisized: bool = False,
) -> Tensor:
    """N tensors as one (N, ...), with every dimension padded at its end.

    Args:
        x: Tensors that have the same number of dimensions. An empty one may have the shape (0,).
        pad_size: The padded size of each dimension. By default it is the largest among the tensors.
        pad_value: What the padding holds.
        equisized: The tensors all have one shape, and are only stacked.

    Example:
        >>> list_to_padded([torch.ones(2), torch.ones(1)])
        tensor([[1., 1.],
                [1., 0.]])
    """
    _check_list("list_to_padded", x)
    if equisized:
        return concat([item[None] for item in x])
    ndim = max(item.ndim for item in x)
    items = [item.reshape([0] * ndim) if item.shape == (0,) else item for item in x]
    if any(item.ndim != ndim for item in items):
        raise ValueError("list_to_padded: all tensors in x must have the same number of dimensions.")
    shapes = [item.shape for item in items if len(item)] or [item.shape for item in items]
    largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
    shape = largest if pad_size is None else list(pad_size)
    if len(shape) != ndim or any(size < least for size, least in zip(shape, largest, strict=True)):
        raise ValueError(f"list_to_padded: pad_size must be at least {tuple(largest)}, not {pad_size}.")
    padded = []
    for item in items:
        widths = [width for i in reversed(range(ndim)) for width in (0, shape[i] - item.shape[i])]
        padded.append(torch.nn.functional.pad(item, widths, value=pad_value)[None].to(x[0].dtype))
    return concat(padded)


def padded_to_list(
    x: Tensor, split_size: Sequence[int] | Sequence[Sequence[int]] | None = None
) -> list[Tensor]:
    """The items of x (N, ...). `split_size` gives each one's length, or its size in every dimension."""
    items = list(x.unbind())
    if split_size is None:
        return items
    if len(split_size) != len(items):
        raise ValueError(f"padded_to_list: x has {len(items)} items, but split_size has {len(split_size)}.")
    shapes = [size if isinstance(size, Sequence) else [size] for size in split_size]
    return [item[tuple(slice(size) for size in shape)] for item, shape in zip(items, shapes, strict=True)]


def list_to_packed(x: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The rows (T, ...) end to end, each item's length (N,) and first row (N,), and each row's item (T,)."""
    _check_list("list_to_packed", x)
    items = Segments.from_counts([len(item) for item in x], x[0].device)
    return concat(x), items.offsets.diff(), items.offsets[:-1], items.item_ids


def packed_to_list(x: Tensor, split_size: list[int] | int) -> tuple[Tensor, ...]:
    """The items of x (T, ...), from their lengths or from one length for all."""
    return x.split(split_size)


def _check_list(function: str, x: Sequence[Tensor]) -> None:
    if len(x) == 0 or not all(isinstance(item, Tensor) and item.ndim for item in x):
        raise ValueError(f"{function}: x must be a list of one or more tensors that have rows.")
