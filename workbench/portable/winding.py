"""Whether points are inside a mesh, by winding numbers summed over all its faces, a tile at a time."""

import math

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.portable.vectors import TILE, cross, dot, tile_multiplier


def is_inside(query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """Mask (N, S, Q) of the queries whose winding number is above 1/2 or below -1/2.

    That is the solid angle which the faces fill as seen from the query, over 4 pi. Within 0.01 of those
    limits, another backend may decide either way. The arguments are those of `closest_faces`, and a query
    at +inf is outside.
    """
    batch, meshes, queries, _ = query.shape
    wide, device = widest_float(query.device), query.device
    rows, counts = query.reshape(-1, 3).to(wide), offsets.diff()
    longest = len(faces) if meshes == 1 else int(counts.max())
    total, width = rows.new_zeros(len(rows)), min(longest, TILE // 16)
    height = TILE * tile_multiplier(device) // 16 // width
    for row in range(0, len(rows), height):
        tile = slice(row, row + height)
        item = torch.arange(row, min(row + height, len(rows)), device=device)[:, None] // queries
        for column in range(0, longest, width):
            local = torch.arange(column, column + width, device=device)
            allowed = local < counts[item % meshes]
            packed = (offsets[item % meshes] + local) * allowed
            if valid is not None:
                allowed &= valid[item // meshes, packed]
            corners = verts[item[..., None] // meshes, faces[packed]].to(wide)
            total[tile] += _solid_angles(rows[tile, None], corners).masked_fill(~allowed, 0).sum(1)
    return ((total.abs() > 2 * math.pi) & (rows[:, 0] < math.inf)).view(batch, meshes, queries)


def _solid_angles(points: Tensor, corners: Tensor) -> Tensor:
    """Of triangles (..., 3, 3) from points (..., 3), positive from behind (Van Oosterom and Strackee)."""
    first, second, third = corners.unbind(-2)
    a, b, c = first - points, second - points, third - points
    to_a, to_b, to_c = dot(a, a).sqrt(), dot(b, b).sqrt(), dot(c, c).sqrt()
    volume = dot(a, cross(second - first, third - first))
    return 2 * volume.atan2(to_a * to_b * to_c + dot(a, b) * to_c + dot(b, c) * to_a + dot(c, a) * to_b)
