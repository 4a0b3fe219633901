"""The Wavefront OBJ writer."""

from collections.abc import Mapping

import numpy as np
import torch

from workbench.dispatch.seams import first_copies
from workbench.io.contents import Contents
from workbench.io.formats.obj.comments import heading_lines
from workbench.io.formats.obj.labels import label_statements, library_statements
from workbench.io.formats.obj.reader import Table
from workbench.io.metadata import Note, is_same, metadata_notes
from workbench.io.properties import as_colors
from workbench.io.text import encode_lossless

_BLOCK = 1 << 14  # Rows formatted at once
_FLOAT32 = " %.9g"  # The fewest digits that always give the same float32 back
_ATTRIBUTES = {"uv": ("vt", 2), "normals": ("vn", 3)}
# By whether a face has uv, plus twice whether it has normals
_FACE_PATTERNS = np.array(
    [f"f{corner * 3}\n" for corner in [" %d", " %d/%d", " %d//%d", " %d/%d/%d"]], object
)


def encode_obj(
    contents: Contents, tables: Mapping[str, Table] | None = None
) -> tuple[list[bytes], list[str]]:
    """What OBJ has statements for in those; in comments, whatever they would not give back.

    Args:
        tables: "uv" and "normals" to write with their own numbering.
    """
    verts, faces = contents.verts, contents.faces
    if faces.size and not -(2**62) < faces.min() <= faces.max() < 2**62:
        raise ValueError("save: a face index is too large for OBJ. Save as .ply to keep it.")
    # A negative index counts back from the last vertex, so one before the first is written as further back.
    vertex_numbers = np.where(faces < 0, faces - len(verts), faces + 1)
    heading, read_heading = heading_lines(contents.metadata)
    libraries, read_metadata = library_statements(contents.metadata)
    statements, labels = label_statements(contents.face_data, contents.metadata, len(faces))
    read_vertex_data, read_face_data = {}, labels.face_data

    if (colors := as_colors(contents.vertex_data.get("colors"))) is not None:
        read_vertex_data["colors"] = colors[:, :3]  # Open3D skips a vertex that has an alpha.
    # Positions get float64's digits even if they are float32, so that they are exact at either precision.
    table = np.column_stack([verts.astype(np.float64), *read_vertex_data.values()])
    chunks = [
        encode_lossless(heading + libraries),
        *_rows("v" + " %r" * 3 + _FLOAT32 * (table.shape[1] - 3), table),
    ]

    numbers = {}
    for name, (keyword, width) in _ATTRIBUTES.items():
        number = _FLOAT32
        if tables and name in tables:
            rows, numbers[name] = tables[name].rows, tables[name].indices.clip(min=-1) + 1
            number = _number(rows)
        elif (values := _as_float32(contents.face_data.get(name), (3, width))) is not None:
            read_face_data[name] = values
            rows, numbers[name] = _shared_rows(values, vertex_numbers)
        elif (values := _as_float32(contents.vertex_data.get(name), (width,))) is not None:
            read_vertex_data[name] = values
            rows, numbers[name] = values, vertex_numbers
        else:
            continue
        chunks += _rows(keyword + number * width, rows)
    chunks += _face_rows(vertex_numbers, numbers, statements)

    chunks += _noted_rows("vertex_data", contents.vertex_data, read_vertex_data)
    chunks += _noted_rows("face_data", contents.face_data, read_face_data)
    notes = metadata_notes(contents.metadata, read_heading | read_metadata | labels.metadata)
    return [*chunks, "".join(f"# {note}\n" for note in notes).encode()], []


def _as_float32(values: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """The values, if their rows have this shape and they are not all missing."""
    if values is None or values.shape[1:] != shape or np.isnan(values).all():
        return None
    return values.astype(np.float32)


def _shared_rows(values: np.ndarray, vertex_numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of corner data (F, 3, C), and their numbers (F, 3). A face of NaN alone gets 0."""
    is_given = ~np.isnan(values).all((1, 2))
    corners = values[is_given].reshape(-1, values.shape[2])
    first_copy = first_copies(torch.from_numpy(corners)).numpy()
    is_first = first_copy == np.arange(len(corners))
    rows, numbers = corners[is_first], np.zeros_like(vertex_numbers)
    numbers[is_given] = is_first.cumsum()[first_copy].reshape(-1, 3)
    if np.array_equal(numbers, vertex_numbers):  # They would be read as vertex data.
        return rows[::-1], len(rows) + 1 - numbers
    return rows, numbers


def _face_rows(
    vertex_numbers: np.ndarray, numbers: Mapping[str, np.ndarray], statements: Mapping[int, str]
) -> list[bytes]:
    """The `f` lines, with the `statements` before theirs. A face refers to a table if all its corners do."""
    table = np.stack([vertex_numbers, *numbers.values()], axis=2)
    is_written = np.ones((len(table), 1, table.shape[2]), bool)
    kinds = np.zeros(len(table), np.int64)
    for column, name in enumerate(numbers, 1):
        is_written[:, 0, column] = numbers[name].all(1)
        kinds += is_written[:, 0, column] * (1 if name == "uv" else 2)
    patterns = _FACE_PATTERNS[kinds]
    for face, text in statements.items():
        if face < len(table):
            patterns[face] = text.replace("%", "%%") + patterns[face]
    chunks = []
    for start in range(0, len(table), _BLOCK):
        block = slice(start, start + _BLOCK)
        values = table[block][is_written[block].repeat(3, axis=1)] if numbers else table[block].ravel()
        chunks.append(encode_lossless("".join(patterns[block].tolist()) % tuple(values.tolist())))
    return [*chunks, encode_lossless(statements.get(len(table), ""))]


def _noted_rows(kind: str, data: Mapping[str, np.ndarray], read: Mapping[str, np.ndarray]) -> list[bytes]:
    """Comments for the data that differs from what would be `read` without them."""
    chunks = []
    for name, values in data.items():
        if len(values) and not is_same(read.get(name), values):
            note = Note(kind, name, values.dtype, values.shape[1:])
            table = values.reshape(len(values), -1).astype(
                np.float64 if values.dtype.kind == "f" else np.int64
            )
            chunks += [f"# {note}\n".encode(), *_rows("#:" + _number(values) * note.width, table)]
    return chunks


def _number(values: np.ndarray) -> str:
    return _FLOAT32 if values.dtype == np.float32 else " %r"


def _rows(pattern: str, table: np.ndarray) -> list[bytes]:
    blocks = (table[start : start + _BLOCK] for start in range(0, len(table), _BLOCK))
    return [((pattern + "\n") * len(block) % tuple(block.ravel().tolist())).encode() for block in blocks]
