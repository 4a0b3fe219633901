import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import workbench as wb
from tests.view.looking import (
    click,
    color_values,
    control,
    layer,
    press,
    segments,
    stated_factor,
    text,
    trace,
    xyz,
)


@pytest.mark.parametrize("k", [1, 7, 161, 4000])
def test_a_click_shows_the_k_nearest_other_vertices(ball, k):
    lab = wb.explore(ball)
    lab.k = k
    click(lab, 42)
    expected = KDTree(ball.verts).query(ball.verts[42], min(k + 1, 162))[1][1:]
    assert trace(lab, "Neighbors").customdata.tolist() == expected.tolist()
    np.testing.assert_array_equal(xyz(trace(lab, "Neighbors")), lab.result.verts[expected])
    assert "Vertex 42 " in text(lab)


def test_a_vertex_is_not_its_own_neighbor_among_copies():
    lab = wb.explore(torch.zeros(6, 3))
    lab.k, lab.selected = 2, 1
    assert trace(lab, "Neighbors").customdata.tolist() == [0, 2]


def test_a_nan_vertex_has_none(ball):
    ball.verts[7] = torch.nan
    lab = wb.explore(ball)
    lab.panel, lab.selected = "neighbors", 7
    assert "Position nan, nan, nan Neighbors none" in text(lab)
    assert lab.error is None


@pytest.mark.parametrize("k", [1, 9, 4000])
def test_the_colors_are_the_distance_to_the_kth_neighbor(ball, k):
    lab = wb.explore(ball)
    lab.panel, lab.k = "neighbors", k
    read, low, high = color_values(lab)
    expected = KDTree(ball.verts).query(ball.verts, min(k + 1, 162))[0][:, -1]
    np.testing.assert_allclose(read, expected.clip(low, high), rtol=0.01)


def test_a_k_in_the_thousands_is_measured_at_some_vertices_and_says_so():
    skirt = wb.examples.garment(resolution=90)
    lab = wb.explore(skirt)
    lab.panel, lab.k = "neighbors", 1500
    expected = KDTree(skirt.verts).query(skirt.verts, [1501])[0][:, 0]
    read, low, high = color_values(lab)
    np.testing.assert_allclose(read, expected.clip(low, high), rtol=0.08)
    assert "Measured at 1,333 vertices, against all 3,870." in text(lab)


@pytest.mark.parametrize("k", [6, 40])
def test_the_normals_are_the_operators(ball, k):
    ball.verts[3] = torch.nan
    lab = wb.explore(ball.verts)
    lab.panel, lab.normals, lab.before, lab.k = "neighbors", True, True, k
    scope = {}
    exec(lab.code, scope)
    start, end = segments(trace(lab, "Normals"))
    expected = scope["normals"][torch.arange(162) != 3]
    np.testing.assert_allclose((end - start) / stated_factor(lab), expected, atol=1e-4)


def test_the_normals_of_a_ring_are_the_operators_and_face_out_of_its_hole():
    ring = wb.examples.torus(resolution=12)
    lab = wb.explore(ring.verts)
    lab.panel, lab.normals, lab.before, lab.k = "neighbors", True, True, 9
    start, end = segments(trace(lab, "Normals"))
    np.testing.assert_allclose(
        (end - start) / stated_factor(lab), wb.estimate_normals(ring.verts, 9), atol=1e-4
    )
    core = 0.7 * torch.nn.functional.normalize(ring.verts * torch.tensor([1, 1, 0]))
    assert ((end - start) * (ring.verts - core).numpy()).sum(1).min() > 0


def test_normals_from_too_many_neighbors_come_from_a_share_of_the_cloud_and_say_so(monkeypatch):
    monkeypatch.setattr("workbench.view.panels.neighbors._MAX_NORMAL_NEIGHBORS", 100_000)
    lab = wb.explore(wb.examples.sphere(5).verts)
    lab.panel, lab.normals, lab.before, lab.k = "neighbors", True, True, 200
    start, end = segments(trace(lab, "Normals"))
    np.testing.assert_allclose((end - start) / stated_factor(lab), start, atol=0.2)
    assert "of the 10,242 vertices." in text(lab)


class TestKHasAVisibleEffect:
    def test_its_control_opens_the_panel_while_smoothing_follows_the_edges(self, ball):
        lab = wb.explore(ball)
        control(lab, "k").children[0].value = 5
        assert (lab.k, lab.panel) == (5, "neighbors")
        assert "Smoothing follows the mesh's edges, not K." in text(lab)
        press(lab, "Use K for smoothing")
        control(lab, "k").children[0].value = 6
        assert lab.panel == "smoothing"
        assert torch.equal(lab.result.verts, wb.taubin_smooth(ball, k=6).verts)

    @pytest.mark.parametrize("selected", [None, ("face", 3)])
    def test_setting_it_selects_a_vertex_and_draws_its_neighbors(self, ball, selected):
        lab = wb.explore(ball)
        lab.selected, lab.k = selected, 5
        assert (lab.selected[0], lab.panel) == ("vertex", "smoothing")
        expected = KDTree(ball.verts).query(ball.verts[lab.selected[1]], 6)[1][1:]
        assert layer(lab, "Neighbors").ids.tolist() == expected.tolist()
