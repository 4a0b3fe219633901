"""Carrying the data of polygons, and of their corners, over to their triangles."""

from functools import cached_property

import numpy as np

from workbench.io.polygons import triangulate
from workbench.io.ragged import Ragged


class Triangulation:
    """The triangles of some polygons, and where each one came from.

    Args:
        has_corner_data: Whether `of_corners` will be called, so that the polygons are cut only once.
    """

    def __init__(self, verts: np.ndarray, polygons: Ragged, *, has_corner_data: bool = False) -> None:
        self._verts, self._polygons = verts, polygons
        self._is_trivial = len(polygons.values) == 3 * len(polygons.sizes)
        self.faces = self.of_corners(polygons.values) if has_corner_data else triangulate(verts, polygons)

    def of_polygons(self, values: np.ndarray) -> np.ndarray:
        """A row (F, ...) for each triangle, from a row for each polygon."""
        return values if self._is_trivial else values.repeat(self._polygons.sizes - 2, axis=0)

    def of_corners(self, values: np.ndarray) -> np.ndarray:
        """Three rows (F, 3, ...) for each triangle, from a row for each corner of each polygon."""
        return values.reshape(-1, 3, *values.shape[1:]) if self._is_trivial else values[self._corners]

    @cached_property
    def _corners(self) -> np.ndarray:
        indices, sizes = self._polygons
        return triangulate(rows_or_nan(self._verts, indices), Ragged(np.arange(len(indices)), sizes))


def rows_or_nan(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The rows (..., C) of a table (N, C) at some indices, and NaN where an index is out of range."""
    padded = np.vstack([table, np.full((1, table.shape[1]), np.nan, table.dtype)])
    return padded.take(np.where((indices >= 0) & (indices < len(table)), indices, -1), axis=0)
