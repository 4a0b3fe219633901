"""Converting meshes and their data to and from trimesh's objects."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from workbench.forking import delay_forks
from workbench.mesh.attributes import Data
from workbench.mesh.tensors import TensorLike

if TYPE_CHECKING:
    import trimesh


def to_trimesh(
    verts: Tensor, faces: Tensor | None, vertex_data: Data, face_data: Data
) -> "trimesh.Trimesh | trimesh.PointCloud":
    """A copy as trimesh's object. Its `visual` gets the first of: vertex colors, face colors and UVs."""
    with delay_forks():
        import trimesh

    vertices = _as_array(verts.double())
    per_vertex, per_face = _as_arrays(vertex_data), _as_arrays(face_data)
    vertex_colors = _pop_colors(per_vertex)
    if faces is None:
        cloud = trimesh.PointCloud(vertices, colors=vertex_colors)
        cloud.vertex_attributes = per_vertex
        return cloud
    face_colors = _pop_colors(per_face) if vertex_colors is None else None
    mesh = trimesh.Trimesh(
        vertices,
        _as_array(faces),
        vertex_colors=vertex_colors,
        face_colors=face_colors,
        vertex_attributes=per_vertex,
        face_attributes=per_face,
        process=False,
    )
    if not mesh.visual.defined and "uv" in per_vertex and per_vertex["uv"].shape[1:] == (2,):
        mesh.visual = trimesh.visual.TextureVisuals(uv=per_vertex["uv"])
    return mesh


def trimesh_data(value: Any) -> tuple[dict[str, TensorLike], dict[str, TensorLike]]:
    """The vertex data and the face data of a `trimesh.Trimesh` or `trimesh.PointCloud`."""
    num_verts, num_faces, visual = len(value.vertices), len(getattr(value, "faces", ())), value.visual
    per_vertex = _numeric_attributes(getattr(value, "vertex_attributes", {}), num_verts)
    per_face = _numeric_attributes(getattr(value, "face_attributes", {}), num_faces)
    if visual.kind == "vertex" and len(visual.vertex_colors) == num_verts > 0:
        per_vertex["colors"] = _as_colors(visual.vertex_colors)
    if visual.kind == "face" and len(visual.face_colors) == num_faces > 0:
        per_face["colors"] = _as_colors(visual.face_colors)
    if visual.kind == "texture" and visual.uv is not None and len(visual.uv) == num_verts:
        per_vertex.setdefault("uv", np.asarray(visual.uv))
    return per_vertex, per_face


def _as_array(values: Tensor) -> np.ndarray:
    if values.dtype == torch.bfloat16:  # NumPy has no such dtype.
        values = values.float()
    return values.detach().cpu().numpy().copy()


def _as_arrays(data: Data) -> dict[str, np.ndarray]:
    return {name: _as_array(values) for name, values in data.items()}


def _pop_colors(data: dict[str, np.ndarray]) -> np.ndarray | None:
    return data.pop("colors") if "colors" in data and data["colors"].shape[1:] in {(3,), (4,)} else None


def _numeric_attributes(attributes: dict[str, Any], count: int) -> dict[str, TensorLike]:
    arrays = {name: np.asarray(values) for name, values in attributes.items()}
    return {name: x for name, x in arrays.items() if x.dtype.kind in "biuf" and x.shape[:1] == (count,)}


def _as_colors(rgba: np.ndarray) -> Tensor:
    """Bytes (N, 4) as floats from 0 to 1, without the alpha if all are opaque."""
    colors = torch.tensor(np.array(rgba)) / 255
    return colors[:, :3] if (colors[:, 3:] == 1).all() else colors
