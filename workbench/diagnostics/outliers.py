"""Extreme outliers among points and among gradients.

Each value is compared with the rest of the data, so the answers do not depend on the units.
"""

import torch
from torch import Tensor

# The thresholds of the three rules in `is_far_point`.
_OUTER_TENTH_GAP = 6.0
_OUTER_TENTH_RATIO = 30.0
_OUTER_QUARTER_GAP = 100.0

# A gradient is exploding if it is this many times longer than the upper quartile of the non-zero ones.
_EXPLODING_RATIO = 100.0


def is_far_point(points: Tensor) -> Tensor:
    """Mask (P,) of the finite points (P, 3) that lie so far out that a plot with them would hide the rest.

    The points are ranked by their radius: the Chebyshev distance from the median of each coordinate. A point
    is far, and so is every point beyond it, if any of these holds:

    - It is in the outermost tenth, and its radius is more than 6 times the next smaller one.
    - It is in the outermost tenth, and its radius is more than 30 times the largest of the other nine tenths.
    - It is in the outermost quarter, and its radius is more than 100 times the next smaller one.
    """
    none_far = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    if len(points) < 3:
        return none_far
    # Halving first keeps differences finite right up to the largest float.
    coordinates = (points / 2).T.contiguous()
    # The median of a whole tensor, unlike that along a dimension, is allowed in deterministic mode.
    center = torch.stack([axis.median() for axis in coordinates])
    radii = (coordinates - center[:, None]).abs().amax(0)
    # Points that lie on the median, such as a depth camera's zeros, say nothing about the size.
    positive = radii[radii > 0]
    if len(positive) < 3 or positive.max() / _OUTER_TENTH_GAP <= positive.median():
        return none_far

    largest = positive.topk(1 + max(1, len(positive) // 4)).values.flip(0)
    inner, outer = largest[:-1], largest[1:]
    tenth = slice(-max(1, len(positive) // 10), None)
    is_far = outer / _OUTER_QUARTER_GAP > inner
    is_far[tenth] |= outer[tenth] / _OUTER_TENTH_GAP > inner[tenth]
    is_far[tenth] |= outer[tenth] / _OUTER_TENTH_RATIO > inner[tenth][0]
    return radii > inner[is_far][0] if is_far.any() else none_far


def is_far_point_packed(points: Tensor, item_ids: Tensor) -> Tensor:
    """`is_far_point` for many clouds at once. `item_ids` (P,) is the cloud of each of the points (P, 3)."""
    halved = points / 2
    medians = []
    for axis in halved.T:
        order, start, count = _sort_within_items(axis, item_ids)
        medians.append(axis[order][start + (count - 1) // 2])
    radii = (halved - torch.stack(medians, 1)).abs().amax(1)

    point_ids = (radii > 0).nonzero()[:, 0]
    order, start, count = _sort_within_items(radii[point_ids], item_ids[point_ids])
    point_ids, start, count = point_ids[order], start[order], count[order]
    rank = torch.arange(len(point_ids), device=point_ids.device) - start
    outer = radii[point_ids]
    inner = outer.roll(1)
    tenth_start = count - (count // 10).clamp(min=1)
    quarter_start = count - (count // 4).clamp(min=1)
    largest_of_rest = outer[(start + tenth_start - 1).clamp(min=0)]
    is_far = (outer / _OUTER_TENTH_GAP > inner) | (outer / _OUTER_TENTH_RATIO > largest_of_rest)
    is_far &= rank >= tenth_start
    is_far |= (rank >= quarter_start) & (outer / _OUTER_QUARTER_GAP > inner)
    is_far &= count >= 3
    # Every point beyond a far point of the same cloud is far too.
    far_count = is_far.cumsum(0)
    return torch.zeros_like(radii, dtype=torch.bool).index_put_((point_ids,), far_count > far_count[start])


def _sort_within_items(values: Tensor, item_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sort values (N,) by their batch item, and within each item by size.

    Returns:
        The sorting order (N,). For each value, where its item starts (N,) in that order, and its length (N,).
    """
    order = values.argsort()
    order = order[item_ids[order].argsort(stable=True)]
    counts = item_ids.bincount()
    starts = counts.cumsum(0) - counts
    return order, starts[item_ids], counts[item_ids]


def is_exploding(norms: Tensor, reference_norms: Tensor) -> Tensor:
    """Mask of the finite gradient norms that far exceed the reference, or whose square overflows float32."""
    is_finite = norms.isfinite()
    reference = reference_norms[reference_norms.isfinite() & (reference_norms > 0)].sort().values
    if len(reference) == 0:
        return torch.zeros_like(is_finite)
    upper_quartile = reference[3 * (len(reference) - 1) // 4]
    square_overflows = norms > torch.finfo(torch.float32).max ** 0.5
    return is_finite & ((norms / _EXPLODING_RATIO > upper_quartile) | square_overflows)


def stable_norm(vectors: Tensor) -> Tensor:
    """The detached lengths (...) of vectors (..., 3), with no overflow or underflow from squaring them."""
    x, y, z = vectors.detach().to(torch.promote_types(vectors.dtype, torch.float32)).unbind(-1)
    return x.hypot(y).hypot(z)
