"""The STL reader. Every facet has its own three vertices; `load` welds them."""

import re

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.stl.colors import facet_colors
from workbench.io.numbers import parse_floats
from workbench.io.polygons import Triangulation
from workbench.io.ragged import Ragged
from workbench.io.source import Source, check_no_trailing_data, truncation_error
from workbench.io.text import COMMENT, blank_out, normalize_text, quote, read_names
from workbench.io.words import Lines, Text

FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
# Metadata which says that the objects of a mesh are the solids of an STL, and are saved as such
AS_SOLIDS = {"stl": ("solids",)}
_HEADER_SIZE = 84

# Each statement, with those that may follow it. A file starts as if after "endsolid".
_GRAMMAR = {
    "solid": ["facet", "endsolid", "color"],
    "color": ["facet"],
    "facet": ["outer"],
    "outer": ["vertex"],
    "vertex": ["vertex", "endloop"],
    "endloop": ["endfacet"],
    "endfacet": ["facet", "endsolid", "solid"],
    "endsolid": ["solid", "facet"],
}
_KEYWORDS = list(_GRAMMAR)
_MAY_FOLLOW = np.array([[after in _GRAMMAR[before] for after in _KEYWORDS] for before in _KEYWORDS])
_RESPELLED = re.compile(rb"end +(?:loop|facet|solid)|outerloop", re.IGNORECASE)
_WHOLE_FACET = re.compile(rb"outer ?loop vertex [-+.\d]")
_FACET_START = re.compile(rb"facet\s+normal|outer\s+loop", re.IGNORECASE)


def read_stl(source: Source) -> Contents:
    """The facets of an ASCII or binary file, with their colors or their solids, and without their normals."""
    data = source.data
    count = int.from_bytes(data[_HEADER_SIZE - 4 : _HEADER_SIZE], "little")
    end = _HEADER_SIZE + count * FACET.itemsize
    # Binary files may start with "solid" too. Their size tells them apart, or else their control bytes.
    if len(data) != end:
        start = _start_as_text(source)
        if b"\x7f" not in start or _FACET_START.search(start, _HEADER_SIZE - 4):
            return _read_ascii(source)
    if len(data) < _HEADER_SIZE:
        raise FileFormatError(f"the file is truncated: a binary STL has a header of {_HEADER_SIZE} bytes")
    if len(data) < end:
        present = (len(data) - _HEADER_SIZE) // FACET.itemsize
        raise truncation_error(counted(count, "facet"), f"it ends after {present:,} of them")
    check_no_trailing_data(data, end)
    facets = np.frombuffer(data, FACET, count, _HEADER_SIZE)
    verts = facets["corners"].astype(np.float32).reshape(-1, 3)
    contents = Contents(verts, np.arange(len(verts)).reshape(-1, 3), {})
    attributes = facets["attribute"]
    if (colors := facet_colors(data[: _HEADER_SIZE - 4], attributes)) is not None:
        return contents._replace(face_data={"colors": colors})
    # One value throughout is only filling.
    return (
        contents._replace(omitted=("facet attributes",)) if (attributes != attributes[:1]).any() else contents
    )


def _start_as_text(source: Source) -> bytes:
    try:
        return normalize_text(source.data[:4096], source.encoding)
    except FileFormatError:  # A binary header may start with a byte order mark.
        return b"\x7f"


def _read_ascii(source: Source) -> Contents:
    text = normalize_text(source.data, source.encoding)
    lines, kinds = _statements(text)
    if (kinds < 0).any():
        text = _RESPELLED.sub(_respelled, text)
        lines, kinds = _statements(text)
    opening = np.isin(kinds, [_KEYWORDS.index(keyword) for keyword in ("solid", "facet", "vertex")])
    if not opening.any():
        raise FileFormatError("no line starts with 'solid' or 'facet', so this text is not an STL file")
    lines, kinds = lines.select(slice(opening.argmax(), None)), kinds[opening.argmax() :]
    _check_order(lines, kinds)

    is_vertex = kinds == _KEYWORDS.index("vertex")
    corners = lines.select(is_vertex)
    if (wrong := corners.sizes != 4).any():
        coordinates = counted(corners.sizes[wrong.argmax()] - 1, "coordinate")
        raise corners.error(wrong.argmax(), f"this vertex has {coordinates}, and needs 3")
    verts = parse_floats(corners.columns(1, 4)).reshape(-1, 3)
    loop_ends = np.flatnonzero(kinds == _KEYWORDS.index("endloop"))
    sizes = np.diff(is_vertex.cumsum()[loop_ends], prepend=0)
    if (short := sizes < 3).any():
        found = counted(sizes[short.argmax()], "vertex", "vertices")
        raise lines.error(loop_ends[short.argmax()], f"this facet has {found}, and needs 3")
    triangles = Triangulation(verts, Ragged(np.arange(len(verts)), sizes))
    omitted = ("the colors of solids",) if (kinds == _KEYWORDS.index("color")).any() else ()
    contents = Contents(verts, triangles.faces, {}, omitted=omitted)

    solids = np.flatnonzero(kinds == _KEYWORDS.index("solid"))
    if len(solids) < 2 or len(sizes) == 0:
        return contents
    names = read_names(source, text, lines.select(solids).columns(0, 1).starts)
    objects = triangles.map_polygon_data(solids.searchsorted(loop_ends) - 1)
    return contents._replace(face_data={"object": objects}, metadata={"object": tuple(names), **AS_SOLIDS})


def _statements(text: bytes) -> tuple[Lines, np.ndarray]:
    """The lines, and each one's place among the keywords, or -1."""
    lines = Text(blank_out(COMMENT, text)).lines()
    firsts = lines.columns(0, 1).lowercase(8)
    kinds = np.full(len(firsts), -1)
    for kind, keyword in enumerate(_KEYWORDS):
        kinds[firsts == keyword.encode()] = kind
    return lines, kinds


def _respelled(match: re.Match[bytes]) -> bytes:
    return match[0].replace(b" ", b"") if b" " in match[0] else b"outer loop"


def _check_order(lines: Lines, kinds: np.ndarray) -> None:
    # Words beyond a statement's own would be skipped, and may be whole facets.
    for row in np.flatnonzero(lines.sizes > 5):
        rest = b" ".join([b"", *lines.row(row)[1:], b""]).lower()
        is_named = kinds[row] in (_KEYWORDS.index("solid"), _KEYWORDS.index("endsolid"))
        if _WHOLE_FACET.search(rest) if is_named else b" vertex " in rest:
            raise lines.error(row, "this line holds several statements; each needs a line of its own")
    before = np.append(_KEYWORDS.index("endsolid"), kinds[:-1])
    wrong = (kinds < 0) | ~_MAY_FOLLOW[before, kinds]
    if wrong[:-1].any() or (wrong[-1] and _KEYWORDS[before[-1]] in ("endfacet", "endsolid")):
        row = wrong.argmax()
        expected = " or ".join(map(repr, _GRAMMAR[_KEYWORDS[before[row]]][:2]))
        raise lines.error(row, f"expected {expected}, not {quote(lines.row(row)[0])}")
    # Many programs leave out the last "endsolid".
    if wrong[-1] or _KEYWORDS[kinds[-1]] not in ("endfacet", "endsolid"):
        raise lines.error(-1, "the file is truncated: it ends before a facet is complete")
