"""The comments of an OBJ file: those at its top, and those that hold data which OBJ has no statement for."""

import re
from collections.abc import Iterator

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.json_comments import Metadata, parse_layout, parse_metadata
from workbench.io.numbers import parse_floats, parse_integers
from workbench.io.source import Source
from workbench.io.text import as_utf8, decode_lossless, line_end
from workbench.io.words import Text

_ARRAY_COMMENTS = re.compile(rb"# (vertex_data|face_data) (\{[^\n]*)((?:\s*+#:[^\n]*)++)")
_METADATA_COMMENT = re.compile(rb'# metadata \{"name":[^\n]*')
_HEADER = re.compile(rb"(?:\s*+#[^\r\n]*+)*+")
_DATA_COMMENT = re.compile(r"(?:vertex_data|face_data|metadata) \{|:|MRGB")
# Text that would end a comment, join the next line to it, or be read as data
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|\\\s*\Z|#.*\{")
_NOUNS = {"vertex_data": ("vertex", "vertices"), "face_data": ("face", "faces")}


def read_comment_arrays(text: bytes, num_verts: int, num_faces: int) -> tuple[dict[str, np.ndarray], ...]:
    """The vertex data and the face data that `save` stored in comments."""
    data: dict[str, dict[str, np.ndarray]] = {"vertex_data": {}, "face_data": {}}
    for block, line in _find_comments(_ARRAY_COMMENTS, text):
        layout = parse_layout(block[1].decode(), block[2], line)
        num_rows = num_verts if layout.kind == "vertex_data" else num_faces
        words = Text(block[3].replace(b"#:", b"  "), first_line=line).words()
        if len(words) != num_rows * layout.width:
            singular, plural = _NOUNS[layout.kind]
            raise FileFormatError(
                f"the comments here hold {counted(len(words), 'value')} of {layout.name!r}, which does not "
                f"fit {counted(num_rows, singular, plural)}; if {plural} were edited, delete these comments",
                line=line,
            )
        if num_rows:
            values = parse_floats(words) if layout.dtype.kind == "f" else parse_integers(words)
            data[layout.kind][layout.name] = layout.restore(values)
    return tuple(data.values())


def read_comment_metadata(source: Source, text: bytes) -> dict[str, tuple[str, ...]]:
    """The comments before the first statement, such as a license, and the metadata that `save` stored."""
    header = _HEADER.match(as_utf8(source.data, source.encoding))
    metadata = _as_metadata([decode_lossless(line) for line in header[0].splitlines()] if header else [])
    stored = ((match[0], line) for match, line in _find_comments(_METADATA_COMMENT, text))
    return metadata | parse_metadata(stored)


def header_comments(metadata: Metadata) -> tuple[str, dict[str, tuple[str, ...]]]:
    """The comments that can start a file as they are, and the metadata that they would be read back as."""
    texts = metadata.get("comment", ())
    lines = [f"# {text}\n" for text in texts if not (_UNSAFE.search(text) or _DATA_COMMENT.match(text))]
    return "".join(lines), _as_metadata(lines)


def _as_metadata(lines: list[str]) -> dict[str, tuple[str, ...]]:
    texts = (line.strip()[1:].strip() for line in lines)
    comments = tuple(text for text in texts if text and not _DATA_COMMENT.match(text))
    return {"comment": comments} if comments else {}


def comments_end(text: bytes) -> int:
    """Where the last comment ends. Most files have theirs at the top, so searches can stop there."""
    start = text.rfind(b"#")
    return 0 if start < 0 else line_end(text, start)


def _find_comments(pattern: re.Pattern[bytes], text: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """Each match in the comments, with the number of its first line."""
    line, offset = 1, 0
    for match in pattern.finditer(text, 0, comments_end(text)):
        line, offset = line + text.count(b"\n", offset, match.start()), match.start()
        yield match, line
