"""Meshes from whatever users hold. Other libraries are recognized by their attributes, never imported."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from workbench.mesh.batch import MeshBatch
from workbench.mesh.mesh import Mesh
from workbench.mesh.tensors import TensorLike, as_tensor
from workbench.mesh.trimeshes import data_of_trimesh

# Any stands for the types that are not imported: trimesh's Trimesh and PyTorch3D's Meshes.
MeshLike: TypeAlias = Mesh | MeshBatch | tuple[TensorLike, TensorLike | None] | TensorLike | Any


def as_mesh(thing: Any) -> Mesh | MeshBatch:
    """A Mesh or MeshBatch from one of those, `(verts, faces)`, points, or trimesh's or PyTorch3D's types."""
    if isinstance(thing, Mesh | MeshBatch):
        return thing
    if isinstance(thing, Tensor | np.ndarray):
        return Mesh(thing)
    if _is_pair(thing):
        return Mesh(thing[0], thing[1])
    if isinstance(thing, list | tuple):
        return MeshBatch(thing) if thing and is_mesh(thing[0]) else Mesh(thing)
    if hasattr(thing, "verts_list"):
        return MeshBatch([Mesh(v, f) for v, f in zip(thing.verts_list(), thing.faces_list(), strict=True)])
    if hasattr(thing, "points_list"):
        return MeshBatch(thing.points_list())
    if _is_trimesh(thing):
        return _from_trimesh(thing)
    if isinstance(getattr(thing, "points", None), Tensor):
        return Mesh(thing.points)
    hint = " Read a file with wb.load(path)." if isinstance(thing, str | os.PathLike) else ""
    raise TypeError(
        "Expected a Mesh, a MeshBatch, (verts, faces), points, a trimesh.Trimesh or a PyTorch3D Meshes, "
        f"not {type(thing).__name__}.{hint}"
    )


def is_mesh(thing: Any) -> bool:
    """Whether `thing` is a container that `as_mesh` understands, as opposed to bare coordinates."""
    if isinstance(thing, Tensor | np.ndarray):
        return False
    if isinstance(thing, list | tuple):
        return _is_pair(thing) or (len(thing) > 0 and is_mesh(thing[0]))
    if isinstance(thing, Mesh | MeshBatch):
        return True
    return hasattr(thing, "verts_list") or hasattr(thing, "points_list") or _is_trimesh(thing)


def _is_pair(thing: Any) -> bool:
    """Whether this is (verts, faces), rather than two points or two clouds."""
    if not isinstance(thing, list | tuple) or len(thing) != 2 or _depth(thing[0]) < 2 or is_mesh(thing[0]):
        return False
    # A DataLoader turns tuples into lists. Only their dtypes tell those from a batch of two clouds.
    return isinstance(thing, tuple) or has_pair_dtypes(thing)


def has_pair_dtypes(parts: Sequence[Any]) -> bool:
    """Whether these are two tensors or arrays of rows, first floats and then integers."""
    if len(parts) != 2 or not all(isinstance(x, Tensor | np.ndarray) and x.ndim >= 2 for x in parts):
        return False
    verts, faces = (as_tensor(part[:0], "mesh") for part in parts)
    return verts.is_floating_point() and not faces.is_floating_point()


def _depth(thing: Any) -> int:
    if isinstance(thing, list | tuple):
        return 1 + (_depth(thing[0]) if thing else 1)
    return thing.ndim if isinstance(thing, Tensor | np.ndarray) else 0


def _is_trimesh(thing: Any) -> bool:
    return hasattr(thing, "vertices") and hasattr(thing, "visual")


def _from_trimesh(thing: Any) -> Mesh:
    faces = getattr(thing, "faces", None)
    vertex_data, face_data = data_of_trimesh(thing)
    return Mesh(
        np.asarray(thing.vertices),
        None if faces is None else np.asarray(faces),
        vertex_data=vertex_data,
        face_data=face_data,
        seams=True,
    )
