import numpy as np
import pytest
import torch
import traitlets
from scipy.spatial import KDTree

import workbench as wb
from tests.view.looking import (
    MARKUP,
    click,
    color_values,
    looked_at,
    names,
    press,
    segments,
    stated_factor,
    text,
    trace,
    xyz,
)
from workbench.view.panels.smoother import Smoother
from workbench.view.panels.step_gradients import step_gradients


def opened(mesh, **arguments):
    lab = wb.explore(mesh, **arguments)
    lab.panel = "gradients"
    return lab


def assert_shows(lab, expected):
    """The lines are the stated multiple of minus `expected`, and the colors follow its size."""
    expected = expected.numpy()
    start, end = segments(trace(lab, "Descent"))
    ids = KDTree(lab.result.verts).query(start)[1]
    assert len(ids) == len(expected)
    assert 0.05 < np.linalg.norm(end - start, axis=-1).max() < 0.6
    np.testing.assert_allclose(end - start, -stated_factor(lab) * expected[ids], atol=1e-5)
    read, low, high = color_values(lab, log=True)
    # The legend's ends are printed to two digits.
    np.testing.assert_allclose(read, np.linalg.norm(expected, axis=-1).clip(low, high), rtol=0.05)


def through_smoothing(loss, mesh, **settings):
    return torch.func.grad(lambda v: loss(wb.taubin_smooth(mesh.with_verts(v), **settings)))(mesh.verts)


def height(mesh):
    return mesh.verts[:, 2].exp().sum()


@pytest.mark.parametrize("change", [{"k": 5}, {"lam": 0.3}, {"mu": -0.4}], ids=str)
@pytest.mark.parametrize("cloud", [False, True])
def test_k_lambda_and_mu_each_change_the_result_and_the_gradient(ball, cloud, change):
    mesh = wb.Mesh(ball.verts) if cloud else ball
    lab = opened(mesh, loss=height)
    lab.graph = "knn"
    result, colors = lab.result.verts, color_values(lab, log=True)[0]
    setattr(lab, *next(iter(change.items())))
    assert (lab.result.verts - result).abs().max() > 1e-3
    assert np.abs(color_values(lab, log=True)[0] / colors - 1).max() > 0.02
    assert torch.equal(lab.result.verts, wb.taubin_smooth(mesh, **{"k": 16, **change}).verts)
    assert_shows(lab, through_smoothing(height, mesh, **{"k": 16, **change}))


def test_the_terms_are_summed_or_shown_one_by_one(ball):
    lab = opened(ball, loss=lambda mesh: {"size": mesh.verts.square().sum(), MARKUP: height(mesh)})
    lab.steps = 3
    size = through_smoothing(lambda mesh: mesh.verts.square().sum(), ball, steps=3)
    assert_shows(lab, size + through_smoothing(height, ball, steps=3))
    assert f"{MARKUP} {height(lab.result):.3g}" in text(lab)
    lab.term = "size"
    assert_shows(lab, size)
    lab.term = MARKUP
    assert "<img" not in lab.figure.layout.coloraxis.colorbar.title.text
    with pytest.raises(traitlets.TraitError, match="one of"):
        lab.term = "typo"
    lab.loss = "edge"
    assert lab.term is None


def test_a_term_chosen_before_the_loss_has_run_is_shown_or_warned_of(ball):
    for term, warned in ("to target", False), ("typo", True):
        lab = wb.explore(ball, target=wb.examples.sphere(1))
        lab.term, lab.panel = term, "gradients"
        assert (f"no term '{term}'" in text(lab), f"|gradient| of {term}" in text(lab)) == (
            warned,
            not warned,
        )


def test_a_target_cloud_gives_the_chamfer_distance(ball):
    target = wb.Mesh(wb.examples.torus(resolution=8).verts)

    def loss(mesh):
        squares = (mesh.verts[:, None] - target.verts).square().sum(-1)
        return squares.amin(0).mean() + squares.amin(1).mean()

    assert_shows(opened(ball, target=target), through_smoothing(loss, ball))


