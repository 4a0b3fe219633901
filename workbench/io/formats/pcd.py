"""The reader of the Point Cloud Library's PCD files."""

import re
import struct
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.contents import Contents, no_faces
from workbench.io.numbers import parse_typed_column
from workbench.io.properties import group_vertex_columns, pop_columns, unit_colors
from workbench.io.source import Source, check_no_trailing_data, check_unpacked_size, truncation_error
from workbench.io.text import COMMENT, blank_out, decode_name, normalize_text, quote, with_utf8_header
from workbench.io.words import Text

_HEADER_END = re.compile(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r\n|\n|\r|\Z)", re.IGNORECASE)
_STORAGES = ("ascii", "binary", "binary_compressed")
_DTYPES = {np.dtype(code).str[1:]: np.dtype(f"<{code}") for code in "bhiqBHIQfd"}
_PADDING = "_"  # The name of a field that only fills space
_MAX_LZF_RATIO = 88  # Three compressed bytes can stand for 264.


class _Field(NamedTuple):
    name: str
    dtype: np.dtype
    width: int  # The number of values for each point

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.width

    @property
    def is_packed_color(self) -> bool:
        return self.name.lower() in ("rgb", "rgba") and self.nbytes == self.dtype.itemsize == 4


class _Header(NamedTuple):
    fields: list[_Field]
    num_points: int
    count_line: int  # The line that declares `num_points`
    storage: str
    nbytes: int
    num_lines: int

    def truncation_error(self, detail: str) -> FileFormatError:
        return truncation_error(counted(self.num_points, "point"), detail, self.count_line)


class _Entry(NamedTuple):
    """The words after a keyword of the header, and the number of their line."""

    words: list[str]
    line: int


def read_pcd(source: Source) -> Contents:
    """The points of an ascii, binary or binary_compressed file. An organized cloud comes row by row."""
    data = with_utf8_header(source.data, _HEADER_END, source.encoding)
    header = _read_header(data)
    if header.storage == "ascii":
        arrays = _read_ascii(data, header)
    elif header.storage == "binary":
        arrays = _read_binary(data, header)
    else:
        arrays = _read_compressed(data, header, source.max_bytes)
    fields = {field.name: field for field in header.fields if field.name != _PADDING}
    columns = {name: arrays[name][:, 0] if fields[name].width == 1 else arrays[name] for name in fields}
    verts = pop_columns(columns, ["x y z"])
    assert verts is not None
    for name, values in list(columns.items()):
        if fields[name].is_packed_color:
            columns["colors"] = _unpack_colors(columns.pop(name), name)
        else:
            columns[name] = values.astype(fields[name].dtype.name)
    return Contents(verts.astype(np.float64), no_faces(), group_vertex_columns(columns))


def _unpack_colors(packed: np.ndarray, name: str) -> np.ndarray:
    """Colors from 32 bits each: blue, green, red and alpha from the lowest byte up, whatever their type."""
    channels = np.ascontiguousarray(packed, f"<{packed.dtype.kind}4").view(np.uint8).reshape(-1, 4)
    has_alpha = name.lower() == "rgba" and channels[:, 3].any()
    return unit_colors(channels[:, 2::-1], channels[:, 3] if has_alpha else None)


def _read_header(data: bytes) -> _Header:
    end = _HEADER_END.search(data)
    if end is None:
        raise FileFormatError("the header has no 'DATA' line; the file is truncated, or is not a PCD file")
    # After a header whose lines end in CR alone, LF is the first byte of the data.
    nbytes = end.end() - 1 if end[2] == b"\r\n" and b"\n" not in data[: end.start() + 1] else end.end()
    lines = normalize_text(data[: end.end(1)]).split(b"\n")
    if (storage := end[1].decode().lower()) not in _STORAGES:
        cause = f"DATA must be one of {', '.join(_STORAGES)}, not {quote(end[1])}"
        raise FileFormatError(cause, line=len(lines))
    entries: dict[str, _Entry] = {}
    for number, line in enumerate(lines, 1):
        if words := line.partition(b"#")[0].split():
            keyword, *values = (word.decode(errors="replace") for word in words)
            if keyword.upper() in ("FIELDS", "COLUMNS"):
                keyword, values = "FIELDS", [decode_name(word, number) for word in words[1:]]
            entries[keyword.upper()] = _Entry(values, number)
    return _Header(_parse_fields(entries, storage), *_parse_point_count(entries), storage, nbytes, len(lines))


def _parse_fields(entries: dict[str, _Entry], storage: str) -> list[_Field]:
    for keyword in ["FIELDS"] if storage == "ascii" else ["FIELDS", "SIZE", "TYPE"]:
        if keyword not in entries:
            raise FileFormatError(f"the header has no {keyword!r} line")
    names, line = entries["FIELDS"]
    if len(set(names) - {_PADDING}) < len(names) - names.count(_PADDING):
        raise FileFormatError("a field is declared twice", line=line)
    sizes, types, counts = (
        entries.get(keyword, _Entry([default] * len(names), line))
        for keyword, default in [("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1")]
    )
    for entry in (sizes, types, counts):
        if len(entry.words) != len(names):
            cause = f"this line has {counted(len(entry.words), 'value')} for {counted(len(names), 'field')}"
            raise FileFormatError(cause, line=entry.line)
    fields = []
    for name, size, kind, count in zip(names, sizes.words, types.words, counts.words, strict=True):
        if (dtype := _DTYPES.get(kind.lower() + size)) is None:
            cause = f"the field {name!r} has no known type: {kind!r} of size {size!r}"
            raise FileFormatError(cause, line=types.line)
        if not re.fullmatch("[0-9]{1,6}", count):
            raise FileFormatError(f"the field {name!r} has the count {count!r}", line=counts.line)
        fields.append(_Field(name, dtype, int(count)))
    if not {"x", "y", "z"} <= {field.name.lower() for field in fields if field.width == 1}:
        cause = "points need the fields x, y and z with one value each"
        raise FileFormatError(f"{cause}, but have {', '.join(map(repr, names))}", line=line)
    return [field for field in fields if field.width]


