"""The arguments, indexing and arithmetic that the two containers have in common."""

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import check_tensor
from workbench.compat._rows import as_exact_floats
from workbench.mesh.topology import Segments
from workbench.ops.options import as_count


def as_tensor_list(function: str, name: str, values: Any, width: int | str) -> list[Tensor]:
    """The items (rows, width) of a list or of a padded tensor. An empty item may have any shape.

    A `width` that is a letter allows any one width. `function` and `name` are for error messages.
    """
    if isinstance(values, Tensor):
        check_tensor(function, name, values, "N", "rows", width)
        return list(values.unbind())
    if not isinstance(values, list | tuple):
        raise ValueError(
            f"{function}: {name} must be a list of tensors or a padded tensor, not {type(values).__name__}."
        )
    if isinstance(width, str):
        width = next((x.shape[1] for x in values if isinstance(x, Tensor) and x.ndim == 2 and len(x)), 0)
    items = []
    for i, item in enumerate(values):
        if isinstance(item, Tensor) and item.shape[:1] == (0,) and item.shape != (0, width):
            item = item.reshape(0, width)
        check_tensor(function, f"{name}[{i}]", item, "rows", width or "C")
        items.append(item)
    return items


def offset_rows(function: str, rows: Tensor, offsets: Tensor) -> Tensor:
    """Rows (T, 3) moved by (T, 3), or all by (3,)."""
    if getattr(offsets, "shape", None) != (3,):
        check_tensor(function, "the offsets", offsets, rows.shape[-2], 3)
    if rows.is_floating_point() != offsets.is_floating_point():
        rows, offsets = as_exact_floats(rows), as_exact_floats(offsets)
    return rows + offsets


def scale_rows(function: str, rows: Tensor, segments: Segments, scale: float | Tensor) -> Tensor:
    """Rows (T, 3) times one number, or times (N,) or (N, 3) for each item."""
    if isinstance(scale, Tensor) and scale.ndim:
        size = len(segments.counts)
        if scale.shape not in ((size,), (size, 1), (size, 3)):
            check_tensor(function, "scale", scale, size)
        scale = scale.to(rows.device)[segments.item_ids]
        scale = scale[:, None] if scale.ndim == 1 else scale
    is_integer = not scale.is_floating_point() if isinstance(scale, Tensor) else isinstance(scale, int)
    return (rows if is_integer else as_exact_floats(rows)) * scale


def bounding_boxes(items: list[Tensor]) -> Tensor:
    """(N, 3, 2) the minimum and the maximum of each item's coordinates."""
    if empty := [i for i, rows in enumerate(items) if len(rows) == 0]:
        raise ValueError(f"get_bounding_boxes: item {empty[0]} is empty, so it has no box.")
    boxes = [torch.stack([rows.min(0).values, rows.max(0).values], -1) for rows in items]
    return torch.stack(boxes) if boxes else torch.empty(0, 3, 2)


def split_slices(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of these lengths."""
    ends = accumulate((as_count("split", "each of split_sizes", size, 0) for size in sizes), initial=0)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def item_indices(index: Any, size: int) -> list[int]:
    """The items that an integer, a slice, a list of integers or a mask picks from a batch."""
    if isinstance(index, slice):
        return list(range(size)[index])
    index = index.tolist() if hasattr(index, "tolist") else index
    indices = index if isinstance(index, list) else [index]
    if indices and all(isinstance(flag, bool) for flag in indices):
        if len(indices) != size:
            raise IndexError(f"A mask of {len(indices)} does not fit a batch of {size}.")
        return [i for i, flag in enumerate(indices) if flag]
    for item in indices:
        if not hasattr(item, "__index__") or not -size <= item < size:
            raise IndexError(f"There is no item {item!r} in a batch of {size}.")
    return [operator.index(item) % size for item in indices]
