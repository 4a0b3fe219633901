"""Searches at any scale.

Kernels compare squared distances, which overflow and underflow long before the distances do. A product with a
power of two is exact, so it can bring the squares back into range without changing any order or tie.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete

# From the queries, their mask, the points and the radius to squared distances and indices.
Search = Callable[[Tensor, Tensor, Tensor, float | None], tuple[Tensor, Tensor]]

_MOST_SORTED = 1024  # About as many points as it takes to tell a cloud's typical size.


class Range(NamedTuple):
    """The lengths that one dtype's squared distances can hold.

    Attributes:
        least: The shortest whose square keeps all its digits.
        most: One whose square is still far from overflowing.
        step: A factor that brings all shorter lengths into range, as its inverse does all longer ones.
    """

    least: float
    most: float
    step: float


RANGES = {
    torch.float32: Range(2.0**-50, 2.0**56, 2.0**87),
    torch.float64: Range(2.0**-484, 2.0**504, 2.0**563),
}


class Correction(NamedTuple):
    """A second search (N, Q, k) of clouds multiplied by `scale`, and the entries to take from it."""

    squares: Tensor
    idx: Tensor
    scale: float
    mask: Tensor


def corrections(
    search: Search,
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    radius: float | None,
    squares: Tensor,
    idx: Tensor,
) -> list[Correction]:
    """For a search's result (N, Q, k), the entries whose squares left the range, found at another scale.

    Only their rows are searched again, so a stray point does not affect the others. This reads values.
    """
    limits = RANGES[squares.dtype]
    lowest, highest = (bound.item() for bound in squares.aminmax())
    found = []

    def again(rows: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        rows = rows if query_mask is None else rows & query_mask
        return search(scaled(query, scale), rows, scaled(points, scale), radius and radius * scale)

    near = None
    if radius is not None and 0 < radius < limits.least:
        near = can_magnify(query)
    elif lowest < limits.least**2:
        near = _underflowed_rows(query, points, squares, idx)
    if near is not None and near.any():
        fine, fine_idx = again(near, limits.step)
        mask = near[..., None] & ((fine < torch.inf) | (squares < limits.least**2))
        found.append(Correction(fine, fine_idx, limits.step, mask))

    if highest == torch.inf and (radius is None or radius > limits.most):
        # Without a radius an overflowed neighbor is still listed. With one, it counts as outside.
        mask = squares.isinf() & (idx >= 0) if radius is None else squares.isinf()
        if mask.any() and max(_largest(query), _largest(points)) > limits.most:
            found.append(Correction(*again(mask.any(-1), 1 / limits.step), 1 / limits.step, mask))
    return found


def scaled(points: Tensor, scale: float | Tensor) -> Tensor:
    """The product, with the largest finite number in place of an overflow."""
    largest = torch.finfo(points.dtype).max
    return (points * scale).clamp(-largest, largest)


def can_magnify(points: Tensor) -> Tensor:
    """Mask (..., P) of the points that stay far from any overflowed one when multiplied by the `step`."""
    return points.abs().amax(-1) < torch.finfo(points.dtype).max / 4 / RANGES[points.dtype].step


def is_extreme(size: float, dtype: torch.dtype) -> bool:
    """Whether a cloud whose largest coordinate has this magnitude is likely to have squares out of range."""
    limits = RANGES.get(dtype)
    return limits is not None and (limits.most < size < torch.inf or 0 < size < limits.least * 2.0**10)


def rescaled(points: Tensor) -> Tensor:
    """Each cloud (..., P, D) times a power of two that brings its distances into range. Not differentiable.

    Its largest coordinate goes to the top of the range, unless the typical point would fall below it.
    """
    if points.numel() == 0 or (points.is_cpu and is_concrete(points) and _is_in_range(points)):
        return points
    limits, sizes = RANGES[points.dtype], magnitudes(points)
    typical = median_size(sizes[..., :: max(sizes.shape[-1] // _MOST_SORTED, 1)])
    to_top = limits.most / sizes.amax(-1)
    to_bottom = limits.least / torch.finfo(points.dtype).eps / typical
    return scaled(points, power_of_two(torch.maximum(to_top, to_bottom))[..., None, None])


def magnitudes(points: Tensor) -> Tensor:
    """(..., P) each point's largest finite coordinate, without its sign."""
    return points.detach().abs().nan_to_num(0, 0).amax(-1)


def median_size(sizes: Tensor) -> Tensor:
    """(...) the median of the `magnitudes` (..., P) that are not 0, as padding is; 1 if there are none."""
    count = sizes.shape[-1]
    middle = (count - 1 + (sizes == 0).sum(-1, keepdim=True)) // 2
    median = sizes.sort().values.gather(-1, middle)[..., 0]
    return torch.where(median > 0, median, 1)


def power_of_two(values: Tensor) -> Tensor:
    """The power of two just below each value. It and its inverse are normal numbers, even for 0 or inf."""
    tiny = torch.finfo(values.dtype).tiny
    return values.detach().clamp(2 * tiny, 1 / tiny).log2().floor().exp2()


def _underflowed_rows(query: Tensor, points: Tensor, squares: Tensor, idx: Tensor) -> Tensor | None:
    """Mask (N, Q) of the queries with a neighbor that is too near to measure, and is no copy of theirs."""
    # A cloud against itself is full of zeros. Its coordinates clear them all, unless they are more to read.
    if points.shape[1] <= 16 * query.shape[1] and not any(map(_has_tiny_coordinates, (query, points))):
        return None
    item, row, column = (squares < RANGES[squares.dtype].least ** 2).nonzero(as_tuple=True)
    differs = (query[item, row] != points[item, idx[item, row, column]]).any(-1)
    if not differs.any():
        return None
    rows = torch.zeros(query.shape[:2], dtype=torch.bool, device=query.device)
    rows[item[differs], row[differs]] = True
    return rows & can_magnify(query)


def _is_in_range(points: Tensor) -> bool:
    """Whether the square of every distance among these points is sure to be in range."""
    least, most = (bound.item() for bound in points.aminmax())
    return max(-least, most) <= RANGES[points.dtype].most and not _has_tiny_coordinates(points)


def _has_tiny_coordinates(points: Tensor) -> bool:
    """Whether any is so near zero that it can differ from another by less than the `least` length."""
    bound = RANGES[points.dtype].least / torch.finfo(points.dtype).eps
    sizes = points.abs()
    return not sizes.amin().item() >= bound and bool(((sizes < bound) & (sizes > 0)).any())


def _largest(points: Tensor) -> float:
    return points.abs().nan_to_num_(0, 0).amax().item()
