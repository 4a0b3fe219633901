"""Welding makes no surface non-manifold."""

import pytest

import workbench as wb
from tests.diagnostics.solids import (
    box,
    flat_shaded,
    measures,
    side_by_side,
)


@pytest.mark.parametrize("corner", [(1, 1, 1), (1, 1, 0), (1, 0, 0)], ids=["corner", "edge", "side"])
@pytest.mark.parametrize("soup", [False, True])
def test_welding_keeps_bodies_that_touch_apart(corner, soup):
    pair = side_by_side(box(), box(corner))
    repaired = wb.repair(flat_shaded(pair, seams=False) if soup else pair, fix="duplicate_vertices")
    assert measures(repaired.mesh) == pytest.approx((0, 0, 0, 0, 12, 2))
    assert len(repaired.mesh.verts) == 16
    assert "Welding them would make the surface non-manifold" in str(repaired)


def test_a_duplicate_face_in_a_soup_is_found_by_welding():
    soup = flat_shaded(wb.Mesh(box().verts, box().faces[[*range(12), 4]]), seams=False)
    repaired = wb.repair(soup, fix=["duplicate_vertices", "duplicate_faces"])
    assert measures(repaired.mesh) == pytest.approx(measures(box()))
