"""What every reader returns."""

from typing import NamedTuple

import numpy as np


class Contents(NamedTuple):
    """A file's geometry, at full precision.

    Attributes:
        verts: (V, 3) float64.
        faces: (F, 3) int64, counted from 0 and possibly out of range. Empty for a point cloud.
        vertex_data: Arrays (V, ...) of dtypes that torch can compute with.
    """

    verts: np.ndarray
    faces: np.ndarray
    vertex_data: dict[str, np.ndarray]
