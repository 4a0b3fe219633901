"""Cutting non-manifold edges keeps closed bodies closed."""

import numpy as np
import pytest
import torch

import workbench as wb
from tests.diagnostics.solids import (
    box,
    flat_shaded,
    measures,
    voxels,
)


@pytest.mark.parametrize("walls", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_cut_keeps_closed_bodies_closed(seed, walls):
    mesh = voxels(np.random.default_rng(seed), walls=walls)
    before = measures(mesh)
    repaired = wb.repair(flat_shaded(mesh) if seed % 2 else mesh, fix="nonmanifold_edges")
    assert before.nonmanifold_edges == len(repaired.changes["nonmanifold_edges"]) > 0
    assert measures(repaired.mesh) == pytest.approx(before._replace(nonmanifold_edges=0))


def test_a_cut_takes_a_fin_off_a_closed_body_and_says_that_it_is_open():
    a, b, _ = box().faces[0].tolist()
    verts = torch.cat([box().verts, torch.tensor([[-1, -1, -1]])])
    repaired = wb.repair(
        (verts, torch.cat([torch.tensor([[a, b, 8]]), box().faces])), fix="nonmanifold_edges"
    )
    assert measures(wb.Mesh(repaired.mesh.verts, repaired.mesh.faces[1:])) == pytest.approx(measures(box()))
    assert repaired.opened == 1
    assert "1 more boundary edge" in str(repaired)
