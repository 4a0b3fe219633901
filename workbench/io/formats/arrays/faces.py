"""Turns an array of indices into triangles, from the layouts of NumPy, PyTorch Geometric, VTK and meshio."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.polygons import Triangulation, rows_or_nan
from workbench.io.properties import as_colors
from workbench.io.ragged import Ragged, concat_ranges
from workbench.mesh.foreign_data import widen_unsigned

# Patterns for the names of index arrays, which may follow a prefix such as "gt_"
_POLYGON_NAMES = r"faces|triangles|tris|triangle|tri|polygons|polys|quads|quad"
_CELL_NAMES = r"cells|elements|elems|simplices|connectivity"  # Of a surface or of a volume
_TETRAHEDRON_NAMES = r"tetrahedra|tetrahedrons|tetras?|tets?"
FACE_NAMES = (_POLYGON_NAMES, _TETRAHEDRON_NAMES, _CELL_NAMES)  # In order of preference
FACE_DATA_PREFIX = r"(face|cell|triangle|tri)s?_"

_MAX_CORNERS = 16
_SAMPLE_SIZE = 1000
_MAX_PLANAR_VOLUME, _MAX_NEARLY_PLANAR_VOLUME = 1e-9, 0.1  # In the units of `_relative_volumes`
_TETRAHEDRON_FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


class FaceArray(NamedTuple):
    """An array of indices, or several for the items of a batch, and its name in the file."""

    name: str
    indices: Any


def with_faces(cloud: Contents, faces: FaceArray | None, others: Mapping[str, np.ndarray]) -> Contents:
    """Add triangles to a cloud. The `others` become face data if they have a row for each cell."""
    if faces is None or (isinstance(faces.indices, np.ndarray) and faces.indices.size == 0):
        return cloud
    if isinstance(faces.indices, list) or faces.indices.ndim not in (1, 2):
        raise FileFormatError(f"a batch of faces does not fit vertices of shape {cloud.verts.shape}")
    verts = cloud.verts[(0,) * (cloud.verts.ndim - 2)]  # The first item of a batch decides the triangles.
    cells = _parse_cells(faces)
    if cells.values.min() == 1 and cells.values.max() == len(verts):
        raise FileFormatError("the faces seem to count vertices from 1; subtract 1 from them")
    num_cells, batch_shape = len(cells.sizes), cloud.verts.shape[:-2]
    if _is_tetrahedral(faces.name, cells, verts):
        triangles, cell_index = _boundary_triangles(cells.values.reshape(-1, 4), verts)
        triangulation = None
    else:
        triangulation = Triangulation(verts, cells)
        triangles, cell_index = triangulation.faces, triangulation.map_polygon_data(np.arange(num_cells))

    face_data = {}
    for name, values in others.items():
        axis = len(batch_shape) if values.shape[: len(batch_shape) + 1] == (*batch_shape, num_cells) else 0
        if values.shape[axis : axis + 1] != (num_cells,) or values.size == 0:
            continue
        name, values = _standardize_face_data(name, values, axis)
        is_per_corner = values.ndim == 3 and axis == 0 and (cells.sizes == values.shape[1]).all()
        if triangulation is not None and is_per_corner:
            face_data[name] = triangulation.map_corner_data(values.reshape(-1, values.shape[2]))
        else:
            face_data[name] = values.take(cell_index, axis)
    return cloud._replace(faces=triangles, face_data=face_data)


def vtk_cells(flat: np.ndarray) -> Ragged | None:
    """Parse VTK's layout (N,), in which each cell follows its number of corners. None if it does not fit."""
    if flat.dtype.kind not in "iu" or len(flat) < 4 or not 3 <= flat[0] < len(flat):
        return None
    step = int(flat[0]) + 1
    if len(flat) % step == 0 and (flat[::step] == flat[0]).all():
        starts = np.arange(0, len(flat), step)
    else:
        values, found, cursor = flat.tolist(), [], 0
        while cursor < len(values) and values[cursor] >= 3:
            found.append(cursor)
            cursor += values[cursor] + 1
        if cursor != len(values):
            return None
        starts = np.array(found)
    sizes = flat[starts].astype(np.int64)
    cells = Ragged(flat[concat_ranges(starts + 1, sizes)].astype(np.int64), sizes)
    # A run of equal labels has this layout too.
    return cells if len(np.unique(cells.values[: sizes[0]])) >= 3 else None


def _parse_cells(faces: FaceArray) -> Ragged:
    array = faces.indices
    if array.dtype.kind not in "iuf" or ((indices := array.astype(np.int64)) != array).any():
        raise FileFormatError("the faces hold values that are not whole numbers")
    if indices.ndim == 1:
        if (cells := vtk_cells(indices)) is not None:
            return cells
        width = 4 if _is_named(faces.name, f"{_TETRAHEDRON_NAMES}|quads?") else 3
        if len(indices) % width or _is_named(faces.name, f"{_CELL_NAMES}|polygons|polys"):
            raise FileFormatError(
                f"cannot tell where each face ends in the flat {faces.name!r}; save it with shape (F, 3)"
            )
        indices = indices.reshape(-1, width)
    elif _has_count_column(indices):
        indices = indices[:, 1:]
    elif not 3 <= indices.shape[1] <= _MAX_CORNERS or _may_be_transposed(faces):
        raise FileFormatError(f"faces must have shape (F, 3), not {indices.shape}; they may need transposing")
    # Among wider polygons, -1 pads those with fewer corners.
    is_corner = (indices != -1) | (np.arange(indices.shape[1]) < 3)
    return Ragged(indices[is_corner], is_corner.sum(1))


