"""The closest point on a mesh by brute force, a tile at a time."""

import torch
from torch import Tensor

from workbench.checks import flatness_tolerance, widest_float
from workbench.portable.face_tiles import face_tiles
from workbench.portable.vectors import cross, dot, has_area

_THIN_RATIO = 2.0**-6  # The ratio of height to length below which it matters where a face is measured from.
_MIN_SINE = 2.0**-27  # Of the widest angle. Below it, the sides are truer than the rounded plane.
# Rounding can put a face nearer than its own box. It counts as at least this share of the box's distance, so
# that a search which skips boxes finds the same face.
_BOX_DISTANCE_FACTOR = 1 - 1e-12


def closest_faces(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """The face nearest to each query, ties to the lower index, and the part of it that is nearest.

    Args:
        query: (N, S, Q, 3). A query at +inf gets no face, and costs no search.
        verts: (N, V, 3).
        faces: (F, 3), the faces of S meshes end to end.
        valid: (N, F) the faces to consider; None for all.
        offsets: (S + 1,) where each mesh's faces start.

    Returns:
        Faces (N, S, Q), counted from the mesh's own first, or -1 where it has none. Regions (N, S, Q):
        i for corner i, 3 + i for the side from corner i to the next, and 6 + i for the inside, which is
        best measured from corner i.
    """
    rows = query.reshape(-1, 3).to(widest_float(query.device))
    face = torch.full((len(rows),), -1, device=query.device)
    region, best = torch.zeros_like(face), rows.new_full(face.shape, torch.inf)
    for tile, column, corners, allowed in face_tiles(query, verts, faces, valid, offsets):
        dists, regions = distances_to_triangles(
            rows[tile, None], corners.to(rows), max(flatness_tolerance(verts.dtype), _MIN_SINE)
        )
        nearest, nearest_column = dists.masked_fill(~allowed, torch.inf).min(1)
        better = nearest < best[tile]
        best[tile] = torch.where(better, nearest, best[tile])
        face[tile] = torch.where(better, nearest_column + column, face[tile])
        region[tile] = torch.where(better, regions.gather(1, nearest_column[:, None])[:, 0], region[tile])
    return face.view(query.shape[:-1]), region.view(query.shape[:-1])


def distances_to_triangles(p: Tensor, corners: Tensor, tolerance: float = _MIN_SINE) -> tuple[Tensor, Tensor]:
    """The squared distances from points (..., 3) to triangles (..., 3, 3), and the nearest regions."""
    a, b, c = corners.unbind(-2)
    best, region = _distances_to_sides(p, a, b, 0)
    for side, start, end in ((1, b, c), (2, c, a)):
        distance, part = _distances_to_sides(p, start, end, side)
        best, region = torch.minimum(distance, best), torch.where(distance < best, part, region)
    base = _base_corners(a, b, c)
    rotated = (base[..., None] + torch.arange(3, device=p.device)) % 3
    a, b, c = corners.take_along_dim(rotated[..., None], -2).unbind(-2)
    ab, ac, ap = b - a, c - a, p - a
    normal = cross(ab, ac)
    squared, height = dot(normal, normal), dot(ap, normal)
    at_b, at_c = dot(cross(ap, ac), normal), dot(cross(ab, ap), normal)
    has_plane = squared > tolerance * tolerance * dot(ab, ab) * dot(ac, ac)
    inside = has_plane & (at_b > 0) & (at_c > 0) & (at_b + at_c < squared)
    distance = torch.where(inside, height * height / squared, best)
    gaps = torch.maximum(corners.amin(-2) - p, p - corners.amax(-2)).clamp(min=0)
    distance = torch.maximum(distance, dot(gaps, gaps) * _BOX_DISTANCE_FACTOR)
    return distance, torch.where(inside, 6 + base, region)


def _base_corners(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """0, or a thin face's widest corner: a needle's two long sides would cancel in their cross product."""
    ab, ac, bc = b - a, c - a, c - b
    normal, to_b, to_c = cross(ab, ac), dot(ab, ab), dot(ac, ac)
    stays = has_area(dot(normal, normal), ab, ac, _THIN_RATIO) | (torch.maximum(to_b, to_c) <= dot(bc, bc))
    return torch.where(stays, 0, torch.where(to_c >= to_b, 1, 2))


def _distances_to_sides(p: Tensor, a: Tensor, b: Tensor, side: int) -> tuple[Tensor, Tensor]:
    # From the lexicographically lower end, so that both faces at an edge round alike.
    above, level = a > b, a == b
    swap = above[..., 0] | level[..., 0] & (above[..., 1] | level[..., 1] & above[..., 2])
    a, b = torch.where(swap[..., None], b, a), torch.where(swap[..., None], a, b)
    at_a, at_b = torch.where(swap, (side + 1) % 3, side), torch.where(swap, side, (side + 1) % 3)
    ab, ap, bp = b - a, p - a, p - b
    along, length, across = dot(ap, ab), dot(ab, ab), cross(ap, ab)
    before, after = along <= 0, along >= length
    distance = torch.where(before, dot(ap, ap), torch.where(after, dot(bp, bp), dot(across, across) / length))
    return distance, torch.where(before, at_a, torch.where(after, at_b, 3 + side))
