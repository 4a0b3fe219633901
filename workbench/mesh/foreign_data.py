"""Other libraries' arrays in the dtypes, scales and shapes that vertex data and face data have here."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Arrays: TypeAlias = dict[str, np.ndarray]

_SIGNED_DTYPES = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}
# Colors from 0 to 1 overshoot a little when they have been filtered or learned.
_MAX_UNIT_COLOR = 2


def numeric_arrays(data: Mapping[str, Any]) -> Arrays:
    """The entries that hold real numbers, as arrays of dtypes that torch can compute with."""
    arrays = {name: np.asarray(values) for name, values in data.items()}
    return {name: widen_unsigned(values) for name, values in arrays.items() if values.dtype.kind in "biuf"}


def widen_unsigned(values: np.ndarray) -> np.ndarray:
    """Convert uint16, uint32 and uint64, which few torch operations support, to signed integers."""
    return values.astype(_SIGNED_DTYPES.get(values.dtype.name, values.dtype), copy=False)


def scale_to_unit(values: np.ndarray) -> np.ndarray:
    """Color channels as float32 from 0 to 1, whether they run to 1, to 255 or to 65535."""
    peak = values[np.isfinite(values)].max(initial=0)
    if values.dtype.kind == "f" and peak < _MAX_UNIT_COLOR:
        return values.astype(np.float32)
    return (values / (65535 if values.dtype == np.uint16 or peak > 255 else 255)).astype(np.float32)


def rgba_to_unit(channels: np.ndarray) -> np.ndarray:
    """Colors (N, 3) or (N, 4) from 0 to 1, without the alpha if all are opaque."""
    colors = scale_to_unit(channels)
    return colors if (colors[:, 3:] < 1).any() else colors[:, :3]


def corner_normals(face_data: Arrays) -> Arrays:
    """Face data in which a normal (F, 3) for each face has become one (F, 3, 3) for each corner."""
    if "normals" not in face_data or face_data["normals"].shape[1:] != (3,):
        return face_data
    return face_data | {"normals": face_data["normals"][:, None].repeat(3, axis=1)}