def _parse_point_count(entries: dict[str, _Entry]) -> tuple[int, int]:
    """The number of points, and the line that declares it."""
    counts = {}
    for keyword in ("WIDTH", "HEIGHT", "POINTS"):
        if keyword in entries:
            if not re.fullmatch("[0-9]{1,30}", count := " ".join(entries[keyword].words)):
                raise FileFormatError(f"expected '{keyword} COUNT'", line=entries[keyword].line)
            counts[keyword] = int(count)
    if "POINTS" in counts:  # Scripts that filter a cloud often leave its old WIDTH in the header.
        return counts["POINTS"], entries["POINTS"].line
    if "WIDTH" not in counts:
        raise FileFormatError("the header has no 'POINTS' line")
    return counts["WIDTH"] * counts.get("HEIGHT", 1), entries["WIDTH"].line


def _read_ascii(data: bytes, header: _Header) -> dict[str, np.ndarray]:
    """The values (N, width) of each field, from a line for each point."""
    text = blank_out(COMMENT, normalize_text(data[header.nbytes :]))
    lines = Text(text, first_line=header.num_lines + 1).lines()
    if header.num_points > len(lines.sizes):
        raise header.truncation_error(f"{counted(len(lines.sizes), 'line is', 'lines are')} left for them")
    if extra := len(lines.sizes) - header.num_points:
        cause = f"the file has {counted(extra, 'more line')} than its header declares; POINTS may be too low"
        raise lines.error(header.num_points, cause)
    fields = header.fields
    if header.num_points and lines.sizes[0] < sum(field.width for field in fields):
        fields = [field for field in fields if field.name != _PADDING]  # Text usually leaves it out.
    width = sum(field.width for field in fields)
    if (is_wrong := lines.sizes != width).any():
        found = counted(lines.sizes[is_wrong.argmax()], "value")
        raise lines.error(is_wrong.argmax(), f"this point has {found}, and the header declares {width}")
    arrays, start = {}, 0
    for field in fields:
        words, dtype = lines.columns(start, start + field.width), field.dtype
        # A color that is declared as a float is written either as one, or as the integer with its bits.
        is_float_color = field.is_packed_color and dtype.kind == "f"
        if is_float_color and np.char.isdigit(words.lowercase(16)).all() and (words.lengths <= 10).all():
            dtype = np.dtype(np.uint32)
        arrays[field.name] = parse_typed_column(words, dtype, field.name).reshape(-1, field.width)
        start += field.width
    return arrays


def _read_binary(data: bytes, header: _Header) -> dict[str, np.ndarray]:
    """The values (N, width) of each field, which are stored point after point."""
    stride, available = sum(field.nbytes for field in header.fields), len(data) - header.nbytes
    if (size := header.num_points * stride) > available:
        raise header.truncation_error(f"it ends after {available // stride:,} of them")
    check_no_trailing_data(data, header.nbytes + size)
    rows = np.frombuffer(data, np.uint8, size, header.nbytes).reshape(header.num_points, stride)
    arrays, start = {}, 0
    for field in header.fields:
        arrays[field.name] = rows[:, start : start + field.nbytes].copy().view(field.dtype)
        start += field.nbytes
    return arrays


def _read_compressed(data: bytes, header: _Header, max_bytes: int) -> dict[str, np.ndarray]:
    """The values (N, width) of each field, from two sizes and LZF data that holds field after field."""
    start, fields, num_points = header.nbytes + 8, header.fields, header.num_points
    if len(data) < start and num_points:
        raise header.truncation_error("it ends before the compressed data")
    packed_size, size = struct.unpack("<II", data[header.nbytes : start].ljust(8, b"\0"))
    if size != num_points * sum(field.nbytes for field in fields):
        fields = [field for field in fields if field.name != _PADDING]
    if size != (needed := num_points * sum(field.nbytes for field in fields)):
        cause = f"the header's {counted(num_points, 'point')} take {needed:,} bytes"
        raise FileFormatError(f"{cause}, but the compressed data holds {size:,}", line=header.count_line)
    packed = data[start : start + packed_size]
    if len(packed) < packed_size or size > _MAX_LZF_RATIO * packed_size:
        raise header.truncation_error(f"only {counted(len(packed), 'byte')} of compressed data follow")
    check_no_trailing_data(data, start + packed_size)
    check_unpacked_size(size, max_bytes)
    unpacked, arrays, offset = decompress_lzf(packed, size), {}, 0
    for field in fields:
        values = np.frombuffer(unpacked, field.dtype, num_points * field.width, offset)
        arrays[field.name] = values.reshape(-1, field.width)
        offset += values.nbytes
    return arrays


def decompress_lzf(packed: bytes, size: int) -> bytes:
    """Exactly `size` bytes. The library allocates that many, and returns None if the data holds more."""
    with delay_forks():
        import lzf

    try:
        unpacked = lzf.decompress(packed, size) if packed else b""
    except ValueError:
        unpacked = None
    if unpacked is None or len(unpacked) != size:
        raise FileFormatError(f"the compressed data is damaged: it does not give the {size:,} bytes declared")
    return unpacked
