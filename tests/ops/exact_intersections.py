"""Self-intersections by another method: one triangle is clipped by the other, in rational arithmetic."""

from fractions import Fraction
from itertools import combinations

import numpy as np


def _normal(triangle):
    return np.cross(triangle[1] - triangle[0], triangle[2] - triangle[0])


def _clip(polygon, origin, normal):
    """The part of a convex polygon that is on or in front of a plane."""
    heights = [(point - origin) @ normal for point in polygon]
    kept = []
    for i, (point, height) in enumerate(zip(polygon, heights, strict=True)):
        if height * heights[i - 1] < 0:
            kept.append(point + (polygon[i - 1] - point) * (height / (height - heights[i - 1])))
        if height >= 0:
            kept.append(point)
    return kept


def intersect(p, q):
    """Whether triangles (3, 3) of fractions have more in common than one corner or one edge."""
    normal = _normal(p)
    if not any(normal) or not any(_normal(q)):
        return False
    common = _clip(_clip(list(q), p[0], normal), p[0], -normal)
    for i in range(3):
        common = _clip(common, p[i], np.cross(normal, p[i] - p[i - 1]))
    shared = [corner for corner in p if any(all(corner == other) for other in q)]
    if len(shared) == 2:
        return any(any(np.cross(point - shared[0], shared[1] - shared[0])) for point in common)
    if len(shared) == 1:
        return any(any(point != shared[0]) for point in common)
    return len(common) > 0


def exact_pairs(verts, faces):
    """The sorted list of all the pairs of faces that intersect."""
    corners = np.asarray(verts, np.float64)[np.asarray(faces)]
    triangles, low, high = np.vectorize(Fraction, [object])(corners), corners.min(1), corners.max(1)
    is_near = (low[:, None] <= high).all(-1)
    pairs = (pair for pair in combinations(range(len(faces)), 2) if is_near[pair] and is_near[pair[::-1]])
    return [[i, j] for i, j in pairs if intersect(triangles[i], triangles[j])]
