"""Rescaling points, so that searches stay exact at very large and very small scales.

Kernels compare squared distances, which overflow and underflow long before the distances do. A product with a
power of two is exact, so it can bring the squares back into range without changing any order or tie.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.extremes import extremes, has_nonzero_below
from workbench.dispatch.items import reduce_items
from workbench.dispatch.modes import is_concrete

# search(query, query_mask, points, radius) -> (squared distances, indices)
Search = Callable[[Tensor, Tensor, Tensor, float | None], tuple[Tensor, Tensor]]

_MEDIAN_SAMPLES = 1024  # About as many points as it takes to tell a cloud's typical size.


class SafeLengths(NamedTuple):
    """The range of lengths whose squares one dtype can hold.

    Attributes:
        shortest: The shortest length whose square keeps all its digits.
        longest: A length whose square is still far from overflowing.
        rescale_factor: Brings all shorter lengths into the range, as its inverse does all longer ones.
    """

    shortest: float
    longest: float
    rescale_factor: float


SAFE_LENGTHS = {
    torch.float32: SafeLengths(2.0**-50, 2.0**56, 2.0**87),
    torch.float64: SafeLengths(2.0**-484, 2.0**504, 2.0**563),
}


class Correction(NamedTuple):
    """A second search (N, Q, k) of clouds multiplied by `scale`, and the entries to take from it."""

    squares: Tensor
    idx: Tensor
    scale: float
    mask: Tensor


def out_of_range_corrections(
    search: Search,
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    radius: float | None,
    squares: Tensor,
    idx: Tensor,
) -> list[Correction]:
    """Search again, at another scale, for the entries of a result (N, Q, k) whose squares left the range.

    Only their rows are searched again, so an outlier does not affect the others. This reads values.
    """
    limits = SAFE_LENGTHS[squares.dtype]
    lowest, highest = extremes(squares)
    corrections = []

    def search_scaled(rows: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        rows = rows if query_mask is None else rows & query_mask
        scaled_radius = None if radius is None else radius * scale
        return search(
            saturating_multiply(query, scale), rows, saturating_multiply(points, scale), scaled_radius
        )

    too_near = None
    if radius is not None and 0 < radius < limits.shortest:
        too_near = can_scale_up(query)
    elif lowest < limits.shortest**2:
        too_near = _underflowed_rows(query, points, squares, idx)
    if too_near is not None and too_near.any():
        magnified, magnified_idx = search_scaled(too_near, limits.rescale_factor)
        mask = too_near[..., None] & ((magnified < torch.inf) | (squares < limits.shortest**2))
        corrections.append(Correction(magnified, magnified_idx, limits.rescale_factor, mask))

    if highest < torch.inf or (radius is not None and radius <= limits.longest):
        return corrections
    # A missing neighbor is infinitely far too. Whichever is smaller, the result or the clouds, is read first.
    if points.numel() < squares.numel() and not _has_huge_coordinates(query, points):
        return corrections
    # Without a radius an overflowed neighbor is still listed. With one, it counts as outside.
    mask = squares.isinf() & (idx >= 0) if radius is None else squares.isinf()
    if mask.any() and _has_huge_coordinates(query, points):
        scale = 1 / limits.rescale_factor
        corrections.append(Correction(*search_scaled(mask.any(-1), scale), scale, mask))
    return corrections


def saturating_multiply(points: Tensor, scale: float | Tensor) -> Tensor:
    """`points * scale`, with the largest finite number in place of an overflow."""
    largest = torch.finfo(points.dtype).max
    return (points * scale).clamp(-largest, largest)


def can_scale_up(points: Tensor) -> Tensor:
    """Mask (..., P) of the points that stay far from overflow when multiplied by the `rescale_factor`."""
    bound = torch.finfo(points.dtype).max / 4 / SAFE_LENGTHS[points.dtype].rescale_factor
    return points.abs().amax(-1) < bound


def is_extreme_scale(size: float, dtype: torch.dtype) -> bool:
    """Whether a cloud whose largest coordinate has this magnitude is likely to have squares out of range."""
    limits = SAFE_LENGTHS.get(dtype)
    return limits is not None and (limits.longest < size < torch.inf or 0 < size < limits.shortest * 2.0**10)


def to_safe_scale(points: Tensor, item_ids: Tensor | None = None) -> Tensor:
    """Each cloud (..., P, D) times a power of two that brings its distances into range. Not differentiable.

    Its largest coordinate goes to the top of the range, unless the typical point would fall below it. With
    `item_ids` (..., P), each item of the packed rows is a cloud.
    """
    if points.numel() == 0 or (points.is_cpu and is_concrete(points) and is_in_range(points)):
        return points
    limits, sizes = SAFE_LENGTHS[points.dtype], magnitudes(points)
    if item_ids is None:
        typical = median_magnitude(sizes[..., :: max(sizes.shape[-1] // _MEDIAN_SAMPLES, 1)])[..., None]
    else:  # The geometric mean, which needs no sort.
        exponents = reduce_items(torch.where(sizes > 0, sizes, 1).log2(), item_ids, "sum")
        typical = (exponents / reduce_items((sizes > 0).long(), item_ids, "sum").clamp(min=1)).exp2()
    to_top = limits.longest / reduce_items(sizes, item_ids, "amax")
    to_bottom = limits.shortest / torch.finfo(points.dtype).eps / typical
    return saturating_multiply(points, floor_power_of_two(torch.maximum(to_top, to_bottom))[..., None])


def magnitudes(points: Tensor) -> Tensor:
    """(..., P) the largest absolute value among each point's finite coordinates."""
    return points.detach().abs().nan_to_num(0, 0).amax(-1)


