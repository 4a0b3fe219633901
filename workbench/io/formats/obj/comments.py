"""The comments of an OBJ file: those that head it, and the data that `save` keeps for want of a statement."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.metadata import read_metadata, read_note
from workbench.io.numbers import parse_floats, parse_integers
from workbench.io.source import Source
from workbench.io.text import as_utf8, decode_lossless, line_end
from workbench.io.words import Text

_NOTED_ROWS = re.compile(rb"# (vertex_data|face_data) (\{[^\n]*)((?:\s*+#:[^\n]*)++)")
_METADATA = re.compile(rb'# metadata \{"name":[^\n]*')
_HEADING = re.compile(rb"(?:\s*+#[^\r\n]*+)*+")
_NOTE = re.compile(r"(?:vertex_data|face_data|metadata) \{|:|MRGB")
# A backslash would join the next line to the comment.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|\\\s*\Z|#.*\{")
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
            values = parse_floats(words) if note.dtype.kind == "f" else parse_integers(words)
            data[note.kind][note.name] = note.restored(values)
    return tuple(data.values())


def noted_metadata(text: bytes) -> dict[str, tuple[str, ...]]:
    return read_metadata((match[0], line) for match, line in _numbered(_METADATA, text))


def heading_metadata(source: Source) -> dict[str, tuple[str, ...]]:
    """The comments before the first statement, such as a license or a coordinate system."""
    heading = _HEADING.match(as_utf8(source.data, source.encoding))
    return _as_metadata([decode_lossless(line) for line in heading[0].splitlines()] if heading else [])


def heading_lines(metadata: Mapping[str, tuple[str, ...]]) -> tuple[str, dict[str, tuple[str, ...]]]:
    """The comments that can head a file as they are, and the metadata that those would be read as."""
    texts = [text for text in metadata.get("comment", ()) if not (_UNSAFE.search(text) or _NOTE.match(text))]
    lines = [f"# {text}\n" for text in texts]
    return "".join(lines), _as_metadata(lines)


def _as_metadata(lines: list[str]) -> dict[str, tuple[str, ...]]:
    texts = (line.strip()[1:].strip() for line in lines)
    comments = tuple(text for text in texts if text and not _NOTE.match(text))
    return {"comment": comments} if comments else {}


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
