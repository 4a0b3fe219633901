"""Triangles from polygons and strips, in the file's order and with its orientation."""

from functools import cached_property

import numpy as np

from workbench.io.concave import COLLINEAR_SINE, triangulate_concave
from workbench.io.ragged import Ragged, concat_ranges, row_starts

# Fans are tried for all polygons of a size at once, so a few tries cost less than clipping ears one by one.
_MAX_FAN_TRIES = 8


class Triangulation:
    """The triangles `faces` (F, 3) of some polygons, and the means to carry the polygons' data over to them.

    Pass `has_corner_data` if `map_corner_data` will be called, so that they are triangulated only once.
    """

    def __init__(self, verts: np.ndarray, polygons: Ragged, *, has_corner_data: bool = False) -> None:
        self._verts, self._polygons = verts, polygons
        self._is_triangular = len(polygons.values) == 3 * len(polygons.sizes)
        if has_corner_data:
            self.faces = self.map_corner_data(polygons.values)
        else:
            self.faces = triangulate(verts, polygons)

    def map_polygon_data(self, values: np.ndarray) -> np.ndarray:
        """A row (F, ...) for each triangle, from a row for each polygon."""
        return values if self._is_triangular else values.repeat(self._polygons.sizes - 2, axis=0)

    def map_corner_data(self, values: np.ndarray) -> np.ndarray:
        """Three rows (F, 3, ...) for each triangle, from a row for each corner of each polygon."""
        return values.reshape(-1, 3, *values.shape[1:]) if self._is_triangular else values[self._corners]

    @cached_property
    def _corners(self) -> np.ndarray:
        """The triangles (F, 3) as indices into the polygons' corners, instead of into the vertices."""
        indices, sizes = self._polygons
        return triangulate(rows_or_nan(self._verts, indices), Ragged(np.arange(len(indices)), sizes))


def rows_or_nan(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The rows (..., C) of a table (N, C) at some indices, and NaN where an index is out of range."""
    padded = np.vstack([table, np.full((1, table.shape[1]), np.nan, table.dtype)])
    return padded.take(np.where((indices >= 0) & (indices < len(table)), indices, -1), axis=0)


def triangulate(verts: np.ndarray, polygons: Ragged) -> np.ndarray:
    """Triangles (F, 3) for polygons of 3 or more corners; n corners always give n - 2 triangles.

    A convex polygon becomes the fan from its first corner, as does one with a non-finite or missing corner.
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
            is_valid = (corners >= 0) & (corners < len(verts))
            triangles = _triangulate_same_size(positions[np.where(is_valid, corners, -1)])
            corners = np.take_along_axis(corners, triangles.reshape(len(rows), -1), axis=1)
        faces[first_faces[rows, None] + np.arange(size - 2)] = corners.reshape(len(rows), -1, 3)
    return faces


def unroll_strips(strips: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Triangles (F, 3) for triangle strips, and the row (F,) that each comes from. -1 starts a new strip.

    Strips turn and join by triangles with a repeated index, so those are dropped.
    """
    indices = np.insert(strips.values, row_starts(strips.sizes), -1)
    breaks = np.flatnonzero(indices == -1)
    counts = np.maximum(np.diff(breaks, append=len(indices)) - 3, 0)
    firsts = concat_ranges(breaks + 1, counts)
    faces = indices[firsts[:, None] + np.arange(3)]
    is_odd = concat_ranges(np.zeros_like(counts), counts) % 2 == 1
    faces[is_odd] = faces[is_odd][:, [1, 0, 2]]
    is_kept = (faces != np.roll(faces, 1, axis=1)).all(1)
    return faces[is_kept], (strips.sizes + 1).cumsum().searchsorted(firsts[is_kept], "right")


def _triangulate_same_size(corners: np.ndarray) -> np.ndarray:
    """Triangles (N, n - 2, 3) of corner numbers, for polygons with the corner positions (N, n, 3)."""
    count, size, _ = corners.shape
    outlines = _project_to_plane(corners)
    fan = np.column_stack([np.zeros(size - 2, np.int64), np.arange(1, size - 1), np.arange(2, size)])
    triangles = np.tile(fan, (count, 1, 1))
    pending = np.flatnonzero(np.isfinite(outlines).all(1))
    for apex in range(min(size, _MAX_FAN_TRIES)):
        # A fan covers a simple polygon exactly if none of its triangles is inverted.
        from_apex = np.roll(outlines[pending], -apex, axis=1)
        from_apex = from_apex[:, 1:] - from_apex[:, :1]
        turns = from_apex[:, :-1].conj() * from_apex[:, 1:]
        is_covered = (turns.imag > COLLINEAR_SINE * abs(turns)).all(1)
        triangles[pending[is_covered]] = (fan + apex) % size
        pending = pending[~is_covered]
    if size > 4:  # A quadrilateral has no triangulations but fans.
        for polygon in pending:
            triangles[polygon] = triangulate_concave(outlines[polygon])
    return triangles


def _project_to_plane(corners: np.ndarray) -> np.ndarray:
    """Polygons (N, n, 3) as counterclockwise outlines (N, n) in the complex plane; NaN if of zero area."""
    local = corners - corners[:, :1]
    local /= abs(local).max((1, 2), keepdims=True)
    normal = np.cross(local[:, 1:-1], local[:, 2:]).sum(1)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    tangent = np.cross(normal, np.eye(3)[abs(normal).argmin(1)])
    return np.einsum("pnd,pd->pn", local, tangent + 1j * np.cross(normal, tangent))
