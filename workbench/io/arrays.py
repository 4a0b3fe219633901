"""The reader of NPY, NPZ and PT files: which arrays are the vertices, the faces and the lengths."""

import re
from typing import Any

import numpy as np

from workbench.checks import counted, preview
from workbench.errors import FileFormatError
from workbench.io.array_files import read_tree
from workbench.io.colors import as_colors
from workbench.io.columns import unnamed_data
from workbench.io.contents import Contents, no_faces
from workbench.io.polygons import triangulate
from workbench.io.properties import grouped, take, widened
from workbench.io.ragged import Ragged
from workbench.io.source import NoGeometryError, Source, blaming_the_file
from workbench.mesh import Mesh, MeshBatch

# Patterns for the last part of a name. The first that matches anything decides.
_VERTS = [
    r"(.*_)?(vertices|verts)(_.*)?|vertex|v",
    r"(.*_)?(points|pts|xyz|pos|positions?|coords?|coordinates|pc|pcd|point_?cloud)",
    r"(?!(.*_)?(normals?|colou?rs?|rgba?|faces?|triangles|tris|f)$).*",
]
# A layer with three inputs has weights (N, 3), and so have an optimiser's averages for them.
_PARAMETER = r"(.*[./_])?(weight|bias|exp_avg|momentum_buffer|square_avg)(_[a-z\d]+)*"
_FACES = r"(.*_)?(faces|triangles|tris)(_padded|_list|_idx)?|face|f"
_COLORS = r"(vertex_)?(colou?rs?|rgba?)"
_NUM_VERTS = r"num_(verts|vertices|points)(_per_(mesh|cloud))?|lengths?"
_NUM_FACES = r"num_faces(_per_mesh)?"
_POSITIONAL = r"(arr_)?\d+"
_MOST_COLUMNS = 16

Named = dict[str, Any]  # Arrays, or lists of them with one for each item of a batch


def read_arrays(source: Source) -> Contents | list[Contents]:
    """One mesh or cloud, a batch with one topology, or a list of items that differ."""
    found = _read(read_tree(source), source.key)
    if isinstance(found, list):
        if any(item.verts.ndim > 2 for item in found):
            raise FileFormatError("it holds a list of batches; save one batch to a file")
        with blaming_the_file("its items do not make one batch"):
            fields = [{name: x[:0] for name, x in item.vertex_data.items()} for item in found]
            MeshBatch([Mesh(np.empty((0, 3)), vertex_data=data) for data in fields])
    return found


def _read(tree: Any, key: str | None) -> Contents | list[Contents]:
    if isinstance(tree, list) and tree and all(isinstance(item, dict | list) for item in tree):
        items = [_read(item, key) for item in tree]
        return [part for item in items for part in (item if isinstance(item, list) else [item])]
    is_pair = isinstance(tree, list) and len(tree) == 2 and _is_float(tree[0]) and not _is_float(tree[1])
    named = _flattened(dict(enumerate(tree)) if is_pair else tree if isinstance(tree, dict) else {"": tree})
    name = _verts_name(named, key)
    verts = named.pop(name)
    # Only what lies beside the vertices belongs to them; the faces may also be shared from further up.
    folder = name.rpartition("/")[0]
    beside = {n.rpartition("/")[2]: x for n, x in named.items() if n.rpartition("/")[0] == folder}
    above = {n: x for n, x in named.items() if "/" not in n and re.fullmatch(_FACES, n.lower())}
    faces = _pop_faces(beside, name.rpartition("/")[2])
    faces = _pop_faces(above, "") if faces is None and folder else faces
    if isinstance(verts, list):
        return _listed(verts, faces, beside)
    counts = [_pop(beside, pattern) for pattern in (_NUM_VERTS, _NUM_FACES)]
    whole = _cloud(verts, beside)
    is_padded = isinstance(faces, list) or getattr(faces, "ndim", 0) > 2 or any(c is not None for c in counts)
    if whole.verts.ndim == 2 and counts[0] is not None and _first(counts[0]).size > 1:
        cause = "it has lengths for vertices that are packed end to end; save them padded (N, V, 3)"
        raise FileFormatError(cause)
    if is_padded and whole.verts.ndim > 3:
        raise FileFormatError(f"a padded batch must have shape (N, V, 3), not {whole.verts.shape}")
    if is_padded and whole.verts.ndim == 3:
        return _unpadded(whole, faces, *counts)
    return whole._replace(faces=_triangles(faces, whole.verts))


def _flattened(tree: dict[Any, Any], prefix: str = "") -> Named:
    named: Named = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            named |= _flattened(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray) or (
            isinstance(value, list) and value and all(isinstance(item, np.ndarray) for item in value)
        ):
            named[f"{prefix}{name}"] = value
    return named


def _first(value: Any) -> np.ndarray:
    return value[0] if isinstance(value, list) else value


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _verts_name(named: Named, key: str | None) -> str:
    if key in named:
        return key
    if key is None and len(named) == 1:
        (name,) = named
        if not re.fullmatch(f"{_FACES}|{_PARAMETER}", name.lower()):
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


