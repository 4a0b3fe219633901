"""How much the normals of faces that share an edge differ, with the gradient."""

import torch
from torch import Tensor

from workbench.checks import is_flat
from workbench.portable.vectors import cross, dot


def normal_consistency(
    verts: Tensor, corners: Tensor, side_edges: Tensor, num_edges: int
) -> tuple[Tensor, Tensor]:
    """Each face's share of the sum of 1 - cos over the pairs of faces at an edge, every pair taken twice.

    Over the pairs among m unit normals, that sum is m times their squared deviations from their mean. So no
    list of pairs is needed, which could be quadratic, and no digits are lost on a smooth surface. A face that
    `checks.is_flat` is left out. One with a NaN corner costs NaN.

    Args:
        verts: (..., V, 3), without infinities.
        corners: (3 F,) the faces' vertices.
        side_edges: (3 F,) the edge from each corner to the next, below `num_edges`. The sides that join a
            vertex to itself belong to flat faces, and may all be given one spare edge.

    Returns:
        (2, ..., F) each face's cost and its number of partners, and (..., V, 3) the gradient of the costs.
    """
    triangles = verts.index_select(-2, corners).unflatten(-2, (-1, 3))
    sides = triangles.roll(-1, -2) - triangles
    size = sides.abs().amax((-2, -1), keepdim=True)
    size = torch.where(size > 0, size, 1)
    sides = sides / size  # Or the square of a cross product could overflow or underflow.
    normals = cross(sides[..., :1, :], sides[..., 1:2, :])
    squared = dot(normals, normals)[..., None]
    usable = ~is_flat(squared[..., 0, 0], triangles)[..., None, None]
    length = torch.where(usable, squared, 1).sqrt()
    normals = torch.where(usable, normals / length, 0)

    entries = torch.cat([normals, usable.to(verts.dtype)], -1).expand(*sides.shape[:-1], 4).flatten(-3, -2)
    sums = verts.new_zeros((*verts.shape[:-2], num_edges, 4)).index_add_(-2, side_edges, entries)
    sums = torch.where(usable, sums.index_select(-2, side_edges).unflatten(-2, (-1, 3)), 0)
    face_counts = sums[..., 3:].clamp(min=1)
    deviations = normals - sums[..., :3] / face_counts
    costs = (face_counts * deviations * deviations).sum((-2, -1))

    # Deviations add up to zero at each edge, so the mean's own derivative drops out.
    grad_normals = (2 * face_counts * deviations).sum(-2, keepdim=True)
    grad_normals = (grad_normals - normals * dot(normals, grad_normals)[..., None]) / length / size
    grad_corners = cross(grad_normals, sides.roll(-1, -2)).flatten(-3, -2)
    gradient = verts.new_zeros(verts.shape).index_add_(-2, corners, grad_corners)
    return torch.stack([costs, (face_counts - 1).sum((-2, -1))]), gradient
