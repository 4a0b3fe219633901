"""The PLY reader: what the elements and their properties mean."""

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.ply.ascii import read_ascii_elements
from workbench.io.formats.ply.binary import read_binary_elements
from workbench.io.formats.ply.header import (
    HEADER_END,
    INDEX_PROPERTIES,
    UV_PROPERTY,
    Columns,
    Element,
    read_header,
)
from workbench.io.json_comments import ArrayLayout
from workbench.io.polygons import Triangulation, unroll_strips
from workbench.io.properties import group_face_columns, group_vertex_columns, pop_columns
from workbench.io.ragged import Ragged
from workbench.io.source import Source
from workbench.io.text import with_utf8_header
from workbench.io.words import Lines


def read_ply(source: Source) -> Contents:
    """The vertices, faces and triangle strips of an ASCII or binary file, with their properties."""
    data = with_utf8_header(source.data, HEADER_END, source.encoding)
    header = read_header(data)
    read_elements = read_binary_elements if header.byte_order else read_ascii_elements
    tables = list(read_elements(data, header))
    vertices = [(element, columns) for element, columns, _ in tables if element.name == "vertex"]
    if not vertices:
        raise FileFormatError("the header declares no 'vertex' element with properties")
    verts, vertex_data, omitted = _read_vertices(*vertices[0], header.layouts)

    faces, face_data = [no_faces()], {}
    has_strips = any(element.name == "tristrips" and element.num_rows for element in header.elements)
    for element, columns, lines in tables:
        if element.name == "vertex" or element.num_rows == 0:
            continue
        if element.name not in ("face", "tristrips"):
            omitted.append(f"{element.name!r} elements")
            continue
        corners = _pop_indices(element, columns)
        if element.name == "tristrips":
            faces.append(unroll_strips(corners)[0])
        else:
            _check_face_sizes(corners.sizes, lines)
            triangles = Triangulation(verts, corners, has_corner_data=UV_PROPERTY in columns)
            faces.append(triangles.faces)
            if not has_strips:  # Their triangles would have no values.
                face_data = _pop_face_data(element, columns, header.layouts, corners.sizes, triangles)
        omitted += [f"the {element.name} property {name!r}" for name in columns]
    return Contents(verts, np.concatenate(faces), vertex_data, face_data, header.metadata, tuple(omitted))


def _read_vertices(
    element: Element, columns: Columns, layouts: list[ArrayLayout]
) -> tuple[np.ndarray, dict[str, np.ndarray], list[str]]:
    """The positions, the vertex data, and what is omitted."""
    names = ", ".join(map(repr, columns))
    arrays = _pop_arrays(columns)
    if (verts := pop_columns(arrays, ["x y z"])) is None:
        raise FileFormatError(f"vertices need the properties x, y and z, but have {names}", line=element.line)
    restored = _restore_arrays(arrays, [layout for layout in layouts if layout.kind == "vertex_data"])
    omitted = [f"the vertex property {name!r}" for name in columns]
    verts = verts if verts.dtype == np.float32 else verts.astype(np.float64)
    return verts, group_vertex_columns(_cast_as_declared(element, arrays)) | restored, omitted


def _pop_face_data(
    element: Element,
    columns: Columns,
    layouts: list[ArrayLayout],
    sizes: np.ndarray,
    triangles: Triangulation,
) -> dict[str, np.ndarray]:
    """Remove the columns that tensors can hold, and return them with a row for each triangle."""
    uv = _pop_uv(columns, sizes)
    arrays = _pop_arrays(columns)
    restored = _restore_arrays(arrays, [layout for layout in layouts if layout.kind == "face_data"])
    face_data = group_face_columns(_cast_as_declared(element, arrays))
    face_data = {name: triangles.map_polygon_data(values) for name, values in face_data.items()}
    if uv is not None:
        uv = _cast_as_declared(element, {UV_PROPERTY: uv})[UV_PROPERTY]
        face_data["uv"] = triangles.map_corner_data(uv)
    return face_data | {name: triangles.map_polygon_data(values) for name, values in restored.items()}


def _pop_uv(columns: Columns, sizes: np.ndarray) -> np.ndarray | None:
    """Remove the lists of u and v for each corner, and return them (sum(sizes), 2); NaN for an empty list."""
    lists = columns.get(UV_PROPERTY)
    if not isinstance(lists, Ragged) or lists.values.dtype.kind != "f":
        return None
    is_given = lists.sizes > 0
    if not is_given.any() or (is_given & (lists.sizes != 2 * sizes)).any():
        return None
    del columns[UV_PROPERTY]
    uv = np.full((sizes.sum(), 2), np.nan, lists.values.dtype)
    uv[is_given.repeat(sizes)] = lists.values.reshape(-1, 2)
    return uv


def _pop_arrays(columns: Columns) -> dict[str, np.ndarray]:
    """Remove and return all columns but lists of differing lengths. Lists that are all empty are dropped."""
    arrays = {}
    for name, values in list(columns.items()):
        if not isinstance(values, Ragged):
            arrays[name] = values
        elif (values.sizes != values.sizes[:1]).any():
            continue
        elif len(values.values):
            arrays[name] = values.values.reshape(len(values.sizes), -1)
        del columns[name]
    return arrays


def _restore_arrays(arrays: dict[str, np.ndarray], layouts: list[ArrayLayout]) -> dict[str, np.ndarray]:
    """Remove the columns that the layouts describe, and return the arrays that `save` stored in them."""
    restored = {}
    for layout in layouts:
        if layout.prefix in arrays and arrays[layout.prefix].shape[1:] == (layout.width,):
            restored[layout.name] = layout.restore(arrays.pop(layout.prefix))
        elif layout.width <= len(arrays):
            names = layout.columns  # Other programs keep a file's comments when they drop its properties.
            if all(name in arrays and arrays[name].ndim == 1 for name in names):
                restored[layout.name] = layout.restore(np.column_stack([arrays.pop(name) for name in names]))
    return restored


def _cast_as_declared(element: Element, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Cast float and bool columns to their declared types, since ASCII files are parsed at full precision."""
    dtypes = {prop.name: prop.dtype for prop in element.properties if prop.dtype.kind in "fb"}
    return {name: array.astype(dtypes.get(name, array.dtype), copy=False) for name, array in arrays.items()}


def _check_face_sizes(sizes: np.ndarray, lines: Lines | None) -> None:
    if (is_short := sizes < 3).any():
        row = is_short.argmax()
        cause = f"face {row:,} has {counted(sizes[row], 'corner')}, and needs at least 3"
        raise FileFormatError(cause) if lines is None else lines.error(row, cause)


def _pop_indices(element: Element, columns: Columns) -> Ragged:
    for name, corners in columns.items():
        if isinstance(corners, Ragged) and name.lower() in INDEX_PROPERTIES:
            indices = corners.values.astype(np.int64)
            if corners.values.dtype.kind == "f" and (indices != corners.values).any():
                raise FileFormatError(f"{name!r} holds values that are not whole numbers", line=element.line)
            del columns[name]
            return Ragged(indices, corners.sizes)
    cause = f"the element {element.name!r} needs a list 'vertex_indices'"
    raise FileFormatError(f"{cause}, but has {', '.join(map(repr, columns))}", line=element.line)
