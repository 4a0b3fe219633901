"""The Wavefront OBJ reader."""

import re
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.formats.obj.comments import comments_end, read_comment_arrays, read_comment_metadata
from workbench.io.formats.obj.labels import LABEL_KEYWORDS, Statements, library_names, read_labels
from workbench.io.numbers import parse_floats, parse_integers
from workbench.io.polygons import Triangulation, rows_or_nan
from workbench.io.properties import unit_colors
from workbench.io.ragged import Ragged, concat_ranges
from workbench.io.source import Source
from workbench.io.text import COMMENT, blank_out, names_after_keywords, normalize_text, quote
from workbench.io.words import Lines, Text, Words

# Only before numbers: a Windows path that ends in a backslash must not swallow the next statement.
_LINE_CONTINUATION = re.compile(rb"\\ *\n(?= *[-+.\d])")
_NAME_KEYWORDS = [*LABEL_KEYWORDS.values(), "mtllib"]
# Skipping these like an unknown statement would lose a face, or renumber every later vertex.
_GARBLED_STATEMENT = re.compile(rb"[^a-z\n]*[vf][^a-z_\d\n]*\d", re.IGNORECASE)
_STRAY_DATA = re.compile(rb"[-+.,]?\d|\S*\x7f")
_ZBRUSH_COLORS = re.compile(rb"#MRGB [0-9a-f]{8}")
_FREE_FORM_KEYWORDS = b"vp cstype deg bmat step curv curv2 surf parm trim hole scrv sp end con".split()
# The keywords that a mesh has no place for, each with its phrase for `Contents.omitted`
_UNSUPPORTED = {
    b"l": "lines",
    b"p": "points",
    b"maplib": "texture maps",
    b"usemap": "texture maps",
    **dict.fromkeys(_FREE_FORM_KEYWORDS, "curves or free-form surfaces"),
}
_MAX_KEYWORD_LENGTH = 8
_MAX_OMISSIONS = 8


class IndexedAttribute(NamedTuple):
    """The values (N, C) of the `vt` or `vn` statements, and each corner's index (F, 3) into them, or -1."""

    values: np.ndarray
    indices: np.ndarray


def read_obj(source: Source) -> Contents:
    """All the objects of a file as one mesh."""
    contents, attributes = read_indexed_obj(source)
    vertex_data, face_data, omitted = {}, {}, list(contents.omitted)
    for name, (values, indices) in attributes.items():
        # These belong to the corners of faces. They are vertex data only if they pair up with the vertices.
        has_one_per_vertex = len(values) == len(contents.verts)
        if has_one_per_vertex and np.array_equal(indices, contents.faces):
            vertex_data[name] = values
        elif ((indices >= 0) & (indices < len(values))).any():
            face_data[name] = rows_or_nan(values, indices)
        elif has_one_per_vertex or (len(values) and len(indices) == 0):
            omitted.append(f"{'normals' if name == 'normals' else 'texture coordinates'} that no face uses")
    vertex_data |= contents.vertex_data
    face_data |= contents.face_data
    return contents._replace(vertex_data=vertex_data, face_data=face_data, omitted=tuple(omitted))