@pytest.mark.parametrize("name", ["laplacian", "edge", "normal_consistency"])
def test_a_built_in_loss_is_the_function_of_that_name(ball, name):
    lab = opened(ball)
    lab.loss = name
    assert_shows(lab, through_smoothing(getattr(wb, f"{name}_loss"), ball))


def test_a_clouds_roughness_is_over_its_k_nearest(ball):
    lab = opened(ball.verts)
    lab.k, lab.steps = 4, 0
    nearest = torch.tensor(KDTree(ball.verts).query(ball.verts, 5)[1][:, 1:])
    linked = torch.zeros(162, 162).scatter(1, nearest, 1)
    linked = linked.maximum(linked.T)
    laplacian = linked / linked.sum(1, keepdim=True) - torch.eye(162)
    assert_shows(lab, 2 * laplacian.T @ laplacian @ ball.verts / 162)


@pytest.mark.parametrize(
    ("cloud", "loss"), [(False, height), (False, "chamfer"), (True, "chamfer"), (True, "laplacian")]
)
def test_the_code_gives_the_gradient_that_is_shown(ball, cloud, loss):
    lab, scope = opened(wb.Mesh(ball.verts) if cloud else ball, target=wb.examples.sphere(1)), {}
    lab.loss = loss
    exec(lab.code, scope)
    assert_shows(lab, scope["flow"].grad)


@pytest.mark.parametrize(
    "smoother",
    [
        Smoother("taubin", 0.5, -0.53, steps=4),
        Smoother("laplacian", 0.4, steps=3, weighting="inverse_distance"),
    ],
)
def test_the_charts_norms_are_those_of_a_chain_of_single_steps(ball, smoother):
    def loss(mesh):
        return {"height": height(mesh), "edges": wb.edge_loss(mesh)}

    chain = [ball.verts.clone().requires_grad_()]
    for _ in range(smoother.steps):
        chain.append(smoother(ball.with_verts(chain[-1]), steps=1).verts)
    terms = loss(ball.with_verts(chain[-1]))
    norms = step_gradients(loss, smoother, ball).norms
    for name, value in {**terms, None: sum(terms.values())}.items():
        expected = [grad.norm() for grad in torch.autograd.grad(value, chain, retain_graph=True)]
        np.testing.assert_allclose(norms[name], expected, rtol=1e-4)


def test_the_chart_keeps_the_inputs_neighbors_at_every_step(ball):
    nearest = torch.tensor(KDTree(ball.verts).query(ball.verts, 4)[1][:, 1:])
    linked = torch.zeros(162, 162).scatter(1, nearest, 1)
    linked = linked.maximum(linked.T)
    step = (torch.eye(162) + linked / linked.sum(1, keepdim=True)) / 2
    norms = step_gradients(
        lambda mesh: (mesh.verts * ball.verts).sum(), Smoother("laplacian", 0.5, steps=5, k=3), ball
    ).norms
    expected = [(step.T.matrix_power(5 - done) @ ball.verts).norm() for done in range(6)]
    np.testing.assert_allclose(norms[None], expected, rtol=1e-4)


def test_a_nan_gradient_never_gets_a_color_of_the_ramp(ball):
    lab = opened(ball, loss=lambda mesh: (mesh.verts - ball.verts[30]).square().sum(-1).sqrt().sum())
    lab.steps = 0
    assert trace(lab, "NaN or infinite gradients").customdata.tolist() == [30]
    assert 30 not in trace(lab, "surface").customdata
    assert len(trace(lab, "NaN or infinite gradients: faces").i) == (ball.faces == 30).sum()
    assert np.isfinite(trace(lab, "surface").intensity).all()
    assert "1 non-finite gradient" in text(lab)
    assert "No defects" not in text(lab)


