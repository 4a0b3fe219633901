"""The NPZ files that `save` writes, which hold a mesh or a batch exactly, and no pickle.

A mesh is the arrays "verts", "faces", "seams", "vertex_data/NAME" and "face_data/NAME". Item 3 of a MeshBatch
has "3/" before each. The array "workbench" is JSON with the rest: the metadata, and which way is up.
"""

import json
from io import BytesIO
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.source import reraise_as_format_error
from workbench.mesh import Mesh

_MANIFEST, _VERSION = "workbench", 1
_DATA_KINDS = ("vertex_data", "face_data")


def encode_npz(contents: Contents | list[Contents]) -> tuple[list[bytes], list[str]]:
    is_batch = isinstance(contents, list)
    items = contents if isinstance(contents, list) else [contents]
    arrays: dict[str, Any] = {}
    for index, item in enumerate(items):
        prefix = f"{index}/" if is_batch else ""
        arrays |= {prefix + name: array for name, array in _named_arrays(item).items()}
    descriptions = [{"metadata": dict(item.metadata), "up_axis": item.up_axis} for item in items]
    manifest = json.dumps({"version": _VERSION, "is_batch": is_batch, "items": descriptions})
    arrays[_MANIFEST] = np.bytes_(manifest.encode())
    file = BytesIO()
    np.savez(file, **arrays)
    return [file.getvalue()], []


def _named_arrays(item: Contents) -> dict[str, np.ndarray]:
    arrays = {"verts": item.verts, "faces": item.faces if len(item.faces) else None, "seams": item.seams}
    for kind, data in zip(_DATA_KINDS, (item.vertex_data, item.face_data), strict=True):
        arrays |= {f"{kind}/{quote(name, ' ', errors='surrogatepass')}": x for name, x in data.items()}
    return {name: array for name, array in arrays.items() if array is not None}


def is_own_npz(arrays: Any) -> bool:
    """Whether these deserialized arrays are those of a file from `encode_npz`."""
    manifest = arrays.get(_MANIFEST) if isinstance(arrays, dict) else None
    return isinstance(manifest, np.ndarray) and manifest.dtype.kind == "S"


def decode_npz(arrays: dict[str, np.ndarray]) -> Contents | list[Contents]:
    with reraise_as_format_error("its arrays are not those that wb.save wrote"):
        manifest = json.loads(arrays[_MANIFEST].item())
        if manifest["version"] != _VERSION:
            raise FileFormatError("a later release of Mesh Workbench wrote it; upgrade to read it")
        groups: dict[str, dict[str, np.ndarray]] = {}
        for path, array in arrays.items():
            index, _, name = path.partition("/") if manifest["is_batch"] else ("0", "", path)
            if path != _MANIFEST:
                groups.setdefault(index, {})[name] = array
        items = [_as_contents(groups.pop(str(i)), **each) for i, each in enumerate(manifest["items"])]
        if groups and items:
            items[0] = items[0]._replace(omitted=("further arrays",))
        return items if manifest["is_batch"] else items[0]


def _as_contents(arrays: dict[str, np.ndarray], metadata: Any, up_axis: Any) -> Contents:
    verts, faces = arrays.pop("verts"), arrays.pop("faces", no_faces())
    verts = verts.astype(
        np.float32 if verts.dtype.name == "float32" else np.float64, order="C", casting="safe"
    )
    seams = arrays.pop("seams", np.arange(verts.shape[-2]))
    vertex_data, face_data = (
        {
            unquote(path.removeprefix(f"{kind}/"), errors="surrogatepass"): arrays.pop(path)
            for path in list(arrays)
            if path.startswith(f"{kind}/")
        }
        for kind in _DATA_KINDS
    )
    # The constructor checks every shape and type.
    options = {"metadata": metadata, "seams": seams, "up_axis": up_axis}
    mesh = Mesh(verts, faces, vertex_data=vertex_data, face_data=face_data, **options)
    omitted = ("further arrays",) if arrays else ()
    face_data = face_data if len(faces) else {}
    return Contents(verts, faces, vertex_data, face_data, mesh.metadata, omitted, seams, up_axis, True)
