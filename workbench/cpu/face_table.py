"""Triangles stored coordinate by coordinate, so that the distances to many are computed as vectors."""

from typing import NamedTuple

import numpy as np

from workbench.cpu.face_distances import Corners, as_corners, distance_to_face, rounding_error
from workbench.cpu.jit import inline, kernel, subroutine, unsigned
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import Vector

# The rows of a table. The first nine hold the corners, and the last two the parts of their `rounding_error`.
RELATIVE, ABSOLUTE, ROWS = 9, 10, 11
LANES = 8  # Columns are measured in whole groups of so many, since a remainder would not be vectorized.


class FaceTable(NamedTuple):
    """The T faces of all items, by their position in the forest of triangles.

    Attributes:
        columns: (ROWS, T or more).
        ids: (T,) the faces' indices within their item.
        tolerance: As `distance_to_face` takes it.
    """

    columns: np.ndarray
    ids: np.ndarray
    tolerance: float


def new_columns(rows: int, count: int) -> np.ndarray:
    """Zeros, with room to measure past the last of `count` columns."""
    # An odd number of cache lines in a row, so that the entries of a column fall into different cache sets.
    return np.zeros((rows, LANES * (count // LANES + 2 | 1)))


def face_table(triangles: np.ndarray, ids: np.ndarray, tolerance: float) -> FaceTable:
    columns = new_columns(ROWS, len(triangles))
    parallel_for(lambda a, b: _fill(a, b, triangles, tolerance, columns), len(triangles), 8192)
    return FaceTable(columns, ids, tolerance)


@kernel
def _fill(start: int, stop: int, triangles: np.ndarray, tolerance: float, columns: np.ndarray) -> None:
    for i in range(start, stop):
        for entry in range(9):
            columns[entry, i] = triangles[i, entry // 3, entry % 3]
        columns[RELATIVE, i], columns[ABSOLUTE, i] = rounding_error(as_corners(triangles[i]), tolerance)


@inline
def column_corners(columns: np.ndarray, column: int) -> Corners:
    i = unsigned(column)
    return (
        (columns[0, i], columns[1, i], columns[2, i]),
        (columns[3, i], columns[4, i], columns[5, i]),
        (columns[6, i], columns[7, i], columns[8, i]),
    )


@subroutine
def measure_columns(
    point: Vector,
    columns: np.ndarray,
    first: int,
    count: int,
    tolerance: float,
    dists: np.ndarray,
    regions: np.ndarray,
) -> None:
    """Write the results of `distance_to_face` for `count` columns from `first`, rounded up to LANES."""
    for i in range((count + LANES - 1) // LANES * LANES):
        corners = column_corners(columns, first + i)
        dists[unsigned(i)], regions[unsigned(i)] = distance_to_face(point, corners, tolerance, np.inf)
