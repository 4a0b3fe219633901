"""Meshes and clouds above the budget."""

import inspect

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import workbench as wb
from tests.view.looking import layer, text, trace, xyz
from workbench.view.scene.reduction import Budget

BUDGET = 4000


@pytest.fixture(scope="module")
def globe():
    return wb.examples.sphere(5)


def triangles(surface):
    """The drawn faces, by the mesh's own vertex indices."""
    return surface.customdata[np.stack([surface.i, surface.j, surface.k], -1)]


def test_the_view_is_reduced_and_says_so_but_the_result_is_whole(globe):
    lab = wb.explore(globe, max_faces=BUDGET)
    surface = trace(lab, "surface")
    assert f"Reduced to {len(surface.i):,} of 20,480 faces" in text(lab)
    assert "Reduced to" in lab.figure.layout.annotations[0].text
    assert BUDGET / 5 < len(surface.i) <= BUDGET
    assert torch.equal(lab.result.verts, wb.taubin_smooth(globe).verts)
    np.testing.assert_array_equal(xyz(surface), lab.result.verts[surface.customdata.copy()])
    reduced = wb.Mesh(globe.verts, triangles(surface)).to_trimesh()
    assert reduced.volume == pytest.approx(globe.to_trimesh().volume, rel=0.03)


def test_a_mesh_within_the_budget_is_whole(globe):
    viewer = wb.show(globe, max_faces=20_480)
    assert len(trace(viewer, "surface").i) == 20_480
    assert "Reduced" not in text(viewer)


def test_a_cloud_is_whole_up_to_two_and_a_half_points_for_each_face(globe):
    whole, thinned = (wb.show(globe.verts[:count], max_faces=BUDGET) for count in (10_000, 10_001))
    assert len(layer(whole, "points").ids) == 10_000 > len(layer(thinned, "points").ids)
    assert ("Reduced" in text(whole), "Reduced" in text(thinned)) == (False, True)


@pytest.mark.parametrize("function", [wb.show, wb.explore])
def test_the_default_budget_is_two_million_faces(function):
    assert inspect.signature(function).parameters["max_faces"].default == 2_000_000


def test_each_structure_has_the_budget_to_itself(globe):
    viewer = wb.show({"a": globe, "b": globe}, max_faces=20_480)
    assert [len(layer(viewer, "surface", name).faces) for name in "ab"] == [20_480] * 2


def test_the_figure_is_reduced_where_the_page_is_whole(globe, monkeypatch):
    monkeypatch.setattr("workbench.view.render.export._FIGURE_BUDGET", Budget(BUDGET, BUDGET))
    viewer = wb.show(globe)
    assert len(trace(viewer, "surface").i) <= BUDGET
    assert "Reduced to" in viewer.figure.layout.annotations[0].text
    assert len(layer(viewer, "surface").faces) == 20_480
    assert "Reduced" not in text(viewer)


@pytest.mark.parametrize("selected", [7000, ("face", 123)])
def test_the_faces_around_the_selection_are_the_meshs_own(globe, selected):
    viewer = wb.show(globe, max_faces=BUDGET)
    spot = selected if isinstance(selected, int) else globe.faces[123, 0]
    near = KDTree(globe.verts).query(globe.verts[spot], 40)[1]
    expected = {*map(tuple, globe.faces[torch.isin(globe.faces, torch.tensor(near)).all(-1)].tolist())}
    assert not expected <= {*map(tuple, triangles(trace(viewer, "surface")).tolist())}
    viewer.selected = selected
    assert expected <= {*map(tuple, triangles(trace(viewer, "surface")).tolist())}


def test_every_defect_and_every_nan_value_is_kept(globe):
    mesh, values = wb.examples.damaged(globe), torch.ones(10_242)
    values[1000:10_000:30] = torch.nan
    viewer, report = wb.show(mesh, values=values, max_faces=BUDGET), wb.diagnose(mesh)
    assert trace(viewer, "Non-finite vertices").customdata.tolist() == report["nonfinite_vertices"].tolist()
    assert trace(viewer, "Duplicate faces").customdata.tolist() == report["duplicate_faces"].tolist()
    seen = {*trace(viewer, "NaN or infinite values").customdata}
    seen |= {*trace(viewer, "NaN or infinite values: faces").customdata}
    assert seen >= {*range(1000, 10_000, 30)} - {*report["nonfinite_vertices"].tolist()}


def test_beyond_5000_marks_of_a_kind_it_says_so_and_the_rest_can_be_visited(globe):
    viewer = wb.show((globe.verts, torch.cat([globe.faces, globe.faces[:6000]])), max_faces=BUDGET)
    assert len(set(trace(viewer, "Duplicate faces").customdata)) == 5000
    assert "Marked 5,000 of 6,000 duplicate faces." in text(viewer)
    viewer.defect = "duplicate_faces", 5997
    assert trace(viewer, "Selected").customdata.tolist() == [20_480 + 5997]


def test_the_longest_vector_is_drawn_though_its_vertex_is_not(globe):
    hidden = min({*range(10_242)} - {*trace(wb.show(globe, max_faces=BUDGET), "surface").customdata})
    vectors = globe.verts.index_put((torch.tensor(hidden),), 3 * globe.verts[hidden])
    starts = xyz(trace(wb.show(globe, vectors=vectors, max_faces=BUDGET), "Vectors"))[::3]
    assert (starts == globe.verts[hidden].numpy()).all(-1).any()


def test_a_tangle_stays_within_the_budget():
    tangle = torch.rand(5000, 3), torch.randint(5000, (30_000, 3))
    assert 0 < len(trace(wb.show(tangle, max_faces=BUDGET), "surface").i) <= BUDGET


def test_a_cloud_gets_the_same_treatment(globe):
    points = torch.cat([globe.verts, globe.verts[:1], torch.full((1, 3), 1e9)])
    lab = wb.explore(points, max_faces=BUDGET)
    lab.selected, lab.before = 5000, True
    drawn = trace(lab, "points").customdata
    assert len(drawn) <= 2.5 * BUDGET
    assert f"Reduced to {len(drawn):,} of 10,243 points; full resolution around the selection" in text(lab)
    assert {*KDTree(points).query(points[5000], 80)[1]} <= {*drawn}
    assert trace(lab, "Duplicate vertices").customdata.tolist() == [10_242]
    assert trace(lab, "Far vertices").customdata.tolist() == [10_243]
    assert len(lab.result.verts) == len(points)
