"""The Wavefront OBJ reader."""

import re
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.obj.comments import comments_end, heading_metadata, noted_data, noted_metadata
from workbench.io.formats.obj.labels import KEYWORDS, Statements, library_names, read_labels
from workbench.io.numbers import parse_floats, parse_integers
from workbench.io.polygons import Triangulation, rows_or_nan
from workbench.io.properties import unit_colors
from workbench.io.ragged import Ragged, concat_ranges
from workbench.io.source import Source
from workbench.io.text import COMMENT, blank_out, normalize_text, quote, read_names
from workbench.io.words import Lines, Text, Words

# Only before numbers: a Windows path that ends in a backslash must not swallow the next statement.
_CONTINUATION = re.compile(rb"\\ *\n(?= *[-+.\d])")
_NAMING_KEYWORDS = [*KEYWORDS.values(), "mtllib"]
# Skipping these like an unknown statement would lose a face, or renumber every later vertex.
_GARBLED_STATEMENT = re.compile(rb"[^a-z\n]*[vf][^a-z_\d\n]*\d", re.IGNORECASE)
_STRAY_DATA = re.compile(rb"[-+.,]?\d|\S*\x7f")
_POLYPAINT = re.compile(rb"#MRGB [0-9a-f]{8}")
_OMITTED = {
    b"l": "lines",
    b"p": "points",
    **dict.fromkeys(
        b"vp cstype deg bmat step curv curv2 surf parm trim hole scrv sp end con".split(),
        "curves or free-form surfaces",
    ),
    **dict.fromkeys([b"maplib", b"usemap"], "texture maps"),
}
_LONGEST_KEYWORD = 8
_MOST_OMISSIONS = 8


class Table(NamedTuple):
    """The rows (N, C) of the `vt` or `vn` statements, and each corner's index (F, 3) into them, or -1."""

    rows: np.ndarray
    indices: np.ndarray


def read_obj(source: Source) -> Contents:
    """All the objects of a file as one mesh."""
    contents, tables = read_indexed_obj(source)
    vertex_data, face_data, omitted = {}, {}, list(contents.omitted)
    for name, (rows, indices) in tables.items():
        # These belong to the corners of faces. They are vertex data only if they pair up with the vertices.
        is_one_each = len(rows) == len(contents.verts)
        if is_one_each and np.array_equal(indices, contents.faces):
            vertex_data[name] = rows
        elif ((indices >= 0) & (indices < len(rows))).any():
            face_data[name] = rows_or_nan(rows, indices)
        elif is_one_each or (len(rows) and len(indices) == 0):
            omitted.append(f"{'normals' if name == 'normals' else 'texture coordinates'} that no face uses")
    return contents._replace(
        vertex_data=vertex_data | contents.vertex_data,
        face_data=face_data | dict(contents.face_data),
        omitted=tuple(omitted),
    )


