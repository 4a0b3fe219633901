"""The calls into VTK. This script runs in the child process of `io/isolation.py`, and returns arrays."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow, vtkUnsignedCharArray
from vtkmodules.vtkCommonDataModel import vtkGenericCell, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkFiltersGeometry import vtkDataSetSurfaceFilter
from vtkmodules.vtkIOLegacy import vtkPolyDataReader, vtkStructuredGridReader, vtkUnstructuredGridReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLStructuredGridReader, vtkXMLUnstructuredGridReader

_READERS = {
    "POLYDATA": vtkPolyDataReader,
    "UNSTRUCTURED_GRID": vtkUnstructuredGridReader,
    "STRUCTURED_GRID": vtkStructuredGridReader,
    "PolyData": vtkXMLPolyDataReader,
    "UnstructuredGrid": vtkXMLUnstructuredGridReader,
    "StructuredGrid": vtkXMLStructuredGridReader,
}
_LEGACY_ATTRIBUTES = ("Scalars", "ColorScalars", "Vectors", "Normals", "Tensors", "TCoords", "Fields")
_IDS, _MAX_ID_ERROR = "workbench ids", 1e-3
_WORKING_COPIES = 16  # Finding the boundary lists every face of every cell.
_BYTES_PER_GRID_POINT = 512  # A structured grid has no cells until then.


def read(set_limit: Callable[[int], None], path: str, kind: str, max_bytes: int) -> dict[str, Any]:
    """The dataset in a file, as plain arrays. If it takes more than `max_bytes`, only its "size"."""
    reader = _READERS[kind]()
    reader.SetFileName(path)
    for attribute in _LEGACY_ATTRIBUTES if kind.isupper() else ():  # The default is the first of each.
        getattr(reader, f"SetReadAll{attribute}")(True)
    dataset = _run(reader)
    size = 1024 * dataset.GetActualMemorySize()
    if size > max_bytes:
        return {"size": size}
    set_limit(_WORKING_COPIES * size + _BYTES_PER_GRID_POINT * dataset.GetNumberOfPoints())
    points = _as_array(dataset.GetPoints().GetData()) if dataset.GetNumberOfPoints() else np.empty((0, 3))
    return {
        "size": size,
        "points": points,
        "point_data": _attributes(dataset.GetPointData(), len(points)),
        "cell_data": _attributes(dataset.GetCellData(), dataset.GetNumberOfCells()),
        **(_surface(dataset) if dataset.IsA("vtkPolyData") else _boundary(dataset)),
    }


@contextmanager
def _raising_messages() -> Iterator[None]:
    """Raise what VTK only prints. It reports a truncated array as a mere warning, so those count too."""
    window = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(window)
    yield
    if output := window.GetOutput():
        text = output if isinstance(output, str) else output.decode(errors="replace")
        if "Unable to allocate" in text:
            raise MemoryError
        # A message follows a line that names VTK's source, and the address of an object.
        message = re.sub(r"^.*, line \d+\s*(\w+ \(\w+\): )?", "", text.strip(), count=1).partition("\n")[0]
        raise ValueError(re.sub(r"( (for|in|from) file:?)? \S*dataset\.vtk", "", message).strip())


def _run(algorithm: Any) -> Any:
    with _raising_messages():
        algorithm.Update()
    return algorithm.GetOutput()


def _as_array(values: Any) -> np.ndarray:
    if values.IsA("vtkBitArray"):
        bits, values = values, vtkUnsignedCharArray()
        values.DeepCopy(bits)
        return vtk_to_numpy(values).astype(bool)
    return vtk_to_numpy(values)


def _attributes(data: Any, count: int) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays of numbers by name, and the names of those that are the scalars, normals and UVs."""
    arrays: dict[str, np.ndarray] = {}
    roles: dict[str, str] = {}
    active = {"scalars": data.GetScalars(), "normals": data.GetNormals(), "uv": data.GetTCoords()}
    for index in range(data.GetNumberOfArrays()):
        if (values := data.GetArray(index)) is None:  # It holds text.
            continue
        name = values.GetName() or f"array_{index}"
        name = name if isinstance(name, str) else name.decode(errors="surrogateescape")
        if values.GetNumberOfTuples() != count:
            raise ValueError(f"{name!r} has {values.GetNumberOfTuples():,} rows, and needs {count:,}")
        arrays[name] = _as_array(values)
        roles |= {role: name for role, array in active.items() if array is values}
    return arrays, roles


