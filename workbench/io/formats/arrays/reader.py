"""The reader of NPY, NPZ and PT files. It decides which arrays are the vertices, faces and data."""

import re
from typing import Any

import numpy as np

from workbench.checks import counted, preview
from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnChoice
from workbench.io.columns import guess_vertex_data, require_position_columns, vertex_data_from_names
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.arrays.deserialize import deserialize
from workbench.io.formats.arrays.faces import FACE_DATA_PREFIX, FACE_NAMES, FaceArray, vtk_cells, with_faces
from workbench.io.formats.arrays.npz import decode_npz, is_own_npz
from workbench.io.properties import as_colors, group_vertex_columns, pop_columns
from workbench.io.source import NoGeometryError, Source, reraise_as_format_error
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.foreign_data import widen_unsigned

# Patterns for the last part of an array's name. The first one that matches any array is used.
_VERTS_NAMES = [
    r"(.*_)?(vertices|verts)(_.*)?|vertex|v",
    r"(.*_)?(points|pts|xyz|pos|positions?|coords?|coordinates|pc|pcd|point_?cloud)",
    r"(?!(.*_)?(normals?|colou?rs?|rgba?|faces?|triangles|tris|f)$).*",
]
# A layer with three inputs has weights (N, 3), and so have an optimizer's averages for them.
_MODEL_PARAMETER = r"(.*[./_])?(weight|bias|exp_avg|momentum_buffer|square_avg)(_[a-z\d]+)*"
# Arrays with the first names are taken for faces. Those with the second must also look like faces.
_MAIN_FACE_NAMES = r"(.*_)?(faces|triangles|tris)(_padded|_list|_idx)?|face|f"
_OTHER_FACE_NAMES = "|".join(FACE_NAMES)
_COLOR_NAMES = r"(vertex_)?(colou?rs?|rgba?)"
_NUM_VERTS_NAMES = r"num_(verts|vertices|points)(_per_(mesh|cloud))?|lengths?"
_NUM_FACES_NAMES = r"num_faces(_per_mesh)?"
_AUTOMATIC_NAME = r"(arr_)?\d+"  # From np.savez(path, verts, faces), or from a pair
_MAX_COLUMNS = 16

NamedArrays = dict[str, Any]  # Arrays, or lists of them with one for each item of a batch


def read_arrays(source: Source) -> Contents | list[Contents]:
    """One mesh or cloud, a batch with one topology, or a list of items that differ."""
    tree = deserialize(source)
    if is_own_npz(tree) and source.key is None and source.columns is None:
        contents = decode_npz(tree)
    else:
        contents = _interpret(tree, source.key, source.columns)
        omitted = ("arrays under names and in layouts of its own",)
        if isinstance(contents, list):
            contents = [item._replace(omitted=omitted) for item in contents]
        else:
            contents = contents._replace(omitted=omitted)
    if isinstance(contents, list):
        if any(item.verts.ndim > 2 for item in contents):
            raise FileFormatError("it holds a list of batches; save one batch to a file")
        with reraise_as_format_error("its items do not make one batch"):
            MeshBatch([_empty_like(item) for item in contents])
    return contents


def _empty_like(item: Contents) -> Mesh:
    vertex_data = {name: values[:0] for name, values in item.vertex_data.items()}
    face_data = {name: values[:0] for name, values in item.face_data.items()}
    return Mesh(item.verts[:0], no_faces(), vertex_data=vertex_data, face_data=face_data)