def read_indexed_obj(source: Source) -> tuple[Contents, dict[str, Table]]:
    """A file's contents, and apart from them the tables of "uv" and "normals", if it has those."""
    original = normalize_text(source.data, source.encoding)
    lines = Text(blank_out(_CONTINUATION, blank_out(COMMENT, original)), original=original).lines()
    keywords = lines.columns(0, 1).lowercase(3)
    is_vertex, is_face = keywords == b"v", keywords == b"f"
    if not is_vertex.any():
        raise FileFormatError("no line starts with 'v', so the file is empty or is not a Wavefront OBJ")
    others = np.flatnonzero(~(is_vertex | is_face))
    is_face[others] = keywords[others] == b"fo"  # The old spelling
    attributes = {
        name: others[keywords[others] == keyword] for name, keyword in [("uv", b"vt"), ("normals", b"vn")]
    }
    others = others[~np.isin(keywords[others], [b"fo", b"vt", b"vn"])]
    face_rows = np.flatnonzero(is_face)
    statements, skipped = _statements(source, original, lines.select(others), face_rows.searchsorted(others))
    omitted = _omissions(skipped, lines.first_word[is_vertex.argmax()])
    if _POLYPAINT.search(original, 0, comments_end(original)):
        omitted.append("ZBrush's vertex colors")

    verts, vertex_data, has_weights = _vertices(lines.select(is_vertex))
    if has_weights:
        omitted.append("vertex weights")
    face_lines = lines.select(face_rows)
    sizes = face_lines.sizes - 1
    if (short := sizes < 3).any():
        corners = counted(sizes[short.argmax()], "corner")
        raise face_lines.error(short.argmax(), f"this face has {corners}, and needs at least 3")
    positions, references = lines.words[concat_ranges(face_lines.first_word + 1, sizes)].partition(b"/")
    indices = parse_integers(positions)
    _check_counted_from_one(positions, indices, len(verts))
    indices = _from_zero(indices, is_vertex.cumsum()[face_rows], sizes)
    has_tables = any(map(len, attributes.values()))
    triangles = Triangulation(verts, Ragged(indices, sizes), has_corner_data=has_tables)

    tables = {}
    if has_tables:
        for (name, rows), numbers in zip(attributes.items(), references.partition(b"/"), strict=True):
            if len(rows):
                values = _uv(lines.select(rows), omitted) if name == "uv" else _normals(lines.select(rows))
                chosen = _from_zero(_numbers_or_zero(numbers), rows.searchsorted(face_rows), sizes)
                tables[name] = Table(values.astype(np.float32), triangles.map_corner_data(chosen))

    metadata = heading_metadata(source) | noted_metadata(original)
    labels = read_labels(statements, len(sizes), metadata)
    if libraries := [name for names in statements["mtllib"].names for name in library_names(names)]:
        metadata = {"mtllib": tuple(libraries)} | metadata
    if len(sizes) == 0 and _divides_vertices(lines.select(others), lines.first_word[is_vertex]):
        omitted.append("groups of points")
    noted_vertex_data, noted_face_data = noted_data(original, len(verts), len(triangles.faces))
    face_data = {key: triangles.map_polygon_data(values) for key, values in labels.face_data.items()}
    contents = Contents(
        verts,
        triangles.faces,
        vertex_data | noted_vertex_data,
        face_data | noted_face_data,
        metadata | labels.metadata,
        tuple(omitted),
    )
    return contents, tables


def _statements(
    source: Source, text: bytes, lines: Lines, faces_before: np.ndarray
) -> tuple[dict[str, Statements], Lines]:
    """The statements that give a name, by keyword, and the lines that are left."""
    words = lines.columns(0, 1)
    keywords = words.lowercase(_LONGEST_KEYWORD)
    is_naming = np.isin(keywords, [keyword.encode() for keyword in _NAMING_KEYWORDS])
    names = np.array(read_names(source, text, words.starts[is_naming]), object)
    statements = {}
    for keyword in _NAMING_KEYWORDS:
        chosen = keywords[is_naming] == keyword.encode()
        statements[keyword] = Statements(names[chosen].tolist(), faces_before[is_naming][chosen])
    return statements, lines.select(~is_naming)


def _omissions(lines: Lines, first_vertex: int) -> list[str]:
    """What the lines that are skipped hold. Refuses those that look like damaged geometry.

    Above the vertices there may be a title, which may start with a number.
    """
    words = lines.columns(0, 1)
    keywords = words.lowercase(_LONGEST_KEYWORD)
    is_known, is_below = np.isin(keywords, list(_OMITTED)), lines.first_word > first_vertex
    for row in np.flatnonzero(~is_known).tolist():
        stray = is_below[row] and _STRAY_DATA.match(words.text.data, words.starts[row])
        if stray or _GARBLED_STATEMENT.match(words.text.data, words.starts[row]):
            found = quote(words.word(row))
            raise words.error(row, f"expected a statement such as 'v' or 'f' and then a space, not {found}")
    kinds = np.unique(keywords[is_known | is_below]).tolist()
    phrases = {_OMITTED.get(keyword) or f"{quote(keyword)} statements" for keyword in kinds}
    return sorted(phrases)[-_MOST_OMISSIONS:]


