"""Which samples triangles cover. Each is cut into spans, which are its runs of samples in one row."""

import math

import numpy as np

from workbench.view.model.arrays import Floats, Indices, Mask
from workbench.view.render.raster.framebuffer import CHUNK, DepthBuffer, Framebuffer
from workbench.view.render.raster.ragged import chunks, expand

# A mesh that has blown up covers each sample thousands of times. Beyond this many, it is drawn on a coarser
# grid of samples, and if that is not enough, without some of its large faces.
_MAX_OVERDRAW = 32
_COARSEST = 4
# A span takes as long as so many samples.
_SPAN_COST = 5
# Faces that cost no more than this are always drawn.
_SMALL_COST = 48
_FACES_AT_ONCE = CHUNK // 2
# In samples. The slope of a thinner face would be rounding error.
_LEAST_AREA = 1e-9
# Where two parts touch, the front of one coincides with the back of the other. So that the front shows, a
# back is moved away by this share of its depth.
_BACK_SETBACK = 1e-5


def rasterize(framebuffer: Framebuffer, projected: Floats, faces: Indices) -> DepthBuffer:
    """The nearest of faces (F, 3) at each sample, from the column, row and nearness (3, V) of each vertex."""
    width, height = framebuffer.projection.width, framebuffer.projection.height
    budget = _MAX_OVERDRAW * width * height
    buffer = DepthBuffer(framebuffer)
    rows, costs = _find_candidates(projected, faces, buffer)
    if (excess := costs[costs > _SMALL_COST].sum() / budget) > 1:
        step = min(math.ceil(excess), _COARSEST)
        buffer = DepthBuffer(framebuffer, step)
        projected = np.concatenate([(projected[:2] - step // 2) / step, projected[2:]])
        rows, costs = _find_candidates(projected, faces, buffer)
    if costs[costs > _SMALL_COST].sum() > budget:
        kept = _within_budget(costs, projected[2][faces[rows].T].mean(0), budget)
        rows, costs = rows[kept], costs[kept]
    for chunk in chunks(costs, 4 * CHUNK):
        _fill(buffer, projected, faces.take(rows[chunk], axis=0), rows[chunk])
    buffer.refine(width, height)
    return buffer


def _find_candidates(projected: Floats, faces: Indices, buffer: DepthBuffer) -> tuple[Indices, Indices]:
    """The rows of the faces whose bounding box holds a sample, and about how much work each is."""
    rows, costs = [], []
    for start in range(0, len(faces), _FACES_AT_ONCE):
        corners = np.ascontiguousarray(faces[start : start + _FACES_AT_ONCE].T)
        x, y = projected[0].take(corners), projected[1].take(corners)
        num_columns = _ceil(x.max(0), buffer.width) - _ceil(x.min(0), buffer.width)
        num_rows = _ceil(y.max(0), buffer.height) - _ceil(y.min(0), buffer.height)
        area = np.abs((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])) / 2
        covered = np.minimum(area, num_columns * num_rows)
        found = np.flatnonzero(covered > _LEAST_AREA)
        rows.append(start + found)
        costs.append((covered + _SPAN_COST * num_rows)[found].astype(np.int64))
    return np.concatenate(rows), np.concatenate(costs)


def _within_budget(costs: Indices, nearness: Floats, budget: int) -> Indices:
    """The small faces, the nearest large ones, and an even choice of the rest, which keeps the outline."""
    large = np.flatnonzero(costs > _SMALL_COST)
    large = large[np.argsort(-nearness[large])]
    nearest, rest = np.split(large, [np.searchsorted(np.cumsum(costs[large]), budget / 2)])
    stride = int(np.ceil(costs[rest].sum() / (budget / 2)))
    return np.concatenate([np.flatnonzero(costs <= _SMALL_COST), nearest, rest[::stride]])


def _fill(buffer: DepthBuffer, projected: Floats, faces: Indices, rows: Indices) -> None:
    """Add faces (F, 3), which are these rows (F,) of their layer."""
    corners, is_reversed = _sorted_by_row(faces, projected[1])
    (top_x, middle_x, bottom_x), (top_y, middle_y, bottom_y), corner_nearness = projected.take(
        corners, axis=1
    )
    first_row = _ceil(top_y, buffer.height)
    face, place = expand((_ceil(bottom_y, buffer.height) - first_row).astype(np.int64))
    row = first_row[face] + place

    # Level edges cross no row and empty spans have no sample, so what overflows here is never used.
    with np.errstate(all="ignore"):
        # Two faces compute the same crossing for the edge that they share, so no sample falls between them.
        long_slope = (bottom_x - top_x) / (bottom_y - top_y)
        below_top, below_middle = row - top_y[face], row - middle_y[face]
        long_x = top_x[face] + below_top * long_slope[face]
        short_x = np.where(
            below_middle < 0,
            top_x[face] + below_top * ((middle_x - top_x) / (middle_y - top_y))[face],
            middle_x[face] + below_middle * ((bottom_x - middle_x) / (bottom_y - middle_y))[face],
        )
        first_column = _ceil(np.minimum(long_x, short_x), buffer.width)
        lengths = (_ceil(np.maximum(long_x, short_x), buffer.width) - first_column).astype(np.int64)

        # Nearness changes at one rate down the long edge, and at another along each row.
        rise = middle_y - top_y
        widest = middle_x - top_x - long_slope * rise
        top, middle, bottom = corner_nearness * (1 - _BACK_SETBACK * ((widest > 0) != is_reversed))
        down = (bottom - top) / (bottom_y - top_y)
        across = ((middle - top - down * rise) / widest)[face]
        first_nearness = top[face] + down[face] * below_top + across * (first_column - long_x)
        span, step = expand(lengths)
        nearness = (first_nearness[span] + across[span] * step).astype(np.float32)
    samples = (row * buffer.width + first_column).astype(np.int64)[span] + step
    buffer.add(samples, nearness, rows[face][span])


def _sorted_by_row(faces: Indices, y: Floats) -> tuple[Indices, Mask]:
    """The top, middle and bottom vertex (3, F) of each face, and whether that order reverses its winding."""
    corners = faces.T.astype(np.int64, order="C")
    is_reversed = np.zeros(len(faces), dtype=bool)
    for i, j in (0, 1), (1, 2), (0, 1):
        swap = (corners[j] - corners[i]) * (y[corners[i]] > y[corners[j]])
        corners[i] += swap
        corners[j] -= swap
        is_reversed ^= swap != 0
    return corners, is_reversed


def _ceil(coordinates: Floats, size: int) -> Floats:
    """The first sample at or after each coordinate, from 0 to `size`."""
    return np.ceil(coordinates).clip(0, size)