def _interpret(tree: Any, key: str | None, choice: ColumnChoice | None) -> Contents | list[Contents]:
    """Find the meshes in deserialized arrays. `key` names the positions, and `choice` their columns."""
    if isinstance(tree, list) and tree and all(isinstance(item, dict | list | Contents) for item in tree):
        items = [_interpret(item, key, choice) for item in tree]
        return [part for item in items for part in (item if isinstance(item, list) else [item])]
    is_pair = isinstance(tree, list) and len(tree) == 2 and _is_float(tree[0]) and not _is_float(tree[1])
    if is_pair:  # (verts, faces)
        tree = dict(enumerate(tree))
    arrays = _flatten(tree if isinstance(tree, dict) else {"": tree})
    name = _find_verts_name(arrays, key)
    verts = arrays.pop(name)
    if _is_stored_mesh(verts):
        if choice is not None:
            raise FileFormatError("it holds a Mesh, which has no columns to name; leave columns= out")
        return verts
    # Only arrays in the same dict belong to the vertices, but shared faces may also be at the top level.
    parent, _, verts_name = name.rpartition("/")
    siblings = {path.rpartition("/")[2]: x for path, x in arrays.items() if path.rpartition("/")[0] == parent}
    top_level = {
        path: x for path, x in arrays.items() if "/" not in path and _matches(_MAIN_FACE_NAMES, path)
    }
    faces = _pop_faces(siblings, verts_name, _first_array(verts))
    if faces is None and parent:
        faces = _pop_faces(top_level, "", _first_array(verts))
    if isinstance(verts, list):
        return _split_list_batch(verts, faces, siblings, choice)
    num_verts = _pop_matching(siblings, _NUM_VERTS_NAMES)
    num_faces = _pop_matching(siblings, _NUM_FACES_NAMES)
    has_batched_faces = faces is not None and (isinstance(faces.indices, list) or faces.indices.ndim > 2)
    is_padded = has_batched_faces or num_verts is not None or num_faces is not None
    if verts.ndim <= 2 and num_verts is not None and _first_array(num_verts).size > 1:
        cause = "it has lengths for vertices that are packed end to end; save them padded (N, V, 3)"
        raise FileFormatError(cause)
    if is_padded and verts.ndim > 3:
        raise FileFormatError(f"a padded batch must have shape (N, V, 3), not {verts.shape}")
    if is_padded and verts.ndim == 3:
        padded = _build_cloud(verts, siblings, choice)
        return _split_padded_batch(padded, faces, siblings, num_verts, num_faces)
    return _build_mesh(verts, faces, siblings, choice)


def _flatten(tree: dict[Any, Any], prefix: str = "") -> NamedArrays:
    """The arrays in nested dicts, under names such as "model/verts"."""
    arrays: NamedArrays = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            arrays |= _flatten(value, f"{prefix}{name}/")
        elif _is_stored_mesh(value):
            arrays[f"{prefix}{name}/verts".removeprefix("/")] = value
        elif isinstance(value, np.ndarray) or (
            isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value)
        ):
            arrays[f"{prefix}{name}"] = value
    return arrays


def _first_array(value: Any) -> np.ndarray:
    """The array that represents a value: itself, the first of a list, or a stored mesh's vertices."""
    value = value[0] if isinstance(value, list) else value
    return value.verts if isinstance(value, Contents) else value


def _is_stored_mesh(value: Any) -> bool:
    """Whether the value was a Mesh or a MeshBatch, so that its arrays need no guessing."""
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, Contents) for item in items)


def _matches(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, name.lower()) is not None


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _find_verts_name(arrays: NamedArrays, key: str | None) -> str:
    """The name of the array with the positions: `key`, or else the one that its name and shape suggest."""
    for name in [] if key is None else [key, f"{key}/verts"]:
        if name in arrays:
            return name
    if key is None and len(arrays) == 1:
        (name,) = arrays
        if not _matches(f"{_MAIN_FACE_NAMES}|{_OTHER_FACE_NAMES}|{_MODEL_PARAMETER}", name):
            return name
    shapes = {name: _first_array(value).shape for name, value in arrays.items()}
    tables = [name for name, shape in shapes.items() if len(shape) >= 2 and 3 <= shape[-1] <= _MAX_COLUMNS]
    for pattern in _VERTS_NAMES if key is None else []:
        names = [name for name in tables if _matches(pattern, name.rpartition("/")[2])]
        if pattern is _VERTS_NAMES[-1]:  # With any other name, only the shape and the dtype can decide.
            names = [name for name in names if _may_be_verts(name, _first_array(arrays[name]))]
        if len(names) == 1:
            return names[0]
        if names:
            cause = f"several arrays may be the positions: {_describe_shapes(arrays, names)}"
            raise FileFormatError(f"{cause}; choose one with key=")
    if not arrays:
        raise NoGeometryError("it holds no array of numbers; pickled objects are never read")
    missing = "no array that looks like positions (..., V, 3)" if key is None else f"no array {key!r}"
    found = _describe_shapes(arrays, list(arrays))
    raise NoGeometryError(f"it has {missing}, but {found}; choose one with key=")


