"""Areas, normals and cotangents of faces, with no absolute threshold."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checks import is_flat, unit_sides
from workbench.compat._arguments import check_tensor, speaking_as
from workbench.dispatch.rows import sum_into
from workbench.mesh import Mesh, MeshBatch
from workbench.ops.guard import Screen, keep
from workbench.ops.numerics import cross, dot, nonzero, unit
from workbench.ops.surface import Surface, area_normals, screen_mesh


class Triangles(NamedTuple):
    """A degenerate face has area 0 and a normal of 0, and neither has a gradient.

    Attributes:
        corners: (F, 3, 3).
        areas: (F,).
        normals: (F, 3) of length 1, by the right-hand rule.
    """

    corners: Tensor
    areas: Tensor
    normals: Tensor

    def cotangents(self) -> Tensor:
        """(F, 3) of the angle opposite each side; 0 in a face without area."""
        sides = unit_sides(self.corners)
        products = -dot(sides.roll(-1, -2), sides.roll(1, -2))
        twice_areas = dot(cross(sides[..., 0, :], sides[..., 1, :]), self.normals)
        return keep(products / nonzero(twice_areas)[..., None], twice_areas != 0, 1)

    def have_area(self) -> Tensor:
        """(F,) the faces that are not degenerate, even if their area underflows."""
        return (self.normals != 0).any(-1)


def triangles_of(surface: Surface) -> Triangles:
    corners = surface.triangles()
    sides, scaled = corners.roll(-1, -2) - corners, area_normals(corners)
    normals = unit(keep(scaled, ~is_flat(dot(scaled, scaled).detach(), corners), 1))
    return Triangles(corners, dot(cross(sides[..., 0, :], sides[..., 1, :]), normals) / 2, normals)


def sum_at_verts(surface: Surface, values: Tensor) -> Tensor:
    """(..., V) the sum of `values` (..., F) over the faces at each vertex."""
    return sum_into(values.repeat_interleave(3, -1), surface.faces.flatten(), surface.verts.shape[-2])


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 for 0."""
    return torch.where(values == 0, 0, 1 / nonzero(values))


def as_single(function: str, verts: Any, faces: Any) -> Mesh:
    check_tensor(function, "verts", verts, "V", 3)
    check_tensor(function, "faces", faces, "F", 3)
    return Mesh(verts, faces)


def screened(function: str, mesh: Mesh | MeshBatch) -> tuple[Screen, Surface]:
    """Refuse non-finite vertices and bad indices. Results must leave through the screen's `finish`."""
    screen = Screen(function, "raise")
    with speaking_as(function, None):
        return screen, screen_mesh(screen, mesh)
