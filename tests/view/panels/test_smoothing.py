import itertools
import re

import numpy as np
import pytest
import torch

import workbench as wb
from tests.view.looking import PANELS, chart, click, color_values, control, press, text, trace, xyz


def test_sliders_set_the_traits_the_result_and_the_picture(ball):
    lab = wb.explore(ball)
    for trait, ticks in {"lam": 30, "mu": -34, "steps": 3}.items():
        control(lab, trait).children[0].value = ticks
    expected = wb.taubin_smooth(ball, lam=0.3, mu=-0.34, steps=3).verts
    assert (lab.lam, lab.mu, lab.steps) == (0.3, -0.34, 3)
    assert torch.equal(lab.result.verts, expected)
    np.testing.assert_array_equal(xyz(trace(lab, "surface")), expected)
    lab.before = True
    np.testing.assert_array_equal(xyz(trace(lab, "surface")), ball.verts)
    assert torch.equal(lab.result.verts, expected)


def test_laplacian_ignores_mu_and_grays_it_out(ball):
    lab = wb.explore(ball)
    lab.method = "laplacian"
    assert torch.equal(lab.result.verts, wb.laplacian_smooth(ball).verts)
    assert control(lab, "mu").children[0].disabled


def test_weighting_and_a_pinned_boundary_reach_the_operator():
    skirt = wb.examples.garment(resolution=16)
    lab = wb.explore(skirt)
    lab.weighting, lab.pin = "cotangent", "boundary"
    assert torch.equal(lab.result.verts, wb.taubin_smooth(skirt, weighting="cotangent", pin="boundary").verts)


def test_a_cloud_is_always_smoothed_over_its_k_nearest(ball):
    lab = wb.explore(ball.verts)
    lab.k = 5
    assert (lab.graph, lab.error) == ("knn", None)
    assert torch.equal(lab.result.verts, wb.taubin_smooth(wb.Mesh(ball.verts), k=5).verts)
    np.testing.assert_array_equal(xyz(trace(lab, "points")), lab.result.verts)


def test_a_k_too_large_to_follow_a_slider_is_said_so_and_left_to_result(ball, monkeypatch):
    monkeypatch.setattr("workbench.view.panels.workspace._MAX_EDGES", 0)
    lab = wb.explore(ball.verts)
    lab.k = 40
    assert "more than 32 neighbors is too slow" in text(lab)
    np.testing.assert_array_equal(xyz(trace(lab, "points")), ball.verts)
    assert torch.equal(lab.result.verts, wb.taubin_smooth(ball.verts, k=40).verts)


def test_the_colors_are_the_displacement(ball):
    lab = wb.explore(ball)
    read, low, high = color_values(lab)
    np.testing.assert_allclose(read, (lab.result.verts - ball.verts).norm(dim=-1).clip(low, high), rtol=0.01)


@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize("method", ["taubin", "laplacian"])
def test_the_change_of_volume_is_trimeshs(ball, method, offset):
    lab = wb.explore(ball.with_verts(ball.verts.double() + offset))
    lab.method = method
    smoothed = lab.result.with_verts(lab.result.verts - offset)
    expected = 100 * (smoothed.to_trimesh().volume / ball.to_trimesh().volume - 1)
    assert float(re.search(r"Volume (\S+)%", text(lab))[1]) == pytest.approx(expected, rel=0.005)


def test_the_chart_is_what_the_filter_does_to_each_eigenvector():
    ico = wb.examples.sphere(0)
    linked = torch.zeros(12, 12, dtype=torch.float64).index_put(
        (ico.faces, ico.faces.roll(1, 1)), torch.ones(()).double()
    )
    values, vectors = torch.linalg.eigh(torch.eye(12) - linked / 5)
    lab = wb.explore(ico)
    lab.lam, lab.mu, lab.steps = 0.4, -0.45, 2
    (curve,) = chart(lab)["data"]
    for value, wave in zip(values, vectors.T, strict=True):
        filtered = wb.taubin_smooth((wave[:, None].expand(12, 3), ico.faces), lam=0.4, mu=-0.45, steps=2)
        drawn = np.interp(value, curve["x"], curve["y"])
        assert drawn == pytest.approx(float(filtered.verts[:, 0] @ wave), abs=1e-3)
    assert "Pass band up to 0.278" in text(lab)


