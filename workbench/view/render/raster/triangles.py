"""Which samples triangles cover. Each is cut into spans, which are its runs of samples in one row."""

import numpy as np

from workbench.view.model.arrays import Floats, Indices
from workbench.view.render.raster.framebuffer import CHUNK, DepthBuffer, chunks, counting_up

# A mesh that has blown up covers each sample thousands of times. Beyond this, some large faces are left out.
_MAX_OVERDRAW = 24
# A span takes as long as so many samples.
_SPAN_COST = 5
# Faces that cost no more than this are always drawn.
_SMALL_COST = 48


def rasterize(buffer: DepthBuffer, projected: Floats, faces: Indices, width: int, height: int) -> None:
    """Add faces (F, 3) to a depth buffer, from the column, row and nearness (3, V) of their vertices."""
    parts = [
        _find_candidates(projected, faces[start : start + CHUNK], start, width, height)
        for start in range(0, len(faces), CHUNK)
    ]
    rows, costs = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    budget = _MAX_OVERDRAW * width * height
    if costs[costs > _SMALL_COST].sum() > budget:
        kept = _within_budget(costs, projected[2][faces[rows]].min(1), budget)
        rows, costs = rows[kept], costs[kept]
    for chunk in chunks(costs, 2 * CHUNK):
        _fill(buffer, projected, faces.take(rows[chunk], axis=0), rows[chunk], width, height)


def _find_candidates(
    projected: Floats, faces: Indices, start: int, width: int, height: int
) -> tuple[Indices, Indices]:
    """The rows, counted from `start`, of the faces whose bounding box holds a sample, and the cost of each."""
    corners = np.ascontiguousarray(faces.T)
    x, y = projected[0].take(corners), projected[1].take(corners)
    num_columns = _ceil(x.max(0), width) - _ceil(x.min(0), width)
    num_rows = _ceil(y.max(0), height) - _ceil(y.min(0), height)
    area = np.abs((x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0])) / 2
    box = num_columns * num_rows
    rows = np.flatnonzero((box > 0) & (area > 0))
    costs = np.minimum(area, box) + _SPAN_COST * num_rows
    return start + rows, costs[rows].astype(np.int64)


def _within_budget(costs: Indices, nearness: Floats, budget: int) -> Indices:
    """The small faces, the nearest large ones, and an even choice of the rest, which keeps the outline."""
    large = np.flatnonzero(costs > _SMALL_COST)
    large = large[np.argsort(-nearness[large])]
    nearest, rest = np.split(large, [np.searchsorted(np.cumsum(costs[large]), budget / 2)])
    stride = int(np.ceil(costs[rest].sum() / (budget / 2)))
    return np.concatenate([np.flatnonzero(costs <= _SMALL_COST), nearest, rest[::stride]])


def _fill(
    buffer: DepthBuffer, projected: Floats, faces: Indices, rows: Indices, width: int, height: int
) -> None:
    top, middle, bottom = _sorted_by_row(faces, projected[1])
    first_row = _ceil(projected[1][top], height).astype(np.int64)
    num_rows = _ceil(projected[1][bottom], height).astype(np.int64) - first_row
    row = counting_up(num_rows, first_row)
    top, middle, bottom = (np.repeat(corner, num_rows) for corner in (top, middle, bottom))

    # Two faces compute the same crossing for the edge that they share, so no sample falls between them.
    is_upper = row < projected[1][middle]
    long_x, long_nearness = _crossing(projected, top, bottom, row)
    short_x, short_nearness = _crossing(
        projected, np.where(is_upper, top, middle), np.where(is_upper, middle, bottom), row
    )
    first_column = _ceil(np.minimum(long_x, short_x), width)
    lengths = (_ceil(np.maximum(long_x, short_x), width) - first_column).astype(np.int64)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # Only in spans without a sample
        slope = (short_nearness - long_nearness) / (short_x - long_x)
        first_nearness = (long_nearness + slope * (first_column - long_x)).astype(np.float32)
        slope = slope.astype(np.float32)

    steps = counting_up(lengths)
    nearness = np.repeat(first_nearness, lengths) + np.repeat(slope, lengths) * steps.astype(np.float32)
    samples = np.repeat(row * width + first_column.astype(np.int64), lengths) + steps
    buffer.add(samples, nearness, np.repeat(np.repeat(rows, num_rows), lengths))


def _sorted_by_row(faces: Indices, y: Floats) -> list[Indices]:
    """The top, middle and bottom vertex (F,) of each face."""
    corners = list(faces.T.astype(np.int64, order="C"))
    for i, j in (0, 1), (1, 2), (0, 1):
        swap = (corners[j] - corners[i]) * (y[corners[i]] > y[corners[j]])
        corners[i], corners[j] = corners[i] + swap, corners[j] - swap
    return corners


def _crossing(projected: Floats, upper: Indices, lower: Indices, row: Indices) -> tuple[Floats, Floats]:
    """The column and the nearness at which edges cross rows."""
    start, end = projected.take(upper, axis=1), projected.take(lower, axis=1)
    end -= start
    share = (row - start[1]) / end[1]
    return start[0] + share * end[0], start[2] + share * end[2]


def _ceil(coordinates: Floats, size: int) -> Floats:
    """The first sample at or after each coordinate, from 0 to `size`."""
    return np.ceil(coordinates).clip(0, size)
