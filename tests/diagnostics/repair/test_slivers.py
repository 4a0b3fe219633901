"""Slivers and degenerate faces are removed only where that preserves the shape."""

import pytest
import torch

import workbench as wb
from tests.diagnostics.repair.helpers import action_counts, assert_no_worse
from tests.diagnostics.solids import (
    box,
    flat_shaded,
    measures,
    side_by_side,
    with_cap,
    with_needles,
)


@pytest.mark.parametrize("shading", [lambda mesh: mesh, flat_shaded], ids=["smooth", "flat"])
class TestThinFaces:
    @pytest.mark.parametrize(
        ("damage", "done"),
        [
            (lambda mesh: with_cap(mesh, 3), {"flipped": 1}),
            (lambda mesh: with_cap(with_cap(mesh, 3), 3), {"flipped": 2}),
            (lambda mesh: with_needles(mesh, 3), {"collapsed": 2}),
        ],
    )
    def test_a_closed_mesh_loses_its_degenerate_faces_and_nothing_else(self, shading, damage, done):
        repaired = wb.repair(shading(damage(box())))
        assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 6, 1))
        count = sum(done.values())
        assert len(repaired.changes["degenerate_faces"]) == count
        assert not repaired.remaining
        if len(repaired.mesh.verts) < 12:
            assert action_counts(repaired) == {"degenerate_faces": done}

    def test_collinear_faces_on_both_sides_of_an_edge_go(self, shading):
        mesh = with_cap(box(), 0, 0.25)
        a, b = box().faces[0, :2].tolist()
        faces = mesh.faces.clone()
        other = next(i for i in range(1, 12) if {a, b} <= {*faces[i].tolist()})
        faces[other] = faces[other].roll(-faces[other].tolist().index(b))
        repaired = wb.repair(shading(with_cap(wb.Mesh(mesh.verts, faces), other, 0.25)))
        assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 6, 1))

    def test_slivers_on_a_curved_surface_go(self, shading):
        ball = wb.examples.sphere(2)
        mesh = with_needles(with_cap(ball, 10, height=0.002), 200, 0.002)
        repaired = assert_no_worse(shading(mesh), ["sliver_faces"], rel=1e-5)
        assert action_counts(repaired) == {"sliver_faces": {"collapsed": 2, "flipped": 1}}
        assert measures(repaired.mesh)[:4] == (0, 0, 0, 0)

    @pytest.mark.parametrize("size", [(1, 1, 0.005), (1, 0.005, 0.005)], ids=["plate", "pin"])
    def test_the_slivers_that_make_a_thin_body_are_left(self, shading, size):
        repaired = wb.repair(shading(box(size=size)), fix="sliver_faces")
        assert (repaired.changes, len(repaired.remaining["sliver_faces"])) == ({}, 8)
        assert str(repaired).startswith("Nothing could be repaired safely")

    def test_a_narrow_ribbon_is_not_eaten(self, shading):
        verts = torch.tensor([[x, y, 0] for x in range(9) for y in (0, 0.005)])
        faces = [face for i in range(0, 16, 2) for face in ([i, i + 2, i + 1], [i + 1, i + 2, i + 3])]
        assert not wb.repair(shading(wb.Mesh(verts, faces)), fix="sliver_faces").changes


def test_a_body_without_area_is_dropped_whole():
    ball = wb.examples.sphere(1)
    repaired = wb.repair(side_by_side(box(), ball.with_verts(ball.verts * 0)))
    assert action_counts(repaired) == {"degenerate_faces": {"dropped": 80}}
    assert (len(repaired.mesh.verts), measures(repaired.mesh)) == (8, measures(box()))