def _may_be_verts(name: str, array: np.ndarray) -> bool:
    return _is_float(array) and array.shape[-1] == 3 and not re.fullmatch(_MODEL_PARAMETER, name)


def _describe_shapes(arrays: NamedArrays, names: list[str]) -> str:
    return preview([f"{name!r} {_first_array(arrays[name]).shape}" for name in names], 10)


def _pop_matching(arrays: NamedArrays, pattern: str) -> Any:
    names = [name for name in arrays if _matches(pattern, name)]
    if len(names) > 1:
        cause = f"cannot tell which to use of {_describe_shapes(arrays, names)}"
        raise FileFormatError(f"{cause}; save only one of them")
    return arrays.pop(names[0]) if names else None


def _pop_faces(arrays: NamedArrays, verts_name: str, verts: np.ndarray) -> FaceArray | None:
    """Remove and return the faces of some vertices: "gt_faces" for "gt_verts", or else the only faces."""
    stem, underscore, _ = verts_name.lower().rpartition("_")
    prefix = re.escape(stem + underscore)
    for pattern in [
        prefix + "(faces|triangles|tris)",
        "faces|triangles|tris",
        f"(?!num_)({_MAIN_FACE_NAMES})",
        *(f"({prefix})?({names})" for names in ("triangle|tri", *FACE_NAMES, "indices")),
    ]:
        matches = [name for name in arrays if _matches(pattern, name)]
        if names := [name for name in matches if _may_be_faces(name, _first_array(arrays[name]), verts)]:
            indices = _pop_matching(arrays, "|".join(re.escape(name.lower()) for name in names))
            return _append_quads(_transpose_pyg_faces(FaceArray(names[0], indices), verts_name), arrays)
    for name in [name for name in arrays if re.fullmatch(_AUTOMATIC_NAME, name)]:
        if _first_array(arrays[name]).dtype.kind in "iu" and _first_array(arrays[name]).ndim >= 2:
            return FaceArray(name, arrays.pop(name))
    return None


def _may_be_faces(name: str, array: np.ndarray, verts: np.ndarray) -> bool:
    """Whether an array may hold faces. Under the same names, clouds store a face or voxel for each point."""
    num_leading = max(verts.ndim - 1, 1)
    is_per_point = array.shape[:num_leading] == verts.shape[:num_leading]
    is_integer = array.dtype.kind in "iu"
    if name.lower() == "indices":
        return is_integer and array.shape[1:] == (3,) and not is_per_point
    if array.ndim == 1:
        is_plain_name = _matches(_OTHER_FACE_NAMES, name)
        return is_integer and (vtk_cells(array) is not None or (is_plain_name and not is_per_point))
    if array.ndim == 0 or _matches(_MAIN_FACE_NAMES, name):
        return array.ndim > 0
    has_fractions = not is_integer and (array.dtype.kind != "f" or bool((array % 1).any()))
    is_voxel = is_per_point and is_integer and bool((np.diff(np.sort(array)) == 0).any() or (array < 0).any())
    return array.shape[-1] >= 3 and not has_fractions and not is_voxel


def _transpose_pyg_faces(faces: FaceArray, verts_name: str) -> FaceArray:
    """PyTorch Geometric stores `face` with shape (3, F), next to a `pos` (V, 3)."""
    if faces.name != "face" or not isinstance(faces.indices, np.ndarray) or faces.indices.ndim != 2:
        return faces
    rows, width = faces.indices.shape
    is_transposed = rows == 3 and (verts_name == "pos" or width not in (3, 4))
    return faces._replace(indices=faces.indices.T) if is_transposed else faces


def _append_quads(faces: FaceArray, arrays: NamedArrays) -> FaceArray:
    """Join the separate triangles and quadrilaterals of a mixed mesh, with the triangles first."""
    name = next((name for name in arrays if name.lower() in ("quad", "quads")), "")
    triangles, quads = faces.indices, arrays.get(name)
    if not (isinstance(quads, np.ndarray) and isinstance(triangles, np.ndarray)):
        return faces
    if (triangles.shape[1:], quads.shape[1:]) != ((3,), (4,)) or not faces.name.lower().startswith("tri"):
        return faces
    padding = np.full((len(triangles), 1), -1)
    return FaceArray("quads", np.vstack([np.hstack([triangles, padding]), arrays.pop(name)]))


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and array.dtype.itemsize <= 8


