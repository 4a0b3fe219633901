"""The reader of NPY, NPZ and PT files: which arrays are the vertices, the faces and the lengths."""

import re
from typing import Any

import numpy as np

from workbench.checks import counted, preview
from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnChoice
from workbench.io.columns import guess_vertex_data, require_position_columns, vertex_data_from_names
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.arrays.faces import (
    CELLS,
    FACE_DATA_PREFIX,
    POLYGONS,
    TETRAHEDRA,
    FaceArray,
    counted_cells,
    with_faces,
)
from workbench.io.formats.arrays.files import read_tree
from workbench.io.properties import as_colors, group_vertex_columns, pop_columns, widen_unsigned
from workbench.io.source import NoGeometryError, Source, reraise_as_format_error
from workbench.mesh import Mesh, MeshBatch

# Patterns for the last part of a name. The first that matches anything decides.
_VERTS = [
    r"(.*_)?(vertices|verts)(_.*)?|vertex|v",
    r"(.*_)?(points|pts|xyz|pos|positions?|coords?|coordinates|pc|pcd|point_?cloud)",
    r"(?!(.*_)?(normals?|colou?rs?|rgba?|faces?|triangles|tris|f)$).*",
]
# A layer with three inputs has weights (N, 3), and so have an optimizer's averages for them.
_PARAMETER = r"(.*[./_])?(weight|bias|exp_avg|momentum_buffer|square_avg)(_[a-z\d]+)*"
_FACES = r"(.*_)?(faces|triangles|tris)(_padded|_list|_idx)?|face|f"
_OTHER_FACES = f"{POLYGONS}|{CELLS}|{TETRAHEDRA}"
_COLORS = r"(vertex_)?(colou?rs?|rgba?)"
_NUM_VERTS = r"num_(verts|vertices|points)(_per_(mesh|cloud))?|lengths?"
_NUM_FACES = r"num_faces(_per_mesh)?"
_POSITIONAL = r"(arr_)?\d+"
_MOST_COLUMNS = 16

Named = dict[str, Any]  # Arrays, or lists of them with one for each item of a batch


def read_arrays(source: Source) -> Contents | list[Contents]:
    """One mesh or cloud, a batch with one topology, or a list of items that differ."""
    found = _read(read_tree(source), source.key, source.columns)
    if isinstance(found, list):
        if any(item.verts.ndim > 2 for item in found):
            raise FileFormatError("it holds a list of batches; save one batch to a file")
        with reraise_as_format_error("its items do not make one batch"):
            MeshBatch([_without_rows(item) for item in found])
    return found


def _without_rows(item: Contents) -> Mesh:
    vertex_data, face_data = (
        {k: x[:0] for k, x in data.items()} for data in (item.vertex_data, item.face_data)
    )
    return Mesh(item.verts[:0], no_faces(), vertex_data=vertex_data, face_data=face_data)


def _read(tree: Any, key: str | None, choice: ColumnChoice | None) -> Contents | list[Contents]:
    if isinstance(tree, list) and tree and all(isinstance(item, dict | list | Contents) for item in tree):
        items = [_read(item, key, choice) for item in tree]
        return [part for item in items for part in (item if isinstance(item, list) else [item])]
    is_pair = isinstance(tree, list) and len(tree) == 2 and _is_float(tree[0]) and not _is_float(tree[1])
    named = _flattened(dict(enumerate(tree)) if is_pair else tree if isinstance(tree, dict) else {"": tree})
    name = _verts_name(named, key)
    verts = named.pop(name)
    if _is_stored(verts):
        if choice is not None:
            raise FileFormatError("it holds a Mesh, which has no columns to name; leave columns= out")
        return verts
    # Only what lies beside the vertices belongs to them; the faces may also be shared from further up.
    folder, _, verts_name = name.rpartition("/")
    beside = {n.rpartition("/")[2]: x for n, x in named.items() if n.rpartition("/")[0] == folder}
    above = {n: x for n, x in named.items() if "/" not in n and re.fullmatch(_FACES, n.lower())}
    faces = _pop_faces(beside, verts_name, _first(verts))
    faces = _pop_faces(above, "", _first(verts)) if faces is None and folder else faces
    if isinstance(verts, list):
        return _listed(verts, faces, beside, choice)
    counts = [_pop(beside, pattern) for pattern in (_NUM_VERTS, _NUM_FACES)]
    is_batched = faces is not None and (isinstance(faces.indices, list) or faces.indices.ndim > 2)
    is_padded = is_batched or any(count is not None for count in counts)
    if verts.ndim <= 2 and counts[0] is not None and _first(counts[0]).size > 1:
        cause = "it has lengths for vertices that are packed end to end; save them padded (N, V, 3)"
        raise FileFormatError(cause)
    if is_padded and verts.ndim > 3:
        raise FileFormatError(f"a padded batch must have shape (N, V, 3), not {verts.shape}")
    if is_padded and verts.ndim == 3:
        return _unpadded(_cloud(verts, beside, choice), faces, beside, *counts)
    return _mesh(verts, faces, beside, choice)


