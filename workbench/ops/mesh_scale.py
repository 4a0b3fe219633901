"""A unit of length for each mesh, in which high powers of its lengths stay in range.

The kernels take areas' squares and sixth powers of lengths in float64. That holds those of any float32 mesh.
"""

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.dispatch.scaling import magnitudes, median_size, power_of_two
from workbench.ops.surface import Surface, values_at

_PROBES = 9  # Faces of each mesh that tell its size. The median of their corners ignores a stray vertex.


def mesh_scales(surface: Surface) -> Tensor | None:
    """For each item, a power of two that brings its coordinates near 1. None if none is seen to need it."""
    verts, count = surface.verts.detach(), len(surface.faces)
    bound, can_look = moderate_bound(verts.dtype), verts.is_cpu and is_concrete(verts)
    if verts.numel() == 0 or count == 0:
        return None
    if can_look and not surface.packed:  # The usual case, in a fraction of the operators.
        least, most = verts[..., :: max(verts.shape[-2] // 64, 1), :].abs().amax(-1).aminmax()
        if 1 / bound < least.item() <= most.item() < bound:
            return None
    offsets = surface.face_offsets()
    steps = torch.arange(_PROBES, device=offsets.device)
    probes = (offsets[:-1, None] + offsets.diff()[:, None] * steps // _PROBES).clamp(max=count - 1)
    corners = surface.faces[probes if surface.packed else probes[0]].clamp(0, verts.shape[-2] - 1)
    sizes = magnitudes(values_at(verts, corners, surface.packed)).flatten(-2)
    scales = moderating_scale(median_size(sizes))
    return None if can_look and (scales == 1).all() else scales


def moderating_scale(sizes: Tensor) -> Tensor:
    """A power of two that brings each of the sizes near 1, or 1 if the size is moderate already."""
    bound = moderate_bound(sizes.dtype)
    return torch.where((sizes < bound) & (sizes > 1 / bound), 1, power_of_two(1 / sizes))


def moderate_bound(dtype: torch.dtype) -> float:
    """Sizes between this and its inverse need no scaling."""
    return torch.finfo(dtype).max ** 0.1


def scaled_verts(surface: Surface, scales: Tensor | None) -> Tensor:
    """The vertices, each times its item's scale."""
    return surface.verts if scales is None else surface.verts * surface.for_coordinates(scales)
