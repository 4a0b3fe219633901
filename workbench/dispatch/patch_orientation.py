"""Choosing the outside or the top of a patch of points, from the integrals of its normals.

By the divergence theorem, the normals of a closed surface add up to zero, and their outer products with the
positions add up to its volume times the identity. "z" here means the last coordinate, in any dimension.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# Openness is 0 for a closed surface, 0.5 for a hemisphere and 1 for a plane.
_CLOSED_OPENNESS = 0.1
_NEARLY_CLOSED_OPENNESS = 0.2
_TERRAIN_OPENNESS = 0.3
_SHEET_OPENNESS = 0.4
_MIN_CLOSED_ISOTROPY = 0.9  # A closed surface has 1, and a tube that is open at both ends 2/3.
_MIN_CLOSED_POINTS = 20  # Fewer points could pass for a closed surface by chance.
_MIN_UPWARD_FRACTION = 0.99  # Of a terrain's area as seen from above; the rest may overhang.
_MAX_AREA_RATIO = 10  # Between one point's area and the geometric mean in its patch.
_MIN_CURVED_CONVEXITY = 0.1
# Thresholds on the z of a sheet's unit mean normal.
_VERTICAL_Z = 0.02
_STEEP_Z = 0.3
_LEVEL_Z = 0.5


class PatchStats(NamedTuple):
    """Area-weighted means over each of M patches. They are NaN for a patch without area.

    Attributes:
        num_points: (M,) the number of points.
        normal: (M, D) the mean normal.
        openness: (M,) its length.
        convexity: (M,) how far the normals face away from the center: 1 on a sphere, and -1 inside out.
        isotropy: (M,) how equal the convexity is along all axes.
        mean_abs_z: (M,) the mean absolute z of the normals.
    """

    num_points: Tensor
    normal: Tensor
    openness: Tensor
    convexity: Tensor
    isotropy: Tensor
    mean_abs_z: Tensor


def patch_stats(points: Tensor, normals: Tensor, areas: Tensor, patch: Tensor, count: int) -> PatchStats:
    """The statistics of `count` patches, from points and normals (P, D), and areas and patch numbers (P,)."""

    def sum_by_patch(values: Tensor) -> Tensor:
        return values.new_zeros(count).index_add(0, patch, values)

    # Sparse outliers have large areas, and would outweigh the surface.
    log_sums = sum_by_patch(torch.where(areas > 0, areas, 1).log())
    geometric_mean = (log_sums / sum_by_patch((areas > 0).to(areas.dtype))).exp()
    areas = torch.fmin(areas, _MAX_AREA_RATIO * geometric_mean[patch])
    area_fractions = areas / sum_by_patch(areas)[patch]

    def mean_by_patch(values: Tensor) -> Tensor:
        weighted = area_fractions[:, None] * values
        rows = patch[:, None].expand_as(values)
        return values.new_zeros(count, values.shape[1]).scatter_add(0, rows, weighted)

    dims, centered = points.shape[1], points - mean_by_patch(points)[patch]
    normal, radius = mean_by_patch(normals), mean_by_patch(centered.square()).sum(1).sqrt()
    flux = torch.stack([mean_by_patch(normals * centered[:, axis, None]) for axis in range(dims)], 1)
    trace = flux.diagonal(0, 1, 2).sum(1)
    isotropy = trace.square() / (dims * flux.square().sum((1, 2)))
    num_points = sum_by_patch(torch.ones_like(patch))
    mean_abs_z = mean_by_patch(normals[:, -1:].abs())[:, 0]
    return PatchStats(num_points, normal, normal.norm(dim=1), trace / radius, isotropy, mean_abs_z)


def is_closed(stats: PatchStats) -> Tensor:
    """Mask (M,) of the patches that enclose an object, except perhaps where it touches another."""
    return (
        (stats.openness < _NEARLY_CLOSED_OPENNESS)
        & (stats.isotropy > _MIN_CLOSED_ISOTROPY)
        & (stats.num_points >= _MIN_CLOSED_POINTS)
    )


def choose_flips(stats: PatchStats) -> tuple[Tensor, Tensor]:
    """The mask (M,) of the patches to flip, and the direction (M, D) that each open sheet then faces.

    The direction is zero for a patch that has an outside.
    """
    openness, convexity, mean_z = stats.openness, stats.convexity.abs(), stats.normal[:, -1]
    unit_z = mean_z.abs() / openness
    is_terrain = (openness > _TERRAIN_OPENNESS) & (mean_z.abs() > _MIN_UPWARD_FRACTION * stats.mean_abs_z)
    wraps_around = (openness < _SHEET_OPENNESS) & (convexity > openness) & ~is_terrain
    is_curved_wall = (unit_z < _STEEP_Z) & (convexity > _MIN_CURVED_CONVEXITY)
    has_outside = (openness < _CLOSED_OPENNESS) | wraps_around | is_curved_wall
    tie_break = (stats.normal * tie_break_direction(stats.normal)).sum(1)
    upwardness = torch.where(unit_z > _VERTICAL_Z, mean_z, tie_break)
    flips = torch.where(has_outside, stats.convexity, upwardness) < 0

    up = torch.eye(stats.normal.shape[1], dtype=mean_z.dtype, device=mean_z.device)[-1]
    mean_normal = torch.where(flips[:, None], -stats.normal, stats.normal)
    sheet_direction = torch.where(unit_z[:, None] > _LEVEL_Z, up, mean_normal)
    return flips, torch.where((~has_outside & (openness > 0))[:, None], sheet_direction, 0)


def tie_break_direction(like: Tensor) -> Tensor:
    """A fixed direction (D,) with irrational ratios, to which no plane of a designed shape is parallel."""
    return torch.linspace(0, 1, like.shape[-1], dtype=like.dtype, device=like.device).exp()
