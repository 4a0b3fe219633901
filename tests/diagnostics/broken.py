"""Broken meshes, and the report's definition in plain loops."""

import math
from collections import Counter

import torch
from hypothesis import strategies as st

import workbench as wb

KEYS = [
    "nonfinite_vertices",
    "far_vertices",
    "unreferenced_vertices",
    "duplicate_vertices",
    "nonmanifold_vertices",
    "nonfinite_data",
    "invalid_index_faces",
    "nonfinite_faces",
    "degenerate_faces",
    "sliver_faces",
    "duplicate_faces",
    "flipped_faces",
    "boundary_edges",
    "nonmanifold_edges",
]


def found(report):
    return {key: indices.tolist() for key, indices in report.items() if len(indices)}


def small_meshes():
    coordinate = st.sampled_from([0, 1, 2, 3, -1] * 4 + [300, math.nan, math.inf])
    corner = st.sampled_from([0, 1, 2, 3, 4, 5] * 5 + [-1, 7, 2**62, -(2**63)])
    return st.tuples(
        st.lists(st.tuples(*[coordinate] * 3), max_size=7), st.lists(st.tuples(*[corner] * 3), max_size=20)
    )


def mangled(seed):
    """A sphere with faces removed, turned over and added, and with vertices glued together."""
    generator = torch.Generator().manual_seed(seed)
    ball = wb.examples.sphere(2)
    luck = torch.rand(len(ball.faces), generator=generator)
    faces = torch.where(luck[:, None] > 0.9, ball.faces.flip(1), ball.faces)[luck > 0.1]
    extra = torch.randint(len(ball.verts), (6, 3), generator=generator)
    extra[:3, :2] = faces[:3, :2]
    faces = torch.cat([faces, extra, faces[-2:]])
    return wb.Mesh(ball.verts, torch.where(faces == 100, 20, faces))


def with_every_defect():
    ball = wb.examples.sphere(2)
    verts, faces, n = ball.verts.clone(), ball.faces.clone(), len(ball.verts)
    verts[0] = math.nan
    faces[200] = faces[200].flip(0)
    sliver = torch.tensor([[2, 0, 0], [3, 0, 0], [2.5, 0.002, 0]])
    verts = torch.cat([verts, sliver, torch.tensor([[0, 0, 1000]]), verts[5:6]])
    extra = [[n, n + 1, n + 2], [7, n, n + 1], [1, 2, n + 9], [3, 3, 4], faces[100].tolist()]
    data = {"id": torch.arange(n + 5), "heat": torch.ones(n + 5).index_fill(0, torch.tensor(n + 3), math.inf)}
    return wb.Mesh(verts, torch.cat([faces, torch.tensor(extra)]), vertex_data=data)


def by_loops(verts, faces):
    """All keys but far vertices and flipped faces. The arithmetic is exact for integer coordinates."""
    bad = [i for i, vertex in enumerate(verts) if not all(map(math.isfinite, vertex))]
    expected = {key: [] for key in KEYS if key not in ("far_vertices", "flipped_faces")}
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
    for vertex in range(len(verts)):
        fans = []
        for rim in (set(face) - {vertex} for face in proper if vertex in face):
            fans = [fan for fan in fans if not fan & rim] + [rim.union(*(fan for fan in fans if fan & rim))]
        if len(fans) > 1:
            expected["nonmanifold_vertices"].append(vertex)
    return expected