def _pop_faces(named: Named, verts_name: str) -> Any:
    """The faces that go with some vertices: "gt_faces" with "gt_verts", or else the only ones there are."""
    prefix = re.match(r"(.*_)?", verts_name.lower())
    assert prefix is not None
    for pattern in [
        re.escape(prefix[0]) + "(faces|triangles|tris)",
        "faces|triangles|tris",
        f"(?!num_)({_FACES})",
    ]:
        names = [
            name for name in named if re.fullmatch(pattern, name.lower()) and _first(named[name]).ndim >= 2
        ]
        if names:
            return _pop(named, "|".join(re.escape(name.lower()) for name in names))
    for name, value in named.items():  # As np.savez(path, verts, faces) names them
        if re.fullmatch(_POSITIONAL, name) and _first(value).dtype.kind in "iu" and _first(value).ndim >= 2:
            return named.pop(name)
    return None


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and array.dtype.itemsize <= 8


def _cloud(array: np.ndarray, others: Named) -> Contents:
    """The vertices, with their own further columns and the other arrays that have a row for each."""
    if array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names if _is_numeric(array[name])}
        if (verts := take(columns, ["x y z"])) is None:
            raise FileFormatError(
                f"the array needs the fields x, y and z, but has {preview(array.dtype.names, 10)}"
            )
        vertex_data = grouped(columns)
    else:
        verts, vertex_data = _split_columns(array)
    rows = verts.shape[:-1]
    for name, values in others.items():
        if isinstance(values, np.ndarray) and _is_numeric(values) and values.shape[: len(rows)] == rows:
            is_color = re.fullmatch(_COLORS, name.lower()) and values.shape[len(rows) :] in [(3,), (4,)]
            if is_color and (colors := as_colors(values.reshape(-1, values.shape[-1]))) is not None:
                vertex_data["colors"] = colors.reshape(*rows, colors.shape[1])
            else:
                vertex_data[name] = widened(values)
    is_narrow = verts.dtype.kind == "f" and verts.dtype.itemsize <= 4
    return Contents(verts.astype(np.float32 if is_narrow else np.float64, order="C"), no_faces(), vertex_data)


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
    vertex_data = unnamed_data(
        list(array.reshape(-1, array.shape[-1]).T), "save x, y and z as an array of their own"
    )
    return array[..., :3], {
        name: x.reshape(*array.shape[:-1], *x.shape[1:]) for name, x in vertex_data.items()
    }


def _triangles(faces: Any, verts: np.ndarray) -> np.ndarray:
    if faces is None or (isinstance(faces, np.ndarray) and faces.size == 0):
        return no_faces()
    if isinstance(faces, list) or faces.ndim != 2:
        raise FileFormatError(f"a batch of faces does not fit vertices of shape {verts.shape}")
    if faces.shape[1] < 3 or faces.shape[1] > _MOST_COLUMNS or faces.shape[0] == 3 < faces.shape[1]:
        raise FileFormatError(f"faces must have shape (F, 3), not {faces.shape}; they may need transposing")
    if faces.dtype.kind not in "iuf" or ((indices := faces.astype(np.int64)) != faces).any():
        raise FileFormatError("the faces hold values that are not whole numbers")
    if indices.min() == 1 and indices.max() == verts.shape[-2]:
        raise FileFormatError("the faces seem to count vertices from 1; subtract 1 from them")
    # Among wider polygons, -1 pads those with fewer corners.
    is_corner = (indices != -1) | (np.arange(indices.shape[1]) < 3)
    return triangulate(verts[(0,) * (verts.ndim - 2)], Ragged(indices[is_corner], is_corner.sum(1)))


def _listed(verts: list[np.ndarray], faces: Any, others: Named) -> list[Contents]:
    lists = {
        name: values
        for name, values in others.items()
        if isinstance(values, list) and len(values) == len(verts)
    }
    clouds = [
        _cloud(array, {name: values[i] for name, values in lists.items()}) for i, array in enumerate(verts)
    ]
    pairs = zip(clouds, _faces_by_item(faces, len(verts), None), strict=True)
    return [cloud._replace(faces=_triangles(own, cloud.verts)) for cloud, own in pairs]


def _unpadded(whole: Contents, faces: Any, num_verts: Any, num_faces: Any) -> list[Contents]:
    size, longest = whole.verts.shape[:2]
    items = []
    pairs = zip(
        _counts(num_verts, size, longest, "vertices"), _faces_by_item(faces, size, num_faces), strict=True
    )
    for index, (count, own) in enumerate(pairs):
        verts = whole.verts[index, :count]
        vertex_data = {name: values[index, :count] for name, values in whole.vertex_data.items()}
        items.append(Contents(verts, _triangles(own, verts), vertex_data))
    return items


def _faces_by_item(faces: Any, size: int, num_faces: Any) -> list[np.ndarray | None]:
    if not isinstance(faces, list) and getattr(faces, "ndim", 0) != 3:
        return [faces] * size
    if len(faces) != size:
        raise FileFormatError(f"it has faces for {counted(len(faces), 'item')}, and vertices for {size:,}")
    if isinstance(faces, list):
        return faces
    if num_faces is not None:
        return [
            own[:count]
            for own, count in zip(faces, _counts(num_faces, size, faces.shape[1], "faces"), strict=True)
        ]
    return [own[(own != -1).any(1)] for own in faces]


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
