"""The OFF reader.

Flags before the keyword, as in "STCNOFF", say what a vertex has besides its position: "ST" for UVs, "C" for
a color, "N" for a normal and "4" for a homogeneous coordinate. After "n", the header gives the dimension.
"""

import re
import struct
from itertools import product
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.columns import guess_vertex_data, has_unit_length
from workbench.io.contents import Contents
from workbench.io.numbers import is_number, parse_floats, parse_integers
from workbench.io.polygons import Triangulation
from workbench.io.properties import as_colors
from workbench.io.ragged import Ragged, concat_ranges, row_starts
from workbench.io.source import Source, check_no_trailing_data, truncation_error
from workbench.io.text import COMMENT, blank_out, normalize_text
from workbench.io.words import Lines, Text, find_row_ends, regroup_lines

# ModelNet's files have no line break between the keyword and the counts.
_KEYWORD = re.compile(rb"^ *((?:ST|C|N|4){0,5})OFF(?=[\s\d]|\Z)(?! *[a-z])", re.IGNORECASE | re.MULTILINE)
_BINARY_KEYWORD = re.compile(rb"((?:ST|C|N|4){0,5})OFF[ \t]+BINARY[^\n]*\n", re.IGNORECASE)
_COUNT = re.compile(rb"\d{1,30}")
_NO_COUNTS_MESSAGE = "the file ends before the numbers of vertices and faces; it may be truncated"
_NOT_3D_MESSAGE = "an nOFF file must have 3 dimensions to be read"


class _Body(NamedTuple):
    """What follows the keyword, in either an ASCII or a binary file."""

    flags: str
    table: np.ndarray  # (V, n) All the values of each vertex
    polygons: Ragged
    colors: Ragged  # The values after each polygon's indices
    omitted: tuple[str, ...] = ()


def read_off(source: Source) -> Contents:
    """The vertices and faces of an ASCII or binary file, with their colors."""
    binary_keyword = _BINARY_KEYWORD.match(source.data)
    body = _read_binary(source.data, binary_keyword) if binary_keyword else _read_ascii(source)
    verts, vertex_data = _split_vertex_table(body.flags, body.table)
    vertex_data = {name: values.astype(np.float32) for name, values in vertex_data.items()}
    triangles = Triangulation(verts, body.polygons)
    face_data = {name: triangles.map_polygon_data(rows) for name, rows in _face_colors(body.colors).items()}
    return Contents(verts, triangles.faces, vertex_data, face_data, omitted=body.omitted)


def _parse_flags(prefix: bytes) -> tuple[str, bool]:
    """The letters before "OFF" in upper case, and whether a last "n" says that a dimension follows."""
    return prefix.removesuffix(b"n").decode().upper(), prefix.endswith(b"n")


def _width_without_color(flags: str) -> int:
    """The number of values that each vertex has, apart from its color, whose size varies."""
    return 3 + sum(width for flag, width in [("4", 1), ("N", 3), ("ST", 2)] if flag in flags)


def _read_ascii(source: Source) -> _Body:
    text = blank_out(COMMENT, normalize_text(source.data, source.encoding))
    flags, has_dimension, start = "", False, 0
    if keyword := _KEYWORD.search(text):  # It is optional.
        start = keyword.end()
        flags, has_dimension = _parse_flags(keyword[1] if b"OFF" in keyword[0] else keyword[1].upper())
    lines = Text(text[start:], first_line=text.count(b"\n", 0, start) + 1).lines()
    if len(lines.sizes) == 0:
        raise FileFormatError(_NO_COUNTS_MESSAGE)
    try:
        return _read_single_line_rows(lines, flags, has_dimension, has_keyword=keyword is not None)
    except FileFormatError:
        if (body := _read_multiline_rows(lines, flags, has_dimension)) is None:
            raise
    return body


def _read_single_line_rows(lines: Lines, flags: str, has_dimension: bool, *, has_keyword: bool) -> _Body:
    counts, counts_row = lines.row(0), 0
    if has_dimension:
        dimension, *counts = counts
        if dimension != b"3":
            raise lines.error(0, _NOT_3D_MESSAGE)
        if not counts and len(lines.sizes) > 1:
            counts, counts_row = lines.row(1), 1
    if len(counts) not in (2, 3) or not all(map(_COUNT.fullmatch, counts)):
        is_off = has_keyword or is_number(counts[0])
        expected = "the numbers of vertices, faces and edges" if is_off else "'OFF'"
        raise lines.error(counts_row, f"expected {expected}")

    num_verts, num_faces, num_edges = [*map(int, counts), 0][:3]
    body = lines.select(slice(counts_row + 1, None))
    if num_verts + num_faces > len(body.sizes):
        declared = f"{counted(num_verts, 'vertex', 'vertices')} and {counted(num_faces, 'face')}"
        available = counted(len(body.sizes), "line is", "lines are")
        raise truncation_error(declared, f"{available} left for them", lines.line_number(counts_row))
    rest = body.select(slice(num_verts + num_faces, None))
    is_edge_list = len(rest.sizes) == num_edges and (rest.sizes == 2).all()
    if len(rest.sizes) and not is_edge_list:
        extra = counted(len(rest.sizes), "more line")
        raise rest.error(0, f"the file has {extra} than its header declares; a count there may be too low")
    table = _read_vertex_table(body.select(slice(num_verts)), flags)
    faces = body.select(slice(num_verts, num_verts + num_faces))
    return _Body(flags, table, *_read_faces(faces), omitted=("edges",) if len(rest.sizes) else ())


