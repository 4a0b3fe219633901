"""Training through smoothing on the CPU, against finite differences and the formulas of `torch.func`."""

import warnings

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import workbench as wb
from tests import oracles
from tests.ops.shapes import WEIGHTINGS, assert_near, crumpled, doubles, rand, tetrahedron, with_extra
from tests.ops.test_fused import awkward, fused_and_by_formula, stacked, with_vertex

pytestmark = pytest.mark.parametrize("weighting", WEIGHTINGS)


def smoothing(mesh, weighting, **options):
    """The smoothed vertices as a function of the vertices and, if they are passed, of lam and mu."""

    def smoothed(verts, lam=0.5, mu=-0.53):
        moved = mesh.with_verts(verts)
        return wb.taubin_smooth(moved, lam=lam, mu=mu, weighting=weighting, **{"steps": 2} | options).verts

    return smoothed


def assert_as_by_formula(function, *inputs):
    results = fused_and_by_formula(function, *inputs)
    torch.testing.assert_close(*results, equal_nan=True, rtol=1e-9, atol=1e-9)
    return results[0]


def gradient(function, verts, **options):
    leaf = verts.clone().requires_grad_()
    return torch.autograd.grad(function(leaf).square().sum(), leaf, **options)[0]


def test_the_gradient_equals_differences_of_the_definition(weighting):
    mesh, step = crumpled(3), 1e-6

    def definition(verts):
        matrix = oracles.graph_matrix(torch.from_numpy(verts), mesh.faces, weighting)
        return np.square(oracles.smooth(verts, matrix, [0.5], 3, weighting, [2])).sum()

    def smoothed(verts):
        return wb.laplacian_smooth(mesh.with_verts(verts), steps=3, weighting=weighting, pin=[2]).verts

    verts, shifts = mesh.verts.numpy(), step * np.eye(27).reshape(-1, 9, 3)
    expected = [(definition(verts + shift) - definition(verts - shift)) / (2 * step) for shift in shifts]
    assert_near(gradient(smoothed, mesh.verts).flatten(), expected, 1e-7)


@pytest.mark.parametrize("batch", [(), (2, 3)], ids=str)
@pytest.mark.parametrize(
    "shapes", [(), ((), ()), ((16, 1), ()), ((3, 1, 1), (16, 1)), ((4, 1, 1, 16, 1), (1,))], ids=str
)
def test_rates_and_pins_that_broadcast(weighting, batch, shapes):
    mesh = crumpled(4)
    verts = mesh.verts + rand(*batch, 16, 3) / 10
    rates = [sign * torch.rand(shape).double() / 2 for sign, shape in zip((1, -1), shapes, strict=False)]
    assert_as_by_formula(smoothing(mesh, weighting, pin=torch.rand(*batch, 16) < 0.3), verts, *rates)


def test_one_tensor_as_both_rates_and_rates_that_follow_from_the_vertices(weighting):
    smoothed = smoothing(crumpled(3), weighting)

    def function(verts):
        rate = verts[:, :1].sin() / 3
        return smoothed(verts, rate, rate)

    verts = crumpled(3).verts
    assert_as_by_formula(function, verts)
    assert_near(gradient(function, verts, create_graph=True).detach(), gradient(function, verts))


def test_seams_packed_batches_and_degenerate_faces(weighting):
    corners = crumpled(3).verts[crumpled(3).faces].flatten(0, 1)
    soup = wb.Mesh(corners, torch.arange(len(corners)).view(-1, 3), seams=True)
    for mesh in (soup, wb.MeshBatch([soup, tetrahedron()])):
        lam = rand(len(mesh.verts), 1) / 2
        assert_as_by_formula(smoothing(mesh, weighting, pin=[1]), mesh.verts, lam)
    flat = with_extra(crumpled(3), [[5, 0, 0], [6, 0, 0], [8, 0, 0], [8, 0, 0]], [[9, 10, 11], [11, 12, 0]])
    flat = with_extra(flat, [[7, 8, 9]], [[2, 2, 3]])
    results = assert_as_by_formula(smoothing(flat, weighting, steps=1), flat.verts, doubles(0.4))
    assert all(result.isfinite().all() for result in results)


def test_clouds_with_a_graph_for_each_item(weighting):
    if weighting == "cotangent":
        with pytest.raises(ValueError, match="cannot be used with k"):
            smoothing(wb.Mesh(rand(9, 3)), weighting, k=3)(rand(9, 3).requires_grad_())
        return
    for cloud in (wb.Mesh(rand(2, 20, 3)), wb.MeshBatch([rand(9, 3), rand(1, 3), rand(5, 3)])):
        assert_as_by_formula(smoothing(cloud, weighting, k=3), cloud.verts)
        assert_as_by_formula(smoothing(cloud, weighting, k=3), cloud.verts, rand(3, 1, 1, 1))


