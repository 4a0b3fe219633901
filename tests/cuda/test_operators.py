"""Every public operator gives the same values and gradients on the kernels as on `portable/`."""

from functools import partial

import pytest
import torch

import workbench as wb
from tests.contract.operators import OPERATORS, every_operator, every_operator_partly_slow, inputs, results
from tests.cuda.support import DEVICE, assert_backends_agree, interpreter_only, lattice

pytest.importorskip("triton")


@every_operator_partly_slow
def test_nan_propagates_alike_in_values_and_gradients(op):
    verts, other = inputs(3, dtype=torch.float32)
    verts[1, 7, 2] = other[2, 3, 1] = torch.nan
    assert_backends_agree(partial(results, op, nan_policy="propagate"), verts, other)


@pytest.mark.slow
@every_operator
@pytest.mark.parametrize("policy", ["omit", "propagate"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=["float64", "bfloat16"])
def test_bad_values_without_gradients(op, policy, dtype):
    verts, other = inputs(3, dtype=dtype)
    verts[1, 7, 2], other[2, 3, 1] = torch.inf, torch.nan
    assert_backends_agree(partial(op, nan_policy=policy), verts, other)


@pytest.mark.parametrize("policy", ["omit", "propagate"])
def test_a_ragged_batch_with_nan_and_a_bad_index(policy):
    spoilt, stray = wb.examples.sphere(0), wb.examples.sphere(0)
    spoilt.verts[3, 0], stray.faces[5, 1] = torch.nan, 12
    batch = wb.MeshBatch([wb.examples.sphere(1), spoilt, stray, wb.Mesh(torch.eye(3), [[0, 1, 2]])])

    def call(batch, uniforms):
        return (
            wb.taubin_smooth(batch, steps=1, nan_policy=policy).verts,
            wb.sample_surface(batch, 9, uniforms=uniforms, nan_policy=policy).points,
        )

    smoothed, samples = assert_backends_agree(call, batch, torch.rand(9, 3))
    assert smoothed[:42].isfinite().all()
    assert samples.isnan().flatten(1).all(1).tolist() == [False, *[policy == "propagate"] * 2, False]


def test_ties_go_to_the_lower_index_in_ragged_clouds():
    def call(points, lengths):
        options = {"query_lengths": lengths, "points_lengths": lengths, "exclude_self": True}
        return wb.ball_query(points, points, 0.15, 3, **options), wb.farthest_points(
            points, 5, lengths=lengths
        )

    assert_backends_agree(call, lattice(3, 20, 3, side=2), torch.tensor([20, 3, 0]))


@interpreter_only
def test_the_backward_pass_of_smoothing_runs_the_kernel(sanitizer):
    mesh = wb.examples.sphere(0)
    mesh.verts.requires_grad_()
    with wb.use_backend("cuda"):
        loss = wb.taubin_smooth(mesh, steps=2).verts.square().sum()
    sanitizer.launches.clear()
    loss.backward()
    assert sanitizer.launches == [("_sum_neighbors", 1)] * 4


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in OPERATORS if "taubin" in op.name], ids=lambda op: op.name)
def test_smoothing_passes_gradcheck(op):
    verts, other = (x.to(DEVICE) for x in inputs())
    with wb.use_backend("cuda"):
        options = {"fast_mode": True, "check_forward_ad": True, "nondet_tol": 1e-12}
        assert torch.autograd.gradcheck(lambda x: op.vector(x, other), verts.requires_grad_(), **options)


@pytest.mark.slow
@every_operator
def test_no_result_comes_from_memory_that_was_never_written(op):
    """Deterministic mode fills new tensors with NaN or the largest integer."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        assert_backends_agree(op, *inputs(2))
    finally:
        torch.use_deterministic_algorithms(False)
