"""The PLY reader: what the elements and their properties mean."""

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.colors import unit_colors
from workbench.io.contents import Contents
from workbench.io.ply_ascii import ascii_tables
from workbench.io.ply_binary import binary_tables
from workbench.io.ply_header import Columns, Element, read_header
from workbench.io.polygons import triangulate, unstrip
from workbench.io.ragged import Ragged
from workbench.io.text import Lines, without_wide_encoding

_RGB = ["red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b"]
_VECTORS = {
    "normals": ["nx ny nz", "normal_x normal_y normal_z"],
    "uv": ["s t", "u v", "texture_u texture_v", "texture_s texture_t"],
}
# torch can hold these dtypes but hardly compute with them.
_WIDER = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}


def read_ply(data: bytes) -> Contents:
    """The vertices, faces and triangle strips of an ASCII or binary file. Other elements are skipped."""
    data = without_wide_encoding(data)
    header = read_header(data)
    tables = list(binary_tables(data, header) if header.byte_order else ascii_tables(data, header))
    vertices = [(element, columns) for element, columns, _ in tables if element.name == "vertex"]
    if not vertices:
        raise FileFormatError("the header declares no 'vertex' element with properties")
    verts, vertex_data = _vertices(*vertices[0])

    faces = [np.empty((0, 3), np.int64)]
    for element, columns, lines in tables:
        if element.name == "face" and element.rows:
            faces.append(triangulate(verts, _polygons(element, columns, lines)))
        elif element.name == "tristrips" and element.rows:
            faces.append(unstrip(_corners(element, columns)))
    return Contents(verts, np.concatenate(faces), vertex_data)


def _vertices(element: Element, columns: Columns) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    scalars = {name: values for name, values in columns.items() if not isinstance(values, Ragged)}
    verts = _take(scalars, ["x y z"])
    if verts is None:
        cause = f"vertices need the properties x, y and z, but have {', '.join(map(repr, columns))}"
        raise FileFormatError(cause, line=element.line)

    vertex_data = {}
    if (rgb := _take(scalars, _RGB)) is not None:
        alpha = _take(scalars, ["alpha", "diffuse_alpha", "a"])
        vertex_data["colors"] = unit_colors(rgb, None if alpha is None else alpha[:, 0])
    # Text was read at full precision for the positions' sake. The rest gets the type that it declares.
    declared = {column.name: _WIDER.get(column.dtype.name, column.dtype) for column in element.properties}
    scalars = {name: values.astype(declared[name]) for name, values in scalars.items()}
    for name, spellings in _VECTORS.items():
        if (vectors := _take(scalars, spellings)) is not None:
            vertex_data[name] = vectors
    for name, values in columns.items():
        if isinstance(values, Ragged) and len(np.unique(values.sizes)) == 1:
            rows = values.values.reshape(element.rows, values.sizes[0])
            scalars[name] = rows.astype(declared[name]) if rows.dtype.kind != "i" else rows
    return verts.astype(np.float64), scalars | vertex_data


def _take(scalars: dict[str, np.ndarray], spellings: list[str]) -> np.ndarray | None:
    """Remove the first group of properties that is all there, in any letter case, and stack it (V, n)."""
    names = {name.lower(): name for name in scalars} | {name: name for name in scalars}
    for group in map(str.split, spellings):
        if all(name in names for name in group):
            return np.column_stack([scalars.pop(names[name]) for name in group])
    return None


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