@pytest.mark.parametrize(
    ("lam", "mu", "verdict"),
    [(0.9, -0.9, "Unstable."), (0.5, -0.9, "Swelling."), (0.5, -0.4, "No pass band")],
)
def test_a_harmful_filter_is_called_so(ball, lam, mu, verdict):
    lab = wb.explore(ball)
    assert verdict not in text(lab)
    lab.lam, lab.mu = lam, mu
    assert verdict in text(lab)


def test_the_operators_warning_shows_for_as_long_as_it_applies(ball, recwarn):
    lab = wb.explore(ball)
    lab.mu, lab.lam = -0.9, 0.9
    assert len(recwarn) == 0
    with pytest.warns(RuntimeWarning) as expected:
        wb.taubin_smooth(ball, lam=0.9, mu=-0.9)
    click(lab, 3)
    assert text(lab).count(str(expected[0].message)) == 1
    lab.lam = 0.5
    assert "Warning" not in text(lab)


@pytest.mark.parametrize("steps", [20, 75, 500])
def test_a_mesh_that_blows_up_stays_in_view_or_is_counted(ball, steps, recwarn):
    lab = wb.explore(ball)
    lab.color, lab.lam, lab.mu, lab.steps = False, 1.5, -1, steps
    drawn = sum(len(each.x) for each in lab.figure.data if each.name in ("surface", "points"))
    missing = re.search(r"Moved out of view (\d+)", text(lab))
    assert drawn + (int(missing[1]) if missing else 0) == 162
    assert drawn >= lab.result.verts.isfinite().all(-1).sum() / 2
    lab.color, lab.normals = True, True
    for panel in PANELS:
        lab.panel = panel
        assert "The view failed" not in text(lab)
    assert "image/png" in lab._repr_mimebundle_()
    assert [str(warning.message) for warning in recwarn] == []


def test_settings_that_the_operator_refuses_give_an_error_and_no_stale_result(ball):
    lab = wb.explore(ball)
    lab.mu = 0.53
    assert isinstance(lab.error, ValueError)
    assert str(lab.error) in text(lab)
    np.testing.assert_array_equal(xyz(trace(lab, "surface")), ball.verts)
    with pytest.raises(ValueError, match="mu"):
        _ = lab.result
    lab.mu = -0.53
    assert lab.error is None


@pytest.mark.filterwarnings("ignore:.*unstable")
@pytest.mark.parametrize(("start", "scale"), [((0.5, -0.53), 1), ((0.1, -0.02), 1e-4), ((0.95, -0.95), 1e3)])
def test_tuning_does_as_well_as_a_search_of_the_grid(start, scale):
    clean = wb.examples.sphere(2)
    noisy, target = wb.examples.noisy(clean), clean.verts * scale
    noisy = noisy.with_verts(noisy.verts * scale)
    lab = wb.explore(noisy, target=target)
    lab.lam, lab.mu = start
    press(lab, "Tune to the target")
    grid = itertools.product(np.linspace(0.1, 0.7, 7), np.linspace(-0.04, 0.04, 9))
    best = min(wb.chamfer(wb.taubin_smooth(noisy, lam=a, mu=b - a).verts, target) for a, b in grid)
    assert wb.chamfer(lab.result.verts, target) < 1.05 * best
    assert abs((1 - 2 * lab.lam) * (1 - 2 * lab.mu)) <= 1
    assert "Chamfer" in text(lab)


def test_tuning_a_perfect_fit_changes_nothing(ball):
    lab = wb.explore(ball, target=wb.laplacian_smooth(ball, lam=0.12345))
    lab.method, lab.lam = "laplacian", 0.12345
    lab.tune()
    assert (lab.lam, lab.mu) == (0.12345, -0.53)


def test_what_stops_tuning_is_raised_in_code_and_shown_for_the_button(ball):
    with pytest.raises(ValueError, match="no target"):
        wb.explore(ball).tune()
    lab = wb.explore(ball, target=ball)
    lab.steps = 0
    press(lab, "Tune to the target")
    assert "Tune failed. ValueError: tune: with steps=0" in text(lab)


def test_a_gain_curve_that_leaves_the_chart_is_not_flattened_onto_its_edge(ball):
    lab = wb.explore(ball)
    lab.lam, lab.mu, lab.steps = 1, -1, 1
    (curve,) = chart(lab)["data"]
    np.testing.assert_allclose(curve["y"], 1 - np.square(curve["x"]), atol=1e-12)
    assert min(curve["y"]) < chart(lab)["layout"]["yaxis"]["range"][0] == -1
