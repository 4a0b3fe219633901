"""The STL reader and writer. Every facet has its own three vertices, which `load` welds.

Programs put a color with five bits a channel in the two spare bytes of a binary facet, its attribute. VisCAM
and SolidView put blue in the lowest bits, and set the top bit if there is a color. Materialise Magics puts
red there, and sets the top bit for the default color, which follows "COLOR=" in the header.
"""

import re

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import LABEL_KEYS, LOSSLESS_ADVICE, Contents, no_faces
from workbench.io.json_comments import is_identical
from workbench.io.numbers import format_rows, parse_floats
from workbench.io.polygons import Triangulation
from workbench.io.precision import needs_float64
from workbench.io.properties import as_colors
from workbench.io.ragged import Ragged
from workbench.io.source import Source, check_no_trailing_data, truncation_error
from workbench.io.text import (
    COMMENT,
    blank_out,
    encode_lossless,
    names_after_keywords,
    normalize_text,
    quote,
    sanitize_name,
)
from workbench.io.weld import weld_vertices
from workbench.io.words import Lines, Text

_TITLE_SIZE, _HEADER_SIZE = 80, 84  # The number of facets follows the title.
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_TOP_BIT, _MAX_LEVEL = 0x8000, 31
_VISCAM_SHIFTS = np.array([10, 5, 0], np.uint16)
_UNINITIALIZED = (0xCCCC, 0xCDCD)  # What a program's debug build leaves in the attributes
_ASCII_FACET = "facet normal %.9g %.9g %.9g\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet"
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
_MISSPACED_KEYWORD = re.compile(rb"end +(?:loop|facet|solid)|outerloop", re.IGNORECASE)
_WHOLE_FACET = re.compile(rb"outer ?loop vertex [-+.\d]")
_FACET_START = re.compile(rb"facet\s+normal|outer\s+loop", re.IGNORECASE)


def read_stl(source: Source) -> Contents:
    """The facets of an ASCII or binary file, with their colors or their solids, and without their normals."""
    data = source.data
    count = int.from_bytes(data[_TITLE_SIZE:_HEADER_SIZE], "little")
    end = _HEADER_SIZE + count * _FACET.itemsize
    # Binary files may start with "solid" too. Their size tells them apart, or else their control bytes.
    if len(data) != end and _is_text(source):
        return _read_ascii(source)
    if len(data) < _HEADER_SIZE:
        raise FileFormatError(f"the file is truncated: a binary STL has a header of {_HEADER_SIZE} bytes")
    if len(data) < end:
        num_complete = (len(data) - _HEADER_SIZE) // _FACET.itemsize
        raise truncation_error(counted(count, "facet"), f"it ends after {num_complete:,} of them")
    check_no_trailing_data(data, end)
    facets = np.frombuffer(data, _FACET, count, _HEADER_SIZE)
    verts, attributes = facets["corners"].astype(np.float32).reshape(-1, 3), facets["attribute"]
    contents = Contents(verts, np.arange(len(verts)).reshape(-1, 3), {})
    if (colors := _unpack_colors(data[:_TITLE_SIZE], attributes)) is not None:
        return contents._replace(face_data={"colors": colors})
    is_padding = (attributes == attributes[:1]).all()
    return contents if is_padding else contents._replace(omitted=("facet attributes",))


def _is_text(source: Source) -> bool:
    """Whether the file starts without control bytes, which normalize to DEL, or with a facet in words."""
    try:
        start = normalize_text(source.data[:4096], source.encoding)
    except FileFormatError:  # A binary header may start with a byte order mark.
        return False
    return b"\x7f" not in start or bool(_FACET_START.search(start, _TITLE_SIZE))


def _unpack_colors(title: bytes, attributes: np.ndarray) -> np.ndarray | None:
    """Colors (F, 3), NaN for a facet without one. None unless the attributes (F,) follow one convention."""
    if not attributes.any():
        return None
    has_top_bit = attributes >= _TOP_BIT
    colors = ((attributes[:, None] >> _VISCAM_SHIFTS & _MAX_LEVEL) / _MAX_LEVEL).astype(np.float32)
    _, is_magics, default = title.partition(b"COLOR=")
    if is_magics:
        # MeshLab writes this header with the other meaning of the top bit.
        if len(default) < 3 or len(np.unique(attributes[has_top_bit])) > 1:
            return None
        colors = colors[:, ::-1].copy()
        colors[has_top_bit] = np.frombuffer(default, np.uint8, 3) / 255
        return colors
    if attributes[~has_top_bit].any() or any((attributes == value).all() for value in _UNINITIALIZED):
        return None
    colors[~has_top_bit] = np.nan
    return colors


