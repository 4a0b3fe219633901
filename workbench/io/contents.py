"""What every reader returns, and every writer takes."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np


class Contents(NamedTuple):
    """A file's geometry, at full precision.

    Attributes:
        verts: (V, 3) float32 or float64. Array files may have batch dimensions in front.
        faces: (F, 3) int64, counted from 0 and possibly out of range. Empty for a point cloud.
        vertex_data: Arrays (V, ...) of dtypes that torch has.
        face_data: Likewise (F, ...), or (F, 3, C) for the corners.
        metadata: Lists of text, such as the names of materials.
        omitted: What else the file holds, in short phrases such as "texture images".
        seams: Those (V,) of a stored Mesh, whose copies may have moved apart.
    """

    verts: np.ndarray
    faces: np.ndarray
    vertex_data: dict[str, np.ndarray]
    face_data: Mapping[str, np.ndarray] = MappingProxyType({})
    metadata: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    omitted: tuple[str, ...] = ()
    seams: np.ndarray | None = None


def no_faces() -> np.ndarray:
    return np.empty((0, 3), np.int64)
