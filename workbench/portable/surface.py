"""Faces drawn in proportion to their area."""

import torch
from torch import Tensor

from workbench.checks import flatness_tolerance, widest_float
from workbench.portable.vectors import TILE, cross, dot, has_area


def pick_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, draws: Tensor) -> Tensor:
    """The face at each of `draws` along a mesh's cumulative area, or -1 in a mesh without area.

    Areas become integer weights, 2^(62 - bits of F) for a mesh's largest face. Their sums are then exact:
    the same on every device, and unmoved by the size of the other meshes in the batch.

    Args:
        verts: (N, V, 3).
        faces: (F, 3), the faces of S meshes end to end.
        valid: (N, F) the faces to consider; None for all.
        offsets: (S + 1,) where each mesh's faces start.
        draws: (N, S, n) in [0, 1).

    Returns:
        (N, S, n), counted from the mesh's own first face.
    """
    batch, meshes, count, wide = len(verts), len(offsets) - 1, len(faces), widest_float(verts.device)
    areas = torch.cat([_areas(verts, part) for part in faces.split(max(TILE // 8 // batch, 1))], 1)
    if valid is not None:
        areas.masked_fill_(~valid, 0)
    rows = torch.arange(count, device=faces.device)
    item_ids = (torch.searchsorted(offsets, rows, right=True) - 1).expand(batch, -1)
    largest = areas.new_zeros(batch, meshes).scatter_reduce(1, item_ids, areas, "amax").gather(1, item_ids)
    usable = (largest > 0) & largest.isfinite()
    weights = torch.where(usable, areas / largest * 2.0 ** (62 - count.bit_length()), 0).long()
    totals = torch.nn.functional.pad(weights.cumsum(1), (1, 0))
    before, total = totals[:, offsets[:-1], None], totals[:, offsets].diff()[..., None]
    targets = before + torch.minimum((draws.to(wide) * total.to(wide)).long(), total - 1)
    picked = torch.searchsorted(totals, targets.reshape(batch, -1).contiguous(), right=True).view(draws.shape)
    return torch.where(total > 0, picked - 1 - offsets[:-1, None], -1)


def _areas(verts: Tensor, faces: Tensor) -> Tensor:
    a, b, c = verts[:, faces].to(widest_float(verts.device)).unbind(2)
    normal = cross(b - a, c - a)
    squared = dot(normal, normal)
    return torch.where(has_area(squared, b - a, c - a, flatness_tolerance(verts.dtype)), squared.sqrt(), 0)
