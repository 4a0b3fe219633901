"""What every reader returns, and every writer takes."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from workbench.mesh.attributes import UpAxis

# The face data whose values index the names in the metadata of the same key
LABEL_KEYS = ("object", "material", "group")
LOSSLESS_ADVICE = "Save as .ply or .obj to keep everything."


class Contents(NamedTuple):
    """The contents of a file as NumPy arrays, at full precision."""

    verts: np.ndarray  # (V, 3) float32 or float64. Array files may have batch dimensions in front.
    faces: np.ndarray  # (F, 3) int64, counted from 0 and possibly out of range. Empty for a point cloud.
    vertex_data: dict[str, np.ndarray]  # (V, ...), of dtypes that torch has
    face_data: Mapping[str, np.ndarray] = MappingProxyType({})  # (F, ...), or (F, 3, C) for the corners
    metadata: Mapping[str, tuple[str, ...]] = MappingProxyType({})  # Such as the names of materials
    omitted: tuple[str, ...] = ()  # What the reader skipped, in short phrases such as "texture images"
    seams: np.ndarray | None = None  # (V,) from a stored Mesh, whose seam vertices may have moved apart
    up_axis: UpAxis | None = None  # Only if the format or the file says which way is up
    keeps_dtype: bool = False  # By default `load` gives `verts` in their own dtype, and never rounds them.


def no_faces() -> np.ndarray:
    """The faces (0, 3) of a point cloud."""
    return np.empty((0, 3), np.int64)
