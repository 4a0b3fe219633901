"""Solids end up facing outward, and rooms and cavities inward."""

import pytest
import torch

import workbench as wb
from tests.diagnostics.solids import (
    box,
    flat_shaded,
    measures,
    side_by_side,
    with_cap,
)


def turned_over(mesh, mask):
    return wb.Mesh(mesh.verts, torch.where(mask[:, None], mesh.faces.flip(1), mesh.faces))


def above(mesh, height):
    return mesh.verts[mesh.faces].mean(1) @ torch.tensor([0.01, 0.02, 1]) > height


@pytest.mark.parametrize("shading", [lambda mesh: mesh, flat_shaded], ids=["smooth", "flat"])
class TestFlippedFaces:
    BALL = wb.examples.sphere(2)

    @pytest.mark.parametrize("height", [-0.6, 0, 0.6])
    @pytest.mark.parametrize("side", [False, True])
    @pytest.mark.parametrize("holes", [0, 1])
    def test_a_solid_ends_up_facing_outward(self, shading, height, side, holes):
        ball = wb.Mesh(self.BALL.verts, self.BALL.faces[holes:])
        inward = above(ball, height) == side
        repaired = wb.repair(shading(turned_over(ball, inward)), fix="flipped_faces")
        assert measures(repaired.mesh).volume == pytest.approx(measures(ball).volume)
        assert repaired.changes["flipped_faces"].tolist() == inward.nonzero()[:, 0].tolist()

    def test_a_small_finely_divided_patch_does_not_outvote_the_rest(self, shading):
        cube = box()
        for _ in range(7):
            cube = with_cap(cube, 0, height=0.3)
        on_one_side = (cube.verts[cube.faces, 0] == 0).all(1)
        assert 2 * on_one_side.sum() > len(cube.faces)
        repaired = wb.repair(shading(turned_over(cube, on_one_side)), fix="flipped_faces")
        assert measures(repaired.mesh).volume == pytest.approx(1)

    def test_a_room_and_a_cavity_keep_facing_inward(self, shading):
        room = turned_over(self.BALL, ~above(self.BALL, 0.9))
        cavity = turned_over(self.BALL, ~above(self.BALL, 0.4))
        shell = self.BALL.with_verts(2 * self.BALL.verts)
        # The items of a batch overlap, but are no cavities of each other.
        batch = wb.MeshBatch(map(shading, [room, side_by_side(shell, cavity), cavity, shell]))
        volumes = [measures(item).volume for item in wb.repair(batch, fix="flipped_faces").mesh]
        assert volumes == pytest.approx([measures(self.BALL).volume * x for x in (-1, 7, 1, 8)], rel=1e-5)

    def test_a_ball_in_the_hole_of_a_ring_or_inside_a_cavity_is_a_solid(self, shading):
        small = self.BALL.with_verts(0.2 * self.BALL.verts)
        damaged = turned_over(small, ~above(small, 0.08))
        hollow = side_by_side(
            box((-1, -1, -1), (2, 2, 2)), wb.Mesh(self.BALL.verts / 2, self.BALL.faces.flip(1))
        )
        for host in wb.examples.torus(resolution=8), hollow:
            repaired = wb.repair(shading(side_by_side(host, damaged)), fix="flipped_faces")
            assert measures(repaired.mesh).volume == pytest.approx(measures(side_by_side(host, small)).volume)

    def test_a_bowl_follows_its_majority(self, shading):
        bowl = wb.Mesh(self.BALL.verts, self.BALL.faces[above(self.BALL, 0.2)].flip(1))
        few = above(bowl, 0.8)
        repaired = wb.repair(shading(turned_over(bowl, few)), fix="flipped_faces")
        assert repaired.changes["flipped_faces"].tolist() == few.nonzero()[:, 0].tolist()
