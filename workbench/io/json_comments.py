"""The JSON comments in which `save` records what OBJ and PLY would change, or have no place for.

    vertex_data {"name": "stress", "dtype": "float64", "shape": [3, 3], "columns": "stress"}
    face_data {"name": "label", "dtype": "int64", "shape": []}
    metadata {"name": "material", "text": "wood"}

In a PLY file the first one's values are the properties stress_0 to stress_8. In an OBJ file values follow in
comments. Metadata takes a line for each text, and more for a long one.
"""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.errors import FileFormatError

Metadata: TypeAlias = Mapping[str, tuple[str, ...]]
_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
_MAX_DIMENSIONS = 30
# Open3D refuses a PLY header with a line of over 1,024 bytes, and JSON takes up to 12 for a character.
_CHARACTERS_PER_LINE = 72


class ArrayLayout(NamedTuple):
    """How one array of vertex data or face data is stored in columns."""

    kind: str  # "vertex_data" or "face_data"
    name: str
    dtype: np.dtype
    row_shape: tuple[int, ...]
    prefix: str = ""  # What the names of its columns start with
    is_split: bool = False  # Each value is a 64-bit integer in two columns, the low half first.

    @property
    def width(self) -> int:
        return math.prod(self.row_shape) * (2 if self.is_split else 1)

    @property
    def columns(self) -> list[str]:
        is_numbered = self.row_shape or self.is_split
        return [f"{self.prefix}_{index}" for index in range(self.width)] if is_numbered else [self.prefix]

    def restore(self, values: np.ndarray) -> np.ndarray:
        """The original array (N, *row_shape) from the stored values (N, width)."""
        if self.is_split:
            values = np.ascontiguousarray(values, "<u4").reshape(-1, 2).view("<u8")
        return values.astype(self.dtype).reshape(-1, *self.row_shape)

    def to_comment(self) -> str:
        fields = {"name": self.name, "dtype": self.dtype.name, "shape": self.row_shape}
        options = {
            key: value for key, value in [("columns", self.prefix), ("halves", self.is_split)] if value
        }
        return f"{self.kind} {json.dumps(fields | options)}"


def parse_layout(kind: str, comment: bytes, line: int) -> ArrayLayout:
    match fields := _parse_json(comment):
        case {"name": str(name), "dtype": str(dtype), "shape": list(shape)} if dtype in _DTYPES:
            if len(shape) <= _MAX_DIMENSIONS and all(type(size) is int and size > 0 for size in shape):
                prefix, is_split = str(fields.get("columns", "")), fields.get("halves") is True
                return ArrayLayout(kind, name, np.dtype(dtype), tuple(shape), prefix, is_split)
    raise _damaged_comment_error(kind, line)


def metadata_comments(metadata: Metadata, read_back: Metadata) -> list[str]:
    """Comments for the metadata that differs from what would be `read_back` without them."""
    entries = []
    for name, texts in metadata.items():
        if read_back.get(name) == texts:
            continue
        if not texts:
            entries.append({"name": name})
        for text in texts:
            for start in range(0, len(text) or 1, _CHARACTERS_PER_LINE):
                piece = text[start : start + _CHARACTERS_PER_LINE]
                entries.append({"name": name, "more" if start else "text": piece})
    return [f"metadata {json.dumps(entry)}" for entry in entries]


def parse_metadata(comments: Iterable[tuple[bytes, int]]) -> dict[str, tuple[str, ...]]:
    """The inverse of `metadata_comments`, from each comment and the number of its line."""
    pieces: dict[str, list[list[str]]] = {}
    for comment, line in comments:
        match _parse_json(comment):
            case {"name": str(name), "text": str(text)}:
                pieces.setdefault(name, []).append([text])
            case {"name": str(name), "more": str(text)} if pieces.get(name):
                pieces[name][-1].append(text)
            case {"name": str(name), **rest} if not rest:
                pieces[name] = []
            case _:
                raise _damaged_comment_error("metadata", line)
    return {name: tuple(map("".join, texts)) for name, texts in pieces.items()}


def is_identical(read_back: np.ndarray | None, original: np.ndarray) -> bool:
    """Whether a reader would give an array back exactly, so that it needs no comment."""
    if read_back is None or read_back.dtype != original.dtype:
        return False
    return np.array_equal(read_back, original, equal_nan=True)


def _parse_json(comment: bytes) -> Any:
    try:
        return json.loads(comment[comment.index(b"{") :])
    except (ValueError, RecursionError):
        return None


def _damaged_comment_error(kind: str, line: int) -> FileFormatError:
    return FileFormatError(f"this {kind!r} comment is damaged; delete it to read the rest", line=line)
