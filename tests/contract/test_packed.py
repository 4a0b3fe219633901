"""The operators under PyTorch's transforms and graphs, when they are given `batch` vectors."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, vmap

import workbench as wb
from tests.contract.operators import DEVICE, Wrapped, assert_close, inputs

# Both have an item that is smaller than k, and neither has an item 1.
BATCH = torch.tensor([0] * 6 + [2] * 2 + [3] * 4, device=DEVICE)
OTHER_BATCH = torch.tensor([0, 0, 2, 3, 3], device=DEVICE)
PAIR = {"query_batch": OTHER_BATCH, "points_batch": BATCH}
IS_SPATIAL = (BATCH != 2)[:, None]  # Two points have no one normal.


def values(x, other):
    """Every result whose size follows from the shapes, end to end."""
    results = (
        wb.knn(other, x, 3, **PAIR).dists.nan_to_num(posinf=0),
        wb.knn_interpolate(x.square(), x, other, **PAIR),
        wb.estimate_normals(x, 4, batch=BATCH) * IS_SPATIAL,
        wb.chamfer(x, other, x_batch=BATCH, y_batch=OTHER_BATCH),
        wb.chamfer(x, other, x_batch=BATCH, y_batch=OTHER_BATCH, point_reduction="max"),
    )
    return torch.cat([result.flatten() for result in results])


def loss(x, other):
    return values(x, other).sin().sum()


def picked(x, batch):
    """What a network does with the results whose size depends on the values."""
    neighbors, centers = wb.knn_graph(x, 3, batch=batch)
    near = wb.radius_graph(x, 1.2, batch=batch)[0]
    kept = wb.farthest_points(x, ratio=0.5, batch=batch)
    return (x[neighbors] - x[centers]).square().sum() + x[near].sum() + x[kept].sin().sum()


def test_derivatives_in_both_modes_equal_finite_differences():
    options = {"fast_mode": True, "nondet_tol": 0.0 if DEVICE.type == "cpu" else 1e-10}
    assert gradcheck(values, inputs(grad=True), check_forward_ad=True, **options)
    assert gradgradcheck(loss, inputs(grad=True), check_fwd_over_rev=True, **options)
    x, other = inputs()
    assert_close(hessian(loss)(x, other), torch.autograd.functional.hessian(lambda x: loss(x, other), x))


def test_vmap_and_batch_dimensions_equal_a_loop():
    x, other = inputs(3)
    for function in values, grad(loss):
        assert_close(vmap(function)(x, other), torch.stack(list(map(function, x, other))))
    shared = torch.stack([values(x[0], item) for item in other])
    assert_close(vmap(values, (None, 0))(x[0], other), shared)
    expected = [wb.knn(item, x[0], 3, **PAIR).idx for item in other]
    assert_close(wb.knn(other, x[0], 3, **PAIR).idx, torch.stack(expected))


def test_vmap_can_map_over_the_batch_vectors():
    def search(x, batch):
        return wb.knn(x, x, 3, query_batch=batch, points_batch=batch)

    x, batches = inputs(2)[0], torch.stack([BATCH, BATCH // 3])
    assert_close(vmap(search)(x, batches).idx, torch.stack([near.idx for near in map(search, x, batches)]))


@pytest.mark.parametrize(
    "call",
    [lambda x: wb.knn_graph(x, 3, batch=BATCH), lambda x: wb.farthest_points(x, 3, batch=BATCH)],
    ids=["knn_graph", "farthest_points"],
)
def test_vmap_is_refused_where_the_values_set_the_size(call):
    with pytest.raises(RuntimeError, match="depends on the values, so vmap"):
        vmap(call)(inputs(2)[0])


def test_the_graph_of_one_cloud_has_a_known_size_so_vmap_takes_it():
    x = inputs(2)[0]
    assert_close(vmap(wb.knn_graph, (0, None))(x, 3), torch.stack([wb.knn_graph(item, 3) for item in x]))


def test_functional_gradients_pass_around_edges_and_picks():
    x = inputs(grad=True)[0]
    assert_close(grad(picked)(x, BATCH), torch.autograd.grad(picked(x, BATCH), x)[0])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.exhaustive)])
def test_whole_graphs_give_the_same_and_keep_their_checks(backend):
    def step(x, other, batch):
        per_item = wb.chamfer(x, other, x_batch=batch // 3, y_batch=OTHER_BATCH // 3, reduction="none")
        return loss(x, other) + picked(x, batch) + per_item.square().sum()

    torch.compiler.reset()
    compiled, (x, other) = torch.compile(step, fullgraph=True, backend=backend), inputs(grad=True)
    exported = torch.export.export(Wrapped(step), (x, other, BATCH.clone())).module()
    for batch in BATCH.clone(), BATCH.clamp(min=1) // 2 * 3:
        results = [run(x, other, batch) for run in (step, compiled, exported)]
        assert_close(results[1:], results[:1] * 2)
        assert_close(*(torch.autograd.grad(result, (x, other)) for result in results[:2]))
    for run in compiled, exported:
        with pytest.raises(wb.GeometryError, match="batch must be sorted"):
            run(x, other, BATCH.flip(0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_dtypes_agree_with_float64_and_ignore_autocast(dtype):
    narrow = inputs(dtype=dtype, grad=True)
    actual = wb.knn_interpolate(narrow[0], *narrow, **PAIR), wb.knn_graph(narrow[0], 3, batch=BATCH)
    wide = [x.double() for x in narrow]
    expected = wb.knn_interpolate(wide[0], *wide, **PAIR).float(), wb.knn_graph(wide[0], 3, batch=BATCH)
    torch.testing.assert_close(actual, expected)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert_close(wb.knn_interpolate(narrow[0], *narrow, **PAIR), actual[0])
    assert torch.autograd.grad(loss(*narrow), narrow[0])[0].dtype == dtype
