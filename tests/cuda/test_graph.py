"""Edges and adjacency on the device are exactly those of `portable/`."""

import pytest
import torch

import workbench as wb
from tests.cuda.support import assert_matches_portable
from workbench.portable import graph as portable

graph = pytest.importorskip("workbench.cuda.graph")

LAST = 2**31 - 2  # The highest vertex that a graph may have.
FACES = {
    "a sphere": lambda: (wb.examples.sphere(2).faces, 162),
    "repeats and bad indices": lambda: (torch.randint(-2, 14, (256, 3)), 12),
    "not contiguous": lambda: (torch.randint(40, (3, 90)).T, 40),
    "the highest vertices": lambda: (torch.tensor([[LAST, 0, LAST - 1], [LAST, 5, LAST + 1]]), LAST + 1),
    "indices beyond 32 bits": lambda: (torch.tensor([[0, 1, 2**32 + 2], [1, 2, 3 - 2**32], [3, 1, 0]]), 4),
    "no edge": lambda: (torch.tensor([[1, 1, 1]]), 3),
    "no face": lambda: (torch.empty(0, 3, dtype=torch.int64), 3),
    "no vertex": lambda: (torch.tensor([[0, 1, 2]]), 0),
}


@pytest.mark.parametrize("make", FACES.values(), ids=FACES)
def test_edges_and_the_sides_along_them(make):
    faces, num_verts = make()
    edges = assert_matches_portable(graph.mesh_edges, portable.mesh_edges, faces, num_verts)
    assert_matches_portable(graph.face_edges, portable.face_edges, faces, edges, num_verts)


@pytest.mark.parametrize(
    ("items", "count", "num_verts"),
    [(1, 128, 9), (3, 300, 40), (2, 5, 700), (1, 9, 256), (2, 0, 4), (1, 0, 0)],
)
def test_adjacency_with_loops_repeats_and_lone_vertices(items, count, num_verts):
    edges = torch.randint(max(num_verts, 1), (items, count, 2))
    edges[:, ::4, 1] = edges[:, ::4, 0]
    assert_matches_portable(graph.adjacency, portable.adjacency, edges, num_verts)


def test_adjacency_of_edges_that_a_batch_shares():
    edges = torch.randint(20, (2, 70)).T.expand(2, -1, -1)
    assert_matches_portable(graph.adjacency, portable.adjacency, edges, 20)
