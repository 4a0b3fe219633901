"""torch_cluster's functions, against a table of all distances that is read as its CUDA kernels read it."""

import inspect
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests import oracles
from workbench.compat import torch_cluster
from workbench.compat.torch_cluster import fps, knn, knn_graph, nearest, radius, radius_graph

SIZES = [40, 0, 3, 1, 170, 0, 33]


@pytest.fixture(params=["cpu", "portable"])
def backend(request):
    with wb.use_backend(request.param):
        yield


def packed(sizes, side=None):
    """Points and their batch vector. On a lattice of a given `side`, distances tie and points repeat."""
    batch = torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    shape = len(batch), 3
    return (torch.rand(shape, dtype=torch.float64) if side is None else torch.randint(side, shape) / 4), batch


def squares(x, y, batch_x, batch_y):
    """(M, N) from each of y to each of x; inf between different items."""
    return (y[:, None] - x).square().sum(-1).masked_fill(batch_y[:, None] != batch_x, math.inf).numpy()


def nearest_pairs(table, k):
    order = table.argsort(1, kind="stable")[:, :k].tolist()
    return [[i, j] for i, row in enumerate(order) for j in row if table[i, j] < math.inf]


def first_pairs(table, r, k, ignore_same_index):
    inside = (table < r * r) & ~(np.eye(*table.shape, dtype=bool) & ignore_same_index)
    return np.argwhere(inside & (inside.cumsum(1) <= k)).tolist()


def test_the_arguments_are_torch_clusters():
    signatures = {
        knn: "x y k batch_x=None batch_y=None cosine=False num_workers=1 batch_size=None",
        knn_graph: "x k batch=None loop=False flow=source_to_target cosine=False num_workers=1 "
        "batch_size=None",
        radius: "x y r batch_x=None batch_y=None max_num_neighbors=32 num_workers=1 batch_size=None "
        "ignore_same_index=False",
        radius_graph: "x r batch=None loop=False max_num_neighbors=32 flow=source_to_target num_workers=1 "
        "batch_size=None",
        fps: "src batch=None ratio=None random_start=True batch_size=None ptr=None",
        nearest: "x y batch_x=None batch_y=None",
    }
    assert sorted(function.__name__ for function in signatures) == torch_cluster.__all__
    for function, expected in signatures.items():
        parameters = inspect.signature(function).parameters.values()
        assert [p.name + f"={p.default}" * (p.default is not p.empty) for p in parameters] == expected.split()
        assert {p.kind for p in parameters} == {inspect.Parameter.POSITIONAL_OR_KEYWORD}


@settings(max_examples=40)
@given(
    sizes=st.lists(st.tuples(*[st.sampled_from([0, 1, 5, 70, 300])] * 2), max_size=4),
    k=st.sampled_from([1, 4, 32, 135, 10**9]),
    r=st.sampled_from([0, 0.25, 0.5, 1, math.inf]),
    ignore_same_index=st.booleans(),
)
def test_searches_list_the_pairs_in_order(backend, sizes, k, r, ignore_same_index):
    (x, batch_x), (y, batch_y) = (packed([pair[i] for pair in sizes], side=5) for i in (0, 1))
    table = squares(x, y, batch_x, batch_y)
    assert knn(x, y, k, batch_x, batch_y).T.tolist() == nearest_pairs(table, k)
    found = radius(x, y, r, batch_x, batch_y, k, ignore_same_index=ignore_same_index)
    assert found.T.tolist() == first_pairs(table, r, k, ignore_same_index)


@pytest.mark.parametrize("side", [None, 2], ids=["distinct", "copies"])
@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("is_batched", [False, True])
def test_graphs_in_both_flows(side, loop, is_batched):
    x, batch = packed(SIZES, side)
    table, batch = squares(x, x, batch * is_batched, batch * is_batched), batch if is_batched else None
    by_count = [[i, j] for i, j in nearest_pairs(table, 5 + (not loop)) if loop or i != j]
    for graph, expected in (
        (lambda **flow: knn_graph(x, 5, batch, loop, **flow), by_count),
        (lambda **flow: radius_graph(x, 0.3, batch, loop, 5, **flow), first_pairs(table, 0.3, 5, not loop)),
    ):
        assert graph(flow="target_to_source").T.tolist() == expected
        assert graph().flip(0).T.tolist() == expected
        assert graph().is_contiguous()


@pytest.mark.parametrize("scale", [2.0**-80, 1, 2.0**80])
def test_the_first_inside_are_found_at_any_scale(scale):
    x, batch = packed([300, 7, 90], side=5)
    expected = first_pairs(squares(x, x, batch, batch), 0.5, 3, False)
    assert radius(x * scale, x * scale, 0.5 * scale, batch, batch, 3).T.tolist() == expected


@pytest.mark.parametrize("k", [2, 32])
def test_a_large_item_whose_balls_hold_from_no_point_to_hundreds(backend, k):
    (x, batch_x), (y, batch_y) = packed([9, 1100 * k]), packed([2, 60])
    x, y = x**2, y**2
    table = squares(x, y, batch_x, batch_y)
    assert set(np.digitize((table < 0.01).sum(1), [k + 1, 4 * k + 8])) == {0, 1, 2}
    found = radius(x, y, 0.1, batch_x, batch_y, k, ignore_same_index=True)
    assert found.T.tolist() == first_pairs(table, 0.1, k, True)


