"""Recognizing the forms in which users hold meshes.

The types of other libraries are recognized by their attributes, so those libraries are never imported.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from workbench.mesh.base import MeshBase
from workbench.mesh.mesh import Mesh
from workbench.mesh.open3d_interop import from_open3d, is_open3d
from workbench.mesh.pyg_interop import from_pyg, is_pyg
from workbench.mesh.tensors import TensorLike, as_tensor
from workbench.mesh.trimesh_interop import trimesh_data
from workbench.mesh.vtk_interop import from_pyvista, is_pyvista

# `Any` stands for the types that are not imported: those of trimesh, PyTorch3D, Open3D, PyVista and
# PyTorch Geometric.
MeshLike: TypeAlias = MeshBase | tuple[TensorLike, TensorLike | None] | TensorLike | Any


def as_mesh_or_items(value: Any) -> Mesh | Iterable[MeshLike]:
    """A Mesh, or the items of a batch if `value` holds several meshes that may differ in size."""
    if isinstance(value, Mesh):
        return value
    if isinstance(value, Tensor | np.ndarray):
        return Mesh(value)
    if _is_verts_and_faces(value):
        return Mesh(value[0], value[1])
    if isinstance(value, list | tuple):
        return value if value and is_mesh(value[0]) else Mesh(value)
    if hasattr(value, "verts_list"):
        return [
            Mesh(verts, faces) for verts, faces in zip(value.verts_list(), value.faces_list(), strict=True)
        ]
    if hasattr(value, "points_list"):
        return value.points_list()
    for is_kind, convert in _CONVERTERS:
        if is_kind(value):
            return convert(value)
    if isinstance(getattr(value, "points", None), Tensor):  # A result such as `Samples`.
        return Mesh(value.points)
    hint = " Read a file with wb.load(path)." if isinstance(value, str | os.PathLike) else ""
    raise TypeError(
        "Expected a Mesh, a MeshBatch, (verts, faces), points, or a mesh or cloud of trimesh, PyTorch3D, "
        f"Open3D, PyVista or PyTorch Geometric, not {type(value).__name__}.{hint}"
    )


def is_mesh(value: Any) -> bool:
    """Whether `value` is a container that `as_mesh` understands, as opposed to bare coordinates."""
    if isinstance(value, Tensor | np.ndarray):
        return False
    if isinstance(value, list | tuple):
        return _is_verts_and_faces(value) or (len(value) > 0 and is_mesh(value[0]))
    if isinstance(value, MeshBase):
        return True
    is_pytorch3d = hasattr(value, "verts_list") or hasattr(value, "points_list")
    return is_pytorch3d or any(is_kind(value) for is_kind, _ in _CONVERTERS)


def _is_verts_and_faces(value: Any) -> bool:
    """Whether this is (verts, faces), rather than two points or two clouds."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        return False
    if _nesting_depth(value[0]) < 2 or is_mesh(value[0]):
        return False
    # A DataLoader turns tuples into lists. Only the dtypes distinguish those from a batch of two clouds.
    return isinstance(value, tuple) or has_mesh_dtypes(value)


def has_mesh_dtypes(parts: Sequence[Any]) -> bool:
    """Whether these are two tensors or arrays of rows with the dtypes of (verts, faces)."""
    if len(parts) != 2 or not all(isinstance(x, Tensor | np.ndarray) and x.ndim >= 2 for x in parts):
        return False
    verts, faces = (as_tensor(part[:0], "mesh") for part in parts)
    return verts.is_floating_point() and not faces.is_floating_point()


def _nesting_depth(value: Any) -> int:
    """The number of dimensions that `value` would have as a tensor. An empty list counts as (0, 3)."""
    if isinstance(value, list | tuple):
        return 1 + (_nesting_depth(value[0]) if value else 1)
    return value.ndim if isinstance(value, Tensor | np.ndarray) else 0


def _is_trimesh(value: Any) -> bool:
    return hasattr(value, "vertices") and hasattr(value, "visual")


def _from_trimesh(value: Any) -> Mesh:
    faces = getattr(value, "faces", None)
    vertex_data, face_data = trimesh_data(value)
    return Mesh(
        np.asarray(value.vertices),
        None if faces is None else np.asarray(faces),
        vertex_data=vertex_data,
        face_data=face_data,
        seams=True,
    )


# For each library, how its objects are recognized, and how they are converted
_CONVERTERS: tuple[tuple[Callable[[Any], bool], Callable[[Any], Mesh | list[Mesh]]], ...] = (
    (_is_trimesh, _from_trimesh),
    (is_pyg, from_pyg),
    (is_pyvista, from_pyvista),
    (is_open3d, from_open3d),
)