def _flattened(tree: dict[Any, Any], prefix: str = "") -> Named:
    named: Named = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            named |= _flattened(value, f"{prefix}{name}/")
        elif _is_stored(value):
            named[f"{prefix}{name}/verts".removeprefix("/")] = value
        elif isinstance(value, np.ndarray) or (
            isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value)
        ):
            named[f"{prefix}{name}"] = value
    return named


def _first(value: Any) -> np.ndarray:
    value = value[0] if isinstance(value, list) else value
    return value.verts if isinstance(value, Contents) else value


def _is_stored(value: Any) -> bool:
    """Whether it was a Mesh or a MeshBatch, whose parts need no guessing."""
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, Contents) for item in items)


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _verts_name(named: Named, key: str | None) -> str:
    for name in [] if key is None else [key, f"{key}/verts"]:
        if name in named:
            return name
    if key is None and len(named) == 1:
        (name,) = named
        if not re.fullmatch(f"{_FACES}|{_OTHER_FACES}|{_PARAMETER}", name.lower()):
            return name
    tables = [
        n for n, x in named.items() if _first(x).ndim >= 2 and 3 <= _first(x).shape[-1] <= _MOST_COLUMNS
    ]
    for pattern in _VERTS if key is None else []:
        names = [name for name in tables if re.fullmatch(pattern, name.rpartition("/")[2].lower())]
        if pattern is _VERTS[-1]:  # Without a telling name, only the shape and the dtype speak for an array.
            names = [name for name in names if _could_be_verts(name, _first(named[name]))]
        if len(names) == 1:
            return names[0]
        if names:
            raise FileFormatError(
                f"several arrays may be the positions: {_listing(named, names)}; choose one with key="
            )
    if not named:
        raise NoGeometryError("it holds no array of numbers; pickled objects are never read")
    missing = "no array that looks like positions (..., V, 3)" if key is None else f"no array {key!r}"
    raise NoGeometryError(f"it has {missing}, but {_listing(named, list(named))}; choose one with key=")


def _could_be_verts(name: str, array: np.ndarray) -> bool:
    return _is_float(array) and array.shape[-1] == 3 and not re.fullmatch(_PARAMETER, name)


def _listing(named: Named, names: list[str]) -> str:
    return preview([f"{name!r} {_first(named[name]).shape}" for name in names], 10)


def _pop(named: Named, pattern: str) -> Any:
    names = [name for name in named if re.fullmatch(pattern, name.lower())]
    if len(names) > 1:
        raise FileFormatError(f"cannot tell which to use of {_listing(named, names)}; save only one of them")
    return named.pop(names[0]) if names else None


def _pop_faces(named: Named, verts_name: str, verts: np.ndarray) -> FaceArray | None:
    """The faces that go with some vertices: "gt_faces" with "gt_verts", or else the only ones there are."""
    stem, underscore, _ = verts_name.lower().rpartition("_")
    prefix = re.escape(stem + underscore)
    for pattern in [
        prefix + "(faces|triangles|tris)",
        "faces|triangles|tris",
        f"(?!num_)({_FACES})",
        *(f"({prefix})?({names})" for names in ("triangle|tri", POLYGONS, TETRAHEDRA, CELLS, "indices")),
    ]:
        names = [
            n for n in named if re.fullmatch(pattern, n.lower()) and _holds_faces(n, _first(named[n]), verts)
        ]
        if names:
            faces = FaceArray(names[0], _pop(named, "|".join(re.escape(name.lower()) for name in names)))
            return _with_quads(_by_row(faces, verts_name), named)
    for name, value in named.items():  # As np.savez(path, verts, faces) names them
        if re.fullmatch(_POSITIONAL, name) and _first(value).dtype.kind in "iu" and _first(value).ndim >= 2:
            return FaceArray(name, named.pop(name))
    return None


