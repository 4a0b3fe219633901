"""The definitions of the report keys in plain Python loops, as an independent answer."""

import math
from collections import Counter

import numpy as np

from tests.diagnostics.defective_meshes import KEYS

_HARDER_KEYS = "far_vertices", "flipped_faces", "inverted_faces", "self_intersecting_faces"


def naive_defects(verts, faces):
    """All keys but the `_HARDER_KEYS`. The arithmetic is exact for integer coordinates."""
    bad = [i for i, vertex in enumerate(verts) if not all(map(math.isfinite, vertex))]
    expected = {key: [] for key in KEYS if key not in _HARDER_KEYS}
    expected["nonfinite_vertices"] = bad
    named = {corner for face in faces for corner in face}
    expected["unreferenced_vertices"] = [i for i in range(len(verts)) if faces and i not in named]
    expected["duplicate_vertices"] = [i for i, v in enumerate(verts) if i not in bad and v in verts[:i]]
    proper, seen = [], set()
    for i, face in enumerate(faces):
        if not all(0 <= corner < len(verts) for corner in face):
            expected["invalid_index_faces"].append(i)
            continue
        if tuple(sorted(face)) in seen:
            expected["duplicate_faces"].append(i)
        seen.add(tuple(sorted(face)))
        if len(set(face)) == 3:
            proper.append(face)
        if set(face) & set(bad):
            expected["nonfinite_faces"].append(i)
            continue
        sides = [[verts[face[j]][axis] - verts[face[j - 1]][axis] for axis in range(3)] for j in range(3)]
        u, v, _ = sides
        cross = sum((u[axis] * v[axis - 1] - u[axis - 1] * v[axis]) ** 2 for axis in range(3))
        if cross == 0:
            expected["degenerate_faces"].append(i)
        elif 100**2 * cross <= max(sum(x * x for x in side) for side in sides) ** 2:
            expected["sliver_faces"].append(i)

    uses = Counter(tuple(sorted((face[j - 1], face[j]))) for face in proper for j in range(3))
    expected["boundary_edges"] = sorted(list(edge) for edge, count in uses.items() if count == 1)
    expected["nonmanifold_edges"] = sorted(list(edge) for edge, count in uses.items() if count > 2)
    distinct = {frozenset(face) for face in proper}
    for edge in sorted(uses):
        tips = [min(face - set(edge)) for face in distinct if face > set(edge)]
        if (
            len(tips) == 2
            and not set(bad) & {*edge, *tips}
            and _is_folded(*(verts[i] for i in (*edge, *tips)))
        ):
            expected["folded_edges"].append(list(edge))
    for vertex in range(len(verts)):
        fans = []
        for rim in (set(face) - {vertex} for face in proper if vertex in face):
            fans = [fan for fan in fans if not fan & rim] + [rim.union(*(fan for fan in fans if fan & rim))]
        if len(fans) > 1:
            expected["nonmanifold_vertices"].append(vertex)
    return expected


def _is_folded(tail, *others):
    """Whether two points, seen along the edge from `tail` to a third, are within 20 degrees of each other."""
    along, *tips = np.subtract(others, tail, dtype=float)
    a, b = (tip * (along @ along) - along * (along @ tip) for tip in tips)
    return a @ b > math.cos(math.radians(20)) * np.linalg.norm(a) * np.linalg.norm(b)
