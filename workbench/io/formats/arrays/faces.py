"""The faces in an array of indices, in the layouts of NumPy programs, PyTorch Geometric, VTK and meshio."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.polygons import Triangulation, rows_or_nan
from workbench.io.properties import as_colors, widen_unsigned
from workbench.io.ragged import Ragged, concat_ranges

# Names, which may follow a prefix such as "gt_"
POLYGONS = r"faces|triangles|tris|triangle|tri|polygons|polys|quads|quad"
CELLS = r"cells|elements|elems|simplices|connectivity"  # Of a surface or of a volume
TETRAHEDRA = r"tetrahedra|tetrahedrons|tetras?|tets?"
FACE_DATA_PREFIX = r"(face|cell|triangle|tri)s?_"

_MOST_CORNERS = 16
_SAMPLE_SIZE = 1000
_ROUNDING, _FLAT = 1e-9, 0.1  # Of `_bulks`
_TETRAHEDRON_FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


class FaceArray(NamedTuple):
    """An array of indices, or several for the items of a batch, and its name in the file."""

    name: str
    indices: Any


def with_faces(cloud: Contents, faces: FaceArray | None, others: Mapping[str, np.ndarray]) -> Contents:
    """A cloud with its triangles. The other arrays become face data if they have a row for each face."""
    if faces is None or (isinstance(faces.indices, np.ndarray) and faces.indices.size == 0):
        return cloud
    if isinstance(faces.indices, list) or faces.indices.ndim not in (1, 2):
        raise FileFormatError(f"a batch of faces does not fit vertices of shape {cloud.verts.shape}")
    verts = cloud.verts[(0,) * (cloud.verts.ndim - 2)]
    cells = _cells(faces)
    if cells.values.min() == 1 and cells.values.max() == len(verts):
        raise FileFormatError("the faces seem to count vertices from 1; subtract 1 from them")
    count, batch_shape = len(cells.sizes), cloud.verts.shape[:-2]
    if _are_tetrahedra(faces.name, cells, verts):
        triangles, owners = _boundary(cells.values.reshape(-1, 4), verts)
        corners = None
    else:
        corners = Triangulation(verts, cells)
        triangles, owners = corners.faces, corners.map_polygon_data(np.arange(count))

    face_data = {}
    for name, values in others.items():
        axis = len(batch_shape) if values.shape[: len(batch_shape) + 1] == (*batch_shape, count) else 0
        if values.shape[axis : axis + 1] != (count,) or values.size == 0:
            continue
        name, values = _face_field(name, values, axis)
        is_per_corner = values.ndim == 3 and axis == 0 and (cells.sizes == values.shape[1]).all()
        if corners is not None and is_per_corner:
            face_data[name] = corners.map_corner_data(values.reshape(-1, values.shape[2]))
        else:
            face_data[name] = values.take(owners, axis)
    return cloud._replace(faces=triangles, face_data=face_data)


def counted_cells(flat: np.ndarray) -> Ragged | None:
    """The cells in VTK's layout (N,), where each follows its number of corners; None for any other array."""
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


def _cells(faces: FaceArray) -> Ragged:
    array = faces.indices
    if array.dtype.kind not in "iuf" or ((indices := array.astype(np.int64)) != array).any():
        raise FileFormatError("the faces hold values that are not whole numbers")
    if indices.ndim == 1:
        if (cells := counted_cells(indices)) is not None:
            return cells
        width = 4 if _is_named(faces.name, f"{TETRAHEDRA}|quads?") else 3
        if len(indices) % width or _is_named(faces.name, f"{CELLS}|polygons|polys"):
            raise FileFormatError(
                f"cannot tell where each face ends in the flat {faces.name!r}; save it with shape (F, 3)"
            )
        indices = indices.reshape(-1, width)
    elif _starts_with_counts(indices):
        indices = indices[:, 1:]
    elif not 3 <= indices.shape[1] <= _MOST_CORNERS or _may_be_transposed(faces):
        raise FileFormatError(f"faces must have shape (F, 3), not {indices.shape}; they may need transposing")
    # Among wider polygons, -1 pads those with fewer corners.
    is_corner = (indices != -1) | (np.arange(indices.shape[1]) < 3)
    return Ragged(indices[is_corner], is_corner.sum(1))


def _starts_with_counts(indices: np.ndarray) -> bool:
    """VTK's layout in rows. As polygons, these would all start at one vertex, and some would repeat it."""
    count = indices.shape[1] - 1
    if count < 3 or (indices[:, 0] != count).any():
        return False
    return bool((indices[:, 1:] == count).any() or indices.max() == count or len(indices) > _MOST_CORNERS)