def test_a_generous_limit_needs_no_table_of_all_pairs():
    line = torch.arange(100_000.0)
    assert radius_graph(line, 1.5, max_num_neighbors=len(line)).shape == (2, 2 * len(line) - 2)


def test_cosine_compares_directions_and_skips_zero_vectors():
    x, batch = packed(SIZES)
    x = x - 0.5
    x[7] = 0
    table = 1 - (x @ x.T / (x.norm(dim=1) * x.norm(dim=1)[:, None]))
    table = table.masked_fill(table.isnan() | (batch != batch[:, None]), math.inf).numpy()
    stretched = x * 10.0 ** torch.randint(-250, 250, (len(x), 1)).double()
    expected = nearest_pairs(table, 4)
    assert knn(stretched, x, 4, batch, batch, True).T.tolist() == expected
    graph = knn_graph(stretched, 3, batch, flow="target_to_source", cosine=True)
    assert graph.T.tolist() == [[i, j] for i, j in expected if i != j]


def test_nearest_assigns_each_of_x_to_one_of_y():
    (x, batch_x), (y, batch_y) = packed(SIZES, side=4), packed([5, 0, 9, 2, 1, 0, 40], side=4)
    assert nearest(x, y, batch_x, batch_y).tolist() == squares(y, x, batch_y, batch_x).argmin(1).tolist()
    expected = squares(y, x, 0 * batch_y, 0 * batch_x).argmin(1).tolist()
    for batches in (None, None), (0 * batch_x, None), (None, 0 * batch_y):
        assert nearest(x, y, *batches).tolist() == expected


def picks(points, sizes, counts, starts=None):
    rows = []
    for item, (cloud, count) in enumerate(zip(points.split(sizes), counts, strict=True)):
        own = oracles.farthest(cloud, min(count, len(cloud)), starts[item] if starts else 0) if count else []
        rows += [sum(sizes[:item]) + i for i in [*own, *[0] * (count - len(own))]]
    return rows


@pytest.mark.parametrize(
    ("ratio", "counts"),
    [
        (None, [20, 0, 2, 1, 85, 0, 17]),
        (0.1, [4, 0, 1, 1, 17, 0, 4]),
        (1, SIZES),
        (0.0, [0] * 7),
        (1.5, [60, 0, 5, 2, 255, 0, 50]),
        (torch.tensor(0.25), [10, 0, 1, 1, 43, 0, 9]),
        (torch.tensor([0.25], dtype=torch.float64), [10, 0, 1, 1, 43, 0, 9]),
        (torch.tensor([0.5, 0.5, 1, 0, 0.125, 1, 0.25]), [20, 0, 3, 0, 22, 0, 9]),
    ],
)
def test_fps_takes_each_items_share(backend, ratio, counts):
    x, batch = packed(SIZES)
    expected, ptr = picks(x, SIZES, counts), np.cumsum([0, *SIZES]).tolist()
    for items in (
        {"batch": batch},
        {"batch": batch, "batch_size": 7},
        {"ptr": ptr},
        {"ptr": torch.tensor(ptr)},
    ):
        assert fps(x, ratio=ratio, random_start=False, **items).tolist() == expected


def test_fps_rounds_its_count_in_float32():
    x = torch.rand(100, 3)
    assert len(fps(x, ratio=0.07)) == 7  # In float64 the product is above 7.
    assert len(fps(x[:50], ratio=0.3)) == 16  # In float32 it is above 15.


def test_fps_starts_where_torchs_generator_says():
    x, batch = packed(SIZES)
    torch.manual_seed(3)
    starts = (torch.rand(9, dtype=x.dtype)[:7] * torch.tensor(SIZES)).long().tolist()
    torch.manual_seed(3)
    assert fps(x, batch, 0.1, batch_size=9).tolist() == picks(x, SIZES, [4, 0, 1, 1, 17, 0, 4], starts)
    assert {int(fps(x[:3], ratio=0.1)) for _ in range(40)} == {0, 1, 2}


def test_fps_flattens_features_and_takes_a_ptr_over_some_rows():
    x = torch.rand(12, 6)
    assert fps(x.view(12, 2, 3), random_start=False).tolist() == picks(x, [12], [6])
    assert fps(x, ptr=[2, 6, 10], random_start=False).tolist() == picks(x, [2, 4, 4, 2], [0, 2, 2, 0])


CALLS = {
    "knn": lambda x, b: knn(x, x, 3, b, b),
    "knn_graph": lambda x, b: knn_graph(x, 3, b),
    "radius": lambda x, b: radius(x, x, 3, b, b, 3),
    "radius_graph": lambda x, b: radius_graph(x, 3, b, max_num_neighbors=3),
    "fps": lambda x, b: fps(x, b, random_start=False),
    "nearest": lambda x, b: nearest(x + 1, x, b, b),
}
every_call = pytest.mark.parametrize("name", CALLS)


