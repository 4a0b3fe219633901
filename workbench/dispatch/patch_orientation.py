"""Which side of a patch is its outside or its top, from the integrals of its normals.

By the divergence theorem, the normals of a closed surface add up to zero, and their outer products with the
positions add up to its volume times the identity.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# Of the openness, which is 0 for a closed surface, 0.5 for a hemisphere and 1 for a plane.
_CLOSED, _NEARLY_CLOSED, _TERRAIN, _SHEET = 0.1, 0.2, 0.3, 0.4
_ISOTROPIC = 0.9  # A closed surface has 1, and a tube that is open at both ends 2/3.
_FEWEST_CLOSED = 20  # Fewer points could pass for a closed surface by chance.
_NO_OVERHANG = 0.99  # The share of a terrain's area, seen from above, that faces up and not down.
_SPARSEST = 10  # The most area that one point stands for, over its patch's geometric mean.
_CURVED = 0.1  # Of the bulge.
# Of the last coordinate of a sheet's unit mean normal.
_VERTICAL, _STEEP, _LEVEL = 0.02, 0.3, 0.5


class Shapes(NamedTuple):
    """Means over the area of each of M patches. They are NaN for a patch that has none.

    Attributes:
        size: (M,) the number of points.
        normal: (M, D) the mean normal.
        openness: (M,) its length.
        bulge: (M,) how far the normals face away from the center: 1 on a sphere, and -1 inside out.
        isotropy: (M,) how equal that is along all axes.
        levelness: (M,) the mean size of the normals' last coordinate.
    """

    size: Tensor
    normal: Tensor
    openness: Tensor
    bulge: Tensor
    isotropy: Tensor
    levelness: Tensor


def measure(points: Tensor, normals: Tensor, areas: Tensor, patch: Tensor, count: int) -> Shapes:
    """The shapes of `count` patches, from the points (P, D) and the `patch` (P,) of each."""

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(count).index_add(0, patch, values)

    # A haze of outliers is sparse, and would outweigh the surface.
    usual = (total(torch.where(areas > 0, areas, 1).log()) / total((areas > 0).to(areas.dtype))).exp()
    areas = torch.fmin(areas, _SPARSEST * usual[patch])
    shares = areas / total(areas)[patch]

    def mean(values: Tensor) -> Tensor:
        weighted = shares[:, None] * values
        return values.new_zeros(count, values.shape[1]).scatter_add(
            0, patch[:, None].expand_as(values), weighted
        )

    dims, offsets = points.shape[1], points - mean(points)[patch]
    normal, radius = mean(normals), mean(offsets.square()).sum(1).sqrt()
    flux = torch.stack([mean(normals * offsets[:, axis, None]) for axis in range(dims)], 1)
    trace = flux.diagonal(0, 1, 2).sum(1)
    isotropy = trace.square() / (dims * flux.square().sum((1, 2)))
    size = total(torch.ones_like(patch))
    levelness = mean(normals[:, -1:].abs())[:, 0]
    return Shapes(size, normal, normal.norm(dim=1), trace / radius, isotropy, levelness)


def is_closed(shapes: Shapes) -> Tensor:
    """Which patches (M,) are an object's surface, but for where it may touch another."""
    return (
        (shapes.openness < _NEARLY_CLOSED) & (shapes.isotropy > _ISOTROPIC) & (shapes.size >= _FEWEST_CLOSED)
    )


def choose_sides(shapes: Shapes) -> tuple[Tensor, Tensor]:
    """Which patches (M,) must be flipped, and where the sheets then face (M, D): zero for all others."""
    openness, bulge, rise = shapes.openness, shapes.bulge.abs(), shapes.normal[:, -1]
    slope = rise.abs() / openness
    is_terrain = (openness > _TERRAIN) & (rise.abs() > _NO_OVERHANG * shapes.levelness)
    wraps_around = (openness < _SHEET) & (bulge > openness) & ~is_terrain
    is_curved_wall = (slope < _STEEP) & (bulge > _CURVED)
    has_outside = (openness < _CLOSED) | wraps_around | is_curved_wall
    top = torch.where(slope > _VERTICAL, rise, (shapes.normal * oblique(shapes.normal)).sum(1))
    flips = torch.where(has_outside, shapes.bulge, top) < 0

    up = torch.eye(shapes.normal.shape[1], dtype=rise.dtype, device=rise.device)[-1]
    mean = torch.where(flips[:, None], -shapes.normal, shapes.normal)
    facing = torch.where(slope[:, None] > _LEVEL, up, mean)
    return flips, torch.where((~has_outside & (openness > 0))[:, None], facing, 0)


def oblique(like: Tensor) -> Tensor:
    """A direction (D,) that breaks ties, since no plane that people make is parallel to it."""
    return torch.linspace(0, 1, like.shape[-1], dtype=like.dtype, device=like.device).exp()