def _numeric_arrays(arrays: NamedArrays) -> dict[str, np.ndarray]:
    return {name: x for name, x in arrays.items() if isinstance(x, np.ndarray) and _is_numeric(x)}


def _build_mesh(
    verts: np.ndarray, faces: FaceArray | None, others: NamedArrays, choice: ColumnChoice | None
) -> Contents:
    """A mesh with its data. If F equals V, an array needs a prefix such as "face_" to be face data."""
    leading_shape = verts.shape if verts.dtype.names else verts.shape[:-1]
    same_count = faces is not None and (len(faces.indices),) == leading_shape[-1:]
    face_arrays = {
        name: values
        for name, values in _numeric_arrays(others).items()
        if values.shape[: len(leading_shape)] != leading_shape
        or (same_count and re.match(FACE_DATA_PREFIX, name.lower()))
    }
    vertex_arrays = {name: values for name, values in others.items() if name not in face_arrays}
    return with_faces(_build_cloud(verts, vertex_arrays, choice), faces, face_arrays)


def _build_cloud(array: np.ndarray, others: NamedArrays, choice: ColumnChoice | None) -> Contents:
    """A cloud whose data are the extra columns of `array`, and the `others` that have a row per vertex."""
    if choice is not None:
        verts, vertex_data = _split_chosen_columns(array, choice)
    elif array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names if _is_numeric(array[name])}
        if (positions := pop_columns(columns, ["x y z"])) is None:
            cause = f"the array needs the fields x, y and z, but has {preview(array.dtype.names, 10)}"
            raise FileFormatError(f"{cause}; choose among them with columns=")
        verts, vertex_data = positions, group_vertex_columns(columns)
    else:
        verts, vertex_data = _split_unnamed_columns(array)
    leading_shape = verts.shape[:-1]
    for name, values in _numeric_arrays(others).items():
        if values.shape[: len(leading_shape)] == leading_shape:
            is_color = _matches(_COLOR_NAMES, name) and values.shape[len(leading_shape) :] in [(3,), (4,)]
            if is_color and (colors := as_colors(values.reshape(-1, values.shape[-1]))) is not None:
                vertex_data["colors"] = colors.reshape(*leading_shape, colors.shape[1])
            else:
                vertex_data[name] = widen_unsigned(values)
    dtype = np.float32 if verts.dtype.kind == "f" and verts.dtype.itemsize <= 4 else np.float64
    return Contents(verts.astype(dtype, order="C"), no_faces(), vertex_data)