@pytest.mark.parametrize("policy", ["omit", "propagate"])
@pytest.mark.parametrize("rates", [(), (doubles(0.4),)], ids=["numbers", "tensor"])
def test_bad_vertices_and_indices(weighting, policy, rates):
    mesh = crumpled(8)
    bad, stray = with_vertex(mesh, 9, torch.inf), with_extra(mesh, faces=[[0, 1, 64]])
    for subject in (bad, stacked(mesh, bad), wb.MeshBatch([bad, stray, mesh])):
        function = smoothing(subject, weighting, steps=1, pin=[8], nan_policy=policy)
        assert_as_by_formula(function, subject.verts, *rates)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1e-8, 0), (1, 1e3)])
def test_float32_gradients_at_any_scale_and_place(weighting, unit, offset):
    mesh, weights = crumpled(4), rand(16, 3)
    verts = (mesh.verts * unit + offset).float()
    expected = torch.func.vjp(smoothing(mesh, weighting), verts.double())[1](weights)[0]
    (actual,) = torch.autograd.grad(
        smoothing(mesh, weighting)(verts.requires_grad_()), verts, weights.float()
    )
    assert (actual - expected).abs().max() < 1e-5 * expected.abs().max()


def test_batched_and_second_derivatives(weighting):
    function = smoothing(crumpled(3), weighting, steps=1, pin=[0])
    inputs = crumpled(3).verts.requires_grad_(), rand(9, 1).requires_grad_()
    assert gradcheck(function, inputs, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_batched_grad=True, fast_mode=True)

    def loss(*args):
        return function(*args).square().sum()

    actual = torch.autograd.functional.hessian(loss, inputs, vectorize=True)
    torch.testing.assert_close(actual, torch.autograd.functional.hessian(loss, inputs))


def test_a_backward_pass_under_vmap_or_a_checkpoint(weighting):
    function, verts = smoothing(crumpled(3), weighting), crumpled(3).verts.requires_grad_()
    result, weights = function(verts), rand(2, 9, 3)

    def backward(each):
        return torch.autograd.grad(result, verts, each, retain_graph=True)[0]

    assert_near(torch.vmap(backward)(weights), torch.stack([backward(each) for each in weights]))
    recomputed = checkpoint(function, verts, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(recomputed, verts, weights[0])[0], backward(weights[0]))


@pytest.mark.parametrize("create_graph", [False, True])
def test_inputs_and_the_result_may_be_edited_before_the_backward_pass(weighting, create_graph):
    function, inputs = smoothing(crumpled(3), weighting), (crumpled(3).verts, rand(9, 1))
    expected = torch.func.grad(lambda *args: 2 * function(*args).sum(), (0, 1))(*inputs)
    result = function(*(x.requires_grad_() for x in inputs))
    with torch.no_grad():
        for x in inputs:
            x.mul_(3)
    result *= 2
    torch.testing.assert_close(torch.autograd.grad(result.sum(), inputs, create_graph=create_graph), expected)


def test_gradients_do_not_depend_on_the_number_of_threads(weighting):
    mesh, threads = wb.examples.noisy(wb.examples.sphere(6)), torch.get_num_threads()
    results = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            verts = mesh.verts.clone().requires_grad_()
            results += torch.autograd.grad(smoothing(mesh, weighting, steps=1)(verts), verts, mesh.verts)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_a_further_step_keeps_at_most_the_positions_of_its_two_half_steps(weighting):
    mesh = crumpled()

    def saved_bytes(steps):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), lambda _: None):
            smoothing(mesh, weighting, steps=steps)(mesh.verts.clone().requires_grad_())
        return sum(sizes)

    assert saved_bytes(3) - saved_bytes(2) == (0 if weighting == "uniform" else 2 * mesh.verts.nbytes)


def test_more_steps_than_memory_can_keep_are_refused(weighting):
    with pytest.raises(MemoryError, match="backward pass of 1,000,000,000,000 smoothing steps"):
        smoothing(crumpled(), weighting, steps=10**12)(crumpled().verts, doubles(0.5).requires_grad_())


def test_trace_nan_blames_a_filter_that_overflows_and_not_a_nan_that_is_propagated(weighting):
    mesh, lam = tetrahedron(), doubles(1.7e308).requires_grad_()
    with pytest.raises(wb.NaNOriginError, match="taubin_smooth"), wb.trace_nan():
        smoothing(mesh, weighting)(mesh.verts, lam, lam)
    verts, scale = with_vertex(awkward(), 4, torch.nan).verts.requires_grad_(), doubles(2).requires_grad_()
    with warnings.catch_warnings(action="error"), wb.trace_nan():
        (smoothing(awkward(), weighting, nan_policy="propagate")(verts) * scale).sum().backward()
    assert verts.grad[4].isnan().all()
