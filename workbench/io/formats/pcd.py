"""The reader of the Point Cloud Library's PCD files."""

import struct

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.lzf import MAX_RATIO, unpack_lzf
from workbench.io.formats.pcd_header import HEADER_END, Field, Header, read_header
from workbench.io.numbers import parse_column
from workbench.io.properties import group_vertex_columns, pop_columns, unit_colors
from workbench.io.source import Source, check_no_trailing_data, check_unpacked_size
from workbench.io.text import COMMENT, blank_out, normalize_text, with_utf8_header
from workbench.io.words import Text, Words


def read_pcd(source: Source) -> Contents:
    """The points of an ascii, binary or binary_compressed file. An organized cloud comes row by row."""
    data = with_utf8_header(source.data, HEADER_END, source.encoding)
    header = read_header(data)
    if header.encoding == "ascii":
        tables = _ascii(data, header)
    else:
        tables = (
            _binary(data, header)
            if header.encoding == "binary"
            else _compressed(data, header, source.max_bytes)
        )
    fields = {field.name: field for field in header.fields if field.name != "_"}
    columns = {
        name: tables[name][:, 0] if field.width == 1 else tables[name] for name, field in fields.items()
    }
    verts = pop_columns(columns, ["x y z"])
    assert verts is not None
    for name, values in list(columns.items()):
        if _is_color(fields[name]):
            columns["colors"] = _colors(columns.pop(name), name)
        else:
            columns[name] = values.astype(fields[name].dtype.name)
    return Contents(verts.astype(np.float64), no_faces(), group_vertex_columns(columns))


def _is_color(field: Field) -> bool:
    return field.name.lower() in ("rgb", "rgba") and field.size == field.dtype.itemsize == 4


def _colors(packed: np.ndarray, name: str) -> np.ndarray:
    """Colors from 32 bits each: blue, green, red and alpha from the lowest byte up, whatever their type."""
    channels = np.ascontiguousarray(packed, f"<{packed.dtype.kind}4").view(np.uint8).reshape(-1, 4)
    has_alpha = name.lower() == "rgba" and channels[:, 3].any()
    return unit_colors(channels[:, 2::-1], channels[:, 3] if has_alpha else None)


def _ascii(data: bytes, header: Header) -> dict[str, np.ndarray]:
    lines = Text(blank_out(COMMENT, normalize_text(data[header.size :])), first_line=header.lines + 1).lines()
    if header.points > len(lines.sizes):
        raise header.missing(f"{counted(len(lines.sizes), 'line is', 'lines are')} left for them")
    if extra := len(lines.sizes) - header.points:
        cause = f"the file has {counted(extra, 'more line')} than its header declares; POINTS may be too low"
        raise lines.error(header.points, cause)
    fields = header.fields
    if header.points and lines.sizes[0] < sum(field.width for field in fields):
        fields = [field for field in fields if field.name != "_"]  # Text usually leaves the padding out.
    width = sum(field.width for field in fields)
    if (wrong := lines.sizes != width).any():
        found = counted(lines.sizes[wrong.argmax()], "value")
        raise lines.error(wrong.argmax(), f"this point has {found}, and the header declares {width}")
    tables, start = {}, 0
    for field in fields:
        words = lines.columns(start, start + field.width)
        values = (
            _color_bits(words, field) if _is_color(field) else parse_column(words, field.dtype, field.name)
        )
        tables[field.name], start = values.reshape(-1, field.width), start + field.width
    return tables


def _color_bits(words: Words, field: Field) -> np.ndarray:
    """A color that is declared as a float is written either as one, or as the integer with its bits."""
    if field.dtype.kind == "f" and np.char.isdigit(words.lowercase(16)).all() and (words.lengths <= 10).all():
        return parse_column(words, np.dtype(np.uint32), field.name)
    return parse_column(words, field.dtype, field.name)


def _binary(data: bytes, header: Header) -> dict[str, np.ndarray]:
    """Point after point."""
    stride, left = sum(field.size for field in header.fields), len(data) - header.size
    if header.points * stride > left:
        raise header.missing(f"it ends after {left // stride:,} of them")
    check_no_trailing_data(data, header.size + header.points * stride)
    rows = np.frombuffer(data, np.uint8, header.points * stride, header.size).reshape(header.points, stride)
    tables, start = {}, 0
    for field in header.fields:
        tables[field.name] = rows[:, start : start + field.size].copy().view(field.dtype)
        start += field.size
    return tables


def _compressed(data: bytes, header: Header, limit: int) -> dict[str, np.ndarray]:
    """Two sizes, and then LZF data that holds field after field."""
    start = header.size + 8
    if len(data) < start and header.points:
        raise header.missing("it ends before the compressed data")
    packed_size, size = struct.unpack("<II", data[header.size : start].ljust(8, b"\0"))
    fields = header.fields
    if size != header.points * sum(field.size for field in fields):
        fields = [field for field in fields if field.name != "_"]
    if size != (needed := header.points * sum(field.size for field in fields)):
        cause = (
            f"{counted(header.points, 'point')} take {needed:,} bytes, but the compressed data holds {size:,}"
        )
        raise FileFormatError(f"the header's {cause}", line=header.points_line)
    packed = data[start : start + packed_size]
    if len(packed) < packed_size or size > MAX_RATIO * packed_size:
        raise header.missing(f"only {counted(len(packed), 'byte')} of compressed data follow")
    check_no_trailing_data(data, start + packed_size)
    check_unpacked_size(size, limit)
    unpacked, tables, offset = unpack_lzf(packed, size), {}, 0
    for field in fields:
        values = np.frombuffer(unpacked, field.dtype, header.points * field.width, offset)
        tables[field.name], offset = values.reshape(-1, field.width), offset + values.nbytes
    return tables
