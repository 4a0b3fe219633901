"""Areas, normals and cotangents of faces, with no absolute threshold."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checks import is_flat, unit_sides
from workbench.compat._arguments import check_tensor, translate_errors
from workbench.dispatch.indexing import scatter_sum
from workbench.mesh import Mesh, MeshBatch
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.numerics import cross, dot, normalize, safe_divisor
from workbench.ops.surface import Surface, unnormalized_normals, validate_mesh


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
        return masked(products / safe_divisor(twice_areas)[..., None], twice_areas != 0, 1)

    def have_area(self) -> Tensor:
        """(F,) the faces that are not degenerate, even if their area underflows."""
        return (self.normals != 0).any(-1)


def triangles_of(surface: Surface) -> Triangles:
    corners = surface.triangles()
    sides, scaled = corners.roll(-1, -2) - corners, unnormalized_normals(corners)
    normals = normalize(masked(scaled, ~is_flat(dot(scaled, scaled).detach(), corners), 1))
    return Triangles(corners, dot(cross(sides[..., 0, :], sides[..., 1, :]), normals) / 2, normals)


def sum_at_verts(surface: Surface, values: Tensor) -> Tensor:
    """(..., V) the sum of `values` (..., F) over the faces at each vertex."""
    return scatter_sum(values.repeat_interleave(3, -1), surface.faces.flatten(), surface.verts.shape[-2])


def reciprocal(values: Tensor) -> Tensor:
    """1 / values, and 0 for 0."""
    return torch.where(values == 0, 0, 1 / safe_divisor(values))


def as_single_mesh(function: str, verts: Any, faces: Any) -> Mesh:
    check_tensor(function, "verts", verts, "V", 3)
    check_tensor(function, "faces", faces, "F", 3)
    return Mesh(verts, faces)


def validated(function: str, mesh: Mesh | MeshBatch) -> tuple[NanGuard, Surface]:
    """Raise for non-finite vertices and bad indices. Return results through the guard's `finish`."""
    guard = NanGuard(function, "raise")
    with translate_errors(function, None):
        return guard, validate_mesh(guard, mesh)
