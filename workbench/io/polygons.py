"""Triangles from polygons and strips, in the file's order and with its orientation."""

import numpy as np

from workbench.io.concave import STRAIGHT, concave_cuts
from workbench.io.ragged import Ragged, row_starts, runs

# Fans are tried for all polygons of a size at once, so a few tries cost less than clipping ears one by one.
_FAN_APEXES = 8


def triangulate(verts: np.ndarray, polygons: Ragged) -> np.ndarray:
    """Triangles (F, 3) for polygons of 3 or more corners; n corners always give n - 2 triangles.

    A convex polygon becomes the fan from its first corner. So does one whose shape is unknown, because of
    a non-finite corner or an index out of range.
    """
    indices, sizes = polygons
    if (sizes == 3).all():
        return indices.reshape(-1, 3)
    starts, first_faces = row_starts(sizes), row_starts(sizes - 2)
    faces = np.empty(((sizes - 2).sum(), 3), np.int64)
    # The extra NaN row stands in for every vertex that does not exist.
    positions = np.vstack([verts, np.full((1, 3), np.nan)])
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        corners = indices[starts[rows, None] + np.arange(size)]
        if size > 3:
            cuts = _cuts(positions[np.where((corners >= 0) & (corners < len(verts)), corners, -1)])
            corners = np.take_along_axis(corners, cuts.reshape(len(rows), -1), axis=1)
        faces[first_faces[rows, None] + np.arange(size - 2)] = corners.reshape(len(rows), -1, 3)
    return faces


def unstrip(strips: Ragged) -> np.ndarray:
    """Triangles (F, 3) for triangle strips, in which -1 starts a new strip.

    Triangles with a repeated index are how strips turn and join, so they are not faces.
    """
    indices = np.insert(strips.values, row_starts(strips.sizes), -1)
    breaks = np.flatnonzero(indices == -1)
    counts = np.maximum(np.diff(breaks, append=len(indices)) - 3, 0)
    faces = indices[runs(breaks + 1, counts)[:, None] + np.arange(3)]
    odd = runs(np.zeros_like(counts), counts) % 2 == 1
    faces[odd] = faces[odd][:, [1, 0, 2]]
    return faces[(faces != np.roll(faces, 1, axis=1)).all(1)]


def _cuts(corners: np.ndarray) -> np.ndarray:
    """Which corners (N, n - 2, 3) make the triangles of the polygons (N, n, 3)."""
    count, size, _ = corners.shape
    outlines = _flatten(corners)
    fan = _fan(size)
    cuts = np.tile(fan, (count, 1, 1))
    pending = np.flatnonzero(np.isfinite(outlines).all(1))
    for apex in range(min(size, _FAN_APEXES)):
        # A fan covers a simple polygon exactly if none of its triangles is turned over.
        spokes = np.roll(outlines[pending], -apex, axis=1)
        spokes = spokes[:, 1:] - spokes[:, :1]
        turns = spokes[:, :-1].conj() * spokes[:, 1:]
        covered = (turns.imag > STRAIGHT * abs(turns)).all(1)
        cuts[pending[covered]] = (fan + apex) % size
        pending = pending[~covered]
    if size > 4:  # A quadrilateral has no triangulations but fans.
        for polygon in pending:
            cuts[polygon] = concave_cuts(outlines[polygon])
    return cuts


def _fan(size: int) -> np.ndarray:
    second = np.arange(1, size - 1)
    return np.column_stack([np.zeros_like(second), second, second + 1])


def _flatten(corners: np.ndarray) -> np.ndarray:
    """Polygons (N, n, 3) as counterclockwise outlines (N, n) in the complex plane; NaN if of zero area."""
    local = corners - corners[:, :1]
    local /= abs(local).max((1, 2), keepdims=True)
    normal = np.cross(local[:, 1:-1], local[:, 2:]).sum(1)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    across = np.cross(normal, np.eye(3)[abs(normal).argmin(1)])
    return np.einsum("pnd,pd->pn", local, across + 1j * np.cross(normal, across))
