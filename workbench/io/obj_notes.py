"""The data that `save` keeps in the comments of an OBJ file, for want of a statement that holds it."""

import re
from collections.abc import Iterator

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.names import line_end
from workbench.io.notes import read_metadata, read_note
from workbench.io.numerals import floats, integers
from workbench.io.text import Text

_NOTED_ROWS = re.compile(rb"# (vertex_data|face_data) (\{[^\n]*)((?:\s*+#:[^\n]*)++)")
_METADATA = re.compile(rb'# metadata \{"name":[^\n]*')
_NOUNS = {"vertex_data": ("vertex", "vertices"), "face_data": ("face", "faces")}


def noted_data(text: bytes, num_verts: int, num_faces: int) -> tuple[dict[str, np.ndarray], ...]:
    """The vertex data and the face data."""
    data: dict[str, dict[str, np.ndarray]] = {"vertex_data": {}, "face_data": {}}
    for block, line in _numbered(_NOTED_ROWS, text):
        note = read_note(block[1].decode(), block[2], line)
        rows = num_verts if note.kind == "vertex_data" else num_faces
        words = Text(block[3].replace(b"#:", b"  "), first_line=line).words()
        if len(words) != rows * note.width:
            singular, plural = _NOUNS[note.kind]
            raise FileFormatError(
                f"the comments here hold {counted(len(words), 'value')} of {note.name!r}, which does not fit "
                f"{counted(rows, singular, plural)}; if {plural} were edited, delete these comments",
                line=line,
            )
        if rows:
            values = floats(words) if note.dtype.kind == "f" else integers(words)
            data[note.kind][note.name] = note.restored(values)
    return tuple(data.values())


def noted_metadata(text: bytes) -> dict[str, tuple[str, ...]]:
    return read_metadata((match[0], line) for match, line in _numbered(_METADATA, text))


def comments_end(text: bytes) -> int:
    """Where the last comment ends. Most files have theirs at the top, so searches can stop there."""
    if (start := text.rfind(b"#")) < 0:
        return 0
    return line_end(text, start)


def _numbered(pattern: re.Pattern[bytes], text: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """Each match in the comments, with the number of its first line."""
    line, offset = 1, 0
    for match in pattern.finditer(text, 0, comments_end(text)):
        line, offset = line + text.count(b"\n", offset, match.start()), match.start()
        yield match, line
