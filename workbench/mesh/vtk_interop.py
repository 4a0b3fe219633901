"""PyVista's objects as meshes, and the names that VTK's data gets, from those objects or from a file."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.mesh.foreign_data import Arrays, corner_normals, numeric_arrays, rgba_to_unit
from workbench.mesh.mesh import Mesh
from workbench.mesh.vtk_boundary import GridCells, tidy_boundary

_COLOR_NAMES = re.compile(r"rgba?|colou?rs?", re.IGNORECASE)
_IDS = "workbench ids"


def is_pyvista(value: Any) -> bool:
    return hasattr(value, "point_data") and hasattr(value, "extract_surface")


def from_pyvista(dataset: Any) -> Mesh:
    """All points of a dataset, its polygons and strips as triangles, and the boundary of its 3D cells."""
    faces, cell_ids = _triangles(dataset)
    return Mesh(
        np.asarray(dataset.points).reshape(-1, 3),
        faces if len(faces) else None,
        vertex_data=vtk_data(*_attributes(dataset.point_data)),
        face_data=vtk_data(*_attributes(dataset.cell_data), cell_ids) if len(faces) else None,
        seams=True,
    )


def vtk_data(arrays: Arrays, roles: Mapping[str, str], cell_ids: np.ndarray | None = None) -> Arrays:
    """VTK's point data as vertex data, or its cell data as face data, given each triangle's cell (F,).

    Colors, normals and UVs get their usual names. `roles` has the names of the arrays that VTK marks as the
    "scalars", the "normals" and the "uv".
    """
    data = {}
    for name, values in numeric_arrays(arrays).items():
        values = values if cell_ids is None else values[cell_ids]
        role = _role(name, values, roles)
        if role is not None and role not in data and (role == name or role not in arrays):
            name, values = role, rgba_to_unit(values) if role == "colors" else values
        data[name] = values
    return data if cell_ids is None else corner_normals(data)


def _role(name: str, values: np.ndarray, roles: Mapping[str, str]) -> str | None:
    row_shape = values.shape[1:]
    is_color = _COLOR_NAMES.fullmatch(name) or (name == roles.get("scalars") and values.dtype == np.uint8)
    if is_color and row_shape in [(3,), (4,)]:
        return "colors"
    if name == roles.get("normals", "Normals") and row_shape == (3,):
        return "normals"
    return "uv" if name == roles.get("uv") and row_shape == (2,) else None


def _attributes(data: Any) -> tuple[Arrays, dict[str, str]]:
    active = {"scalars": data.GetScalars(), "normals": data.GetNormals(), "uv": data.GetTCoords()}
    return dict(data.items()), {role: array.GetName() for role, array in active.items() if array is not None}


def _triangles(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """The triangles (F, 3) in the order of the dataset's cells, and the cell (F,) that each comes from."""
    is_surface = dataset.IsA("vtkPolyData")
    no_triangles = np.empty((0, 3), np.int64), np.empty(0, np.int64)
    if dataset.n_cells == 0:
        return no_triangles
    if is_surface and dataset.is_all_triangles:
        return dataset.regular_faces, np.arange(dataset.n_cells)
    whole = (dataset if is_surface else dataset.cast_to_unstructured_grid()).copy(deep=False)
    # PyVista can number the points and the cells itself, but gets that wrong for curved cells.
    whole.point_data[_IDS] = np.arange(whole.n_points, dtype=np.float64)
    whole.cell_data[_IDS] = np.arange(whole.n_cells)
    surface = whole if is_surface else _extract_surface(whole)
    if surface.GetNumberOfPolys() + surface.GetNumberOfStrips() == 0:
        return no_triangles
    first = surface.GetNumberOfVerts() + surface.GetNumberOfLines()
    point_ids = np.asarray(surface.point_data[_IDS]).round().astype(np.int64)
    cell_ids = np.array(surface.cell_data[_IDS][first:])
    corners, sizes = _cells(surface.GetPolys())
    surface.cell_data[_IDS] = np.arange(surface.n_cells) - first
    triangulated = surface.triangulate()
    faces, owners = point_ids[triangulated.regular_faces], np.asarray(triangulated.cell_data[_IDS])
    if is_surface:
        return faces, cell_ids[owners]
    grid = GridCells(*_cells(whole.GetCells()), np.asarray(whole.celltypes))
    return tidy_boundary(np.asarray(whole.points), faces, owners, (point_ids[corners], sizes), cell_ids, grid)


def _extract_surface(grid: Any) -> Any:
    has_choice = (
        "algorithm" in inspect.signature(grid.extract_surface).parameters
    )  # Older releases have none.
    return grid.extract_surface(**({"algorithm": "dataset_surface"} if has_choice else {}))


def _cells(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a vtkCellArray's cells end to end, and the size of each cell."""
    if cells.GetNumberOfCells() == 0:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    corners, offsets = (
        np.array(memoryview(x)) for x in (cells.GetConnectivityArray(), cells.GetOffsetsArray())
    )
    return corners, np.diff(offsets)
