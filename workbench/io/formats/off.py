"""The OFF reader, with the variants that add colors, normals, texture coordinates or a weight."""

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
_MOST_COLOR_VALUES = 4


class _Body(NamedTuple):
    """A file's rows: the `table` (V, n) of its vertices, and for each polygon the values of its color."""

    flags: str
    table: np.ndarray
    polygons: Ragged
    colors: Ragged
    has_edges: bool = False


def read_off(source: Source) -> Contents:
    """The vertices and faces of an ASCII or binary file, with their colors."""
    binary = _BINARY_KEYWORD.match(source.data)
    body = _read_binary(source.data, binary) if binary else _read_ascii(source)
    verts, vertex_data = _vertices(body.flags, body.table)
    triangles = Triangulation(verts, body.polygons)
    face_data = {name: triangles.map_polygon_data(values) for name, values in _face_data(body.colors).items()}
    return Contents(verts, triangles.faces, vertex_data, face_data, omitted=("edges",) * body.has_edges)


def _flags(prefix: bytes) -> tuple[str, bool]:
    """The letters before "OFF" in upper case, and whether a last "n" says that a dimension follows."""
    has_dimension = prefix.endswith(b"n")
    return prefix[: len(prefix) - has_dimension].decode().upper(), has_dimension


def _least_width(flags: str) -> int:
    return 3 + ("4" in flags) + 3 * ("N" in flags) + 2 * ("ST" in flags)


def _read_ascii(source: Source) -> _Body:
    text = blank_out(COMMENT, normalize_text(source.data, source.encoding))
    flags, has_dimension, start = "", False, 0
    if keyword := _KEYWORD.search(text):  # It is optional.
        start = keyword.end()
        flags, has_dimension = _flags(keyword[1] if b"OFF" in keyword[0] else keyword[1].upper())
    lines = Text(text[start:], first_line=text.count(b"\n", 0, start) + 1).lines()
    if len(lines.sizes) == 0:
        raise FileFormatError("the file ends before the numbers of vertices and faces; it may be truncated")
    try:
        return _read_lines(lines, flags, has_dimension, has_keyword=keyword is not None)
    except FileFormatError:
        if (body := _read_wrapped(lines, flags, has_dimension)) is None:
            raise
    return body


def _read_lines(lines: Lines, flags: str, has_dimension: bool, *, has_keyword: bool) -> _Body:
    """A file with a line for each row."""
    counts, used = lines.row(0), 1
    if has_dimension:
        if counts[0] != b"3":
            raise lines.error(0, "an nOFF file must have 3 dimensions to be read")
        counts, used = (lines.row(1), 2) if len(counts) == 1 < len(lines.sizes) else (counts[1:], 1)
    if len(counts) not in (2, 3) or not all(map(_COUNT.fullmatch, counts)):
        is_off = has_keyword or is_number(counts[0])
        expected = "the numbers of vertices, faces and edges" if is_off else "'OFF'"
        raise lines.error(used - 1, f"expected {expected}")

    num_verts, num_faces, num_edges = [*map(int, counts), 0][:3]
    body = lines.select(slice(used, None))
    if num_verts + num_faces > len(body.sizes):
        declared = f"{counted(num_verts, 'vertex', 'vertices')} and {counted(num_faces, 'face')}"
        left = counted(len(body.sizes), "line is", "lines are")
        raise truncation_error(declared, f"{left} left for them", lines.line_number(used - 1))
    rest = body.select(slice(num_verts + num_faces, None))
    lists_edges = len(rest.sizes) == num_edges and (rest.sizes == 2).all()
    if len(rest.sizes) and not lists_edges:
        extra = counted(len(rest.sizes), "more line")
        raise rest.error(0, f"the file has {extra} than its header declares; a count there may be too low")
    table = _table(body.select(slice(num_verts)), flags)
    faces = body.select(slice(num_verts, num_verts + num_faces))
    return _Body(flags, table, *_polygons(faces), has_edges=len(rest.sizes) > 0)


