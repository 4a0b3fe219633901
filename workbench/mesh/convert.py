"""Meshes from whatever users hold. Other libraries are recognised by their attributes, never imported."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from workbench.mesh.batch import MeshBatch
from workbench.mesh.mesh import Mesh
from workbench.mesh.tensors import TensorLike, as_tensor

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


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for `DataLoader` that packs meshes into a MeshBatch.

    Meshes may sit inside tuples, lists and dicts; whatever is beside them is collated as torch would.

    Example:
        >>> wb.collate([(wb.examples.sphere(0), 7), (wb.examples.sphere(1), 9)])
        [MeshBatch(len=2, verts=(54, 3), faces=(100, 3)), tensor([7, 9])]
    """
    if not samples or _is_coordinates(samples[0]):
        return MeshBatch(samples)
    return _collate_field(samples)


def _collate_field(samples: Sequence[Any]) -> Any:
    first = samples[0]
    if isinstance(first, Mapping):
        return {key: _collate_field([sample[key] for sample in samples]) for key in first}
    if isinstance(first, list | tuple):
        if _is_mesh_sample(first):
            return MeshBatch([tuple(sample) for sample in samples])
        fields = [_collate_field(field) for field in zip(*samples, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    if is_mesh(first):
        return MeshBatch(samples)
    if _is_coordinates(first) and len({len(sample) for sample in samples}) > 1:
        raise ValueError(
            f"collate: one field has a different number of rows in each sample, first {tuple(first.shape)}. "
            "To have it packed, return it from the dataset inside a wb.Mesh."
        )
    return default_collate(list(samples))


def _is_mesh_sample(parts: Sequence[Any]) -> bool:
    """Whether a sample's parts are (verts, faces), rather than points beside a target or their colours."""
    if len(parts) != 2 or not _is_coordinates(parts[0]):
        return False
    if parts[1] is None:
        return True
    if not _is_coordinates(parts[1]) or not has_pair_dtypes(parts):
        return False
    return as_tensor(parts[1][:0], "faces").dtype != torch.uint8


def _is_coordinates(thing: Any) -> bool:
    return isinstance(thing, Tensor | np.ndarray) and thing.ndim == 2 and thing.shape[1] == 3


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
    count = len(thing.vertices)
    attributes = {name: np.asarray(x) for name, x in getattr(thing, "vertex_attributes", {}).items()}
    data: dict[str, TensorLike] = {
        name: x for name, x in attributes.items() if x.dtype.kind in "biuf" and x.shape[:1] == (count,)
    }
    if thing.visual.kind == "vertex" and len(thing.visual.vertex_colors) == count > 0:
        colors = torch.tensor(np.array(thing.visual.vertex_colors)) / 255
        data["colors"] = colors[:, :3] if (colors[:, 3:] == 1).all() else colors
    faces = getattr(thing, "faces", None)
    return Mesh(np.asarray(thing.vertices), None if faces is None else np.asarray(faces), vertex_data=data)
