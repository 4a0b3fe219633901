"""The choice between float32 and float64 for a file's vertices."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

# The share of a shape's radius by which rounding may move a vertex. float32 moves one by up to 6e-8 of its
# distance from the origin, so this is reached a few hundred radii out.
_MAX_RELATIVE_ERROR = 2e-5
_CELL_SIZE_PER_ERROR = 500  # The side of a grid cell, in rounding errors
# A cell with more points is crowded. With a lower limit, the near copies along a seam would crowd it.
_MAX_PER_CELL = 8
_MAX_FEW_VALUES = 8  # So few distinct values say nothing about their precision.
_MAX_CROWDED_SHARE = 0.1
_SAMPLE_POINTS, _SAMPLE_ITEMS = 20_000, 64
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def cast_vertices(items: list[np.ndarray], dtype: torch.dtype | None) -> list[Tensor]:
    """Each item's vertices (..., V, 3) as `dtype`. None gives float32, unless any item `needs_float64`."""
    exact = [torch.from_numpy(verts) for verts in items]
    rounded = [verts.to(dtype or torch.float32) for verts in exact]
    has_overflow = any(map(_has_overflow, exact, rounded))
    if dtype is None and (has_overflow or any(map(needs_float64, items))):
        return [verts.double() for verts in exact]
    if has_overflow:
        raise ValueError(f"load: some coordinates are too large for {dtype}. Leave dtype out, or widen it.")
    return rounded


def _has_overflow(exact: Tensor, rounded: Tensor) -> bool:
    # An infinity would show in the sum, which is far quicker to look at.
    return not rounded.float().sum().isfinite() and bool((rounded.isinf() & exact.isfinite()).any())


def needs_float64(verts: np.ndarray) -> bool:
    """Whether rounding to float32 would visibly move the points (..., V, D)."""
    if verts.dtype == np.float32 or verts.size == 0:
        return False
    if verts.ndim > 2:
        items = verts.reshape(-1, *verts.shape[-2:])
        return any(map(needs_float64, items[:: len(items) // _SAMPLE_ITEMS + 1]))
    sample = verts[:: len(verts) // _SAMPLE_POINTS + 1]
    # Scanners write (0, 0, 0) for a missing return, and that can be most of a file.
    norms = _max_norms(sample)
    sample = sample[np.isfinite(norms) & (norms > 0)]
    overflows = _max_norms(sample) > np.finfo(np.float32).max
    if 2 * overflows.sum() > len(sample):
        return True
    sample = sample[~overflows]
    if not _rounding_errors(sample).any():
        return False
    if _has_inexact_integers(sample) or _is_error_large_for_shape(sample):
        return True
    if verts.shape[1] != 3:
        return _is_mostly_merged(verts)
    # Degrees and meters do not compare, so longitude and latitude are judged apart from the height.
    if _is_like_degrees(sample) and (
        _is_error_large_for_shape(sample[:, :2]) or _is_error_large_for_spacing(verts[:, :2], sample[:, :2])
    ):
        return True
    return _is_error_large_for_spacing(verts, sample)


def _max_norms(points: np.ndarray) -> np.ndarray:
    """The largest magnitude in each row (N, D). NumPy's own reduction is slow along short rows."""
    return reduce(np.maximum, map(abs, points.T))


def _rounding_errors(points: np.ndarray) -> np.ndarray:
    """How far rounding to float32 moves each of the points (N, D)."""
    return _max_norms(points - points.astype(np.float32))


def _has_inexact_integers(sample: np.ndarray) -> bool:
    """Whether all values are whole numbers, of which float32 changes some. Beyond 2^53 any float is whole."""
    is_whole = (sample == sample.round()).all()
    return bool(is_whole and _rounding_errors(sample[_max_norms(sample) < 2**53]).any())


def _distances_and_radius(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """Each point's distance from the center, and a typical one. Medians keep outliers from counting."""
    distances = _max_norms(sample - np.median(sample, axis=0))
    return distances, np.median(distances) or distances.max()


def _is_error_large_for_shape(sample: np.ndarray) -> bool:
    """Whether rounding moves a point, other than an outlier, by a visible share of the shape's radius."""
    distances, radius = _distances_and_radius(sample)
    radius = radius or abs(sample).max()
    inliers = sample[distances <= 4 * radius]
    return bool(_rounding_errors(inliers).max(initial=0) > _MAX_RELATIVE_ERROR * radius)


def _is_like_degrees(sample: np.ndarray) -> bool:
    """Whether x and y could be a small part of the globe, and vary less than the height does."""
    smaller, larger = np.sort(abs(np.median(sample[:, :2], axis=0)))
    radius = _distances_and_radius(sample[:, :2])[1]
    is_on_globe = smaller <= 90 and 10 * radius < larger <= 360
    return bool(is_on_globe and _distances_and_radius(sample[:, 2:])[1] > 2 * radius)


def _is_error_large_for_spacing(points: np.ndarray, sample: np.ndarray) -> bool:
    """Whether many of the points far from the origin, which are rounded the most, are in crowded cells."""
    far_norm = np.quantile(_max_norms(sample), 0.99, method="lower")

    def far_points(candidates: np.ndarray) -> np.ndarray:
        norms = _max_norms(candidates)
        return candidates[(norms >= far_norm / 2) & (norms <= 2 * far_norm)]

    cell_size = _CELL_SIZE_PER_ERROR * np.quantile(_rounding_errors(far_points(sample)), 0.9)
    if cell_size == 0:
        return False
    # If many points are crowded then some of a random subset share a cell, so most large files end here.
    if len(points) > 5 * _SAMPLE_POINTS:
        subset = np.random.default_rng(0).integers(len(points), size=max(len(points) // 25, _SAMPLE_POINTS))
        if _count_points_per_cell(far_points(points[subset]), cell_size).max() < 2:
            return False
    counts = _count_points_per_cell(far_points(points), cell_size)
    max_per_cell = np.clip(counts.sum() // _MAX_PER_CELL, 1, _MAX_PER_CELL)  # It is lower for few points.
    num_crowded = counts[counts > max_per_cell].sum()
    return bool(num_crowded >= max(3, _MAX_CROWDED_SHARE * counts.sum()))


def _count_points_per_cell(points: np.ndarray, cell_size: float) -> np.ndarray:
    """The number of distinct points in each occupied cell of a grid."""
    multipliers = _HASH_MULTIPLIERS[: points.shape[1]]
    bits = (points.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    cell_hashes = np.floor(points / cell_size).astype(np.int64).view(np.uint64) @ multipliers
    position_hashes = (bits ^ bits >> 32) @ multipliers
    # One sort groups both: a key has 40 bits of the cell's hash above 24 bits of the position's.
    keys = np.sort((cell_hashes >> 24 << 24) | (position_hashes >> 40))
    cells = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]] >> 24
    return np.diff(np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1], [True]])))


def _is_mostly_merged(values: np.ndarray) -> bool:
    """Whether float32 would make most values equal to others, as it does the time stamps of a scan."""
    with np.errstate(over="ignore"):
        distinct = np.unique(values[np.isfinite(values)])
        num_rounded = len(np.unique(distinct.astype(np.float32)))
    return len(distinct) > _MAX_FEW_VALUES and 2 * num_rounded <= len(distinct)