def _read_wrapped(lines: Lines, flags: str, has_dimension: bool) -> _Body | None:
    """A file whose lines break anywhere, if its values fit the header exactly."""
    words = lines.words
    header = [words.word(index) for index in range(min(len(words), has_dimension + 2))]
    counts = header[has_dimension:]
    if len(counts) < 2 or not all(map(_COUNT.fullmatch, counts)) or (has_dimension and header[0] != b"3"):
        return None
    num_verts, num_faces = map(int, counts)
    # The number of edges may be left out, but only at the end of a line.
    starts = [len(header) + 1] + [len(header)] * (len(header) in lines.first_word)
    widths = [_least_width(flags) + size for size in ((4, 3) if "C" in flags else (0,))]
    # Only the end of its line tells whether a face has a color.
    colored_ends = np.repeat(lines.first_word + lines.sizes, lines.sizes)
    for line_ends, start, width in product([None, colored_ends], starts, widths):
        first_face = start + num_verts * width
        if first_face > len(words):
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
            return _Body(flags, _table(rows.select(slice(num_verts)), flags), *_polygons(faces))
    return None


def _table(lines: Lines, flags: str) -> np.ndarray:
    least = _least_width(flags)
    width = lines.sizes[0] if len(lines.sizes) else least
    # After a plain "OFF", some programs add columns all the same.
    allowed = (
        [least + size for size in (0, 1, 3, 4)] if "C" in flags else [least] if flags else [max(width, 3)]
    )
    if width not in allowed:
        expected = " or ".join(map(str, allowed))
        raise lines.error(0, f"this vertex has {counted(width, 'value')}, and {flags}OFF needs {expected}")
    if (wrong := lines.sizes != width).any():
        values = counted(lines.sizes[wrong.argmax()], "value")
        raise lines.error(wrong.argmax(), f"this vertex has {values}, but the first has {width}")
    return parse_floats(lines.columns(0, width)).reshape(-1, width)


def _polygons(lines: Lines) -> tuple[Ragged, Ragged]:
    """The corners of the faces, and the values of their colors."""
    sizes = parse_integers(lines.columns(0, 1))
    spare = lines.sizes - 1 - sizes
    for wrong, fault in [
        (sizes < 3, "and needs at least 3"),
        ((spare < 0) | (spare > _MOST_COLOR_VALUES), None),
    ]:
        if wrong.any():
            row = wrong.argmax()
            fault = fault or f"but {counted(lines.sizes[row] - 1, 'value follows', 'values follow')}"
            raise lines.error(row, f"this face declares {counted(sizes[row], 'corner')}, {fault}")
    corners = Ragged(parse_integers(lines.words[concat_ranges(lines.first_word + 1, sizes)]), sizes)
    if not spare.any():
        return corners, Ragged(np.empty(0), spare)
    return corners, Ragged(
        parse_floats(lines.words[concat_ranges(lines.first_word + 1 + sizes, spare)]), spare
    )


