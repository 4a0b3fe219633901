"""The PLY reader: what the elements and their properties mean."""

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.notes import Note
from workbench.io.ply_ascii import ascii_tables
from workbench.io.ply_binary import binary_tables
from workbench.io.ply_header import HEADER_END, Columns, Element, read_header
from workbench.io.polygons import triangulate, unstrip
from workbench.io.properties import grouped, take
from workbench.io.ragged import Ragged
from workbench.io.source import Source
from workbench.io.text import Lines, with_utf8_header


def read_ply(source: Source) -> Contents:
    """The vertices, faces and triangle strips of an ASCII or binary file. Other elements are skipped."""
    data = with_utf8_header(source.data, HEADER_END, source.encoding)
    header = read_header(data)
    tables = list(binary_tables(data, header) if header.byte_order else ascii_tables(data, header))
    vertices = [(element, columns) for element, columns, _ in tables if element.name == "vertex"]
    if not vertices:
        raise FileFormatError("the header declares no 'vertex' element with properties")
    verts, vertex_data = _vertices(*vertices[0], header.notes)

    faces = [no_faces()]
    for element, columns, lines in tables:
        if element.name == "face" and element.rows:
            faces.append(triangulate(verts, _polygons(element, columns, lines)))
        elif element.name == "tristrips" and element.rows:
            faces.append(unstrip(_corners(element, columns)))
    return Contents(verts, np.concatenate(faces), vertex_data)


def _vertices(
    element: Element, columns: Columns, notes: list[Note]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    arrays = {name: values for name, values in columns.items() if not isinstance(values, Ragged)}
    verts = take(arrays, ["x y z"])
    if verts is None:
        cause = f"vertices need the properties x, y and z, but have {', '.join(map(repr, columns))}"
        raise FileFormatError(cause, line=element.line)

    noted = {}
    for note in notes:
        # Other programs keep a file's comments when they drop its properties.
        if note.width <= len(arrays) and all(name in arrays for name in note.columns):
            noted[note.name] = note.restored(np.column_stack([arrays.pop(name) for name in note.columns]))
    for name, values in columns.items():
        if isinstance(values, Ragged) and len(np.unique(values.sizes)) == 1:
            arrays[name] = values.values.reshape(element.rows, values.sizes[0])
    # Text was read at full precision for the positions' sake. The rest gets the type that it declares.
    for column in element.properties:
        if column.name in arrays and column.dtype.kind == "f":
            arrays[column.name] = arrays[column.name].astype(column.dtype)
    return verts.astype(np.float64), grouped(arrays) | noted


def _polygons(element: Element, columns: Columns, lines: Lines | None) -> Ragged:
    polygons = _corners(element, columns)
    if (short := polygons.sizes < 3).any():
        row = short.argmax()
        cause = f"face {row:,} has {counted(polygons.sizes[row], 'corner')}, and needs at least 3"
        raise FileFormatError(cause) if lines is None else lines.error(row, cause)
    return polygons


def _corners(element: Element, columns: Columns) -> Ragged:
    for name, corners in columns.items():
        if isinstance(corners, Ragged) and name.lower() in (
            "vertex_indices",
            "vertex_index",
            "vertex_indexes",
        ):
            indices = corners.values.astype(np.int64)
            if corners.values.dtype.kind == "f" and (indices != corners.values).any():
                raise FileFormatError(f"{name!r} holds values that are not whole numbers", line=element.line)
            return Ragged(indices, corners.sizes)
    cause = (
        f"the element {element.name!r} needs a list 'vertex_indices', but has {', '.join(map(repr, columns))}"
    )
    raise FileFormatError(cause, line=element.line)