def read_indexed_obj(source: Source) -> tuple[Contents, dict[str, IndexedAttribute]]:
    """A file's contents, and separately its "uv" and "normals" as it indexes them, if it has those."""
    text = normalize_text(source.data, source.encoding)
    lines = Text(blank_out(_LINE_CONTINUATION, blank_out(COMMENT, text)), original=text).lines()
    keywords = lines.columns(0, 1).lowercase(3)
    is_vertex, is_face = keywords == b"v", keywords == b"f"
    if not is_vertex.any():
        raise FileFormatError("no line starts with 'v', so the file is empty or is not a Wavefront OBJ")
    other_rows = np.flatnonzero(~(is_vertex | is_face))
    is_face[other_rows] = keywords[other_rows] == b"fo"  # The old spelling
    attribute_rows = {
        "uv": other_rows[keywords[other_rows] == b"vt"],
        "normals": other_rows[keywords[other_rows] == b"vn"],
    }
    other_rows = other_rows[~np.isin(keywords[other_rows], [b"fo", b"vt", b"vn"])]
    face_rows = np.flatnonzero(is_face)
    statements, skipped = _read_statements(
        source, text, lines.select(other_rows), face_rows.searchsorted(other_rows)
    )
    omitted = _describe_skipped_lines(skipped, lines.first_word[is_vertex.argmax()])
    if _ZBRUSH_COLORS.search(text, 0, comments_end(text)):
        omitted.append("ZBrush's vertex colors")

    verts, vertex_data = _read_vertices(lines.select(is_vertex), omitted)
    verts_before = is_vertex.cumsum()[face_rows]
    polygons, attribute_words = _read_faces(lines.select(face_rows), verts_before, len(verts))
    has_attributes = any(map(len, attribute_rows.values()))
    triangles = Triangulation(verts, polygons, has_corner_data=has_attributes)
    attributes = {}
    if has_attributes:
        for (name, rows), words in zip(attribute_rows.items(), attribute_words.partition(b"/"), strict=True):
            if len(rows) == 0:
                continue
            attribute_lines = lines.select(rows)
            values = _read_uv(attribute_lines, omitted) if name == "uv" else _read_normals(attribute_lines)
            indices = _to_zero_based(_parse_or_zero(words), rows.searchsorted(face_rows), polygons.sizes)
            attributes[name] = IndexedAttribute(values.astype(np.float32), triangles.map_corner_data(indices))

    metadata = read_comment_metadata(source, text)
    labels = read_labels(statements, len(face_rows), metadata)
    if libraries := [name for names in statements["mtllib"].names for name in library_names(names)]:
        metadata = {"mtllib": tuple(libraries)} | metadata
    if len(face_rows) == 0 and _has_point_groups(lines.select(other_rows), lines.first_word[is_vertex]):
        omitted.append("groups of points")
    stored_vertex_data, stored_face_data = read_comment_arrays(text, len(verts), len(triangles.faces))
    vertex_data |= stored_vertex_data
    face_data = {key: triangles.map_polygon_data(values) for key, values in labels.face_data.items()}
    face_data |= stored_face_data
    metadata |= labels.metadata
    return Contents(verts, triangles.faces, vertex_data, face_data, metadata, tuple(omitted)), attributes


def _read_statements(
    source: Source, text: bytes, lines: Lines, faces_before: np.ndarray
) -> tuple[dict[str, Statements], Lines]:
    """The statements that give a name, by keyword, and the lines that are left."""
    words = lines.columns(0, 1)
    keywords = words.lowercase(_MAX_KEYWORD_LENGTH)
    has_name = np.isin(keywords, [keyword.encode() for keyword in _NAME_KEYWORDS])
    names = np.array(names_after_keywords(source, text, words.starts[has_name]), object)
    statements = {}
    for keyword in _NAME_KEYWORDS:
        matches = keywords[has_name] == keyword.encode()
        statements[keyword] = Statements(names[matches].tolist(), faces_before[has_name][matches])
    return statements, lines.select(~has_name)


def _describe_skipped_lines(lines: Lines, first_vertex: int) -> list[str]:
    """Phrases for `Contents.omitted`. Raises for lines that look like damaged geometry."""
    words = lines.columns(0, 1)
    keywords = words.lowercase(_MAX_KEYWORD_LENGTH)
    is_known = np.isin(keywords, list(_UNSUPPORTED))
    is_body = lines.first_word > first_vertex  # Above the vertices, a title may start with a number.
    for row in np.flatnonzero(~is_known).tolist():
        is_stray = is_body[row] and _STRAY_DATA.match(words.text.data, words.starts[row])
        if is_stray or _GARBLED_STATEMENT.match(words.text.data, words.starts[row]):
            found = quote(words.word(row))
            raise words.error(row, f"expected a statement such as 'v' or 'f' and then a space, not {found}")
    distinct = np.unique(keywords[is_known | is_body]).tolist()
    phrases = {_UNSUPPORTED.get(keyword) or f"{quote(keyword)} statements" for keyword in distinct}
    return sorted(phrases)[-_MAX_OMISSIONS:]


