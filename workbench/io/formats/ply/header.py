"""The header of a PLY file: which elements follow, and how they are stored."""

import re
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.formats.ply.comments import read_comments
from workbench.io.json_comments import ArrayLayout, parse_layout
from workbench.io.ragged import Ragged
from workbench.io.source import truncation_error
from workbench.io.text import decode_name, normalize_text, quote

ByteOrder: TypeAlias = Literal["<", ">"]
# An element's values by property: an array (rows,) for a scalar, and ragged rows for a list.
Columns: TypeAlias = dict[str, np.ndarray | Ragged]

HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)", re.IGNORECASE)
INDEX_PROPERTIES = ("vertex_indices", "vertex_index", "vertex_indexes")
UV_PROPERTY = "texcoord"
STANDARD_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_DTYPES = {name: np.dtype(code) for name, code in STANDARD_TYPES.items()}
_DTYPES |= {np.dtype(code).name: np.dtype(code) for code in "?bhiqBHIQefd"}  # Such as "float32" and "bool"
_BYTE_ORDERS: dict[str, ByteOrder | None] = {
    "ascii": None,
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
_EXPECTED_SYNTAX = {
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
    """A table, such as that of the vertices, which is declared on `line`. Its name is in lower case."""

    name: str
    num_rows: int
    line: int
    properties: list[Property]

    def truncation_error(self, detail: str) -> FileFormatError:
        noun = {"vertex": ("vertex", "vertices"), "face": ("face",)}.get(self.name, (f"{self.name!r} row",))
        return truncation_error(counted(self.num_rows, *noun), detail, self.line)


class Header(NamedTuple):
    byte_order: ByteOrder | None  # None for ASCII
    elements: list[Element]  # Only those that have properties
    nbytes: int
    num_lines: int
    layouts: list[ArrayLayout]
    metadata: dict[str, tuple[str, ...]]


def read_header(data: bytes) -> Header:
    """The header at the start of a file, whose text must already be UTF-8."""
    if data[:256].lower().split()[:1] != [b"ply"]:
        start = quote(data[:256].strip().split(b"\n")[0])
        raise FileFormatError(f"a PLY file starts with 'ply', not with {start}", line=1)
    end = HEADER_END.search(data)
    if end is None:
        raise FileFormatError("the header has no 'end_header' line; the file may be truncated")
    # After a header whose lines end in CR alone, LF is the first byte of the data.
    nbytes = end.end() - 1 if end[1] == b"\r\n" and b"\n" not in data[: end.start() + 1] else end.end()
    lines = normalize_text(data[: end.start(1)]).split(b"\n")

    storage: str | None = None
    elements: list[Element] = []
    layouts: list[ArrayLayout] = []
    for number, line in enumerate(lines, 1):
        match line.decode(errors="replace").lower().split():
            case ["format", name, *_] if name in _BYTE_ORDERS and storage is None:
                storage = name
            case ["element", name, num_rows] if re.fullmatch("[0-9]{1,30}", num_rows):
                if name in ("vertex", "face") and any(name == earlier.name for earlier in elements):
                    raise FileFormatError(f"the element {name!r} is declared twice", line=number)
                elements.append(Element(name, int(num_rows), number, []))
            case ["property", "list", size_type, value_type, _] if elements:
                name = decode_name(line.split()[-1], number)
                prop = Property(name, _parse_dtype(value_type, number), _parse_dtype(size_type, number))
                _add_property(elements[-1], prop, number)
            case ["property", value_type, _, *_] if elements and value_type != "list":
                name = decode_name(b" ".join(line.split()[2:]), number)
                _add_property(elements[-1], Property(name, _parse_dtype(value_type, number)), number)
            case ["comment", "vertex_data" | "face_data" as kind, '{"name":', *_]:
                layouts.append(parse_layout(kind, line, number))
            # Exporters leave free text in headers, so only what looks like a declaration is an error.
            case [first, *_] if keyword := re.search("|".join(_EXPECTED_SYNTAX), first):
                raise FileFormatError(
                    f"cannot read {quote(line)}; {_EXPECTED_SYNTAX[keyword[0]]}", line=number
                )
    if storage is None:
        raise FileFormatError("the header has no 'format' line")
    elements = [element for element in elements if element.properties]
    metadata = read_comments(data[: end.start(1)].replace(b"\r\r\n", b"\n").splitlines())
    return Header(_BYTE_ORDERS[storage], elements, nbytes, len(lines), layouts, metadata)


def _parse_dtype(name: str, line: int) -> np.dtype:
    if name not in _DTYPES:
        raise FileFormatError(f"{quote(name.encode())} is not a PLY type such as float or uchar", line=line)
    return _DTYPES[name]


def _add_property(element: Element, prop: Property, line: int) -> None:
    if prop.size_dtype is not None and prop.size_dtype.kind in "fb":
        raise FileFormatError(f"the length of the list {prop.name!r} must have an integer type", line=line)
    if any(prop.name == earlier.name for earlier in element.properties):
        raise FileFormatError(f"the property {prop.name!r} is declared twice", line=line)
    element.properties.append(prop)
