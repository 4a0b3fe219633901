"""Redundant copies of faces are dropped, and the two sides of a wall are kept."""

import pytest
import torch

import workbench as wb
from tests.diagnostics.repair.helpers import ALL_BUT_CUTS, FIXABLE
from tests.diagnostics.solids import (
    box,
    measures,
    welded,
)


class TestDuplicateFaces:
    @pytest.mark.parametrize("copy_first", [False, True])
    @pytest.mark.parametrize("order", [[1, 2, 0], [2, 1, 0]], ids=["same", "reversed"])
    def test_the_copy_that_agrees_with_the_surface_stays(self, order, copy_first):
        parts = [box().faces, box().faces[:3, order]]
        repaired = wb.repair((box().verts, torch.cat(parts[::-1] if copy_first else parts)))
        assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 6, 1))

    def test_a_body_that_is_there_twice_is_there_once(self):
        repaired = wb.repair((box().verts, torch.cat([box().faces, box().faces.flip(1)])))
        assert torch.equal(repaired.mesh.faces, box().faces)

    def test_a_two_sided_fin_is_left(self):
        a, b, _ = box().faces[0].tolist()
        verts = torch.cat([box().verts, torch.tensor([[-1, -1, -1]])])
        repaired = wb.repair((verts, torch.cat([box().faces, torch.tensor([[a, b, 8], [b, a, 8]])])))
        assert (repaired.changes, repaired.remaining["duplicate_faces"].tolist()) == ({}, [13])

    def test_the_wall_between_two_bodies_is_left_until_a_cut_gives_each_its_side(self):
        mirrored = wb.Mesh(box().verts * torch.tensor([-1, 1, 1]), box().faces.flip(1))
        pair = welded(box(), mirrored)
        repaired = wb.repair(pair, fix=ALL_BUT_CUTS)
        assert (repaired.changes, len(repaired.remaining["duplicate_faces"])) == ({}, 2)
        assert measures(wb.repair(pair, fix=FIXABLE).mesh) == pytest.approx((0, 0, 0, 0, 12, 2))
