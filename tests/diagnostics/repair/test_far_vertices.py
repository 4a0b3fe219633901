"""Removing far vertices leaves no hole."""

import pytest
import torch

import workbench as wb
from tests.diagnostics.repair.helpers import action_counts
from tests.diagnostics.solids import (
    box,
    flat_shaded,
    measures,
    side_by_side,
)


class TestFarVertices:
    @pytest.fixture(params=[1, 4], ids=["spike", "patch"])
    def spiked(self, request):
        ball = wb.examples.sphere(2)
        ring = ball.faces[(ball.faces == 20).any(1)].flatten()
        far = torch.tensor([*dict.fromkeys([20, *ring.tolist()])][: request.param])
        return ball.with_verts(ball.verts.index_put((far,), ball.verts[far] * 1e8)), far.sort().values

    @pytest.mark.parametrize("flat", [False, True])
    def test_they_are_collapsed_and_leave_no_hole(self, spiked, flat):
        mesh = flat_shaded(spiked[0]) if flat else spiked[0]
        repaired = wb.repair(mesh, fix="far_vertices")
        assert torch.equal(repaired.actions["far_vertices"]["collapsed"], wb.diagnose(mesh)["far_vertices"])
        assert measures(repaired.mesh) == pytest.approx(measures(wb.examples.sphere(2)), rel=0.01)

    def test_their_faces_are_not_taken_for_thin_ones(self, spiked):
        repaired = wb.repair(spiked[0], fix=["degenerate_faces", "sliver_faces"])
        assert not repaired.changes
        assert len(repaired.remaining["degenerate_faces"])

    def test_a_far_body_is_dropped(self):
        repaired = wb.repair(side_by_side(wb.examples.sphere(2), box((1e4, 0, 0))), fix="far_vertices")
        assert action_counts(repaired) == {"far_vertices": {"dropped": 8}}

    @pytest.mark.parametrize("shading", [lambda mesh: mesh, flat_shaded], ids=["smooth", "flat"])
    def test_a_ground_plane_stays(self, shading):
        corners = [[-90.0, -90, -1], [110, -90, -1], [110, 90, -1], [-90, 90, -1]]
        scene = shading(side_by_side(wb.examples.sphere(2), wb.Mesh(corners, [[0, 1, 2], [0, 2, 3]])))
        repaired = wb.repair(scene, fix="far_vertices")
        assert torch.equal(repaired.mesh.verts[repaired.mesh.faces], scene.verts[scene.faces])
        assert repaired.mesh.verts[repaired.remaining["far_vertices"]].unique(dim=0).tolist() == sorted(
            corners
        )
