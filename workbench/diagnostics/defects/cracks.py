"""Seams that have opened. Operators read the copies at their mean, but a picture or a file has the crack."""

from dataclasses import replace

import torch
from torch import Tensor

from workbench.dispatch.seams import first_copies
from workbench.mesh import Mesh, MeshBatch

# Copies that went through the same arithmetic may still differ by so many roundings of their coordinates.
_ROUNDINGS = 8


def has_cracks(mesh: Mesh | MeshBatch) -> bool:
    return mesh.seams is not None and bool(_parted(mesh.verts, mesh.seams).any())


def without_open_seams(mesh: Mesh) -> Mesh:
    """One mesh, in which only the vertices that are still together count as copies."""
    if mesh.seams is None:
        return mesh
    parted = _parted(mesh.verts, mesh.seams).nonzero()[:, 0]
    places = first_copies(mesh.verts[parted])
    groups = first_copies(torch.stack([places, mesh.seams[parted]], 1))
    topology = replace(mesh.topology, seams=mesh.seams.index_put((parted,), parted[groups]))
    return mesh.rebuild(mesh.verts, topology, mesh.vertex_data, mesh.face_data)


def _parted(verts: Tensor, seams: Tensor) -> Tensor:
    """Mask (..., V) of the finite vertices that have left their first copy."""
    first = verts[..., seams, :]
    gap, size = (verts - first).abs().amax(-1), verts.abs().minimum(first.abs()).amax(-1)
    return gap.isfinite() & (gap > _ROUNDINGS * torch.finfo(verts.dtype).eps * size)
