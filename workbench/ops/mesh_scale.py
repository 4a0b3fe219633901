"""Scaling each mesh by a power of two, so that high powers of its lengths neither overflow nor underflow.

The kernels take squares of areas and sixth powers of lengths in float64, which is enough for any float32
mesh.
"""

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.dispatch.scaling import floor_power_of_two, magnitudes, median_magnitude
from workbench.ops.surface import Surface, gather_corners

_NUM_SAMPLED_FACES = 9  # A mesh's size is the median over the corners of this many, which ignores outliers.


def mesh_scales(surface: Surface) -> Tensor | None:
    """For each item, a power of two that brings its coordinates near 1; None if all are known to be 1."""
    verts, count = surface.verts.detach(), len(surface.faces)
    bound = max_unscaled_size(verts.dtype)
    can_read = verts.is_cpu and is_concrete(verts)
    if verts.numel() == 0 or count == 0:
        return None
    if can_read and not surface.packed:  # The usual case, in a fraction of the operators.
        step = max(verts.shape[-2] // 64, 1)
        smallest, largest = verts[..., ::step, :].abs().amax(-1).aminmax()
        if 1 / bound < smallest.item() <= largest.item() < bound:
            return None
    offsets = surface.face_offsets()
    steps = torch.arange(_NUM_SAMPLED_FACES, device=offsets.device)
    sampled = offsets[:-1, None] + offsets.diff()[:, None] * steps // _NUM_SAMPLED_FACES
    sampled = sampled.clamp(max=count - 1)
    corner_idx = surface.faces[sampled if surface.packed else sampled[0]].clamp(0, verts.shape[-2] - 1)
    sizes = magnitudes(gather_corners(verts, corner_idx, surface.packed)).flatten(-2)
    scales = normalizing_scale(median_magnitude(sizes))
    return None if can_read and (scales == 1).all() else scales


def normalizing_scale(sizes: Tensor) -> Tensor:
    """A power of two that brings each of the sizes near 1, or 1 if the size is moderate already."""
    bound = max_unscaled_size(sizes.dtype)
    return torch.where((sizes < bound) & (sizes > 1 / bound), 1, floor_power_of_two(1 / sizes))


def max_unscaled_size(dtype: torch.dtype) -> float:
    """Sizes between this and its inverse need no scaling."""
    return torch.finfo(dtype).max ** 0.1


def scaled_verts(surface: Surface, scales: Tensor | None) -> Tensor:
    """The vertices, each times its item's scale."""
    return surface.verts if scales is None else surface.verts * surface.broadcast_to_coords(scales)
