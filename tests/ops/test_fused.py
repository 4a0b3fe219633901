"""The fused paths of ordinary training, against the definitions and against the formulas of `torch.func`."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import workbench as wb
from tests import oracles
from tests.ops.shapes import METRICS, assert_near, crumpled, doubles, rand, tetrahedron, with_extra
from workbench.ops.guard import NanGuard

UNIFORMS = torch.from_numpy(np.random.default_rng(0).random((7, 3)))
TARGET = torch.from_numpy(np.random.default_rng(1).random((9, 3)) * 3)

LOSSES = {
    "edge": ("edge_loss", {}),
    "edge with a target": ("edge_loss", {"target_length": 0.7}),
    "laplacian": ("laplacian_loss", {}),
    "normal consistency": ("normal_consistency_loss", {}),
}
CALLS = {
    **{
        key: partial(getattr(wb, name), reduction="none", **options)
        for key, (name, options) in LOSSES.items()
    },
    "points": lambda mesh, **o: wb.sample_surface(mesh, 7, uniforms=UNIFORMS, **o).points,
    "normals": lambda mesh, **o: wb.sample_surface(mesh, 7, uniforms=UNIFORMS, **o).normals,
    "chamfer": lambda mesh, **o: wb.chamfer(mesh.verts, TARGET.to(mesh.verts), reduction="none", **o),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_loss = pytest.mark.parametrize(("name", "options"), LOSSES.values(), ids=LOSSES)


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    """Under "propagate" nothing looks at the values, so the bad ones reach the fused code too."""
    can_read = NanGuard.can_read
    monkeypatch.setattr(NanGuard, "can_read", lambda s, x: s.policy != "propagate" and can_read(s, x))


def awkward():
    """Three faces at an edge, faces that are collinear, coincident or repeat a corner, and a spare vertex."""
    verts = [[1, -1, -2], [0.25, 0, 0], [1, 0, 0], [7, 8, 9]]
    return with_extra(tetrahedron(), verts, [[0, 1, 4], [0, 1, 5], [1, 2, 6], [2, 2, 3]])


def with_vertex(mesh, index, value):
    verts = mesh.verts.clone()
    verts[..., index, 1] = value
    return mesh.with_verts(verts)


def stacked(*meshes):
    return meshes[0].with_verts(torch.stack([mesh.verts for mesh in meshes]))


def fused_and_by_formula(function, *inputs):
    """Results and gradients by plain autograd, and under a transform."""
    expected, pull_back = torch.func.vjp(function, *inputs)
    weights = torch.rand_like(expected) + 1
    leaves = [x.clone().requires_grad_() for x in inputs]
    actual = function(*leaves)
    return (actual, *torch.autograd.grad(actual, leaves, weights)), (expected, *pull_back(weights))


def assert_as_by_formula(call, mesh, policy="raise", **tolerances):
    results = fused_and_by_formula(lambda x: call(mesh.with_verts(x), nan_policy=policy), mesh.verts)
    torch.testing.assert_close(*results, equal_nan=True, **(tolerances or {"rtol": 1e-11, "atol": 1e-11}))
    return results[0]


@every_loss
def test_a_gradient_equals_differences_of_the_definition(backend, name, options):
    mesh, step = with_extra(crumpled(3), [[1, -1, -2]], [[0, 4, 9]]), 1e-6
    verts, faces = mesh.verts.numpy(), mesh.faces.numpy()
    shifts = step * np.eye(verts.size).reshape(-1, *verts.shape)
    definition = partial(getattr(oracles, name), faces=faces, **options)
    expected = [(definition(verts + shift) - definition(verts - shift)) / (2 * step) for shift in shifts]
    leaf = mesh.verts.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(getattr(wb, name)(mesh.with_verts(leaf), **options), leaf)
    assert_near(gradient.flatten(), expected, 1e-7)


@every_call
@pytest.mark.parametrize("policy", ["raise", "propagate"])
def test_degenerate_faces_and_batches(backend, call, policy):
    mesh = awkward()
    grid = mesh.with_verts(mesh.verts * (1 + rand(2, 3, 1, 1)))
    for subject in (mesh, grid, wb.MeshBatch([crumpled(3), mesh, tetrahedron()])):
        assert all(x.isfinite().all() for x in assert_as_by_formula(call, subject, policy))


@every_call
@pytest.mark.parametrize("policy", ["omit", "propagate"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("vertex", [4, 5, 7], ids=["in a face", "in a flat face", "unused"])
def test_a_bad_vertex(backend, call, policy, value, vertex):
    mesh, bad = awkward(), with_vertex(awkward(), vertex, value)
    for subject in (bad, stacked(mesh, bad), wb.MeshBatch([mesh, bad, mesh])):
        assert_as_by_formula(call, subject, policy)


@every_call
@pytest.mark.parametrize("face", [[8, 8, 8], [8, 8, 0], [0, 1, 9]])
def test_a_face_with_few_or_no_edges_still_propagates(call, face):
    bad = with_extra(awkward(), [[torch.nan, 0, 0]], [face])
    result, _ = assert_as_by_formula(call, wb.MeshBatch([awkward(), bad]), "propagate")
    assert result.isnan().any()


@every_call
@pytest.mark.parametrize(
    ("dtype", "unit", "offset", "tolerance"),
    [(torch.float64, 1, 5e6, 1e-7), (torch.float64, 1e-30, 0, 1e-11), (torch.float32, 1e15, 0, 1e-5)],
    ids=["5000 km out", "tiny", "float32 huge"],
)
def test_the_unit_and_the_origin(backend, call, dtype, unit, offset, tolerance):
    mesh = with_extra(crumpled(3), [[0, 0, 0], [0.1, 0.2, 0.3], [0.3, 0.6, 0.9]], [[9, 10, 11], [9, 11, 0]])
    verts = (mesh.verts * unit + offset).to(dtype)
    for actual, expected in zip(
        *fused_and_by_formula(lambda x: call(mesh.with_verts(x)), verts), strict=True
    ):
        assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@every_call
@pytest.mark.parametrize("policy", ["raise", "propagate"])
def test_batched_and_second_derivatives(call, policy):
    batch = wb.MeshBatch([crumpled(2), tetrahedron()])
    verts = (batch.verts + rand(8, 3) / 10).requires_grad_()

    def function(x):
        return call(batch.with_verts(x), nan_policy=policy)

    assert gradcheck(function, verts, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(function, verts, check_batched_grad=True, fast_mode=True)


@every_call
@pytest.mark.parametrize("create_graph", [False, True])
def test_inputs_and_results_may_be_edited_before_the_backward_pass(call, create_graph):
    mesh = crumpled(3)
    verts = mesh.verts.clone().requires_grad_()
    expected = torch.autograd.grad(call(mesh.with_verts(verts)).sum(), verts)[0]
    result = call(mesh.with_verts(verts))
    with torch.no_grad():
        verts.mul_(3)
    mesh.faces[0] = 0
    result *= 2
    assert_near(torch.autograd.grad(result.sum(), verts, create_graph=create_graph)[0], 2 * expected)


@every_call
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_trace_nan_is_silent_about_what_is_propagated(backend, call, value):
    mesh = with_vertex(awkward(), 4, value)
    verts, scale = mesh.verts.requires_grad_(), doubles(2).requires_grad_()
    with warnings.catch_warnings(action="error"), wb.trace_nan():
        (call(mesh.with_verts(verts), nan_policy="propagate") * scale).sum().backward()
    assert verts.grad.isnan().all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("how", ["mean", "sum"])
@pytest.mark.parametrize("batches", [((), ()), ((3,), ()), ((2, 1), (3,))], ids=str)
@pytest.mark.parametrize("bad", [None, 0, 1])
def test_chamfer_in_both_clouds(metric, how, batches, bad):
    clouds = rand(*batches[0], 6, 2), rand(*batches[1], 4, 2)
    clouds[0][..., 0, :] = clouds[1][..., 0, :] = 0.5  # At distance 0.
    if bad is not None:
        clouds[bad].view(-1)[-1] = torch.nan
    options = {"metric": metric, "point_reduction": how, "reduction": "none", "nan_policy": "propagate"}
    actual, expected = fused_and_by_formula(partial(wb.chamfer, **options), *clouds)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_an_overflow_is_not_taken_for_a_bad_value():
    mesh = tetrahedron().with_verts(tetrahedron().verts.float() * 1e30)
    for name in ("edge", "laplacian", "chamfer"):
        assert CALLS[name](mesh, nan_policy="propagate") == torch.inf


@pytest.mark.parametrize("name", ["edge", "laplacian"])
def test_trace_nan_finds_the_loss_that_overflowed(name):
    mesh = tetrahedron().with_verts(tetrahedron().verts.float() * 1e30)
    with pytest.raises(wb.NaNOriginError, match=f"came from workbench::{name}_terms"), wb.trace_nan():
        CALLS[name](mesh) * 0


def test_an_overflowing_length_makes_no_nan_in_the_forward_pass():
    verts = (tetrahedron().verts.float() * 1e30).requires_grad_()
    with wb.trace_nan():
        assert wb.edge_loss((verts, tetrahedron().faces), target_length=1) == torch.inf


def test_a_packed_mesh_and_its_own_faces_as_one_mesh_keep_their_counts_apart():
    meshes = [crumpled(3), tetrahedron()]
    batch = wb.MeshBatch(meshes)
    for _ in range(2):
        assert_near(wb.edge_loss(batch), np.mean([oracles.edge_loss(m.verts, m.faces) for m in meshes]))
        assert_near(wb.edge_loss((batch.verts, batch.faces)), oracles.edge_loss(batch.verts, batch.faces))