def _holds_faces(name: str, array: np.ndarray, verts: np.ndarray) -> bool:
    """Under such names a cloud may also have each point's face, voxel or neighbors."""
    is_per_point = array.shape[: max(verts.ndim - 1, 1)] == verts.shape[: max(verts.ndim - 1, 1)]
    is_integer = array.dtype.kind in "iu"
    if name.lower() == "indices":
        return is_integer and array.shape[1:] == (3,) and not is_per_point
    if array.ndim == 1:
        is_plain_name = re.fullmatch(_OTHER_FACES, name.lower()) is not None
        return is_integer and (counted_cells(array) is not None or (is_plain_name and not is_per_point))
    if array.ndim == 0 or re.fullmatch(_FACES, name.lower()):
        return array.ndim > 0
    has_fractions = not is_integer and (array.dtype.kind != "f" or bool((array % 1).any()))
    is_voxel = is_per_point and is_integer and bool((np.diff(np.sort(array)) == 0).any() or (array < 0).any())
    return array.shape[-1] >= 3 and not has_fractions and not is_voxel


def _by_row(faces: FaceArray, verts_name: str) -> FaceArray:
    """PyTorch Geometric's `pos` (V, 3) goes with a `face` (3, F)."""
    if faces.name != "face" or not isinstance(faces.indices, np.ndarray) or faces.indices.ndim != 2:
        return faces
    rows, width = faces.indices.shape
    is_transposed = rows == 3 and (verts_name == "pos" or width not in (3, 4))
    return faces._replace(indices=faces.indices.T) if is_transposed else faces


def _with_quads(faces: FaceArray, named: Named) -> FaceArray:
    """A mixed mesh keeps its triangles and its quadrilaterals apart. Here the triangles come first."""
    name = next((name for name in named if name.lower() in ("quad", "quads")), "")
    triangles, quads = faces.indices, named.get(name)
    if not (isinstance(quads, np.ndarray) and isinstance(triangles, np.ndarray)):
        return faces
    if (triangles.shape[1:], quads.shape[1:]) != ((3,), (4,)) or not faces.name.lower().startswith("tri"):
        return faces
    padding = np.full((len(triangles), 1), -1)
    return FaceArray("quads", np.vstack([np.hstack([triangles, padding]), named.pop(name)]))


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and array.dtype.itemsize <= 8


def _numeric(named: Named) -> dict[str, np.ndarray]:
    return {name: x for name, x in named.items() if isinstance(x, np.ndarray) and _is_numeric(x)}


def _mesh(verts: np.ndarray, faces: FaceArray | None, others: Named, choice: ColumnChoice | None) -> Contents:
    """Where there are as many faces as vertices, an array belongs to the faces only if its name says so."""
    rows = verts.shape if verts.dtype.names else verts.shape[:-1]
    is_tie = faces is not None and (len(faces.indices),) == rows[-1:]
    for_faces = {
        name: values
        for name, values in _numeric(others).items()
        if values.shape[: len(rows)] != rows or (is_tie and re.match(FACE_DATA_PREFIX, name.lower()))
    }
    for_verts = {name: values for name, values in others.items() if name not in for_faces}
    return with_faces(_cloud(verts, for_verts, choice), faces, for_faces)


def _cloud(array: np.ndarray, others: Named, choice: ColumnChoice | None) -> Contents:
    """The vertices, with their own further columns and the other arrays that have a row for each."""
    if choice is not None:
        verts, vertex_data = _chosen_columns(array, choice)
    elif array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names if _is_numeric(array[name])}
        if (positions := pop_columns(columns, ["x y z"])) is None:
            raise FileFormatError(
                f"the array needs the fields x, y and z, but has {preview(array.dtype.names, 10)}; "
                "choose among them with columns="
            )
        verts, vertex_data = positions, group_vertex_columns(columns)
    else:
        verts, vertex_data = _split_columns(array)
    rows = verts.shape[:-1]
    for name, values in _numeric(others).items():
        if values.shape[: len(rows)] == rows:
            is_color = re.fullmatch(_COLORS, name.lower()) and values.shape[len(rows) :] in [(3,), (4,)]
            if is_color and (colors := as_colors(values.reshape(-1, values.shape[-1]))) is not None:
                vertex_data["colors"] = colors.reshape(*rows, colors.shape[1])
            else:
                vertex_data[name] = widen_unsigned(values)
    is_narrow = verts.dtype.kind == "f" and verts.dtype.itemsize <= 4
    return Contents(verts.astype(np.float32 if is_narrow else np.float64, order="C"), no_faces(), vertex_data)


