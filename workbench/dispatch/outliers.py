"""The statistical outlier filter, as an operator: the neighbor search, and then plain torch."""

from typing import Any

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.backends import force_backend
from workbench.dispatch.batching import batch_shape
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.host import run_on_host
from workbench.dispatch.neighbors import search
from workbench.dispatch.sorting import sorted_values

# At most one point in this many can be a distant stray. More than that are a sparser part of the scene.
_POINTS_PER_STRAY = 10
# Leaving the distant strays out adds only outliers with this many times the mean spacing. Below that lies
# the tail of any random sample, which the plain filter would have kept.
_LEAST_HIDDEN_SPACING = 2.0
_ROUNDING = 1e-3  # Of the mean. A smaller deviation is that of a regular cloud's rounding errors.
_MAX_SPACING = 1e12  # Times the median. The sum of such squares fits in float32.
# A search holds this many neighbors for each point, or this many in all. A larger k takes several searches.
_MAX_HELD_PER_POINT, _MAX_HELD = 40, 1 << 22


def _empty_mask(points: Tensor, valid: Tensor | None, *_: Any) -> Tensor:
    return points.new_empty((*batch_shape((points, 2), (valid, 1)), points.shape[-2]), dtype=torch.bool)


@custom_op(
    "outlier_mask(Tensor points, Tensor? valid, SymInt k, float sigma, bool robust) -> Tensor",
    fake=_empty_mask,
    core_dims=(2, 1),
)
def outlier_mask(points: Tensor, valid: Tensor | None, k: int, sigma: float, robust: bool) -> Tensor:
    """Mask (..., P) of the outliers among the `valid` (..., P) points (..., P, D). See `find_outliers`."""
    mask = _empty_mask(points, valid)
    if mask.numel() == 0 or points.shape[-2] < 2:
        return mask.zero_()
    spacings = _spacings(points, valid, min(k, points.shape[-2] - 1))
    return spacings > _threshold(sorted_values(spacings), sigma, robust)


def outlier_mask_on_host(points: Tensor, *args: Any) -> Tensor:
    """`outlier_mask` on the CPU, for tensors of another device."""
    with force_backend(None):
        return run_on_host(outlier_mask, (points, *args))


def _spacings(points: Tensor, valid: Tensor | None, k: int) -> Tensor:
    """(..., P) the mean distances to the k nearest others, times a constant. 0 where a point is not valid."""
    count, total = points.shape[-2], _empty_mask(points, valid).numel()
    step = -(-count * max(_MAX_HELD_PER_POINT, _MAX_HELD // total) // (k + 1))
    if step >= count:  # The search is quicker if the queries are the very same tensor.
        return _distance_sums(points, valid, points, valid, k)
    parts = (slice(start, start + step) for start in range(0, count, step))
    queries = ((points[..., part, :], None if valid is None else valid[..., part]) for part in parts)
    return torch.cat([_distance_sums(*query, points, valid, k) for query in queries], -1)


def _distance_sums(
    query: Tensor, query_mask: Tensor | None, points: Tensor, valid: Tensor | None, k: int
) -> Tensor:
    dists, idx = search(query, query_mask, points, valid, k + 1, "euclidean", None)
    if valid is not None:
        dists.masked_fill_(idx < 0, 0)
    return dists.sum(-1).clamp_(max=torch.finfo(dists.dtype).max)  # A point's own distance adds 0.


def _threshold(ascending: Tensor, sigma: float, robust: bool) -> Tensor:
    """(..., 1) the largest spacing that is no outlier, from the sorted spacings (..., P).

    Zeros are padding or heaps of copies, such as a depth camera's missing pixels, and do not count.
    """
    size = ascending.shape[-1]
    counts = (ascending > 0).cumsum(-1)
    total = counts[..., -1:]
    median = ascending.gather(-1, size - 1 - total // 2).to(widest_float(ascending.device))
    # Relative to the median, the squares neither overflow nor cancel.
    offsets = (ascending / median).clamp_(max=_MAX_SPACING).sub_(1).masked_fill_(counts == 0, 0)

    # Entry i of these describes the spacings up to rank i, over the ranks at which the strays may begin.
    tail = slice(max(size - 2 - size // _POINTS_PER_STRAY, 0), None)
    sums, squares = offsets.cumsum(-1)[..., tail], offsets.square().cumsum_(-1)[..., tail]
    offsets, counts = offsets[..., tail], counts[..., tail]
    means = sums / counts.clamp(min=1)
    scatters = (squares - sums * means).clamp_(min=0)
    deviations = (scatters / (counts - 1).clamp(min=1)).sqrt_()
    least_margins = _ROUNDING * (1 + means)
    thresholds = 1 + means + torch.maximum(sigma * deviations, least_margins * (deviations < least_margins))

    threshold = thresholds[..., -1:]
    if robust:
        # The strays begin at the first spacing that by itself would double the variance of those below it.
        is_last_near = (offsets[..., 1:] - means[..., :-1]).square() > scatters[..., :-1]
        is_last_near &= total - counts[..., :-1] <= total // _POINTS_PER_STRAY
        without_strays = torch.maximum(thresholds, _LEAST_HIDDEN_SPACING * (1 + means))[..., :-1]
        lowest = without_strays.masked_fill(~is_last_near, torch.inf).amin(-1, keepdim=True)
        threshold = torch.minimum(threshold, lowest)
    return threshold * median
