"""Seams whose vertex copies have moved apart.

Operators read such copies at their mean, but a picture or a saved file shows the gap. `diagnose` therefore
does not join them, and lists the edges along the gap as boundary edges.
"""

from dataclasses import replace

import torch
from torch import Tensor

from workbench.diagnostics.defects.indexing import mask_to_indices
from workbench.dispatch.seams import first_copies
from workbench.mesh import Mesh, MeshBatch

# Copies that went through the same arithmetic may still differ by this many machine epsilons, relatively.
_TOLERANCE_IN_EPS = 8


def has_open_seams(mesh: Mesh | MeshBatch) -> bool:
    """Whether any vertex has moved away from its first copy."""
    return mesh.seams is not None and bool(_is_separated(mesh.verts, mesh.seams).any())


def without_open_seams(mesh: Mesh) -> Mesh:
    """An unbatched mesh with new seams, which join only the copies that are still at one position."""
    if mesh.seams is None:
        return mesh
    separated = mask_to_indices(_is_separated(mesh.verts, mesh.seams))
    # Copies that left their first copy together still form a seam with each other.
    position_labels = first_copies(mesh.verts[separated])
    new_firsts = first_copies(torch.stack([position_labels, mesh.seams[separated]], 1))
    topology = replace(mesh.topology, seams=mesh.seams.index_put((separated,), separated[new_firsts]))
    return mesh.rebuild(mesh.verts, topology, mesh.vertex_data, mesh.face_data)


def snap_closed_seams(verts: Tensor, seams: Tensor | None) -> Tensor:
    """The vertices (V, 3), with the copies that only rounding has moved back at their first copy."""
    if seams is None:
        return verts
    gap, tolerance = _gaps(verts, seams)
    return torch.where((gap <= tolerance)[:, None], verts[seams], verts)


def _is_separated(verts: Tensor, seams: Tensor) -> Tensor:
    """Mask (..., V) of the finite vertices (..., V, 3) that have moved away from their first copy."""
    gap, tolerance = _gaps(verts, seams)
    return gap.isfinite() & (gap > tolerance)


def _gaps(verts: Tensor, seams: Tensor) -> tuple[Tensor, Tensor]:
    """How far (..., V) each vertex is from its first copy, and how much of that rounding can explain."""
    firsts = verts[..., seams, :]
    magnitude = verts.abs().minimum(firsts.abs()).amax(-1)
    return (verts - firsts).abs().amax(-1), _TOLERANCE_IN_EPS * torch.finfo(verts.dtype).eps * magnitude
