"""The comment in which `save` records the name, dtype and shape of vertex data that a format would change.

    vertex_data {"name": "stress", "dtype": "float64", "shape": [3, 3], "columns": "stress"}

In a PLY file the values are the properties stress_0 to stress_8. In an OBJ file they follow in comments.
"""

import json
import math
from typing import NamedTuple

import numpy as np

from workbench.errors import FileFormatError

_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
_MAX_RANK = 30


class Note(NamedTuple):
    """`shape` is that of one vertex's value, and `stem` is what the names of its columns start with."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    stem: str = ""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> list[str]:
        return [f"{self.stem}_{index}" for index in range(self.width)] if self.shape else [self.stem]

    def restored(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self.dtype).reshape(-1, *self.shape)

    def __str__(self) -> str:
        fields = {"name": self.name, "dtype": self.dtype.name, "shape": self.shape}
        return f"vertex_data {json.dumps(fields | ({'columns': self.stem} if self.stem else {}))}"


def read_note(comment: bytes, line: int) -> Note:
    try:
        fields = json.loads(comment[comment.index(b"{") :])
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"name": str(name), "dtype": str(dtype), "shape": list(shape)} if (
            dtype in _DTYPES
            and len(shape) <= _MAX_RANK
            and all(type(size) is int and size > 0 for size in shape)
        ):
            return Note(name, np.dtype(dtype), tuple(shape), str(fields.get("columns", "")))
    raise FileFormatError("this 'vertex_data' comment is damaged; delete it to read the rest", line=line)


def is_same(read: np.ndarray, original: np.ndarray) -> bool:
    """Whether a reader would give the data back exactly, so that it needs no note."""
    return read.dtype == original.dtype and np.array_equal(read, original, equal_nan=True)