def _read_ascii(source: Source) -> Contents:
    text = normalize_text(source.data, source.encoding)
    lines, kinds = _split_statements(text)
    if (kinds < 0).any():
        text = _MISSPACED_KEYWORD.sub(_fix_spacing, text)
        lines, kinds = _split_statements(text)
    can_start = np.isin(kinds, [_KEYWORDS.index(keyword) for keyword in ("solid", "facet", "vertex")])
    if not can_start.any():
        raise FileFormatError("no line starts with 'solid' or 'facet', so this text is not an STL file")
    lines, kinds = lines.select(slice(can_start.argmax(), None)), kinds[can_start.argmax() :]
    _check_grammar(lines, kinds)

    is_vertex = kinds == _KEYWORDS.index("vertex")
    corners = lines.select(is_vertex)
    if (is_wrong := corners.sizes != 4).any():
        coordinates = counted(corners.sizes[is_wrong.argmax()] - 1, "coordinate")
        raise corners.error(is_wrong.argmax(), f"this vertex has {coordinates}, and needs 3")
    verts = parse_floats(corners.columns(1, 4)).reshape(-1, 3)
    loop_ends = np.flatnonzero(kinds == _KEYWORDS.index("endloop"))
    sizes = np.diff(is_vertex.cumsum()[loop_ends], prepend=0)
    if (is_short := sizes < 3).any():
        found = counted(sizes[is_short.argmax()], "vertex", "vertices")
        raise lines.error(loop_ends[is_short.argmax()], f"this facet has {found}, and needs 3")
    triangles = Triangulation(verts, Ragged(np.arange(len(verts)), sizes))
    omitted = ("the colors of solids",) if (kinds == _KEYWORDS.index("color")).any() else ()
    contents = Contents(verts, triangles.faces, {}, omitted=omitted)

    solids = np.flatnonzero(kinds == _KEYWORDS.index("solid"))
    if len(solids) < 2 or len(sizes) == 0:
        return contents
    names = names_after_keywords(source, text, lines.select(solids).columns(0, 1).starts)
    objects = triangles.map_polygon_data(solids.searchsorted(loop_ends) - 1)
    metadata = {"object": tuple(names), "stl": ("solids",)}  # The second makes `save` write solids again.
    return contents._replace(face_data={"object": objects}, metadata=metadata)


def _split_statements(text: bytes) -> tuple[Lines, np.ndarray]:
    """The lines, and the kind of each: the index of its first word in `_KEYWORDS`, or -1."""
    lines = Text(blank_out(COMMENT, text)).lines()
    first_words = lines.columns(0, 1).lowercase(8)
    kinds = np.full(len(first_words), -1)
    for kind, keyword in enumerate(_KEYWORDS):
        kinds[first_words == keyword.encode()] = kind
    return lines, kinds


def _fix_spacing(match: re.Match[bytes]) -> bytes:
    return match[0].replace(b" ", b"") if b" " in match[0] else b"outer loop"


def _check_grammar(lines: Lines, kinds: np.ndarray) -> None:
    # Words beyond a statement's own would be skipped, and may be whole facets.
    for row in np.flatnonzero(lines.sizes > 5):
        rest = b" ".join([b"", *lines.row(row)[1:], b""]).lower()
        has_name = kinds[row] in (_KEYWORDS.index("solid"), _KEYWORDS.index("endsolid"))
        has_facet = bool(_WHOLE_FACET.search(rest)) if has_name else b" vertex " in rest
        if has_facet:
            raise lines.error(row, "this line holds several statements; each needs a line of its own")
    previous = np.append(_KEYWORDS.index("endsolid"), kinds[:-1])
    is_wrong = (kinds < 0) | ~_MAY_FOLLOW[previous, kinds]
    if is_wrong[:-1].any() or (is_wrong[-1] and _KEYWORDS[previous[-1]] in ("endfacet", "endsolid")):
        row = is_wrong.argmax()
        expected = " or ".join(map(repr, _GRAMMAR[_KEYWORDS[previous[row]]][:2]))
        raise lines.error(row, f"expected {expected}, not {quote(lines.row(row)[0])}")
    # Many programs leave out the last "endsolid".
    if is_wrong[-1] or _KEYWORDS[kinds[-1]] not in ("endfacet", "endsolid"):
        raise lines.error(-1, "the file is truncated: it ends before a facet is complete")


