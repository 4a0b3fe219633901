"""Telling a cavity, whose faces rightly point inward, from a solid that merely sits among others."""

import math

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import indices

# So many points of a part are tested, since a part that only dips into another is no cavity.
_PROBES = 4
_INSIDE = 0.75  # The winding number of a closed surface is 1 inside it, and 1/2 on it.
_MOST_WORK = 2e7  # Parts tested, times faces.


def may_be_cavities(corners: Tensor, parts: Tensor, items: Tensor, asked: Tensor) -> Tensor:
    """Mask (N,) of the `asked` parts that lie inside an odd number of others, or are too many to test.

    Args:
        corners: (F, 3, 3) triangles, wound consistently within each part.
        parts: (F,) the part of each.
        items: (N,) the batch item of each part.
    """
    rows, shape = parts[:, None].expand(-1, 3), (len(items), 3)
    lows = corners.new_full(shape, torch.inf).scatter_reduce_(0, rows, corners.amin(1), "amin")
    highs = corners.new_full(shape, -torch.inf).scatter_reduce_(0, rows, corners.amax(1), "amax")
    cavities = asked & _within_others(lows, highs, items)
    suspects = indices(cavities)
    suspects = suspects[(highs - lows)[suspects].sum(1).argsort(descending=True, stable=True)]
    for part in suspects[: math.ceil(_MOST_WORK / len(parts))].tolist():
        own = indices(parts == part)
        probes = corners[own[torch.arange(_PROBES) * len(own) // _PROBES]].mean(1)
        hosts = (items == items[part]) & (lows < lows[part]).all(1) & (highs > highs[part]).all(1)
        around = indices(hosts[parts])
        walls, owners = corners[around], parts[around]
        depths = ((_winding_numbers(walls - probe, owners).abs() > _INSIDE).sum() for probe in probes)
        cavities[part] = all(depth % 2 for depth in depths)
    return cavities


def _within_others(lows: Tensor, highs: Tensor, items: Tensor) -> Tensor:
    """Mask (N,) of the boxes (N, 3) that lie, along each axis, strictly within some other of their item."""
    within = torch.ones_like(items, dtype=torch.bool)
    for bounds in torch.stack([lows.T, highs.T], 1):
        # Ranks, with each item's beyond the last one's, let one sweep serve them all.
        low, high = bounds.unique(return_inverse=True)[1] + items * bounds.numel()
        low_in_order, order = low.sort()
        reach = torch.cat([high.new_full((1,), -1), high[order].cummax(0).values])
        within &= reach[torch.searchsorted(low_in_order, low)] > high
    return within


def _winding_numbers(corners: Tensor, parts: Tensor) -> Tensor:
    """How often each part winds around the origin, from its faces' solid angles."""
    a, b, c = (corners / corners.norm(dim=2, keepdim=True)).unbind(1)
    half_angles = (a * torch.linalg.cross(b, c)).sum(1).atan2(1 + (a * b + b * c + c * a).sum(1))
    return parts.bincount(half_angles) / math.tau
