"""The comments in which `save` records what a format would change, or has no place for.

    vertex_data {"name": "stress", "dtype": "float64", "shape": [3, 3], "columns": "stress"}
    face_data {"name": "label", "dtype": "int64", "shape": []}
    metadata {"name": "material", "text": "wood"}

In a PLY file the first one's values are the properties stress_0 to stress_8. In an OBJ file values follow in
comments. Metadata takes a line for each text, and more for a long one.
"""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import FileFormatError

_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
_MAX_RANK = 30
# Open3D refuses a PLY header with a line of over 1,024 bytes, and JSON takes up to 12 for a character.
_TEXT_PIECE = 72


class Note(NamedTuple):
    """How some data is stored.

    Attributes:
        kind: "vertex_data" or "face_data".
        shape: That of one row.
        stem: What the names of its columns start with.
        halves: Whether each value is a 64-bit integer in two columns, the low half first.
    """

    kind: str
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    stem: str = ""
    halves: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape) * (1 + self.halves)

    @property
    def columns(self) -> list[str]:
        is_numbered = self.shape or self.halves
        return [f"{self.stem}_{index}" for index in range(self.width)] if is_numbered else [self.stem]

    def restored(self, values: np.ndarray) -> np.ndarray:
        if self.halves:
            values = np.ascontiguousarray(values, "<u4").reshape(-1, 2).view("<u8")
        return values.astype(self.dtype).reshape(-1, *self.shape)

    def __str__(self) -> str:
        fields = {"name": self.name, "dtype": self.dtype.name, "shape": self.shape}
        options = {key: value for key, value in [("columns", self.stem), ("halves", self.halves)] if value}
        return f"{self.kind} {json.dumps(fields | options)}"


def read_note(kind: str, comment: bytes, line: int) -> Note:
    match fields := _fields(comment):
        case {"name": str(name), "dtype": str(dtype), "shape": list(shape)} if (
            dtype in _DTYPES
            and len(shape) <= _MAX_RANK
            and all(type(size) is int and size > 0 for size in shape)
        ):
            stem, halves = str(fields.get("columns", "")), fields.get("halves") is True
            return Note(kind, name, np.dtype(dtype), tuple(shape), stem, halves)
    raise _damaged(kind, line)


def metadata_notes(metadata: Mapping[str, tuple[str, ...]], read: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Comments for the metadata that differs from what would be `read` without them."""
    notes = []
    for name, texts in metadata.items():
        if read.get(name) == texts:
            continue
        if not texts:
            notes.append({"name": name})
        for text in texts:
            for start in range(0, len(text) or 1, _TEXT_PIECE):
                notes.append({"name": name, "more" if start else "text": text[start : start + _TEXT_PIECE]})
    return [f"metadata {json.dumps(note)}" for note in notes]


def read_metadata(comments: Iterable[tuple[bytes, int]]) -> dict[str, tuple[str, ...]]:
    """The inverse of `metadata_notes`, from each comment and the number of its line."""
    pieces: dict[str, list[list[str]]] = {}
    for comment, line in comments:
        match _fields(comment):
            case {"name": str(name), "text": str(text)}:
                pieces.setdefault(name, []).append([text])
            case {"name": str(name), "more": str(text)} if pieces.get(name):
                pieces[name][-1].append(text)
            case {"name": str(name), **rest} if not rest:
                pieces[name] = []
            case _:
                raise _damaged("metadata", line)
    return {name: tuple(map("".join, texts)) for name, texts in pieces.items()}


def is_same(read: np.ndarray | None, original: np.ndarray) -> bool:
    """Whether a reader would give the data back exactly, so that it needs no note."""
    if read is None or read.dtype != original.dtype:
        return False
    return np.array_equal(read, original, equal_nan=True)


def _fields(comment: bytes) -> Any:
    try:
        return json.loads(comment[comment.index(b"{") :])
    except (ValueError, RecursionError):
        return None


def _damaged(kind: str, line: int) -> FileFormatError:
    return FileFormatError(f"this {kind!r} comment is damaged; delete it to read the rest", line=line)
