"""The Wavefront OBJ reader."""

import re

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.colors import unit_colors
from workbench.io.contents import Contents
from workbench.io.notes import read_note
from workbench.io.numerals import floats, integers
from workbench.io.polygons import triangulate
from workbench.io.ragged import Ragged, runs
from workbench.io.source import Source
from workbench.io.text import COMMENT, Lines, Text, Words, blanked, plain_text, quoted

# Only before numbers: a Windows path that ends in a backslash must not swallow the next statement.
_CONTINUATION = re.compile(rb"\\ *\n(?= *[-+.\d])")
_COMMON_KEYWORDS = [b"v", b"f", b"vt", b"vn", b"o", b"g", b"s", b"l", b"p", b"use"]  # Their first three bytes
# Skipping these like an unknown statement would lose a face, or renumber every later vertex.
_GARBLED_STATEMENT = re.compile(rb"[^a-z\n]*[vf][^a-z_\d\n]*\d", re.IGNORECASE)
_STRAY_DATA = re.compile(rb"[-+.,]?\d|\S*\x7f")
_NOTED_ROWS = re.compile(rb"# (vertex_data \{[^\n]*)((?:\s*+#:[^\n]*)++)")


def read_obj(source: Source) -> Contents:
    """The `v` and `f` statements of a file, whatever objects, groups and materials they belong to."""
    original = plain_text(source.data, source.encoding)
    lines = Text(blanked(_CONTINUATION, blanked(COMMENT, original)), original=original).lines()
    keywords = lines.columns(0, 1).lowered(3)
    is_vertex, is_face = keywords == b"v", keywords == b"f"
    if not is_vertex.any():
        raise FileFormatError("no line starts with 'v', so the file is empty or is not a Wavefront OBJ")
    _check_skipped(lines.select(~np.isin(keywords, _COMMON_KEYWORDS)), lines.firsts[is_vertex.argmax()])

    verts, vertex_data = _vertices(lines.select(is_vertex))
    face_lines = lines.select(is_face)
    sizes = face_lines.sizes - 1
    if (short := sizes < 3).any():
        corners = counted(sizes[short.argmax()], "corner")
        raise face_lines.error(short.argmax(), f"this face has {corners}, and needs at least 3")
    positions, references = lines.words[runs(face_lines.firsts + 1, sizes)].partition(b"/")
    indices = integers(positions)
    _check_counted_from_one(positions, indices, len(verts))
    indices = _from_zero(indices, is_vertex.cumsum()[is_face], sizes)

    # Texture coordinates and normals belong to face corners. They are vertex data only if they pair up.
    for name, keyword, width, slot in [("uv", b"vt", 2, 0), ("normals", b"vn", 3, 1)]:
        is_attribute = keywords == keyword
        rows = lines.select(is_attribute)
        if len(rows.sizes) != len(verts) or (rows.sizes <= width).any():
            continue
        numbers = references.partition(b"/")[slot]
        if numbers.lengths.all() and np.array_equal(
            _from_zero(integers(numbers), is_attribute.cumsum()[is_face], sizes), indices
        ):
            vertex_data[name] = floats(rows.columns(1, 1 + width)).reshape(-1, width).astype(np.float32)
    vertex_data |= _noted_data(original, len(verts))
    return Contents(verts, triangulate(verts, Ragged(indices, sizes)), vertex_data)


def _noted_data(text: bytes, num_verts: int) -> dict[str, np.ndarray]:
    """The vertex data that `save` keeps in comments, for want of a statement that holds it."""
    vertex_data, line, offset = {}, 1, 0
    for block in _NOTED_ROWS.finditer(text):
        line, offset = line + text.count(b"\n", offset, block.start(1)), block.start(1)
        note = read_note(block[1], line)
        words = Text(block[2].replace(b"#:", b"  "), first_line=line).words()
        if len(words) != num_verts * note.width:
            raise FileFormatError(
                f"the comments here hold {counted(len(words), 'value')} of {note.name!r}, which does not fit "
                f"{counted(num_verts, 'vertex', 'vertices')}; if vertices were edited, delete these comments",
                line=line,
            )
        vertex_data[note.name] = note.restored(floats(words) if note.dtype.kind == "f" else integers(words))
    return vertex_data


def _check_skipped(lines: Lines, first_vertex: int) -> None:
    """Refuse lines that look like damaged geometry. A title above the vertices may start with a number."""
    words = lines.columns(0, 1)
    for row, start in enumerate(words.starts.tolist()):
        stray = lines.firsts[row] > first_vertex and _STRAY_DATA.match(words.text.data, start)
        if stray or _GARBLED_STATEMENT.match(words.text.data, start):
            found = quoted(words.word(row))
            raise words.error(row, f"expected a statement such as 'v' or 'f' and then a space, not {found}")


def _vertices(lines: Lines) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    sizes = lines.sizes - 1
    if (wrong := ~np.isin(sizes, (3, 4, 6, 7))).any():
        size = sizes[wrong.argmax()]
        cause = f"{size} values; expected x y z, and then at most a weight, r g b, or r g b a"
        if size < 3:
            cause = f"{counted(size, 'coordinate')}, and needs 3"
        raise lines.error(wrong.argmax(), f"this vertex has {cause}")
    verts = floats(lines.columns(1, 4)).reshape(-1, 3)
    # A weight only matters to curves, but a fourth word that is no number may be half of a coordinate.
    floats(lines.select(sizes == 4).columns(4, 5))
    if not (sizes >= 6).any():
        return verts, {}
    rgb, alpha = np.full_like(verts, np.nan), np.full(len(verts), np.nan)
    rgb[sizes >= 6] = floats(lines.select(sizes >= 6).columns(4, 7)).reshape(-1, 3)
    alpha[sizes == 7] = floats(lines.select(sizes == 7).columns(7, 8))
    return verts, {"colors": unit_colors(rgb, alpha)}


def _check_counted_from_one(words: Words, indices: np.ndarray, num_verts: int) -> None:
    if not indices.all():
        cause = "face index 0 does not exist, because OBJ counts vertices from 1"
        if indices.min() == 0 and indices.max() < num_verts:
            cause += "; the whole file looks 0-based, so add 1 to every index"
        raise words.error((indices == 0).argmax(), cause)


def _from_zero(indices: np.ndarray, defined: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """OBJ's indices, counted from 0. A negative one counts back from the rows `defined` before its face."""
    relative = indices < 0
    return (
        np.where(relative, indices + np.repeat(defined, sizes), indices - 1)
        if relative.any()
        else indices - 1
    )
