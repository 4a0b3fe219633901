import itertools
import re
import threading

import numpy as np
import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import PANELS, chart, click, color_values, control, of_class, press, text, trace, xyz
from workbench.view.model.geometry import Geometry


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


@pytest.mark.parametrize("method", ["taubin", "laplacian", "implicit"])
def test_a_filter_of_no_strength_is_said_to_change_nothing(ball, method):
    lab = wb.explore(ball)
    lab.method, lab.mu, lab.lam = method, 0, 0
    assert "= 0, nothing changes" in text(lab)
    assert "shrinks" not in text(lab)
    torch.testing.assert_close(lab.result.verts, ball.verts)


def test_the_implicit_filter_has_a_lambda_of_its_own(ball):
    lab = wb.explore(ball)
    lab.lam, lab.steps = 0.4, 0
    control(lab, "method").value = "implicit"
    assert torch.equal(lab.result.verts, wb.implicit_smooth(ball).verts)
    assert control(lab, "steps").children[0].disabled
    control(lab, "lam").children[0].value = 300
    assert lab.code.endswith("wb.implicit_smooth(given.mesh, lam=300.0)")
    (curve,) = chart(lab)["data"]
    assert np.interp(1, curve["x"], curve["y"]) == pytest.approx(1 / 301)
    lab.method = "laplacian"
    assert (lab.lam, control(lab, "lam").children[0].max) == (0.4, 100)
    lab.method = "implicit"
    assert lab.lam == 300


@pytest.mark.parametrize("names", [("lam", "method"), ("method", "lam")])
def test_lambda_and_the_implicit_filter_can_be_set_in_either_order(ball, names):
    lab = wb.explore(ball.verts)
    for name in names:
        setattr(lab, name, {"lam": 3, "method": "implicit"}[name])
    assert torch.equal(lab.result.verts, wb.implicit_smooth(ball.verts, lam=3, k=16).verts)
    lab.method = "taubin"
    assert lab.lam == 0.5


def test_the_bilateral_filter_follows_sigma_and_the_steps(ball):
    lab = wb.explore(ball)
    lab.graph, lab.method, lab.steps = "knn", "bilateral", 3
    control(lab, "sigma").children[0].value = 50
    expected = wb.bilateral_smooth(ball, sigma=0.5, steps=3).verts
    np.testing.assert_array_equal(xyz(trace(lab, "surface")), expected)
    assert lab.code.endswith("wb.bilateral_smooth(given.mesh, sigma=0.5, steps=3)")
    (curve,) = chart(lab)["data"]
    assert np.interp(60, curve["x"], curve["y"]) == pytest.approx(np.exp(-2))  # Those normals are 1 apart.
    assert lab.graph == "edges"
    lab.graph = "knn"
    assert lab.method == "taubin"


def test_a_cloud_is_not_offered_the_bilateral_filter(ball):
    lab = wb.explore(wb.MeshBatch([ball, wb.Mesh(ball.verts)]))
    lab.item, lab.method, lab.item = 0, "bilateral", 1
    assert (lab.method, lab.error) == ("taubin", None)
    assert "Bilateral" not in dict(control(lab, "method").options)
    with pytest.raises(traitlets.TraitError, match="no faces"):
        lab.method = "bilateral"


@pytest.mark.parametrize("method", ["implicit", "bilateral"])
def test_a_gradient_flows_back_through_each_filter(ball, method):
    lab = wb.explore(ball, loss=lambda mesh: mesh.verts[:, 0].square().sum())
    lab.steps, lab.method = 2, method
    verts = ball.verts.clone().requires_grad_()
    options = {"steps": 2} if method == "bilateral" else {}
    x = getattr(wb, f"{method}_smooth")(ball.with_verts(verts), **options).verts[:, 0]
    x.square().sum().backward()
    (curve,) = chart(lab)["data"]
    np.testing.assert_allclose(curve["y"], [verts.grad.norm(), 2 * x.detach().norm()], rtol=1e-4)


@pytest.mark.parametrize(("method", "name", "value"), [("implicit", "lam", 2.6), ("bilateral", "sigma", 0.6)])
def test_tuning_finds_the_strength_that_made_the_target(ball, method, name, value):
    lab = wb.explore(ball)
    lab.method = method
    setattr(lab, name, value)
    lab = wb.explore(ball, target=lab.result.verts)
    lab.method = method
    press(lab, "Tune to the target")
    assert getattr(lab, name) == pytest.approx(value, rel=0.05)
    assert "Chamfer" in text(lab)


def nested_balls():
    """Smoothing shrinks the coarse outer one into the fine inner one. Two far faces cross from the start."""
    outer, inner = wb.examples.sphere(1), wb.examples.sphere(3)
    cross = torch.tensor([[2, 0, 0], [4, 0, 0], [2, 2, 0], [2.5, 0.5, -1], [2.5, 0.5, 1], [4, 2, 0]])
    verts = torch.cat([cross, outer.verts, 0.89 * inner.verts])
    return wb.Mesh(verts, torch.cat([torch.arange(6).view(2, 3), outer.faces + 6, inner.faces + 48]))


def new_crossings(lab, mesh):
    after, before = (set(wb.self_intersections(each).flatten().tolist()) for each in (lab.result, mesh))
    return after - before


def test_a_setting_that_makes_new_self_intersections_is_called_so():
    lab = wb.explore(mesh := nested_balls())
    lab.panel, lab.pin = "smoothing", "boundary"
    assert "Self-intersecting 2 → 2 faces, none new" in text(lab)
    assert "Tangled" not in text(lab)
    lab.method, lab.steps = "laplacian", 1
    new = new_crossings(lab, mesh)
    assert f"Tangled. This setting makes {len(new):,} new self-intersecting faces." in text(lab)
    press(lab, "Fly to a new self-intersecting face")
    assert lab.selected == ("face", min(new))
    lab.lam = 0.05
    assert "Tangled" not in text(lab)


def test_a_large_mesh_is_searched_when_the_slider_rests_and_never_holds_it_up(monkeypatch):
    lab, find = wb.explore(mesh := nested_balls()), Geometry.self_intersecting_faces_at
    lab.panel, lab.pin, lab.method, lab.steps = "smoothing", "boundary", "laplacian", 1
    has_started, may_end, is_shown = threading.Event(), threading.Event(), threading.Event()

    def slow_find(*arguments):
        has_started.set()
        assert may_end.wait(60)
        return find(*arguments)

    (summary,) = of_class(lab, "summary")
    monkeypatch.setattr(Geometry, "self_intersecting_faces_at", slow_find)
    monkeypatch.setattr("workbench.view.panels.smoothing._MAX_FACES_SEARCHED_AT_ONCE", 0)
    monkeypatch.setattr("workbench.view.widgets.idle._REST", 0)
    summary.observe(lambda change: "counting" in change.new or is_shown.set(), "value")
    lab.lam = 0.05
    assert has_started.wait(60)
    lab.lam = 0.5  # The search that is under way is now out of date.
    assert "Self-intersecting counting…" in text(lab)
    may_end.set()
    assert is_shown.wait(60)
    assert f"makes {len(new_crossings(lab, mesh)):,} new" in text(lab)