def _read_binary(data: bytes, keyword: re.Match[bytes]) -> _Body:
    """Big-endian words: three counts, the vertices, and each face's size, indices, color size and color."""
    flags, has_dimension = _flags(keyword[1])
    start = keyword.end() + 4 * has_dimension + 12
    if len(data) < start:
        raise FileFormatError("the file ends before the numbers of vertices and faces; it may be truncated")
    if has_dimension and data[keyword.end() : start - 12] != b"\0\0\0\3":
        raise FileFormatError("an nOFF file must have 3 dimensions to be read")
    num_verts, num_faces, _ = struct.unpack_from(">3I", data, start - 12)
    words = np.frombuffer(data, ">u4", (len(data) - start) // 4, start)
    width = _least_width(flags) + 4 * ("C" in flags)
    declared = f"{counted(num_verts, 'vertex', 'vertices')} and {counted(num_faces, 'face')}"
    cursor, firsts = num_verts * width, []
    if cursor + 5 * num_faces > len(words):
        raise truncation_error(declared, f"{counted(4 * len(words), 'byte is', 'bytes are')} left for them")
    for face in range(num_faces):
        firsts.append(cursor)
        for _ in ("indices", "colour"):
            cursor += 1 + (words.item(cursor) if cursor < len(words) else 0)
        if cursor > len(words):
            raise truncation_error(declared, f"it ends after {counted(face, 'face')}")
    check_no_trailing_data(data, start + 4 * cursor)
    starts = np.array(firsts, np.int64)
    sizes = words[starts].astype(np.int64)
    if (short := sizes < 3).any():
        raise FileFormatError(f"face {short.argmax():,} has fewer than 3 corners")
    table = words[: num_verts * width].view(">f4").astype(np.float64).reshape(-1, width)
    corners = words.view(">i4")[concat_ranges(starts + 1, sizes)].astype(np.int64)
    color_sizes = words[starts + 1 + sizes].astype(np.int64)
    colors = words.view(">f4")[concat_ranges(starts + 2 + sizes, color_sizes)].astype(np.float64)
    return _Body(flags, table, Ragged(corners, sizes), Ragged(colors, color_sizes))


def _face_data(colors: Ragged) -> dict[str, np.ndarray]:
    """The colors of the polygons, and their indices into a color map. NaN for those that have none."""
    if len(colors.values) == 0:
        return {}
    rgba = np.full((len(colors.sizes), _MOST_COLOR_VALUES), np.nan)
    starts = row_starts(colors.sizes)
    for channel in range(_MOST_COLOR_VALUES):
        rgba[colors.sizes > channel, channel] = colors.values[starts[colors.sizes > channel] + channel]
    face_data = {}
    if (is_index := colors.sizes == 1).any():
        face_data["color_index"] = np.where(is_index, rgba[:, 0], np.nan).astype(np.float32)
    if (is_color := colors.sizes >= 3).any():
        rgba[~is_color] = np.nan
        # Each face may use bytes or fractions.
        if (rgba >= 2).any():
            is_fraction = (rgba % 1 > 0) & (rgba < 2)
            is_byte = (rgba >= 2).any(1) | ~is_fraction.any(1)
            rgba[is_byte[:, None] & ~is_fraction] /= 255
        rgba[colors.sizes == 3, 3] = 1
        face_data["colors"] = rgba[:, : 4 if (rgba[:, 3] < 1).any() else 3].astype(np.float32)
    return face_data


def _vertices(flags: str, table: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    verts, rest = table[:, :3].copy(), table[:, 3:]
    if not flags and rest.size:
        vertex_data = guess_vertex_data(
            list(table.T), "start the file with the keyword for its columns, as in COFF", suffix=".off"
        )
        return verts, {name: values.astype(np.float32) for name, values in vertex_data.items()}
    vertex_data = {}
    if "4" in flags:
        verts, rest = verts / rest[:, :1], rest[:, 1:]
    if "ST" in flags:
        vertex_data["uv"], rest = rest[:, -2:], rest[:, :-2]
    if "N" in flags:
        # The format puts the normal before the color. MeshLab puts it after, and writes "NC" for "CN".
        first, last = has_unit_length(list(rest.T[:3])), has_unit_length(list(rest.T[-3:]))
        is_last = "NC" in flags if first == last else last
        vertex_data["normals"], rest = (rest[:, -3:], rest[:, :-3]) if is_last else (rest[:, :3], rest[:, 3:])
    if rest.shape[1] == 1:
        vertex_data["color_index"] = rest[:, 0]
    elif (colors := as_colors(rest)) is not None:
        vertex_data["colors"] = colors
    return verts, {name: values.astype(np.float32) for name, values in vertex_data.items()}
