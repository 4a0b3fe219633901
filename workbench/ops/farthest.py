"""Farthest-point sampling."""

from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch import neighbors
from workbench.dispatch.eager_only import refuse_vmap
from workbench.dispatch.modes import is_concrete, is_tracing
from workbench.dispatch.packed_farthest import count_for_ratio, counts_for_ratio, farthest_packed
from workbench.dispatch.scaling import to_safe_scale
from workbench.mesh.tensors import TensorLike, as_indices
from workbench.ops.cloud import (
    Cloud,
    PointsArg,
    PointsLike,
    as_points,
    broadcasts_to,
    to_compute_dtype,
    unpack_pyg,
    validate_points,
)
from workbench.ops.guard import NanGuard
from workbench.ops.options import NanPolicy, as_count, as_number


def farthest_points(
    points: PointsLike,
    n: int | None = None,
    *,
    ratio: float | None = None,
    start: int | TensorLike = 0,
    lengths: TensorLike | None = None,
    batch: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Indices (..., n) of points that spread out: each is the farthest from all those before it.

    Exact, with ties going to the lower index. No index repeats, even among copies of one point, and -1
    follows the last point. `wb.gather(points, idx, batch_dims=idx.ndim - 1)` gives the points themselves.
    For a MeshBatch, indices count within their item, so give `gather` the batch, and not its packed `verts`.

    With `batch`, the result is one vector of packed rows, item after item, so that `points[idx]` and
    `batch[idx]` are the smaller batch. It has no -1: an item gives at most the points that it has.

    Args:
        points: (..., P, D).
        n: How many points to pick from each item. Give either this or `ratio`.
        ratio: The share of each item's points to pick, from 0 to 1. It is rounded up.
        start: The first index, or one for each batch item. It counts within the item.
        lengths: (...) how many of each item's points are real.
        batch: (P,) for clouds that are packed end to end, the item of each point, in ascending order.
        nan_policy: "omit" skips non-finite points, and replaces such a `start` by the first finite one.
            "propagate" gives -1 throughout an item that has any, or with `batch` picks nothing from it.

    Example:
        >>> wb.farthest_points([[0.0], [1.0], [2.0], [10.0]], 3, start=2)
        tensor([2, 3, 0])
        >>> wb.farthest_points([[0.0], [1.0], [5.0], [2.0], [7.0]], ratio=0.5, batch=[0, 0, 0, 1, 1])
        tensor([0, 2, 3])
    """
    guard = NanGuard("farthest_points", nan_policy)
    if (n is None) == (ratio is None):
        raise TypeError("farthest_points: give either n, a number of points, or ratio, a share of them.")
    share = 1.0 if ratio is None else _as_share(ratio)
    points, batch = unpack_pyg(points, batch)
    points_arg = to_compute_dtype(as_points(guard.function, "points", points, lengths, batch=batch))
    count = points_arg.coords.shape[-2]
    n = count_for_ratio(count, share) if n is None else as_count(guard.function, "n", n, 0)
    if batch is not None:
        return _pick_packed(guard, points_arg, start, n, share)
    with guard.deferred_checks():
        cloud = validate_points(guard, points_arg)
        start_idx = _validate_start(guard, start, cloud, points_arg.lengths)
    coords = cloud.masked_coords().detach()
    # The CPU rescales inside the operator. A device skips that only if the checks found a moderate scale.
    has_safe_scale = cloud.valid is None and is_concrete(coords) and not guard.has_extreme_scale
    if not coords.is_cpu and not has_safe_scale:
        coords = to_safe_scale(coords)
    idx = neighbors.farthest_points(coords, cloud.valid, start_idx, n)
    if ratio is not None and cloud.valid is not None:
        counts = counts_for_ratio(cloud.valid.sum(-1, keepdim=True), share)
        idx = idx.masked_fill(torch.arange(n, device=idx.device) >= counts, -1)
    return guard.finish(idx, 1)


def _as_share(ratio: object) -> float:
    """The ratio as it was meant. float32's 0.1 is above a tenth, and would round 3 points of 30 up to 4."""
    share = as_number("farthest_points", "ratio", ratio, minimum=0)
    if share > 1:
        raise ValueError(f"farthest_points: ratio must be at most 1, not {share}.")
    if isinstance(ratio, Tensor) and ratio.is_floating_point():
        eps = torch.finfo(ratio.dtype).eps
    elif isinstance(ratio, np.floating):
        eps = float(np.finfo(ratio.dtype).eps)
    else:
        return share
    simple_fractions = (float(Fraction(share).limit_denominator(10**digits)) for digits in range(1, 7))
    return next((simple for simple in simple_fractions if abs(simple - share) <= share * eps / 2), share)


def _pick_packed(guard: NanGuard, points: PointsArg, start: int | TensorLike, n: int, ratio: float) -> Tensor:
    start_idx = as_indices(start, "farthest_points: start", points.coords.device)
    if points.coords.ndim != 2 or start_idx.ndim > 1:
        raise ValueError(
            "farthest_points: with batch, points must have shape (P, D), and start must be one index or one "
            f"for each item. Their shapes are {tuple(points.coords.shape)} and {tuple(start_idx.shape)}."
        )
    with guard.deferred_checks():
        cloud = validate_points(guard, points)
    assert cloud.item_ids is not None
    coords = cloud.masked_coords().detach()
    refuse_vmap(guard.function, coords, cloud.item_ids, start_idx)
    return guard.finish(farthest_packed(coords, cloud.valid, cloud.item_ids, start_idx, n, ratio), 1)


def _validate_start(guard: NanGuard, start: int | TensorLike, cloud: Cloud, lengths: Tensor | None) -> Tensor:
    """(...) a valid point of each item, or -1 where there is none."""
    count, device = cloud.raw.shape[-2], cloud.raw.device
    if isinstance(start, int) and not isinstance(start, bool):
        if cloud.valid is None and not is_tracing() and 0 <= start < count:  # No operator has to check it.
            return torch.full(cloud.batch, start, device=device)
        start_idx = torch.full((), start, device=device)
    else:
        start_idx = as_indices(start, "farthest_points: start", device)
    if not broadcasts_to(start_idx.shape, cloud.batch):
        raise ValueError(
            f"farthest_points: start must be one index, or one for each item of the batch {cloud.batch}, "
            f"not of shape {tuple(start_idx.shape)}."
        )
    start_idx = start_idx.expand(cloud.batch)
    length = count if lengths is None else lengths
    guard.raise_or_mark_items(((start_idx < 0) | (start_idx >= length)) & (length > 0), "start", "start")
    start_idx = start_idx.clamp(0, max(count - 1, 0))
    if cloud.valid is not None and count:
        is_valid = cloud.valid.gather(-1, start_idx[..., None])[..., 0]
        any_valid, first_valid = cloud.valid.to(torch.uint8).max(-1)
        replacement = torch.where(any_valid > 0, first_valid, -1)
        start_idx = torch.where(is_valid, start_idx, replacement)
    return start_idx
