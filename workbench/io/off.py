"""The OFF reader, with the variants that add colours, normals, texture coordinates or a weight."""

import re
import struct

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.colors import as_colors
from workbench.io.columns import are_normals, unnamed_data
from workbench.io.contents import Contents
from workbench.io.numerals import floats, integers, is_number
from workbench.io.polygons import triangulate
from workbench.io.ragged import Ragged, runs
from workbench.io.source import Source, check_end, too_short
from workbench.io.text import COMMENT, Lines, Text, blanked, plain_text

# ModelNet's files have no line break between the keyword and the counts.
_KEYWORD = re.compile(rb"^ *((?:ST|C|N|4){0,5})OFF(?=[\s\d]|\Z)(?! *[a-z])", re.IGNORECASE | re.MULTILINE)
_BINARY_KEYWORD = re.compile(rb"((?:ST|C|N|4){0,5})OFF[ \t]+BINARY[^\n]*\n", re.IGNORECASE)
_MOST_COLOR_VALUES = 4


def read_off(source: Source) -> Contents:
    """The vertices and faces of an ASCII or binary file. The faces' colours are skipped."""
    binary = _BINARY_KEYWORD.match(source.data)
    flags, table, polygons = _read_binary(source.data, binary) if binary else _read_ascii(source)
    verts, vertex_data = _vertices(flags, table)
    return Contents(verts, triangulate(verts, polygons), vertex_data)


def _flags(prefix: bytes) -> tuple[str, bool]:
    """The letters before "OFF" in upper case, and whether a last "n" says that a dimension follows."""
    has_dimension = prefix.endswith(b"n")
    return prefix[: len(prefix) - has_dimension].decode().upper(), has_dimension


def _least_width(flags: str) -> int:
    return 3 + ("4" in flags) + 3 * ("N" in flags) + 2 * ("ST" in flags)


def _read_ascii(source: Source) -> tuple[str, np.ndarray, Ragged]:
    text = blanked(COMMENT, plain_text(source.data, source.encoding))
    flags, has_dimension, start = "", False, 0
    if keyword := _KEYWORD.search(text):  # It is optional.
        start = keyword.end()
        flags, has_dimension = _flags(keyword[1] if b"OFF" in keyword[0] else keyword[1].upper())
    lines = Text(text[start:], first_line=text.count(b"\n", 0, start) + 1).lines()
    if len(lines.sizes) == 0:
        raise FileFormatError("the file ends before the numbers of vertices and faces; it may be truncated")
    counts, used = lines.row(0), 1
    if has_dimension:
        if counts[0] != b"3":
            raise lines.error(0, "an nOFF file must have 3 dimensions to be read")
        counts, used = (lines.row(1), 2) if len(counts) == 1 < len(lines.sizes) else (counts[1:], 1)
    if len(counts) not in (2, 3) or not all(re.fullmatch(rb"\d{1,30}", count) for count in counts):
        expected = "the numbers of vertices, faces and edges" if keyword or is_number(counts[0]) else "'OFF'"
        raise lines.error(used - 1, f"expected {expected}")

    num_verts, num_faces, num_edges = [*map(int, counts), 0][:3]
    body = lines.select(slice(used, None))
    if num_verts + num_faces > len(body.sizes):
        declared = f"{counted(num_verts, 'vertex', 'vertices')} and {counted(num_faces, 'face')}"
        left = counted(len(body.sizes), "line is", "lines are")
        raise too_short(declared, f"{left} left for them", lines.line(used - 1))
    rest = body.select(slice(num_verts + num_faces, None))
    lists_edges = len(rest.sizes) == num_edges and (rest.sizes == 2).all()
    if len(rest.sizes) and not lists_edges:
        extra = counted(len(rest.sizes), "more line")
        raise rest.error(0, f"the file has {extra} than its header declares; a count there may be too low")
    table = _table(body.select(slice(num_verts)), flags)
    return flags, table, _polygons(body.select(slice(num_verts, num_verts + num_faces)))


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
    return floats(lines.columns(0, width)).reshape(-1, width)


def _polygons(lines: Lines) -> Ragged:
    sizes = integers(lines.columns(0, 1))
    spare = lines.sizes - 1 - sizes
    for wrong, fault in [
        (sizes < 3, "and needs at least 3"),
        ((spare < 0) | (spare > _MOST_COLOR_VALUES), None),
    ]:
        if wrong.any():
            row = wrong.argmax()
            fault = fault or f"but {counted(lines.sizes[row] - 1, 'value follows', 'values follow')}"
            raise lines.error(row, f"this face declares {counted(sizes[row], 'corner')}, {fault}")
    return Ragged(integers(lines.words[runs(lines.firsts + 1, sizes)]), sizes)


def _read_binary(data: bytes, keyword: re.Match[bytes]) -> tuple[str, np.ndarray, Ragged]:
    """Big-endian words: three counts, the vertices, and each face's size, indices, colour size and colour."""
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
        raise too_short(declared, f"{counted(4 * len(words), 'byte is', 'bytes are')} left for them")
    for face in range(num_faces):
        firsts.append(cursor)
        for _ in ("indices", "colour"):
            cursor += 1 + (words.item(cursor) if cursor < len(words) else 0)
        if cursor > len(words):
            raise too_short(declared, f"it ends after {counted(face, 'face')}")
    check_end(data, start + 4 * cursor)
    starts = np.array(firsts, np.int64)
    sizes = words[starts].astype(np.int64)
    if (short := sizes < 3).any():
        raise FileFormatError(f"face {short.argmax():,} has fewer than 3 corners")
    table = words[: num_verts * width].view(">f4").astype(np.float64).reshape(-1, width)
    return flags, table, Ragged(words.view(">i4")[runs(starts + 1, sizes)].astype(np.int64), sizes)


def _vertices(flags: str, table: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    verts, rest = table[:, :3].copy(), table[:, 3:]
    if not flags and rest.size:
        vertex_data = unnamed_data(
            list(table.T), "start the file with the keyword for its columns, as in COFF"
        )
        return verts, {name: values.astype(np.float32) for name, values in vertex_data.items()}
    vertex_data = {}
    if "4" in flags:
        verts, rest = verts / rest[:, :1], rest[:, 1:]
    if "ST" in flags:
        vertex_data["uv"], rest = rest[:, -2:], rest[:, :-2]
    if "N" in flags:
        # The format puts the normal before the colour. MeshLab puts it after, and writes "NC" for "CN".
        first, last = are_normals(list(rest.T[:3])), are_normals(list(rest.T[-3:]))
        is_last = "NC" in flags if first == last else last
        vertex_data["normals"], rest = (rest[:, -3:], rest[:, :-3]) if is_last else (rest[:, :3], rest[:, 3:])
    if rest.shape[1] == 1:
        vertex_data["color_index"] = rest[:, 0]
    elif (colors := as_colors(rest)) is not None:
        vertex_data["colors"] = colors
    return verts, {name: values.astype(np.float32) for name, values in vertex_data.items()}
