"""PyTorch Geometric's `Data` and `Batch` as meshes. Their tensors are not copied, so gradients reach them."""

from typing import Any

import torch
from torch import Tensor

from workbench.mesh.attributes import Data
from workbench.mesh.mesh import Mesh
from workbench.mesh.tensors import as_indices, as_tensor

_STRUCTURE = ("pos", "face", "batch", "ptr")
_USUAL_NAMES = {"normal": "normals", "norm": "normals", "color": "colors", "rgb": "colors"}


def is_pyg(value: Any) -> bool:
    return not isinstance(value, Tensor) and hasattr(value, "node_stores") and hasattr(value, "to_dict")


def pyg_nodes(data: Any) -> tuple[Tensor, Tensor | None]:
    """The positions (V, D) of the nodes, and their `batch` vector (V,) if they have one."""
    if getattr(data, "pos", None) is None:
        raise TypeError(f"This {type(data).__name__} has no `pos`, so it is neither a mesh nor a cloud.")
    return as_tensor(data.pos, "pos"), getattr(data, "batch", None)


def from_pyg(data: Any) -> Mesh | list[Mesh]:
    """The mesh in `pos` (V, 3) and `face` (3, F), or one for each item if there is a `batch` vector."""
    fields, verts, faces = data.to_dict(), pyg_nodes(data)[0], None
    if verts.ndim != 2:
        raise ValueError(f"pos must have shape (V, 3), not {tuple(verts.shape)}.")
    if fields.get("face") is not None:
        face = as_indices(fields["face"], "face", verts.device)
        if face.ndim != 2 or len(face) != 3:
            raise ValueError(f"face must hold triangles, with shape (3, F), not {tuple(face.shape)}.")
        faces = face.T.contiguous()
    vertex_data, face_data = _split_data(fields, len(verts), None if faces is None else len(faces))
    if fields.get("batch") is None:
        return Mesh(verts, faces, vertex_data=vertex_data, face_data=face_data, seams=True)
    batch = as_indices(fields["batch"], "batch", verts.device)
    if batch.shape != verts.shape[:1] or (batch.diff(prepend=batch.new_zeros(1)) < 0).any():
        raise ValueError(
            f"batch must be sorted, and give an item from 0 up for each of {len(verts):,} points."
        )
    counts = batch.bincount(minlength=getattr(data, "num_graphs", 0))
    clouds = _split({"pos": verts, **vertex_data}, counts)
    if faces is None or len(verts) == 0:
        return [Mesh(cloud.pop("pos"), vertex_data=cloud) for cloud in clouds]
    # The middle corner is in the face's own item even if another one is out of range.
    items, order = batch[faces.sort(1).values[:, 1].clamp(0, len(verts) - 1)].sort(stable=True)
    local_faces = faces[order] - (counts.cumsum(0) - counts)[items, None]
    per_face = {"face": local_faces, **{name: values[order] for name, values in face_data.items()}}
    return [
        Mesh(cloud.pop("pos"), surface.pop("face"), vertex_data=cloud, face_data=surface, seams=True)
        for cloud, surface in zip(
            clouds, _split(per_face, items.bincount(minlength=len(counts))), strict=True
        )
    ]


def _split_data(fields: dict[str, Any], num_verts: int, num_faces: int | None) -> tuple[Data, Data]:
    """The tensors with a row for each point, and those named `face_...` with a row for each face."""
    vertex_data, face_data = {}, {}
    for name, values in fields.items():
        is_dense = isinstance(values, Tensor) and values.layout == torch.strided and values.ndim > 0
        if not is_dense or name in _STRUCTURE or name.startswith("edge_") or name.endswith("_index"):
            continue
        if name.startswith("face_") and len(values) == num_faces:
            face_data[name] = values
        elif len(values) == num_verts:
            vertex_data[name] = values
    for name, usual in _USUAL_NAMES.items():
        if name in vertex_data and usual not in vertex_data and vertex_data[name].shape[1:] == (3,):
            values = vertex_data.pop(name)
            vertex_data[usual] = values / 255 if values.dtype == torch.uint8 else values
    return vertex_data, face_data


def _split(data: Data, counts: Tensor) -> list[Data]:
    """Each item's rows of the packed tensors."""
    sizes = counts.tolist()
    parts = [values.split(sizes) if sizes else () for values in data.values()]
    return [dict(zip(data, rows, strict=True)) for rows in zip(*parts, strict=True)]