def _read_multiline_rows(lines: Lines, flags: str, has_dimension: bool) -> _Body | None:
    """A file whose lines break anywhere, if its values fit the header exactly in some layout."""
    words = lines.words
    header = [words.word(index) for index in range(min(len(words), 3 if has_dimension else 2))]
    counts = header[1:] if has_dimension else header
    if len(counts) < 2 or not all(map(_COUNT.fullmatch, counts)) or (has_dimension and header[0] != b"3"):
        return None
    num_verts, num_faces = map(int, counts)
    # The number of edges may be left out, but only at the end of a line.
    starts = [len(header) + 1, len(header)] if len(header) in lines.first_word else [len(header) + 1]
    widths = [_width_without_color(flags) + size for size in ((4, 3) if "C" in flags else (0,))]
    # Only the end of its line tells whether a face has a color, so faces are tried with and without one.
    all_line_ends = np.repeat(lines.first_word + lines.sizes, lines.sizes)
    for line_ends, start, width in product([None, all_line_ends], starts, widths):
        if (first_face := start + num_verts * width) > len(words):
            continue
        face_ends = find_row_ends(words, first_face, num_faces, [True], line_ends)
        if face_ends is None or len(face_ends) < num_faces:
            continue
        vertex_ends = start + width * np.arange(1, num_verts + 1)
        if (rows := regroup_lines(lines, start, [vertex_ends, face_ends])) is None:
            continue
        faces = rows.select(slice(num_verts, None))
        sizes = parse_integers(faces.columns(0, 1))
        # With a wrong count, pieces of faces would pass for colors here and there.
        if (sizes >= 3).all() and set((faces.sizes - 1 - sizes).tolist()) in [set(), {0}, {1}, {3}, {4}]:
            return _Body(flags, _read_vertex_table(rows.select(slice(num_verts)), flags), *_read_faces(faces))
    return None


def _read_vertex_table(lines: Lines, flags: str) -> np.ndarray:
    allowed = [_width_without_color(flags) + size for size in ((0, 1, 3, 4) if "C" in flags else (0,))]
    width = lines.sizes[0] if len(lines.sizes) else allowed[0]
    has_extra_columns = not flags and width > 3  # Some programs add them without a flag.
    if width not in allowed and not has_extra_columns:
        expected = " or ".join(map(str, allowed))
        raise lines.error(0, f"this vertex has {counted(width, 'value')}, and {flags}OFF needs {expected}")
    if (is_wrong := lines.sizes != width).any():
        values = counted(lines.sizes[is_wrong.argmax()], "value")
        raise lines.error(is_wrong.argmax(), f"this vertex has {values}, but the first has {width}")
    return parse_floats(lines.columns(0, width)).reshape(-1, width)


def _read_faces(lines: Lines) -> tuple[Ragged, Ragged]:
    """The corners of the faces, and the values of their colors."""
    sizes = parse_integers(lines.columns(0, 1))
    color_sizes = lines.sizes - 1 - sizes
    if (is_wrong := sizes < 3).any():
        corners = counted(sizes[is_wrong.argmax()], "corner")
        raise lines.error(is_wrong.argmax(), f"this face declares {corners}, and needs at least 3")
    if (is_wrong := (color_sizes < 0) | (color_sizes > 4)).any():
        row = is_wrong.argmax()
        values = counted(lines.sizes[row] - 1, "value follows", "values follow")
        raise lines.error(row, f"this face declares {counted(sizes[row], 'corner')}, but {values}")
    polygons = Ragged(parse_integers(lines.words[concat_ranges(lines.first_word + 1, sizes)]), sizes)
    if not color_sizes.any():
        return polygons, Ragged(np.empty(0), color_sizes)
    colors = parse_floats(lines.words[concat_ranges(lines.first_word + 1 + sizes, color_sizes)])
    return polygons, Ragged(colors, color_sizes)