def median_magnitude(sizes: Tensor) -> Tensor:
    """(...) the median of the nonzero `magnitudes` (..., P), which leaves out padding; 1 if all are 0."""
    count = sizes.shape[-1]
    middle = (count - 1 + (sizes == 0).sum(-1, keepdim=True)) // 2
    median = sizes.sort().values.gather(-1, middle)[..., 0]
    return torch.where(median > 0, median, 1)


def floor_power_of_two(values: Tensor) -> Tensor:
    """Each value rounded down to a power of two. That and its inverse are normal, even for 0 or inf."""
    tiny = torch.finfo(values.dtype).tiny
    return values.detach().clamp(2 * tiny, 1 / tiny).log2().floor().exp2()


def _underflowed_rows(query: Tensor, points: Tensor, squares: Tensor, idx: Tensor) -> Tensor | None:
    """Mask (N, Q) of the queries whose squared distance to a distinct point underflowed; None if none did."""
    # Searching a cloud for its own points gives many true zeros. Checking the coordinates rules out underflow
    # for all of them at once, unless there are far more points than queries.
    if points.shape[1] <= 16 * query.shape[1] and not any(map(_has_tiny_coordinates, (query, points))):
        return None
    item, row, column = (squares < SAFE_LENGTHS[squares.dtype].shortest ** 2).nonzero(as_tuple=True)
    differs = (query[item, row] != points[item, idx[item, row, column]]).any(-1)
    if not differs.any():
        return None
    rows = torch.zeros(query.shape[:2], dtype=torch.bool, device=query.device)
    rows[item[differs], row[differs]] = True
    return rows & can_scale_up(query)


def is_in_range(points: Tensor) -> bool:
    """Whether the square of every distance among these points is sure to be in range."""
    lowest, highest = extremes(points)
    return max(-lowest, highest) <= SAFE_LENGTHS[points.dtype].longest and not _has_tiny_coordinates(points)


def _has_tiny_coordinates(points: Tensor) -> bool:
    """Whether any coordinate is so near zero that it can differ from another by an unsafe length."""
    bound = SAFE_LENGTHS[points.dtype].shortest / torch.finfo(points.dtype).eps
    return has_nonzero_below(points, bound)


def _has_huge_coordinates(*clouds: Tensor) -> bool:
    """Whether any coordinate is so large that the square of a distance may overflow."""
    longest = SAFE_LENGTHS[clouds[0].dtype].longest
    return any(points.abs().nan_to_num_(0, 0).amax().item() > longest for points in clouds)
