"""The dtype that a file's vertices get."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

# The share of a shape's radius by which rounding may move a vertex. float32 moves one by up to 6e-8 of its
# distance from the origin, so this is reached a few hundred radii out.
_VISIBLE_SHIFT = 2e-5
# Points are too close for float32 if more than `_NEIGHBORS` share a cell of this many times their rounding.
# With fewer neighbors, the near copies along a seam would count.
_CELL_SIZE = 500
_NEIGHBORS = 8
_CROWDED_SHARE = 0.1
_SAMPLE_SIZE = 20_000
_SAMPLE_ITEMS = 64
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def cast_vertices(items: list[np.ndarray], dtype: torch.dtype | None) -> list[Tensor]:
    """Each item's vertices (..., V, 3) as `dtype`, or else as float32 if that keeps all their shapes."""
    exact = [torch.from_numpy(verts) for verts in items]
    rounded = [verts.to(dtype or torch.float32) for verts in exact]
    overflows = any(map(_overflows, exact, rounded))
    if dtype is None and (overflows or any(map(needs_float64, items))):
        return [verts.double() for verts in exact]
    if overflows:
        raise ValueError(f"load: some coordinates are too large for {dtype}. Leave dtype out, or widen it.")
    return rounded


def _overflows(exact: Tensor, rounded: Tensor) -> bool:
    # An infinity would show in the sum, which is far quicker to look at.
    return not rounded.float().sum().isfinite() and bool((rounded.isinf() & exact.isfinite()).any())


def needs_float64(verts: np.ndarray) -> bool:
    """Whether rounding to float32 would visibly move the points (..., V, D)."""
    if verts.dtype == np.float32 or verts.size == 0:
        return False
    if verts.ndim > 2:
        items = verts.reshape(-1, *verts.shape[-2:])
        return any(map(needs_float64, items[:: len(items) // _SAMPLE_ITEMS + 1]))
    sample = verts[:: len(verts) // _SAMPLE_SIZE + 1]
    # Scanners write (0, 0, 0) for a missing return, and that can be most of a file.
    sizes = _sizes(sample)
    sample = sample[np.isfinite(sizes) & (sizes > 0)]
    overflows = _sizes(sample) > np.finfo(np.float32).max
    if 2 * overflows.sum() > len(sample):
        return True
    sample = sample[~overflows]
    if not _shifts(sample).any():
        return False
    if _loses_integers(sample) or _blurs_shape(sample):
        return True
    if verts.shape[1] != 3:
        return _merges_values(verts)
    # Degrees and meters do not compare, so longitude and latitude are judged apart from the height.
    if _may_be_degrees(sample) and (
        _blurs_shape(sample[:, :2]) or _blurs_detail(verts[:, :2], sample[:, :2])
    ):
        return True
    return _blurs_detail(verts, sample)


def _sizes(points: np.ndarray) -> np.ndarray:
    """The largest magnitude in each row (N, D). NumPy's own reduction is slow along short rows."""
    return reduce(np.maximum, map(abs, points.T))


def _shifts(points: np.ndarray) -> np.ndarray:
    """How far rounding moves each of the points (N, D)."""
    return _sizes(points - points.astype(np.float32))


def _loses_integers(sample: np.ndarray) -> bool:
    """Whole numbers are counts of some unit, and exact. Beyond 2^53 every float is whole."""
    return bool((sample == sample.round()).all() and _shifts(sample[_sizes(sample) < 2**53]).any())


def _spread(sample: np.ndarray) -> tuple[np.ndarray, float]:
    """Each point's distance from the middle, and a typical one. Medians, so that strays do not count."""
    distances = _sizes(sample - np.median(sample, axis=0))
    return distances, np.median(distances) or distances.max()


def _blurs_shape(sample: np.ndarray) -> bool:
    distances, radius = _spread(sample)
    radius = radius or abs(sample).max()
    return bool(_shifts(sample[distances <= 4 * radius]).max(initial=0) > _VISIBLE_SHIFT * radius)


def _may_be_degrees(sample: np.ndarray) -> bool:
    """Whether x and y lie in a small part of the globe, and vary less than the height does."""
    smaller, larger = np.sort(abs(np.median(sample[:, :2], axis=0)))
    radius = _spread(sample[:, :2])[1]
    return bool(smaller <= 90 and 10 * radius < larger <= 360 and _spread(sample[:, 2:])[1] > 2 * radius)


def _blurs_detail(points: np.ndarray, sample: np.ndarray) -> bool:
    """Whether the rounding is large for the spacing of the points, however far apart their groups are.

    Only the points far from the origin are counted, since they are rounded the most.
    """
    sizes = _sizes(sample)
    top = np.quantile(sizes, 0.99, method="lower")
    shift = np.quantile(_shifts(sample[(sizes >= top / 2) & (sizes <= 2 * top)]), 0.9)
    if shift == 0:
        return False

    def counts_among(some: np.ndarray) -> np.ndarray:
        sizes = _sizes(some)
        return _distinct_points_by_cell(some[(sizes >= top / 2) & (sizes <= 2 * top)], _CELL_SIZE * shift)

    # If many points are crowded then some of a random few share a cell, so most large files end here.
    if len(points) > 5 * _SAMPLE_SIZE:
        few = np.random.default_rng(0).integers(len(points), size=max(len(points) // 25, _SAMPLE_SIZE))
        if counts_among(points[few]).max() < 2:
            return False
    counts = counts_among(points)
    crowded = counts[counts > np.clip(counts.sum() // _NEIGHBORS, 1, _NEIGHBORS)].sum()
    return bool(crowded >= max(3, _CROWDED_SHARE * counts.sum()))


def _distinct_points_by_cell(points: np.ndarray, size: float) -> np.ndarray:
    """The count for each occupied cell of a grid, by one sort of hashes: the cell's above the position's."""
    bits = (points.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    cells = _hashed(np.floor(points / size).astype(np.int64).view(np.uint64))
    keys = np.sort(cells >> 24 << 24 | _hashed(bits ^ bits >> 32) >> 40)
    cells = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]] >> 24
    return np.diff(np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1], [True]])))


def _hashed(rows: np.ndarray) -> np.ndarray:
    return rows @ _MIXERS[: rows.shape[1]]


def _merges_values(values: np.ndarray) -> bool:
    """Whether most values would become equal to others, as the time stamps of a survey do."""
    with np.errstate(over="ignore"):
        distinct = np.unique(values[np.isfinite(values)])
        return 2 * len(np.unique(distinct.astype(np.float32))) <= len(distinct) > _NEIGHBORS