def _read_binary(data: bytes, keyword: re.Match[bytes]) -> _Body:
    """Big-endian 32-bit values: three counts, the vertices, and for each face two lists with their sizes."""
    flags, has_dimension = _parse_flags(keyword[1])
    start = keyword.end() + (16 if has_dimension else 12)
    if len(data) < start:
        raise FileFormatError(_NO_COUNTS_MESSAGE)
    if has_dimension and data[keyword.end() : start - 12] != b"\0\0\0\3":
        raise FileFormatError(_NOT_3D_MESSAGE)
    num_verts, num_faces, _ = struct.unpack_from(">3I", data, start - 12)
    values = np.frombuffer(data, ">u4", (len(data) - start) // 4, start)
    width = _width_without_color(flags) + (4 if "C" in flags else 0)
    declared = f"{counted(num_verts, 'vertex', 'vertices')} and {counted(num_faces, 'face')}"
    cursor, face_starts = num_verts * width, []
    if cursor + 5 * num_faces > len(values):
        raise truncation_error(declared, f"{counted(values.nbytes, 'byte is', 'bytes are')} left for them")
    for face in range(num_faces):
        face_starts.append(cursor)
        for _ in ("indices", "color"):
            cursor += 1 + (values.item(cursor) if cursor < len(values) else 0)
        if cursor > len(values):
            raise truncation_error(declared, f"it ends after {counted(face, 'face')}")
    check_no_trailing_data(data, start + 4 * cursor)
    starts = np.array(face_starts, np.int64)
    sizes = values[starts].astype(np.int64)
    if (is_short := sizes < 3).any():
        raise FileFormatError(f"face {is_short.argmax():,} has fewer than 3 corners")
    table = values[: num_verts * width].view(">f4").astype(np.float64).reshape(-1, width)
    corners = values.view(">i4")[concat_ranges(starts + 1, sizes)].astype(np.int64)
    color_sizes = values[starts + 1 + sizes].astype(np.int64)
    colors = values.view(">f4")[concat_ranges(starts + 2 + sizes, color_sizes)].astype(np.float64)
    return _Body(flags, table, Ragged(corners, sizes), Ragged(colors, color_sizes))


def _face_colors(colors: Ragged) -> dict[str, np.ndarray]:
    """The colors of the polygons, and their indices into a color map. NaN for those that have none."""
    if len(colors.values) == 0:
        return {}
    rgba, starts = np.full((len(colors.sizes), 4), np.nan), row_starts(colors.sizes)
    for channel in range(4):
        rgba[colors.sizes > channel, channel] = colors.values[starts[colors.sizes > channel] + channel]
    face_data = {}
    if (is_index := colors.sizes == 1).any():
        face_data["color_index"] = np.where(is_index, rgba[:, 0], np.nan).astype(np.float32)
    if (is_color := colors.sizes >= 3).any():
        rgba[~is_color] = np.nan
        if (rgba >= 2).any():  # Each face may use bytes or fractions.
            is_fraction = (rgba % 1 > 0) & (rgba < 2)
            is_byte = (rgba >= 2).any(1) | ~is_fraction.any(1)
            rgba[is_byte[:, None] & ~is_fraction] /= 255
        rgba[colors.sizes == 3, 3] = 1
        face_data["colors"] = rgba[:, : 4 if (rgba[:, 3] < 1).any() else 3].astype(np.float32)
    return face_data


def _split_vertex_table(flags: str, table: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The positions (V, 3), and the vertex data in the other columns."""
    verts, rest = table[:, :3].copy(), table[:, 3:]
    if not flags and rest.size:
        advice = "start the file with the keyword for its columns, as in COFF"
        return verts, guess_vertex_data(list(table.T), advice, suffix=".off")
    vertex_data = {}
    if "4" in flags:
        verts, rest = verts / rest[:, :1], rest[:, 1:]
    if "ST" in flags:
        vertex_data["uv"], rest = rest[:, -2:], rest[:, :-2]
    if "N" in flags:
        # The format puts the normal before the color. MeshLab puts it after, and writes "NC" for "CN".
        may_be_first, may_be_last = has_unit_length(list(rest.T[:3])), has_unit_length(list(rest.T[-3:]))
        is_last = "NC" in flags if may_be_first == may_be_last else may_be_last
        vertex_data["normals"], rest = (rest[:, -3:], rest[:, :-3]) if is_last else (rest[:, :3], rest[:, 3:])
    if rest.shape[1] == 1:
        vertex_data["color_index"] = rest[:, 0]
    elif (colors := as_colors(rest)) is not None:
        vertex_data["colors"] = colors
    return verts, vertex_data