def _chosen_columns(array: np.ndarray, choice: ColumnChoice) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    fields = array.dtype.names
    if not (array.ndim == 1 if fields else array.ndim >= 2 and array.dtype.kind in "iuf"):
        raise FileFormatError(
            f"columns= needs numbers of shape (V, C), not {array.dtype} of shape {array.shape}"
        )
    if array.size == 0 and array.ndim > 2:
        raise NoGeometryError(f"positions must have shape (V, 3) or (N, V, 3), not {array.shape}")
    names = choice.column_names(len(fields or ()) or array.shape[-1], list(fields) if fields else None)
    columns = [array[field] for field in fields] if fields else list(array.reshape(-1, len(names)).T)
    positions, rows = require_position_columns(names), array.shape if fields else array.shape[:-1]
    if not all(_is_numeric(columns[index]) and columns[index].ndim == 1 for index in positions):
        raise FileFormatError("the columns that columns= names x, y and z must each hold one number")
    others = {name: columns[index] for index, name in enumerate(names) if name and index not in positions}
    vertex_data = {
        name: x.reshape(*rows, *x.shape[1:]) for name, x in vertex_data_from_names(_numeric(others)).items()
    }
    return np.column_stack([columns[index] for index in positions]).reshape(*rows, 3), vertex_data


def _split_columns(array: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if array.dtype.kind not in "iuf":
        raise FileFormatError(f"positions must be real numbers, not {array.dtype}")
    if array.ndim >= 2 and array.shape[-2] == 3 != array.shape[-1]:
        raise FileFormatError(
            f"an array of shape {array.shape} seems to have x, y and z in its rows; swap its last two axes"
        )
    if array.ndim < 2 or not 3 <= array.shape[-1] <= _MOST_COLUMNS or (array.size == 0 and array.ndim > 2):
        raise NoGeometryError(f"positions must have shape (V, 3) or (N, V, 3), not {array.shape}")
    if array.shape[-1] == 3:
        return array, {}
    vertex_data = guess_vertex_data(
        list(array.reshape(-1, array.shape[-1]).T), "name the columns, as in {example}"
    )
    return array[..., :3], {
        name: x.reshape(*array.shape[:-1], *x.shape[1:]) for name, x in vertex_data.items()
    }


def _listed(
    verts: list[np.ndarray], faces: FaceArray | None, others: Named, choice: ColumnChoice | None
) -> list[Contents]:
    lists = {name: x for name, x in others.items() if isinstance(x, list) and len(x) == len(verts)}
    return [
        _mesh(verts[index], own, {name: values[index] for name, values in lists.items()}, choice)
        for index, (own, _) in enumerate(_faces_by_item(faces, len(verts), None))
    ]


def _unpadded(
    whole: Contents, faces: FaceArray | None, others: Named, num_verts: Any, num_faces: Any
) -> list[Contents]:
    size, longest = whole.verts.shape[:2]
    by_item, items = _faces_by_item(faces, size, num_faces), []
    padded_faces = faces.indices.shape[:-1] if faces and isinstance(faces.indices, np.ndarray) else ()
    for_faces = {
        name: values
        for name, values in _numeric(others).items()
        if padded_faces and values.shape[:2] == (size, padded_faces[-1])
        if values.shape[1] != longest or re.match(FACE_DATA_PREFIX, name.lower())
    }
    for index, count in enumerate(_counts(num_verts, size, longest, "vertices")):
        own, rows = by_item[index]
        vertex_data = {k: x[index, :count] for k, x in whole.vertex_data.items() if k not in for_faces}
        cloud = Contents(whole.verts[index, :count], no_faces(), vertex_data)
        items.append(with_faces(cloud, own, {name: x[index, rows] for name, x in for_faces.items()}))
    return items


def _faces_by_item(faces: FaceArray | None, size: int, num_faces: Any) -> list[tuple[FaceArray | None, Any]]:
    """Each item's faces, and which rows of the padded ones they are."""
    if faces is None or (not isinstance(faces.indices, list) and faces.indices.ndim != 3):
        return [(faces, slice(None))] * size
    batch = faces.indices
    if len(batch) != size:
        raise FileFormatError(f"it has faces for {counted(len(batch), 'item')}, and vertices for {size:,}")
    rows: list[Any]
    if isinstance(batch, list):
        rows = [...] * size
    elif num_faces is not None:
        rows = [slice(count) for count in _counts(num_faces, size, batch.shape[1], "faces")]
    else:
        rows = list((batch != -1).any(2))
    return [(faces._replace(indices=own[kept]), kept) for own, kept in zip(batch, rows, strict=True)]


def _counts(counts: Any, size: int, longest: int, what: str) -> list[int]:
    if counts is None:
        return [longest] * size
    if isinstance(counts, list) or counts.shape != (size,) or counts.dtype.kind not in "iu":
        raise FileFormatError(
            f"the numbers of {what} must be an array of {size:,} integers, one for each item"
        )
    if (wrong := (counts < 0) | (counts > longest)).any():
        item = wrong.argmax()
        raise FileFormatError(
            f"item {item} is said to have {counts[item]:,} {what}, outside 0 to {longest:,}"
        )
    return counts.tolist()
