"""The header of a PCD file: the fields of a point, and how many points follow."""

import re
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.source import truncation_error
from workbench.io.text import decode_name, normalize_text, quote

HEADER_END = re.compile(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r\n|\n|\r|\Z)", re.IGNORECASE)
_ENCODINGS = ("ascii", "binary", "binary_compressed")
_TYPES = {np.dtype(code).str[1:]: np.dtype(f"<{code}") for code in "bhiqBHIQfd"}


class Field(NamedTuple):
    """`width` values of one type. The name "_" marks padding."""

    name: str
    dtype: np.dtype
    width: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.width


class Header(NamedTuple):
    """The points start at byte `size`, on line `lines` + 1. Their number is declared on `points_line`."""

    fields: list[Field]
    points: int
    points_line: int
    encoding: str
    size: int
    lines: int

    def missing(self, detail: str) -> FileFormatError:
        return truncation_error(counted(self.points, "point"), detail, self.points_line)


class _Entry(NamedTuple):
    words: list[str]
    line: int


def read_header(data: bytes) -> Header:
    end = HEADER_END.search(data)
    if end is None:
        raise FileFormatError("the header has no 'DATA' line; the file is truncated, or is not a PCD file")
    # After a header whose lines end in CR alone, LF is the first byte of the data.
    size = end.end() - (end[2] == b"\r\n" and b"\n" not in data[: end.start() + 1])
    lines = normalize_text(data[: end.end(1)]).split(b"\n")
    if (encoding := end[1].decode().lower()) not in _ENCODINGS:
        raise FileFormatError(
            f"DATA must be one of {', '.join(_ENCODINGS)}, not {quote(end[1])}", line=len(lines)
        )

    entries: dict[str, _Entry] = {}
    for number, line in enumerate(lines, 1):
        if words := line.partition(b"#")[0].split():
            keyword, *values = (word.decode(errors="replace") for word in words)
            if keyword.upper() in ("FIELDS", "COLUMNS"):
                keyword, values = "FIELDS", [decode_name(word, number) for word in words[1:]]
            entries[keyword.upper()] = _Entry(values, number)
    return Header(_fields(entries, encoding), *_points(entries), encoding, size, len(lines))


def _fields(entries: dict[str, _Entry], encoding: str) -> list[Field]:
    for keyword in ["FIELDS"] if encoding == "ascii" else ["FIELDS", "SIZE", "TYPE"]:
        if keyword not in entries:
            raise FileFormatError(f"the header has no {keyword!r} line")
    names, line = entries["FIELDS"]
    named = [name for name in names if name != "_"]
    if len(set(named)) < len(named):
        raise FileFormatError("a field is declared twice", line=line)
    sizes, kinds, counts = (
        entries.get(keyword, _Entry([default] * len(names), line))
        for keyword, default in [("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1")]
    )
    for entry in (sizes, kinds, counts):
        if len(entry.words) != len(names):
            cause = f"this line has {counted(len(entry.words), 'value')} for {counted(len(names), 'field')}"
            raise FileFormatError(cause, line=entry.line)
    fields = []
    for name, size, kind, count in zip(names, sizes.words, kinds.words, counts.words, strict=True):
        if (dtype := _TYPES.get(kind.lower() + size)) is None:
            raise FileFormatError(
                f"the field {name!r} has no known type: {kind!r} of size {size!r}", line=kinds.line
            )
        if not re.fullmatch("[0-9]{1,6}", count):
            raise FileFormatError(f"the field {name!r} has the count {count!r}", line=counts.line)
        fields.append(Field(name, dtype, int(count)))
    if not {"x", "y", "z"} <= {field.name.lower() for field in fields if field.width == 1}:
        cause = (
            f"points need the fields x, y and z with one value each, but have {', '.join(map(repr, names))}"
        )
        raise FileFormatError(cause, line=line)
    return [field for field in fields if field.width]


def _points(entries: dict[str, _Entry]) -> tuple[int, int]:
    counts = {}
    for keyword in ("WIDTH", "HEIGHT", "POINTS"):
        if keyword in entries:
            if not re.fullmatch("[0-9]{1,30}", count := " ".join(entries[keyword].words)):
                raise FileFormatError(f"expected '{keyword} COUNT'", line=entries[keyword].line)
            counts[keyword] = int(count)
    if "POINTS" not in counts and "WIDTH" not in counts:
        raise FileFormatError("the header has no 'POINTS' line")
    if "POINTS" in counts:  # Scripts that filter a cloud often leave its WIDTH behind; the data settles it.
        return counts["POINTS"], entries["POINTS"].line
    return counts["WIDTH"] * counts.get("HEIGHT", 1), entries["WIDTH"].line
