"""Meshes with known defects, and the report keys."""

import math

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
    "inverted_faces",
    "self_intersecting_faces",
    "boundary_edges",
    "nonmanifold_edges",
    "folded_edges",
]


def listed_defects(report):
    return {key: indices.tolist() for key, indices in report.items() if len(indices)}


def small_meshes():
    coordinate = st.sampled_from([0, 1, 2, 3, -1] * 4 + [300, math.nan, math.inf])
    corner = st.sampled_from([0, 1, 2, 3, 4, 5] * 5 + [-1, 7, 2**62, -(2**63)])
    return st.tuples(
        st.lists(st.tuples(*[coordinate] * 3), max_size=7), st.lists(st.tuples(*[corner] * 3), max_size=20)
    )


def corrupted_sphere(seed):
    """A sphere with faces removed, turned over and added, and with vertices glued together."""
    generator = torch.Generator().manual_seed(seed)
    ball = wb.examples.sphere(2)
    draws = torch.rand(len(ball.faces), generator=generator)
    faces = torch.where(draws[:, None] > 0.9, ball.faces.flip(1), ball.faces)[draws > 0.1]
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
    wedge = inverted_wedge()
    faces = torch.cat([faces, torch.tensor(extra), wedge.faces + len(verts)])
    verts = torch.cat([verts, wedge.verts])
    heat = torch.ones(len(verts)).index_fill(0, torch.tensor(n + 3), math.inf)
    return wb.Mesh(verts, faces, vertex_data={"id": torch.arange(len(verts)), "heat": heat})


def inverted_wedge():
    """A flat tetrahedron that is inside out, has folded edges, and pierces the unit sphere."""
    verts = [[-0.6, 0.2, 0.3], [-0.6, 0.5, 0.3], [-1.3, 0.3, 0.32], [-1.3, 0.3, 0.28]]
    return wb.Mesh(verts, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