def _split_chosen_columns(
    array: np.ndarray, choice: ColumnChoice
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Positions (..., 3) and vertex data, from an array (..., C) or from records, as `columns=` says."""
    fields = array.dtype.names
    is_table = array.ndim == 1 if fields else (array.ndim >= 2 and array.dtype.kind in "iuf")
    if not is_table:
        found = f"{array.dtype} of shape {array.shape}"
        raise FileFormatError(f"columns= needs numbers of shape (V, C), not {found}")
    if array.size == 0 and array.ndim > 2:
        raise NoGeometryError(f"positions must have shape (V, 3) or (N, V, 3), not {array.shape}")
    names = choice.column_names(len(fields or ()) or array.shape[-1], list(fields) if fields else None)
    columns = [array[field] for field in fields] if fields else list(array.reshape(-1, len(names)).T)
    positions = require_position_columns(names)
    leading_shape = array.shape if fields else array.shape[:-1]
    if not all(_is_numeric(columns[index]) and columns[index].ndim == 1 for index in positions):
        raise FileFormatError("the columns that columns= names x, y and z must each hold one number")
    others = {name: columns[index] for index, name in enumerate(names) if name and index not in positions}
    vertex_data = _unflatten(vertex_data_from_names(_numeric_arrays(others)), leading_shape)
    return np.column_stack([columns[index] for index in positions]).reshape(*leading_shape, 3), vertex_data


def _split_unnamed_columns(array: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if array.dtype.kind not in "iuf":
        raise FileFormatError(f"positions must be real numbers, not {array.dtype}")
    if array.ndim >= 2 and array.shape[-2] == 3 != array.shape[-1]:
        cause = f"an array of shape {array.shape} seems to have x, y and z in its rows"
        raise FileFormatError(f"{cause}; swap its last two axes")
    if array.ndim < 2 or not 3 <= array.shape[-1] <= _MAX_COLUMNS or (array.size == 0 and array.ndim > 2):
        raise NoGeometryError(f"positions must have shape (V, 3) or (N, V, 3), not {array.shape}")
    if array.shape[-1] == 3:
        return array, {}
    columns = list(array.reshape(-1, array.shape[-1]).T)
    flat_data = guess_vertex_data(columns, "name the columns, as in {example}")
    return array[..., :3], _unflatten(flat_data, array.shape[:-1])


def _unflatten(data: dict[str, np.ndarray], leading_shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {name: values.reshape(*leading_shape, *values.shape[1:]) for name, values in data.items()}


def _split_list_batch(
    verts: list[np.ndarray], faces: FaceArray | None, others: NamedArrays, choice: ColumnChoice | None
) -> list[Contents]:
    lists = {name: x for name, x in others.items() if isinstance(x, list) and len(x) == len(verts)}
    return [
        _build_mesh(verts[index], item_faces, {name: values[index] for name, values in lists.items()}, choice)
        for index, (item_faces, _) in enumerate(_faces_by_item(faces, len(verts), None))
    ]


def _split_padded_batch(
    padded: Contents, faces: FaceArray | None, others: NamedArrays, num_verts: Any, num_faces: Any
) -> list[Contents]:
    """The items of a batch, from padded vertices (N, V, 3), without the padding of any array."""
    num_items, padded_length = padded.verts.shape[:2]
    by_item, items = _faces_by_item(faces, num_items, num_faces), []
    padded_faces = faces.indices.shape[:-1] if faces and isinstance(faces.indices, np.ndarray) else ()
    face_arrays = {
        name: values
        for name, values in _numeric_arrays(others).items()
        if padded_faces and values.shape[:2] == (num_items, padded_faces[-1])
        if values.shape[1] != padded_length or re.match(FACE_DATA_PREFIX, name.lower())
    }
    for index, count in enumerate(_validate_lengths(num_verts, num_items, padded_length, "vertices")):
        item_faces, rows = by_item[index]
        vertex_data = {k: x[index, :count] for k, x in padded.vertex_data.items() if k not in face_arrays}
        cloud = Contents(padded.verts[index, :count], no_faces(), vertex_data)
        items.append(with_faces(cloud, item_faces, {name: x[index, rows] for name, x in face_arrays.items()}))
    return items


def _faces_by_item(
    faces: FaceArray | None, num_items: int, num_faces: Any
) -> list[tuple[FaceArray | None, Any]]:
    """For each item of a batch, its faces and the index that selects them from the padded rows."""
    if faces is None or (not isinstance(faces.indices, list) and faces.indices.ndim != 3):
        return [(faces, slice(None))] * num_items
    batch = faces.indices
    if len(batch) != num_items:
        found = counted(len(batch), "item")
        raise FileFormatError(f"it has faces for {found}, and vertices for {num_items:,}")
    rows: list[Any]
    if isinstance(batch, list):
        rows = [...] * num_items
    elif num_faces is not None:
        rows = [slice(count) for count in _validate_lengths(num_faces, num_items, batch.shape[1], "faces")]
    else:
        rows = list((batch != -1).any(2))
    return [(faces._replace(indices=indices[kept]), kept) for indices, kept in zip(batch, rows, strict=True)]


def _validate_lengths(lengths: Any, num_items: int, padded_length: int, noun: str) -> list[int]:
    if lengths is None:
        return [padded_length] * num_items
    if isinstance(lengths, list) or lengths.shape != (num_items,) or lengths.dtype.kind not in "iu":
        cause = f"the numbers of {noun} must be an array of {num_items:,} integers, one for each item"
        raise FileFormatError(cause)
    for item, length in enumerate(lengths.tolist()):
        if not 0 <= length <= padded_length:
            cause = f"item {item} is said to have {length:,} {noun}, outside 0 to {padded_length:,}"
            raise FileFormatError(cause)
    return lengths.tolist()