def _may_be_transposed(faces: FaceArray) -> bool:
    rows, width = faces.indices.shape
    return rows == 3 < width and not (width == 4 and _is_named(faces.name, f"{TETRAHEDRA}|quads?"))


def _is_named(name: str, pattern: str) -> bool:
    return re.fullmatch(f"(.*_)?({pattern})", name.lower()) is not None


def _are_tetrahedra(name: str, cells: Ragged, verts: np.ndarray) -> bool:
    """Four indices may be a quadrilateral or a tetrahedron. Only tetrahedra meet in three corners."""
    sizes = cells.sizes
    if _is_named(name, TETRAHEDRA):
        if (sizes != 4).any():
            raise FileFormatError(f"the tetrahedra in {name!r} must have 4 corners each")
        return True
    if (sizes == 3).all() or _is_named(name, "quads?|polygons|polys"):
        return False
    fours = cells.values[np.repeat(sizes == 4, sizes)].reshape(-1, 4)
    sample = fours[:: len(fours) // _SAMPLE_SIZE + 1]
    bulk = np.median(_bulks(rows_or_nan(verts, sample))) if len(sample) else 0
    if (
        bulk > _ROUNDING
        and (sizes == 4).all()
        and _meet_in_triangles(fours[np.isin(fours, sample[:, 0]).any(1)])
    ):
        return True
    if _is_named(name, CELLS) and (bulk > _FLAT or sizes.max() > 4):
        raise FileFormatError(
            f"the cells in {name!r} may be polygons or solids; name the array 'polygons' or 'tetrahedra'"
        )
    return False


def _volumes(corners: np.ndarray) -> np.ndarray:
    """Six times the signed volume between each four corners (N, 4, 3)."""
    sides = corners[:, 1:].astype(np.float64) - corners[:, :1]
    return np.einsum("nd,nd->n", np.cross(sides[:, 0], sides[:, 1]), sides[:, 2])


def _bulks(corners: np.ndarray) -> np.ndarray:
    """Those volumes over the product of three sides: 0.7 for a regular tetrahedron, and 0 where unknown."""
    lengths = np.linalg.norm(corners[:, 1:] - corners[:, :1], axis=-1)
    return np.nan_to_num(abs(_volumes(corners)) / lengths.prod(1))


def _meet_in_triangles(fours: np.ndarray) -> bool:
    distinct = np.unique(np.sort(fours, axis=1), axis=0)  # A two-sided quadrilateral is there twice.
    shared = ~_is_single(distinct[:, _TETRAHEDRON_FACES].reshape(-1, 3))
    return bool(shared.reshape(-1, 4).any(1).mean() > 0.5)


def _is_single(triangles: np.ndarray) -> np.ndarray:
    """Mask (N,) of the triangles (N, 3) whose corners no other one has."""
    keys = np.sort(triangles, axis=1)
    order = np.lexsort(keys.T)
    differs = (keys[order[1:]] != keys[order[:-1]]).any(1)
    single = np.empty(len(keys), bool)
    single[order] = np.append(True, differs) & np.append(differs, True)
    return single


def _boundary(tetrahedra: np.ndarray, verts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outer triangles (F, 3) of some tetrahedra (N, 4), facing outwards, and the one (F,) behind each."""
    triangles = tetrahedra[:, _TETRAHEDRON_FACES].reshape(-1, 3)
    outer = np.flatnonzero(_is_single(triangles))
    triangles, owners = triangles[outer], outer // 4
    is_inverted = _volumes(rows_or_nan(verts, tetrahedra[owners])) < 0
    return np.where(is_inverted[:, None], triangles[:, ::-1], triangles), owners


def _face_field(name: str, values: np.ndarray, axis: int) -> tuple[str, np.ndarray]:
    """Colors, and uv and normals for the corners, get their usual keys. The rest keeps its name."""
    stem, row = re.sub(f"^{FACE_DATA_PREFIX}", "", name.lower()), values.shape[axis + 1 :]
    is_color = re.fullmatch("colou?rs?|rgba?", stem) and row in [(3,), (4,)]
    if is_color and (colors := as_colors(values.reshape(-1, *row))) is not None:
        return "colors", colors.reshape(*values.shape[:-1], -1)
    if stem in ("uv", "uvs") and row[1:] == (2,):
        return "uv", values
    if stem == "normals" and row[1:] == (3,):
        return "normals", values
    if name == "normals" and row == (3,):
        return name, np.stack([values] * 3, axis + 1)
    return name, widen_unsigned(values)