@every_call
def test_every_kind_of_tensor_gives_the_same(name):
    batch, call = packed([12, 9])[1], CALLS[name]
    line = torch.randint(9, (21,))
    expected = call(line[:, None].float(), batch)
    assert expected.dtype == torch.int64
    for x in line, line.half(), line.bfloat16(), line.double().requires_grad_(), line[:, None].expand(-1, 1):
        assert call(x, batch.int()).tolist() == expected.tolist()


@every_call
def test_no_points_give_no_indices(name):
    shape = (0,) if name in ("fps", "nearest") else (2, 0)
    assert CALLS[name](*packed([])).shape == CALLS[name](torch.empty(0, 3), None).shape == shape


@every_call
def test_bad_values_are_refused_in_the_callers_names(name):
    x, batch = packed([5, 6])
    with pytest.raises(ValueError, match=rf"^{name}: batch(_x)? must be sorted"):
        CALLS[name](x, batch.flip(0))
    x[7] = math.nan
    with pytest.raises(wb.GeometryError, match=rf'(?s)^{name}: (x|src), item 1, .*\(7\).*"omit" to wb\.'):
        CALLS[name](x, batch)


@every_call
def test_the_number_of_operators_does_not_grow_with_the_items(name):
    def operators_run(copies):
        points, batch = packed([12, 9, 140] * copies)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            CALLS[name](points, batch)
        return sum(event.cpu_parent is None for event in profile.events())

    assert 0 < operators_run(2) == operators_run(9)


def test_they_run_under_functional_gradients():
    def loss(x):
        return sum(x[call(x, batch)].square().sum() for call in CALLS.values())

    x, batch = packed([12, 9])
    torch.testing.assert_close(torch.func.grad(loss)(x), torch.autograd.grad(loss(x.requires_grad_()), x)[0])


@pytest.mark.slow
def test_they_run_in_a_compiled_function():
    def loss(x, batch):
        return sum([x[call(x, batch)].square().sum() for call in CALLS.values()])

    x, batch = packed([12, 9])
    torch.testing.assert_close(torch.compile(loss, backend="eager")(x, batch), loss(x, batch))


def test_one_batch_vector_is_enough_for_one_item():
    x, batch = packed([9])
    assert knn(x, x[:4], 2, batch).tolist() == knn(x, x[:4], 2).tolist()
    assert radius(x[:4], x, 0.5, None, batch).tolist() == radius(x[:4], x, 0.5).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, b: knn_graph(x, 2, flow="both"), AssertionError, "flow must be one of"),
        (lambda x, b: radius_graph(x, 2, flow="both"), AssertionError, "flow must be one of"),
        (lambda x, b: knn(x, x, 2, b), AssertionError, "both batch_x and batch_y"),
        (lambda x, b: radius(x, x, 2, None, b), AssertionError, "both batch_x and batch_y"),
        (lambda x, b: knn(x, x[1:], 2, b, b), AssertionError, "batch_y has 6 entries, for 5 points"),
        (lambda x, b: fps(x[1:], b), AssertionError, "batch has 6 entries"),
        (lambda x, b: knn_graph(x, 2, b, batch_size=0), AssertionError, "at least 1"),
        (lambda x, b: knn_graph(x, 2, b, batch_size=1), ValueError, "has an item 1"),
        (lambda x, b: knn(x, x[:, :2], 2), RuntimeError, "x has 3 coordinates a point, but y has 2"),
        (lambda x, b: nearest(x, x[:, :2]), AssertionError, "x has 3 coordinates"),
        (lambda x, b: knn_graph(x[None], 2), RuntimeError, r"x must have shape \(N, F\)"),
        (lambda x, b: knn_graph(x.numpy(), 2), TypeError, "x must be a tensor"),
        (lambda x, b: nearest(x, x, b), ValueError, "item 1 has points in x, but none in y"),
        (lambda x, b: nearest(x, x, 0 * b, b), ValueError, "item 1 has points in y, but none in x"),
        (lambda x, b: nearest(x, x, b, b[1:].flip(0)), ValueError, "batch_y must be sorted"),
        (lambda x, b: nearest(x, x[:0]), ValueError, "y has no points"),
        (lambda x, b: radius(x, x, -1), ValueError, "r must be a number of at least 0"),
        (lambda x, b: fps(x, b, torch.ones(3)), RuntimeError, "3 entries, for 2 items"),
        (lambda x, b: fps(x, b, math.nan), ValueError, "ratio must be finite"),
        (lambda x, b: fps(x, b, 1e15), MemoryError, "fps: the indices would take"),
        (lambda x, b: fps(x, ptr=[0, 4, 7]), RuntimeError, "between 0 and the 6 rows"),
        (lambda x, b: fps(x, ptr=[0, 4, 3]), RuntimeError, "ptr must ascend"),
    ],
)
def test_a_mistake_raises_torch_clusters_type_of_error(call, error, message):
    with pytest.raises(error, match=message):
        call(*packed([3, 3]))
