"""The contract of the operators whose output size depends on the values. They refuse vmap and graphs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, vmap
from torch.utils import _pytree

import workbench as wb
from tests.contract.operators import (
    DEVICE,
    FACES,
    RESIZING_OPERATORS,
    Wrapped,
    assert_close,
    assert_identical,
    inputs,
    results,
    sphere,
)
from tests.contract.test_runtime import threads

every_operator = pytest.mark.parametrize("op", RESIZING_OPERATORS, ids=lambda op: op.name)
every_differentiable = pytest.mark.parametrize(
    "op", [op for op in RESIZING_OPERATORS if op.differentiable], ids=lambda op: op.name
)


def parts(result, item=None):
    """The tensors of one mesh or of one item of a batch. Indices lose their padding."""
    result = result if item is None else result[item]
    if isinstance(result, wb.Mesh):
        return [result.verts] if result.faces is None else [result.verts, result.faces]
    return [result[(result >= 0).all(-1)]]


def ragged(op, verts):
    large = sphere(1, noisy=True)
    return [op.subject(large.verts, large.faces[1:]), op.subject(verts), op.subject(inputs(seed=1)[0])]


def run_large(op, level=5):
    mesh = sphere(level, noisy=True)
    return parts(op.call(op.subject(mesh.verts, mesh.faces[:-2]), None))


@every_differentiable
def test_derivatives_in_both_modes_equal_finite_differences(op):
    options = {"fast_mode": True, "nondet_tol": 0.0 if DEVICE.type == "cpu" else 1e-10}
    verts = inputs(grad=True)[0]
    assert gradcheck(lambda x: op.vector(x, None), verts, check_forward_ad=True, **options)
    assert gradgradcheck(lambda x: op.vector(x, None).sin(), verts, check_fwd_over_rev=True, **options)


@every_differentiable
def test_jacobians_and_hessians_equal_autograd(op):
    verts = inputs()[0]
    expected = torch.autograd.functional.jacobian(lambda x: op.vector(x, None), verts)
    assert expected.any()
    assert_close([jacobian(op.vector)(verts, None) for jacobian in (jacrev, jacfwd)], [expected] * 2)
    expected = torch.autograd.functional.hessian(lambda x: op.scalar(x, None), verts)
    assert_close(hessian(op.scalar)(verts, None), expected)


@pytest.mark.parametrize("op", [op for op in RESIZING_OPERATORS if op.sized_by_faces], ids=lambda op: op.name)
def test_vmap_equals_a_loop_where_the_faces_set_the_size(op):
    verts, other = inputs(2)
    for function in op.vector, grad(op.scalar):
        assert_close(vmap(function)(verts, other), torch.stack([function(x, None) for x in verts]))


@pytest.mark.parametrize(
    "op", [op for op in RESIZING_OPERATORS if not op.sized_by_faces], ids=lambda op: op.name
)
def test_vmap_is_refused_also_around_another_transform(op):
    for function in op, grad(lambda verts, other: verts.sum() * len(op(verts, other))):
        with pytest.raises(RuntimeError, match=rf"{op.name}: .* depends on the values, so vmap"):
            vmap(function)(*inputs(2))


@every_operator
def test_whole_graphs_are_refused_and_others_break_around_it(op):
    def function(verts, other):
        return [x + 1 for x in op(2 * verts, other)]

    refusal = rf"{op.name}: .* depends on the values, so it cannot run in a compiled or exported graph"
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=refusal):
        torch.compile(function, fullgraph=True, backend="eager")(*inputs())
    with pytest.raises(RuntimeError, match=refusal):
        torch.export.export(Wrapped(function), inputs())
    torch.compiler.reset()
    run = torch.compile(function, backend="eager")
    for seed in (0, 1):
        assert_close(run(*inputs(seed=seed)), function(*inputs(seed=seed)))


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_dtypes_agree_with_float64_and_ignore_autocast(op, dtype):
    narrow = inputs(dtype=dtype)
    actual, expected = op(*narrow), op(*(x.double() for x in narrow))
    assert {x.dtype for x in actual} <= {torch.float32, torch.int64}
    assert {x.dtype for x in expected} <= {torch.float64, torch.int64}
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-5)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert_close(op(*narrow), actual)
    assert all(x.dtype == dtype for x in results(op, *narrow)[len(actual) :])


@every_operator
def test_strided_input_gives_the_same_and_is_left_unchanged(op):
    verts, other = inputs()
    strided = verts.T.contiguous().T
    assert_close(results(op, strided, other), results(op, verts, other))
    assert_identical(strided, inputs()[0])


@every_operator
def test_batches_equal_a_loop(op):
    verts = inputs()[0]
    stacked = torch.stack([verts, 0.5 * verts])
    meshes = ragged(op, verts)
    for batch, items in (wb.MeshBatch(meshes), meshes), (op.subject(stacked), map(op.subject, stacked)):
        result = op.call(batch, None)
        for i, item in enumerate(items):
            assert_close(parts(result, i), parts(op.call(item, None)))


@every_operator
def test_empty_input_gives_empty_results(op):
    verts = inputs(2)[0]
    for subject in op.subject(verts[0, :0], FACES[:0]), op.subject(verts[:0]), wb.MeshBatch([]):
        assert all(x.numel() == 0 for x in _pytree.tree_leaves(op.call(subject, None)))


@every_operator
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_follows_the_policy(op, value):
    verts = inputs()[0]
    verts[7, 2] = value
    meshes = ragged(op, verts)
    with pytest.raises(wb.GeometryError, match=r"1 of 3.*\(7\)"):
        op.call(wb.MeshBatch(meshes), None)
    omitted, propagated = (op.call(wb.MeshBatch(meshes), None, nan_policy=x) for x in ("omit", "propagate"))
    for i in 0, 2:
        assert_close([parts(omitted, i), parts(propagated, i)], [parts(op.call(meshes[i], None))] * 2)
    if op.differentiable:
        assert parts(propagated, 1)[0].isnan().any()
        assert parts(omitted, 1)[0].isfinite().all(-1).sum() > 1
    else:
        assert (propagated[1] == -1).all()


@every_operator
def test_backend_threads_and_modes_change_nothing(op):
    with wb.use_backend("portable"):
        expected = run_large(op, 2)
    assert_close(run_large(op, 2), expected)
    with threads(1):
        expected = run_large(op)
    with threads(3), torch.inference_mode():
        assert_close(run_large(op), expected)
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(run_large, [op] * 2)), [expected] * 2)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(run_large(op), expected)
    finally:
        torch.use_deterministic_algorithms(False)