def encode_stl(contents: Contents) -> tuple[list[bytes], list[str]]:
    """Write a binary file, or ASCII for named solids and for positions that float32 would move."""
    if len(contents.faces) == 0:
        raise ValueError(f"save: STL holds only triangles, and this is a point cloud. {LOSSLESS_ADVICE}")
    corners = contents.verts[contents.faces].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normals = np.where(np.isfinite(normals), normals, 0)
    needs_all_digits, has_solids = needs_float64(contents.verts), _has_solids(contents)
    losses = _vertex_losses(
        contents.verts if needs_all_digits else contents.verts.astype(np.float32), contents.faces
    )
    if has_solids or needs_all_digits:
        table = np.column_stack([normals, corners.reshape(-1, 9)])
        chunks = _encode_solids(table, contents) if has_solids else _encode_solid("mesh", table)
        return chunks, losses + _data_losses(contents, "object" if has_solids else None)
    facets = np.zeros(len(corners), _FACET)
    facets["corners"], facets["normal"] = corners, normals
    if (colors := as_colors(contents.face_data.get("colors"))) is not None:
        facets["attribute"] = _pack_colors(colors[:, :3])
        if not is_identical(_unpack_colors(b"", facets["attribute"]), colors):
            losses.append("rounds face_data 'colors' to five bits each of red, green and blue")
    chunks = [b"Binary STL".ljust(_TITLE_SIZE), len(facets).to_bytes(4, "little"), facets.tobytes()]
    return chunks, losses + _data_losses(contents, None if colors is None else "colors")


def _pack_colors(colors: np.ndarray) -> np.ndarray:
    """The attributes (F,) for colors (F, 3), as VisCAM writes them."""
    levels = (np.nan_to_num(colors).clip(0, 1) * _MAX_LEVEL).round().astype(np.uint16)
    return np.where(np.isnan(colors).any(1), 0, (levels << _VISCAM_SHIFTS).sum(1) | _TOP_BIT)


def _has_solids(contents: Contents) -> bool:
    """Whether the mesh came from an STL with several solids, and its faces still have valid objects."""
    objects, names = contents.face_data.get("object"), contents.metadata.get("object", ())
    if contents.metadata.get("stl") != ("solids",) or objects is None or objects.ndim != 1:
        return False
    return bool(np.isin(objects, range(-1, len(names))).all())


def _vertex_losses(verts: np.ndarray, faces: np.ndarray) -> list[str]:
    """What is lost because STL holds the corners of triangles, and no list of vertices."""
    used = verts[np.bincount(faces.ravel(), minlength=len(verts)) > 0]
    losses = []
    if num_unused := len(verts) - len(used):
        losses.append(f"drops {counted(num_unused, 'vertex', 'vertices')} that no face uses")
    if copies := len(used) - len(weld_vertices(Contents(used, no_faces(), {})).verts):
        losses.append(f"cannot tell {counted(copies, 'vertex', 'vertices')} from others at the same position")
    return losses


def _data_losses(contents: Contents, stored_name: str | None) -> list[str]:
    """What is lost because the file holds no data but the face data `stored_name`."""
    face_names = []
    for name, values in contents.face_data.items():
        is_uniform_label = name in LABEL_KEYS and (values == values[:1]).all()
        if name != stored_name and not is_uniform_label:
            face_names.append(name)
    dropped = [("vertex_data", list(contents.vertex_data)), ("face_data", face_names)]
    return [f"has no place for {kind} {', '.join(map(repr, names))}" for kind, names in dropped if names]


def _encode_solids(table: np.ndarray, contents: Contents) -> list[bytes]:
    """A solid for each run of facets of one object. `table` (F, 12) has their normals and corners."""
    objects, names = contents.face_data["object"].astype(np.int64), (*contents.metadata["object"], "")
    starts = np.flatnonzero(np.diff(objects, prepend=-2))
    runs = zip(objects[starts], np.split(table, starts[1:]), strict=True)
    return [chunk for index, facets in runs for chunk in _encode_solid(names[index], facets)]


def _encode_solid(name: str, table: np.ndarray) -> list[bytes]:
    name = sanitize_name(name) if name else ""
    line = encode_lossless(f"solid {name}\n")
    return [line, *format_rows(_ASCII_FACET, table), b"end" + line]
