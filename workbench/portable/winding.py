"""Whether points are inside a mesh, by winding numbers summed over all its faces, a tile at a time."""

import math

from torch import Tensor

from workbench.checks import widest_float
from workbench.portable.face_tiles import face_tiles
from workbench.portable.vectors import cross, dot


def is_inside(query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """Mask (N, S, Q) of the queries whose winding number is above 1/2 or below -1/2.

    That is the solid angle which the faces fill as seen from the query, over 4 pi. Within 0.01 of those
    limits, another backend may decide either way. The arguments are those of `closest_faces`, and a query
    at +inf is outside.
    """
    rows = query.reshape(-1, 3).to(widest_float(query.device))
    total = rows.new_zeros(len(rows))
    for tile, _, corners, allowed in face_tiles(query, verts, faces, valid, offsets):
        total[tile] += _solid_angles(rows[tile, None], corners.to(rows)).masked_fill(~allowed, 0).sum(1)
    return ((total.abs() > 2 * math.pi) & (rows[:, 0] < math.inf)).view(query.shape[:-1])


def _solid_angles(points: Tensor, corners: Tensor) -> Tensor:
    """Of triangles (..., 3, 3) from points (..., 3), positive from behind (Van Oosterom and Strackee)."""
    first, second, third = corners.unbind(-2)
    a, b, c = first - points, second - points, third - points
    to_a, to_b, to_c = dot(a, a).sqrt(), dot(b, b).sqrt(), dot(c, c).sqrt()
    volume = dot(a, cross(second - first, third - first))
    return 2 * volume.atan2(to_a * to_b * to_c + dot(a, b) * to_c + dot(b, c) * to_a + dot(c, a) * to_b)