def _has_count_column(indices: np.ndarray) -> bool:
    """Whether each row starts with its number of corners, as in VTK, and not with one shared vertex."""
    count = indices.shape[1] - 1
    if count < 3 or (indices[:, 0] != count).any():
        return False
    return bool((indices[:, 1:] == count).any() or indices.max() == count or len(indices) > _MAX_CORNERS)


def _may_be_transposed(faces: FaceArray) -> bool:
    rows, width = faces.indices.shape
    return rows == 3 < width and not (width == 4 and _is_named(faces.name, f"{_TETRAHEDRON_NAMES}|quads?"))


def _is_named(name: str, pattern: str) -> bool:
    return re.fullmatch(f"(.*_)?({pattern})", name.lower()) is not None


def _is_tetrahedral(name: str, cells: Ragged, verts: np.ndarray) -> bool:
    """Four indices may be a quadrilateral or a tetrahedron. Only tetrahedra share three corners."""
    sizes = cells.sizes
    if _is_named(name, _TETRAHEDRON_NAMES):
        if (sizes != 4).any():
            raise FileFormatError(f"the tetrahedra in {name!r} must have 4 corners each")
        return True
    if (sizes == 3).all() or _is_named(name, "quads?|polygons|polys"):
        return False
    four_corners = cells.values[np.repeat(sizes == 4, sizes)].reshape(-1, 4)
    sample = four_corners[:: len(four_corners) // _SAMPLE_SIZE + 1]
    relative_volume = np.median(_relative_volumes(rows_or_nan(verts, sample))) if len(sample) else 0
    may_be_solid = relative_volume > _MAX_PLANAR_VOLUME and (sizes == 4).all()
    if may_be_solid and _has_shared_triangles(four_corners[np.isin(four_corners, sample[:, 0]).any(1)]):
        return True
    if _is_named(name, _CELL_NAMES) and (relative_volume > _MAX_NEARLY_PLANAR_VOLUME or sizes.max() > 4):
        raise FileFormatError(
            f"the cells in {name!r} may be polygons or solids; name the array 'polygons' or 'tetrahedra'"
        )
    return False


def _signed_volumes(corners: np.ndarray) -> np.ndarray:
    """Six times the signed volume between each four corners (N, 4, 3)."""
    sides = corners[:, 1:].astype(np.float64) - corners[:, :1]
    return np.einsum("nd,nd->n", np.cross(sides[:, 0], sides[:, 1]), sides[:, 2])


def _relative_volumes(corners: np.ndarray) -> np.ndarray:
    """`_signed_volumes` over the product of three sides: 0.7 for a regular tetrahedron, and 0 if unknown."""
    lengths = np.linalg.norm(corners[:, 1:] - corners[:, :1], axis=-1)
    return np.nan_to_num(abs(_signed_volumes(corners)) / lengths.prod(1))


def _has_shared_triangles(four_corners: np.ndarray) -> bool:
    """Whether most of the cells (N, 4) share three corners with another."""
    distinct = np.unique(np.sort(four_corners, axis=1), axis=0)  # A two-sided quadrilateral is there twice.
    shared = ~_is_unshared(distinct[:, _TETRAHEDRON_FACES].reshape(-1, 3))
    return bool(shared.reshape(-1, 4).any(1).mean() > 0.5)


def _is_unshared(triangles: np.ndarray) -> np.ndarray:
    """Mask (N,) of the triangles (N, 3) whose corners no other one has."""
    keys = np.sort(triangles, axis=1)
    order = np.lexsort(keys.T)
    differs = (keys[order[1:]] != keys[order[:-1]]).any(1)
    is_unshared = np.empty(len(keys), bool)
    is_unshared[order] = np.append(True, differs) & np.append(differs, True)
    return is_unshared


def _boundary_triangles(tetrahedra: np.ndarray, verts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outward-facing boundary triangles (F, 3) of tetrahedra (N, 4), and each one's tetrahedron (F,)."""
    triangles = tetrahedra[:, _TETRAHEDRON_FACES].reshape(-1, 3)
    outer = np.flatnonzero(_is_unshared(triangles))
    triangles, cell_index = triangles[outer], outer // 4
    is_inverted = _signed_volumes(rows_or_nan(verts, tetrahedra[cell_index])) < 0
    return np.where(is_inverted[:, None], triangles[:, ::-1], triangles), cell_index


def _standardize_face_data(name: str, values: np.ndarray, axis: int) -> tuple[str, np.ndarray]:
    """Give colors, UVs and normals their usual names and shapes. `axis` is the one that runs over faces."""
    stem, row_shape = re.sub(f"^{FACE_DATA_PREFIX}", "", name.lower()), values.shape[axis + 1 :]
    is_color = re.fullmatch("colou?rs?|rgba?", stem) and row_shape in [(3,), (4,)]
    if is_color and (colors := as_colors(values.reshape(-1, *row_shape))) is not None:
        return "colors", colors.reshape(*values.shape[:-1], -1)
    if stem in ("uv", "uvs") and row_shape[1:] == (2,):
        return "uv", values
    if stem == "normals" and row_shape[1:] == (3,):
        return "normals", values
    if name == "normals" and row_shape == (3,):
        return name, np.stack([values] * 3, axis + 1)
    return name, widen_unsigned(values)
