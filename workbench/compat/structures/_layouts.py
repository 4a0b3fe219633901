"""Packed rows (T, C) from and to PyTorch3D's other two layouts, without a copy wherever that can be."""

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from workbench.compat._arguments import check_tensor
from workbench.mesh.tensors import as_floats, joined
from workbench.mesh.topology import Segments
from workbench.ops.cloud import packed_to_padded
from workbench.ops.options import as_count


def as_items(owner: str, name: str, given: Any, width: int | str) -> list[Tensor]:
    """The items (rows, width) of a list or of a padded tensor. An empty one may have any shape."""
    if isinstance(given, Tensor):
        check_tensor(owner, name, given, "N", "rows", width)
        return list(given.unbind())
    if not isinstance(given, list | tuple):
        raise ValueError(
            f"{owner}: {name} must be a list of tensors or a padded tensor, not {type(given).__name__}."
        )
    if isinstance(width, str):
        width = next((x.shape[1] for x in given if isinstance(x, Tensor) and x.ndim == 2 and len(x)), 0)
    items = []
    for i, item in enumerate(given):
        if isinstance(item, Tensor) and item.shape[:1] == (0,):
            item = item.reshape(0, width)
        check_tensor(owner, f"{name}[{i}]", item, "rows", width or "C")
        items.append(item)
    return items


def packed(given: Tensor | Sequence[Tensor], items: list[Tensor]) -> Tensor:
    """The rows of `items`, which came from `given`."""
    if isinstance(given, Tensor):
        return given.flatten(0, 1)
    if any(item.is_floating_point() for item in items):
        items = [_floats(item) for item in items]
    return items[0] if len(items) == 1 else joined(items) if items else torch.empty(0, 3)


def listed(rows: Tensor, counts: Sequence[int]) -> list[Tensor]:
    return [rows] if len(counts) == 1 else list(rows.split(list(counts), -2)) if counts else []


def padded(rows: Tensor, counts: Sequence[int]) -> Tensor:
    """(N, longest, C), padded with zeros."""
    longest = max([0, *counts])
    if sum(counts) == longest * len(counts):
        return rows.unflatten(-2, (len(counts), longest))
    return packed_to_padded(rows, Segments.of(counts, rows.device))


def unpadded(values: Tensor, counts: Sequence[int]) -> Tensor:
    """The packed rows of `values` (N, longest, C)."""
    if sum(counts) == values.shape[0] * values.shape[1]:
        return values.flatten(0, 1)
    return joined([rows[:count] for rows, count in zip(values.unbind(), counts, strict=True)])


def offset_rows(function: str, rows: Tensor, offsets: Tensor) -> Tensor:
    """Rows (T, 3) moved by (T, 3), or all by (3,)."""
    if getattr(offsets, "shape", None) != (3,):
        check_tensor(function, "the offsets", offsets, rows.shape[-2], 3)
    if rows.is_floating_point() != offsets.is_floating_point():
        rows, offsets = _floats(rows), _floats(offsets)
    return rows + offsets


def scaled_rows(function: str, rows: Tensor, items: Segments, scale: float | Tensor) -> Tensor:
    """Rows (T, 3) times one number, or times (N,) or (N, 3) for each item."""
    if isinstance(scale, Tensor) and scale.ndim:
        size = len(items.counts)
        if scale.shape not in ((size,), (size, 1), (size, 3)):
            check_tensor(function, "scale", scale, size)
        scale = scale.to(rows.device)[items.owners]
        scale = scale[:, None] if scale.ndim == 1 else scale
    is_whole = not scale.is_floating_point() if isinstance(scale, Tensor) else isinstance(scale, int)
    return (rows if is_whole else _floats(rows)) * scale


def bounding_boxes(items: list[Tensor]) -> Tensor:
    """(N, 3, 2) the least and the greatest of each item's coordinates."""
    if empty := [i for i, rows in enumerate(items) if len(rows) == 0]:
        raise ValueError(f"get_bounding_boxes: item {empty[0]} is empty, so it has no box.")
    boxes = [torch.stack([rows.min(0).values, rows.max(0).values], -1) for rows in items]
    return torch.stack(boxes) if boxes else torch.empty(0, 3, 2)


def slices(sizes: Sequence[int]) -> list[slice]:
    """Runs of these lengths, one after another."""
    ends = accumulate((as_count("split", "each of split_sizes", size, 0) for size in sizes), initial=0)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def chosen(index: Any, size: int) -> list[int]:
    """The items that an integer, a slice, a list of integers or a mask picks from a batch."""
    if isinstance(index, slice):
        return list(range(size)[index])
    index = index.tolist() if hasattr(index, "tolist") else index
    wanted = index if isinstance(index, list) else [index]
    if wanted and all(isinstance(flag, bool) for flag in wanted):
        if len(wanted) != size:
            raise IndexError(f"A mask of {len(wanted)} does not fit a batch of {size}.")
        return [i for i, flag in enumerate(wanted) if flag]
    for item in wanted:
        if not hasattr(item, "__index__") or not -size <= item < size:
            raise IndexError(f"There is no item {item!r} in a batch of {size}.")
    return [operator.index(item) % size for item in wanted]


def _floats(rows: Tensor) -> Tensor:
    """Beside float32, torch's own promotion would round large integers."""
    return rows if rows.dtype == torch.bool else as_floats(rows, "rows")
