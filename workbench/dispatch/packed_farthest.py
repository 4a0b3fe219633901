"""Farthest-point sampling within each item of a packed batch, as an operator without derivatives."""

import math
from typing import Any

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch import kernels
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.neighbors import scale_for_farthest
from workbench.dispatch.scaling import to_safe_scale
from workbench.problems import geometry_error

_RATIO_TOLERANCE = 1e-12  # 0.1 * 30 is just above 3 in floating point, and must not round up to 4.
_MIN_GROUP_SIZE = 64


def count_for_ratio(size: int, ratio: float) -> int:
    """`ratio` of `size`, rounded up."""
    return math.ceil(size * (ratio * (1 - _RATIO_TOLERANCE)))


def counts_for_ratio(sizes: Tensor, ratio: float) -> Tensor:
    """`count_for_ratio` for each of the `sizes`."""
    return (sizes.to(widest_float(sizes.device)) * (ratio * (1 - _RATIO_TOLERANCE))).ceil().long()


def _empty_picks(points: Tensor, *_: Any) -> Tensor:
    return points.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@custom_op(
    "farthest_packed(Tensor points, Tensor? valid, Tensor item_ids, Tensor start, SymInt n, float ratio)"
    " -> Tensor",
    fake=_empty_picks,
    core_dims=(2, 1, 1, 1),
    capturable=False,
)
def farthest_packed(
    points: Tensor, valid: Tensor | None, item_ids: Tensor, start: Tensor, n: int, ratio: float
) -> Tensor:
    """The rows of `points` (P, D) that are picked, item after item. This synchronizes.

    Args:
        valid: (P,) the points to consider; None for all.
        item_ids: (P,) sorted.
        start: The first pick, counted within its item: a scalar, or one for each item number. Where that
            point is not valid, the item's first valid one takes its place.
        n: The most picks from one item.
        ratio: The most picks as a share of the item's valid points, rounded up.
    """
    if len(points) == 0:
        return item_ids.new_empty(0)
    ids, sizes = torch.stack(item_ids.unique_consecutive(return_counts=True)).cpu()
    offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    start, num_valid = _start_of_each(start.cpu(), ids, sizes), sizes
    if valid is not None:
        start, num_valid = _valid_starts(start, valid.cpu(), offsets)
    counts = counts_for_ratio(num_valid, ratio).clamp(max=n)
    if not counts.any():
        return item_ids.new_empty(0)
    # The route of the largest item, alone.
    largest = points[:1].expand(1, int(sizes.max()), -1)
    route = kernels.farthest_points.route(largest, None, start[:1], int(counts.max()))
    if route in ("cpu", "host"):
        pick = kernels.farthest_points.module(route).farthest_packed
        host_points = scale_for_farthest(points.cpu(), item_ids.cpu())
        return pick(host_points, None if valid is None else valid.cpu(), offsets, start, counts).to(
            points.device
        )
    return _pick_in_groups(to_safe_scale(points, item_ids), valid, offsets, start, counts)


def _start_of_each(start: Tensor, ids: Tensor, sizes: Tensor) -> Tensor:
    """`start` for each of the items `ids` that have points, checked against their `sizes`."""
    if start.ndim and len(start) <= ids.max():
        raise ValueError(
            f"farthest_points: start has {len(start)} indices, but batch has an item {int(ids.max())}. "
            "Give one index, or one for each item."
        )
    start = start[ids.clamp(min=0)] if start.ndim else start.repeat(len(ids))
    is_outside = (start < 0) | (start >= sizes)
    if is_outside.any():
        raise geometry_error(is_outside, None, ids, "farthest_points", "packed_start", "start", 0)
    return start


def _valid_starts(start: Tensor, valid: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Each item's `start` if that is valid and else its first valid point, and its number of valid points."""
    totals = valid.cumsum(0)
    earlier = torch.nn.functional.pad(totals, (1, 0))[offsets]
    first_valid = torch.searchsorted(totals, earlier[:-1] + 1) - offsets[:-1]
    return torch.where(valid[offsets[:-1] + start], start, first_valid), earlier.diff()


def _pick_in_groups(
    points: Tensor, valid: Tensor | None, offsets: Tensor, start: Tensor, counts: Tensor
) -> Tensor:
    """The picks by the kernel for items of one size. Those within a factor of two share a call.

    A GPU works on the items of a call side by side, so it waits for the largest of them anyway.
    """
    device, sizes = points.device, offsets.diff()
    groups = sizes.clamp(min=_MIN_GROUP_SIZE).double().log2().ceil()
    layout = torch.stack([offsets[:-1], sizes, start, counts, counts.cumsum(0) - counts])
    total = int(counts.sum())
    picks = torch.empty(total + 1, dtype=torch.int64, device=device)  # The last takes what is left over.
    for group in groups[counts > 0].unique():
        members = layout[:, (groups == group) & (counts > 0)]
        _, width, _, n, _ = members.amax(1).tolist()
        first_row, size, first_pick, count, first_slot = members.to(device)[..., None]
        columns, steps = torch.arange(width, device=device), torch.arange(n, device=device)
        is_used = columns < size
        rows = (first_row + columns) * is_used
        is_used = is_used if valid is None else is_used & valid[rows]
        picked = kernels.farthest_points(points[rows], is_used, first_pick[:, 0], n)
        picks[torch.where(steps < count, first_slot + steps, total)] = picked + first_row
    return picks[:total]