def _cells(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The corners of all cells end to end, and the size of each cell."""
    offsets = vtk_to_numpy(cells.GetOffsetsArray()).astype(np.int64)
    corners, sizes = vtk_to_numpy(cells.GetConnectivityArray()).astype(np.int64), np.diff(offsets)
    if (sizes < 0).any() or offsets[:1].any() or sizes.sum() != len(corners):
        raise ValueError("the sizes of its cells do not match their corners")
    return corners, sizes


def _surface(polydata: Any) -> dict[str, Any]:
    """The polygons and the strips, and for each of them the row of the cell data that it has."""
    first = polydata.GetNumberOfVerts() + polydata.GetNumberOfLines()
    return {
        "polygons": _cells(polydata.GetPolys()),
        "strips": _cells(polydata.GetStrips()),
        "cell_ids": np.arange(first, polydata.GetNumberOfCells()),
    }


def _boundary(dataset: Any) -> dict[str, Any]:
    """As `_surface`, for a grid's 2D cells and the outer faces of its 3D cells. "grid" has all its cells."""
    if not dataset.IsA("vtkUnstructuredGrid"):
        converter = vtkAppendFilter()
        converter.AddInputData(dataset)
        dataset = _run(converter)
    if dataset.GetNumberOfCells() == 0:
        return _surface(vtkPolyData())
    grid = _validate_cells(dataset)
    # The filter can number the points and the cells itself, but gets that wrong for curved cells.
    for data, count in (
        (dataset.GetPointData(), dataset.GetNumberOfPoints()),
        (dataset.GetCellData(), len(grid[1])),
    ):
        ids = numpy_to_vtk(np.arange(count, dtype=np.float64), deep=True)
        ids.SetName(_IDS)
        data.AddArray(ids)
    extractor = vtkDataSetSurfaceFilter()
    extractor.SetInputData(dataset)
    outer = _run(extractor)
    surface = _surface(outer)
    if len(surface["cell_ids"]) == 0:
        return surface
    point_ids, cell_ids = (
        vtk_to_numpy(x.GetArray(_IDS)) for x in (outer.GetPointData(), outer.GetCellData())
    )
    if (abs(point_ids - point_ids.round()) > _MAX_ID_ERROR).any():
        raise ValueError("the surface of its curved cells does not pass through their points")
    point_ids = point_ids.round().astype(np.int64)
    cells = {kind: (point_ids[surface[kind][0]], surface[kind][1]) for kind in ("polygons", "strips")}
    return {**cells, "cell_ids": cell_ids[surface["cell_ids"]].astype(np.int64), "grid": grid}


def _validate_cells(grid: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells' corners, sizes and types. Raises for cells that would make VTK read outside its arrays."""
    corners, sizes = _cells(grid.GetCells())
    if (is_wrong := (corners < 0) | (corners >= grid.GetNumberOfPoints())).any():
        raise ValueError(f"a cell uses point {corners[is_wrong][0]:,} of {grid.GetNumberOfPoints():,}")
    get_types = getattr(grid, "GetCellTypesArray", grid.GetCellTypes)  # VTK 9.6 renamed it.
    types = vtk_to_numpy(get_types())
    if len(types) != len(sizes):
        raise ValueError(f"it has {len(sizes):,} cells, and types for {len(types):,}")
    for cell_type in np.unique(types).tolist():
        cell = vtkGenericCell()
        with _raising_messages():
            cell.SetCellType(cell_type)
        size = cell.GetNumberOfPoints()
        has_fixed_size = size > 0 and not re.search(
            "Lagrange|Bezier", cell.GetRepresentativeCell().GetClassName()
        )
        if has_fixed_size and (sizes[types == cell_type] != size).any():
            raise ValueError(f"a cell of type {cell_type} does not have {size} points")
    return corners, sizes, types
