"""Copies of meshes for results to keep, so that a viewer can draw them after the originals have changed."""

from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.topology import Topology

MeshT = TypeVar("MeshT", bound=Mesh | MeshBatch)


@dataclass(frozen=True)
class SnapshotContext:
    """Carries a snapshot in a pytree's context, where `tree_map` skips it and comparisons ignore it."""

    mesh: Mesh | MeshBatch = field(compare=False)


def cpu_copy(tensor: Tensor) -> Tensor:
    """A detached copy on the CPU, where it takes up no accelerator's memory."""
    with torch.inference_mode(False):
        return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def snapshot(mesh: MeshT, previous: Mesh | MeshBatch | None = None) -> MeshT:
    """A `cpu_copy` of every part of a mesh. Parts equal to those of a `previous` snapshot are shared."""
    vertex_data = _copy_or_reuse_data(mesh.vertex_data, {} if previous is None else previous.vertex_data)
    face_data = _copy_or_reuse_data(mesh.face_data, {} if previous is None else previous.face_data)
    old = Topology(None) if previous is None else previous.topology
    faces = None if mesh.faces is None else _copy_or_reuse(mesh.faces, old.faces)
    seams = None if mesh.seams is None else _copy_or_reuse(mesh.seams, old.seams)
    counts = mesh.topology.item_counts()
    if faces is old.faces and seams is old.seams and counts == old.item_counts():
        topology = old
    else:
        topology = Topology.from_counts(faces, seams, counts, torch.device("cpu"))
    return mesh.rebuild(cpu_copy(mesh.verts), topology, vertex_data, face_data)  # type: ignore[return-value]


def tensors_of(mesh: Mesh | MeshBatch) -> list[Tensor]:
    """A mesh's vertices, faces, seams and data."""
    parts = [mesh.verts, mesh.faces, mesh.seams, *mesh.vertex_data.values(), *mesh.face_data.values()]
    return [part for part in parts if part is not None]


def _copy_or_reuse_data(data: dict[str, Tensor], old: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: _copy_or_reuse(values, old.get(name)) for name, values in data.items()}


def _copy_or_reuse(tensor: Tensor, old: Tensor | None) -> Tensor:
    """`old` if it has the same values as `tensor`, and otherwise a new copy."""
    new = cpu_copy(tensor)
    if old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
        return new
    return old if torch.equal(_comparable_bits(old), _comparable_bits(new)) else new


def _comparable_bits(tensor: Tensor) -> Tensor:
    """Floats as their bytes, so that NaN compares equal to itself. Other tensors are unchanged."""
    return tensor.flatten().view(torch.uint8) if tensor.is_floating_point() else tensor