def _has_point_groups(lines: Lines, vertex_starts: np.ndarray) -> bool:
    """Whether one of the lines starts an object or a group between two vertices."""
    is_between = (lines.first_word > vertex_starts[0]) & (lines.first_word < vertex_starts[-1])
    return bool(np.isin(lines.select(is_between).columns(0, 1).lowercase(3), [b"o", b"g"]).any())


def _read_vertices(lines: Lines, omitted: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The positions (V, 3) and their colors. Adds to `omitted` if any has a weight other than 1."""
    sizes = lines.sizes - 1
    if (is_wrong := ~np.isin(sizes, (3, 4, 6, 7))).any():
        size = sizes[is_wrong.argmax()]
        cause = f"{size} values; expected x y z, and then at most a weight, r g b, or r g b a"
        if size < 3:
            cause = f"{counted(size, 'coordinate')}, and needs 3"
        raise lines.error(is_wrong.argmax(), f"this vertex has {cause}")
    verts = parse_floats(lines.columns(1, 4)).reshape(-1, 3)
    if (parse_floats(lines.select(sizes == 4).columns(4, 5)) != 1).any():
        omitted.append("vertex weights")
    if not (sizes >= 6).any():
        return verts, {}
    rgb, alpha = np.full_like(verts, np.nan), np.full(len(verts), np.nan)
    rgb[sizes >= 6] = parse_floats(lines.select(sizes >= 6).columns(4, 7)).reshape(-1, 3)
    alpha[sizes == 7] = parse_floats(lines.select(sizes == 7).columns(7, 8))
    return verts, {"colors": unit_colors(rgb, alpha)}


def _read_faces(lines: Lines, verts_before: np.ndarray, num_verts: int) -> tuple[Ragged, Words]:
    """The polygons, and for each corner "v/vt/vn" the text after its first slash."""
    sizes = lines.sizes - 1
    if (is_short := sizes < 3).any():
        corners = counted(sizes[is_short.argmax()], "corner")
        raise lines.error(is_short.argmax(), f"this face has {corners}, and needs at least 3")
    vertex_words, attribute_words = lines.words[concat_ranges(lines.first_word + 1, sizes)].partition(b"/")
    indices = parse_integers(vertex_words)
    if not indices.all():
        cause = "face index 0 does not exist, because OBJ counts vertices from 1"
        if indices.min() == 0 and indices.max() < num_verts:
            cause += "; the whole file looks 0-based, so add 1 to every index"
        raise vertex_words.error((indices == 0).argmax(), cause)
    return Ragged(_to_zero_based(indices, verts_before, sizes), sizes), attribute_words


def _read_uv(lines: Lines, omitted: list[str]) -> np.ndarray:
    """`vt u [v [w]]` as (N, 2). Adds to `omitted` if any w is not 0."""
    if (is_short := lines.sizes < 2).any():
        raise lines.error(is_short.argmax(), "this 'vt' has no values, and needs u and v")
    uv = np.zeros((len(lines.sizes), 2))
    uv[:, 0] = parse_floats(lines.columns(1, 2))
    uv[lines.sizes > 2, 1] = parse_floats(lines.select(lines.sizes > 2).columns(2, 3))
    if parse_floats(lines.select(lines.sizes > 3).columns(3, 4)).any():
        omitted.append("third texture coordinates")
    return uv


def _read_normals(lines: Lines) -> np.ndarray:
    if (is_short := lines.sizes < 4).any():
        values = counted(lines.sizes[is_short.argmax()] - 1, "value")
        raise lines.error(is_short.argmax(), f"this normal has {values}, and needs 3")
    return parse_floats(lines.columns(1, 4)).reshape(-1, 3)


def _parse_or_zero(words: Words) -> np.ndarray:
    """The words as integers, with 0 for an empty one."""
    if (is_given := words.lengths > 0).all():
        return parse_integers(words)
    numbers = np.zeros(len(words), np.int64)
    numbers[is_given] = parse_integers(words[is_given])
    return numbers


def _to_zero_based(indices: np.ndarray, rows_before: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """OBJ's indices, counted from 0. A negative one counts back from the `rows_before` its face."""
    if not (is_relative := indices < 0).any():
        return indices - 1
    return np.where(is_relative, indices + np.repeat(rows_before, sizes), indices - 1)
