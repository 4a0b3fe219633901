"""The Wavefront OBJ writer."""

from collections.abc import Mapping

import numpy as np
import torch

from workbench.dispatch.seams import first_copies
from workbench.io.contents import Contents
from workbench.io.formats.obj.comments import header_comments
from workbench.io.formats.obj.labels import label_statements, library_statements
from workbench.io.formats.obj.reader import IndexedAttribute
from workbench.io.json_comments import ArrayLayout, is_identical, metadata_comments
from workbench.io.numbers import BLOCK_SIZE, format_rows
from workbench.io.properties import as_colors
from workbench.io.text import encode_lossless

_FLOAT32 = " %.9g"  # The fewest digits that always give the same float32 back
# A face without attributes, with UVs, with normals, and with both
_FACE_PATTERNS = np.array([f"f{text * 3}\n" for text in [" %d", " %d/%d", " %d//%d", " %d/%d/%d"]], object)


def encode_obj(
    contents: Contents, attributes: Mapping[str, IndexedAttribute] | None = None
) -> tuple[list[bytes], list[str]]:
    """Write statements for what OBJ supports, and comments for whatever those would not give back exactly.

    `attributes` are "uv" and "normals" to write with their own indices. Nothing is lost.
    """
    verts, faces = contents.verts, contents.faces
    if faces.size and not -(2**62) < faces.min() <= faces.max() < 2**62:
        raise ValueError("save: a face index is too large for OBJ. Save as .ply to keep it.")
    # OBJ's indices start at 1, and a negative one counts back from the last vertex.
    vertex_indices = np.where(faces < 0, faces - len(verts), faces + 1)
    header, header_metadata = header_comments(contents.metadata)
    libraries, library_metadata = library_statements(contents.metadata)
    statements, labels = label_statements(contents.face_data, contents.metadata, len(faces))
    read_back: dict[str, dict[str, np.ndarray]] = {"vertex_data": {}, "face_data": labels.face_data}

    if (colors := as_colors(contents.vertex_data.get("colors"))) is not None:
        read_back["vertex_data"]["colors"] = colors[:, :3]  # Open3D skips a vertex that has an alpha.
    # Positions get float64's digits even if they are float32, so that they are exact at either precision.
    table = np.column_stack([verts.astype(np.float64), *read_back["vertex_data"].values()])
    chunks = [encode_lossless(header + libraries)]
    chunks += format_rows("v %r %r %r" + _FLOAT32 * (table.shape[1] - 3), table)

    attribute_indices = {}
    for name, keyword, width in [("uv", "vt", 2), ("normals", "vn", 3)]:
        if attributes and name in attributes:
            rows, attribute_indices[name] = attributes[name].values, attributes[name].indices.clip(min=-1) + 1
        elif (values := _as_float32(contents.face_data.get(name), (3, width))) is not None:
            read_back["face_data"][name] = values
            rows, attribute_indices[name] = _deduplicate_corners(values, vertex_indices)
        elif (values := _as_float32(contents.vertex_data.get(name), (width,))) is not None:
            read_back["vertex_data"][name] = values
            rows, attribute_indices[name] = values, vertex_indices
        else:
            continue
        chunks += format_rows(keyword + _value_pattern(rows) * width, rows)
    chunks += _face_lines(vertex_indices, attribute_indices, statements)

    for kind, data in [("vertex_data", contents.vertex_data), ("face_data", contents.face_data)]:
        for name, values in data.items():
            if len(values) and not is_identical(read_back[kind].get(name), values):
                chunks += _array_comments(ArrayLayout(kind, name, values.dtype, values.shape[1:]), values)
    comments = metadata_comments(contents.metadata, header_metadata | library_metadata | labels.metadata)
    return [*chunks, "".join(f"# {comment}\n" for comment in comments).encode()], []


def _as_float32(values: np.ndarray | None, row_shape: tuple[int, ...]) -> np.ndarray | None:
    """The values, if their rows have this shape and they are not all NaN."""
    if values is None or values.shape[1:] != row_shape or np.isnan(values).all():
        return None
    return values.astype(np.float32)


def _deduplicate_corners(values: np.ndarray, vertex_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of corner data (F, 3, C), and 1-based indices (F, 3). An all-NaN face gets 0."""
    is_given = ~np.isnan(values).all((1, 2))
    corners = values[is_given].reshape(-1, values.shape[2])
    first_copy = first_copies(torch.from_numpy(corners)).numpy()
    is_first = first_copy == np.arange(len(corners))
    rows, indices = corners[is_first], np.zeros_like(vertex_indices)
    indices[is_given] = is_first.cumsum()[first_copy].reshape(-1, 3)
    if np.array_equal(indices, vertex_indices):  # In this order they would be read as vertex data.
        return rows[::-1], len(rows) + 1 - indices
    return rows, indices


def _face_lines(
    vertex_indices: np.ndarray, attribute_indices: Mapping[str, np.ndarray], statements: Mapping[int, str]
) -> list[bytes]:
    """The `f` lines, each after its `statements`. A face has an attribute only if all its corners do."""
    table = np.stack([vertex_indices, *attribute_indices.values()], axis=2)
    is_written = np.ones((len(table), 1, table.shape[2]), bool)
    pattern_indices = np.zeros(len(table), np.int64)
    for column, name in enumerate(attribute_indices, 1):
        is_written[:, 0, column] = attribute_indices[name].all(1)
        pattern_indices[is_written[:, 0, column]] += 1 if name == "uv" else 2
    patterns = _FACE_PATTERNS[pattern_indices]
    for face, text in statements.items():
        if face < len(table):
            patterns[face] = text.replace("%", "%%") + patterns[face]
    chunks = []
    for start in range(0, len(table), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        values = (
            table[block][is_written[block].repeat(3, axis=1)] if attribute_indices else table[block].ravel()
        )
        chunks.append(encode_lossless("".join(patterns[block].tolist()) % tuple(values.tolist())))
    return [*chunks, encode_lossless(statements.get(len(table), ""))]


def _array_comments(layout: ArrayLayout, values: np.ndarray) -> list[bytes]:
    table = values.reshape(len(values), -1).astype(np.float64 if values.dtype.kind == "f" else np.int64)
    rows = format_rows("#:" + _value_pattern(values) * layout.width, table)
    return [f"# {layout.to_comment()}\n".encode(), *rows]


def _value_pattern(values: np.ndarray) -> str:
    return _FLOAT32 if values.dtype == np.float32 else " %r"
