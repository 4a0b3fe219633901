"""Open3D's triangle meshes and point clouds, of the legacy and of the tensor API, as meshes."""

from typing import Any

import numpy as np

from workbench.mesh.foreign_data import Arrays, corner_normals, numeric_arrays, rgba_to_unit
from workbench.mesh.mesh import Mesh


def is_open3d(value: Any) -> bool:
    is_mesh_or_cloud = hasattr(value, "compute_vertex_normals") or hasattr(value, "estimate_normals")
    return is_mesh_or_cloud and hasattr(value, "get_min_bound")


def from_open3d(geometry: Any) -> Mesh:
    """A copy on the CPU, with the geometry's colors, normals, UVs and other attributes."""
    per_vertex, per_face = (_tensor_arrays if hasattr(geometry, "device") else _legacy_arrays)(geometry)
    verts, faces = per_vertex.pop("positions", np.empty((0, 3))), per_face.pop("indices", np.empty((0, 3)))
    if "texture_uvs" in per_face:
        per_face["uv"] = per_face.pop("texture_uvs")
    return Mesh(
        verts,
        faces if len(faces) else None,
        vertex_data=_as_data(per_vertex, len(verts)),
        face_data=corner_normals(_as_data(per_face, len(faces))),
        seams=True,
    )


def _tensor_arrays(geometry: Any) -> tuple[Arrays, Arrays]:
    maps = (geometry.vertex, geometry.triangle) if hasattr(geometry, "triangle") else (geometry.point, {})
    per_vertex, per_face = ({name: values.cpu().numpy() for name, values in each.items()} for each in maps)
    return per_vertex, per_face


def _legacy_arrays(geometry: Any) -> tuple[Arrays, Arrays]:
    """The attributes under their names in the tensor API. Those that are not set are empty."""

    def arrays(**attributes: str) -> Arrays:
        return {name: np.asarray(getattr(geometry, attribute)) for name, attribute in attributes.items()}

    if not hasattr(geometry, "triangles"):
        return arrays(positions="points", colors="colors", normals="normals", covariances="covariances"), {}
    per_face = arrays(indices="triangles", normals="triangle_normals", material="triangle_material_ids")
    if geometry.has_triangle_uvs():
        per_face["uv"] = np.asarray(geometry.triangle_uvs).reshape(-1, 3, 2)
    return arrays(positions="vertices", colors="vertex_colors", normals="vertex_normals"), per_face


def _as_data(arrays: Arrays, count: int) -> Arrays:
    data = {name: values for name, values in arrays.items() if count and values.shape[:1] == (count,)}
    if "colors" in data and data["colors"].shape[1:] in [(3,), (4,)]:
        data["colors"] = rgba_to_unit(data["colors"])
    return numeric_arrays(data)