def test_every_zero_gradient_has_a_color_or_a_mark_of_its_own(ball):
    moving = ball.verts[:, 2] > 0
    moving[ball.verts[:, 2].argmax()] = False
    lab = opened(ball, loss=lambda mesh: mesh.verts[moving].sum())
    lab.steps = 0
    gray, dots = trace(lab, "Zero gradients: faces"), trace(lab, "Zero gradients")
    assert sorted([*gray.customdata, *dots.customdata]) == (~moving).nonzero()[:, 0].tolist()
    assert gray.intensity is None
    assert f"Zero gradients {(~moving).sum()}" in text(lab)


def test_an_exploding_gradient_is_marked_and_does_not_shrink_the_other_lines(ball):
    lab = opened(ball, loss=lambda mesh: mesh.verts.sum() + 1e9 * mesh.verts[7, 0])
    lab.steps = 0
    start, end = segments(trace(lab, "Descent"))
    assert trace(lab, "Exploding gradients").customdata.tolist() == [7]
    assert np.linalg.norm(end - start, axis=-1).min() > 0.05
    assert "1 far longer line is cut short" in text(lab)


def test_an_error_in_the_loss_is_shown_as_text_and_the_rest_keeps_working(ball):
    failures = [RuntimeError(MARKUP)]

    def loss(mesh):
        if failures:
            raise failures[0]
        return mesh.verts.sum()

    lab = wb.explore(ball, loss=loss)
    lab.steps = 3
    assert lab.error is failures[0]
    assert f"RuntimeError: {MARKUP} In loss, line" in text(lab)
    np.testing.assert_array_equal(xyz(trace(lab, "surface")), wb.taubin_smooth(ball, steps=3).verts)
    failures.clear()
    lab.steps = 4
    assert lab.error is None
    assert "RuntimeError" not in text(lab)


@pytest.mark.parametrize("explores", [False, True])
def test_the_largest_gradients_are_listed_and_a_click_flies_there(ball, explores):
    weights = torch.ones(162).index_put((torch.tensor([90, 4, 33, 7]),), torch.tensor([9, 8, 7, torch.nan]))

    def loss(mesh):
        return mesh.verts[:, 0] @ weights

    viewer = opened(ball, loss=loss) if explores else wb.show(wb.gradient_flow(loss, ball))
    if explores:
        viewer.steps = 0
    assert "Largest gradients Vertex 90 9 Vertex 4 8 Vertex 33 7 " in text(viewer)
    press(viewer, "Fly to vertex 4")
    assert viewer.selected == ("vertex", 4)
    np.testing.assert_allclose(looked_at(viewer), ball.verts[4], atol=1e-5)


def test_the_largest_gradient_keeps_the_inputs_index_after_a_repair(ball):
    ball.verts[0] = torch.nan
    lab = opened(ball, loss=lambda mesh: mesh.verts[mesh.verts[:, 0].nan_to_num().argmax()].sum())
    lab.steps, lab.repairs = 0, True
    assert len(lab.result.verts) == 161
    assert f"Largest gradients Vertex {ball.verts[:, 0].nan_to_num().argmax()} " in text(lab)


class WeightedLoss:
    weight = None

    def loss(self, mesh):
        return self.weight * mesh.verts.square().sum()


@pytest.mark.parametrize("how", ["assign", "call", "press"])
def test_a_loss_that_reads_a_weight_can_be_evaluated_again(ball, how):
    model = WeightedLoss()
    lab = opened(ball, loss=model.loss)
    lab.steps = 0
    assert isinstance(lab.error, TypeError)
    for model.weight in 1, 5:
        if how == "assign":
            lab.loss = model.loss
        elif how == "call":
            lab.recompute()
        else:
            press(lab, "Recompute")
        assert lab.error is None
        assert f"Loss {model.weight * ball.verts.square().sum():.3g} " in text(lab)


def test_the_loss_runs_only_when_its_gradient_changes_and_is_shown(ball):
    calls = []
    lab = wb.explore(ball, loss=lambda mesh: calls.append(1) or mesh.verts.sum())
    lab.k, lab.lines = 3, False
    click(lab, 1)
    lab.panel, lab.steps = "smoothing", 2
    assert len(calls) == 1
    assert "Descent" not in names(lab)
