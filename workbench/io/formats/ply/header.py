"""The header of a PLY file: which elements follow, and how they are stored."""

import re
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.formats.ply.comments import read_comments
from workbench.io.metadata import Note, read_note
from workbench.io.ragged import Ragged
from workbench.io.source import truncation_error
from workbench.io.text import decode_name, normalize_text, quote

ByteOrder: TypeAlias = Literal["<", ">"]
# An element's values by property: an array (rows,) for a scalar, and ragged rows for a list.
Columns: TypeAlias = dict[str, np.ndarray | Ragged]

HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)", re.IGNORECASE)
_BYTE_ORDERS: dict[str, ByteOrder | None] = {
    "ascii": None,
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
_C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES: dict[str, np.dtype] = {
    **{name: np.dtype(code) for name, code in {**_C_TYPES, "float": "f4", "double": "f8"}.items()},
    **{np.dtype(code).name: np.dtype(code) for code in [*_C_TYPES.values(), "i8", "u8", "f2", "f4", "f8"]},
    "bool": np.dtype(bool),
}
_EXPECTED = {
    "format": f"expected one format line, with one of {', '.join(_BYTE_ORDERS)}",
    "element": "expected 'element NAME COUNT'",
    "property": "expected 'property TYPE NAME' or 'property list TYPE TYPE NAME', after an element",
}


class Property(NamedTuple):
    """One column of an element. A list has a `size_dtype`, that of the length which precedes its values."""

    name: str
    dtype: np.dtype
    size_dtype: np.dtype | None = None


class Element(NamedTuple):
    """A table of `rows` rows, declared on `line`. Its name is in lower case."""

    name: str
    rows: int
    line: int
    properties: list[Property]

    def missing(self, detail: str) -> FileFormatError:
        """The error for a file that holds less of this element than it declares."""
        noun = {"vertex": ("vertex", "vertices"), "face": ("face",)}.get(self.name, (f"{self.name!r} row",))
        return truncation_error(counted(self.rows, *noun), detail, self.line)


class Header(NamedTuple):
    """`byte_order` is None for text. The rows start at byte `size`, on line `lines` + 1."""

    byte_order: ByteOrder | None
    elements: list[Element]
    size: int
    lines: int
    notes: list[Note]
    metadata: dict[str, tuple[str, ...]]


def read_header(data: bytes) -> Header:
    if data[:256].lower().split()[:1] != [b"ply"]:
        start = quote(data[:256].strip().split(b"\n")[0])
        raise FileFormatError(f"a PLY file starts with 'ply', not with {start}", line=1)
    end = HEADER_END.search(data)
    if end is None:
        raise FileFormatError("the header has no 'end_header' line; the file may be truncated")
    # After a header whose lines end in CR alone, LF is the first byte of the data.
    size = end.end() - (end[1] == b"\r\n" and b"\n" not in data[: end.start() + 1])
    lines = normalize_text(data[: end.start(1)]).split(b"\n")

    formats: list[str] = []
    elements: list[Element] = []
    notes: list[Note] = []
    for number, line in enumerate(lines, 1):
        words = line.decode(errors="replace").split()
        match [word.lower() for word in words]:
            case ["format", name, *_] if name in _BYTE_ORDERS and not formats:
                formats.append(name)
            case ["element", name, rows] if re.fullmatch("[0-9]{1,30}", rows):
                if name in ("vertex", "face") and any(name == earlier.name for earlier in elements):
                    raise FileFormatError(f"the element {name!r} is declared twice", line=number)
                elements.append(Element(name, int(rows), number, []))
            case ["property", "list", size_type, value_type, _] if elements:
                name = decode_name(line.split()[-1], number)
                column = Property(name, _dtype(value_type, number), _dtype(size_type, number))
                _add(elements[-1], column, number)
            case ["property", value_type, _, *_] if elements and value_type != "list":
                name = decode_name(b" ".join(line.split()[2:]), number)
                _add(elements[-1], Property(name, _dtype(value_type, number)), number)
            case ["comment", "vertex_data" | "face_data" as kind, '{"name":', *_]:
                notes.append(read_note(kind, line, number))
            # Exporters leave free text in headers, so only what looks like a declaration is an error.
            case [first, *_] if keyword := re.search("|".join(_EXPECTED), first):
                raise FileFormatError(f"cannot read {quote(line)}; {_EXPECTED[keyword[0]]}", line=number)
    if not formats:
        raise FileFormatError("the header has no 'format' line")
    metadata = read_comments(data[: end.start(1)].replace(b"\r\r\n", b"\n").splitlines())
    return Header(_BYTE_ORDERS[formats[0]], elements, size, len(lines), notes, metadata)


def _dtype(name: str, line: int) -> np.dtype:
    if name not in _TYPES:
        raise FileFormatError(f"{quote(name.encode())} is not a PLY type such as float or uchar", line=line)
    return _TYPES[name]


def _add(element: Element, column: Property, line: int) -> None:
    if column.size_dtype is not None and column.size_dtype.kind in "fb":
        raise FileFormatError(f"the length of the list {column.name!r} must have an integer type", line=line)
    if any(column.name == earlier.name for earlier in element.properties):
        raise FileFormatError(f"the property {column.name!r} is declared twice", line=line)
    element.properties.append(column)