def _divides_vertices(lines: Lines, vertex_firsts: np.ndarray) -> bool:
    """Whether one of the lines starts an object or a group between two vertices."""
    is_between = (lines.first_word > vertex_firsts[0]) & (lines.first_word < vertex_firsts[-1])
    return bool(np.isin(lines.select(is_between).columns(0, 1).lowercase(3), [b"o", b"g"]).any())


def _uv(lines: Lines, omitted: list[str]) -> np.ndarray:
    """`vt u [v [w]]` as (N, 2). Adds to `omitted` if any w is not 0."""
    if (short := lines.sizes < 2).any():
        raise lines.error(short.argmax(), "this 'vt' has no values, and needs u and v")
    uv = np.zeros((len(lines.sizes), 2))
    uv[:, 0] = parse_floats(lines.columns(1, 2))
    uv[lines.sizes > 2, 1] = parse_floats(lines.select(lines.sizes > 2).columns(2, 3))
    if parse_floats(lines.select(lines.sizes > 3).columns(3, 4)).any():
        omitted.append("third texture coordinates")
    return uv


def _normals(lines: Lines) -> np.ndarray:
    if (short := lines.sizes < 4).any():
        values = counted(lines.sizes[short.argmax()] - 1, "value")
        raise lines.error(short.argmax(), f"this normal has {values}, and needs 3")
    return parse_floats(lines.columns(1, 4)).reshape(-1, 3)


def _numbers_or_zero(words: Words) -> np.ndarray:
    if (is_given := words.lengths > 0).all():
        return parse_integers(words)
    numbers = np.zeros(len(words), np.int64)
    numbers[is_given] = parse_integers(words[is_given])
    return numbers


def _vertices(lines: Lines) -> tuple[np.ndarray, dict[str, np.ndarray], bool]:
    """The positions, their colors, and whether any has a weight other than 1."""
    sizes = lines.sizes - 1
    if (wrong := ~np.isin(sizes, (3, 4, 6, 7))).any():
        size = sizes[wrong.argmax()]
        cause = f"{size} values; expected x y z, and then at most a weight, r g b, or r g b a"
        if size < 3:
            cause = f"{counted(size, 'coordinate')}, and needs 3"
        raise lines.error(wrong.argmax(), f"this vertex has {cause}")
    verts = parse_floats(lines.columns(1, 4)).reshape(-1, 3)
    has_weights = bool((parse_floats(lines.select(sizes == 4).columns(4, 5)) != 1).any())
    if not (sizes >= 6).any():
        return verts, {}, has_weights
    rgb, alpha = np.full_like(verts, np.nan), np.full(len(verts), np.nan)
    rgb[sizes >= 6] = parse_floats(lines.select(sizes >= 6).columns(4, 7)).reshape(-1, 3)
    alpha[sizes == 7] = parse_floats(lines.select(sizes == 7).columns(7, 8))
    return verts, {"colors": unit_colors(rgb, alpha)}, has_weights


def _check_counted_from_one(words: Words, indices: np.ndarray, num_verts: int) -> None:
    if not indices.all():
        cause = "face index 0 does not exist, because OBJ counts vertices from 1"
        if indices.min() == 0 and indices.max() < num_verts:
            cause += "; the whole file looks 0-based, so add 1 to every index"
        raise words.error((indices == 0).argmax(), cause)


def _from_zero(indices: np.ndarray, defined: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """OBJ's indices, counted from 0. A negative one counts back from the rows `defined` before its face."""
    relative = indices < 0
    return (
        np.where(relative, indices + np.repeat(defined, sizes), indices - 1)
        if relative.any()
        else indices - 1
    )
