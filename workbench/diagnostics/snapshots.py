"""Copies of meshes for results to keep, so that a viewer can draw them after the originals have moved on."""

from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.topology import Topology

M = TypeVar("M", bound=Mesh | MeshBatch)


@dataclass(frozen=True)
class Aside:
    """A snapshot in a pytree's structure: no leaf for `tree_map`, and no obstacle to matching two trees."""

    mesh: Mesh | MeshBatch = field(compare=False)


def copy_of(tensor: Tensor) -> Tensor:
    """A detached copy on the CPU, where it takes up no accelerator's memory."""
    with torch.inference_mode(False):
        return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def snapshot(mesh: M, previous: Mesh | MeshBatch | None = None) -> M:
    """A `copy_of` every part of a mesh. Parts equal to those of a `previous` snapshot are shared."""
    vertex_data = _shared_data(mesh.vertex_data, {} if previous is None else previous.vertex_data)
    face_data = _shared_data(mesh.face_data, {} if previous is None else previous.face_data)
    old = Topology(None) if previous is None else previous.topology
    faces = None if mesh.faces is None else _shared(mesh.faces, old.faces)
    seams = None if mesh.seams is None else _shared(mesh.seams, old.seams)
    counts = mesh.topology.item_counts()
    if faces is old.faces and seams is old.seams and counts == old.item_counts():
        topology = old
    else:
        topology = Topology.of(faces, seams, counts, torch.device("cpu"))
    return mesh.rebuild(copy_of(mesh.verts), topology, vertex_data, face_data)  # type: ignore[return-value]


def tensors_of(mesh: Mesh | MeshBatch) -> list[Tensor]:
    """All that a user can reach."""
    parts = [mesh.verts, mesh.faces, mesh.seams, *mesh.vertex_data.values(), *mesh.face_data.values()]
    return [part for part in parts if part is not None]


def _shared_data(data: dict[str, Tensor], old: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: _shared(values, old.get(name)) for name, values in data.items()}


def _shared(tensor: Tensor, old: Tensor | None) -> Tensor:
    new = copy_of(tensor)
    if old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
        return new
    return old if torch.equal(_bytes(old), _bytes(new)) else new


def _bytes(tensor: Tensor) -> Tensor:
    """In which NaN equals itself."""
    return tensor.flatten().view(torch.uint8) if tensor.is_floating_point() else tensor
