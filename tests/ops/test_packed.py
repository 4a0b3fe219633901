"""Packed batches give what their items give alone, with indices that count the packed rows."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests import oracles
from workbench.dispatch import kernels
from workbench.portable import packed_neighbors

SIZES, OTHER_SIZES = [40, 0, 3, 1, 170, 0, 33], [7, 5, 0, 2, 90, 0, 32]


def packed(sizes, dims=3, dtype=torch.float64, side=None):
    """Points and their batch vector. On a lattice of a given `side`, distances tie and points repeat."""
    batch = torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    shape = len(batch), dims
    return (torch.rand(shape) if side is None else torch.randint(side, shape) / 7).to(dtype), batch


def nearest(query, query_batch, points, points_batch, k, **options):
    dists, idx = np.full((len(query), k), np.inf, query.numpy().dtype), np.full((len(query), k), -1)
    for item in query_batch.unique():
        rows, own = (query_batch == item).numpy(), np.flatnonzero(points_batch == item)
        dists[rows], found = oracles.nearest(query[rows], points[own], k, **options)
        idx[rows] = np.append(own, -1)[found]
    return dists.tolist(), idx.tolist()


def edges(idx):
    return [[neighbor, center] for center, row in enumerate(idx) for neighbor in row if neighbor >= 0]


@settings(max_examples=40)
@given(
    sizes=st.lists(st.tuples(*[st.sampled_from([0, 1, 5, 32, 33, 150])] * 2), max_size=5),
    dims=st.sampled_from([3, 14]),
    k=st.sampled_from([1, 4, 40]),
    metric=st.sampled_from(["euclidean", "cityblock"]),
    radius=st.sampled_from([None, 0.6]),
)
def test_searches_equal_a_sort_within_each_item(backend, sizes, dims, k, metric, radius):
    (query, query_batch), (points, points_batch) = (
        packed([pair[i] for pair in sizes], dims, torch.float32, side=4) for i in (0, 1)
    )
    options = {"metric": metric, "query_batch": query_batch, "points_batch": points_batch}
    if radius is None:
        found = wb.knn(query, points, k, **options)
    else:
        found = wb.ball_query(query, points, radius, k, **options)
    expected = nearest(query, query_batch, points, points_batch, k, metric=metric, radius=radius)
    assert (found.dists.tolist(), found.idx.tolist()) == expected


def test_the_portable_search_in_many_tiles(monkeypatch):
    monkeypatch.setattr(packed_neighbors, "TILE", 100)
    (query, query_batch), (points, points_batch) = packed(OTHER_SIZES), packed(SIZES)
    with wb.use_backend("portable"):
        found = wb.knn(query, points, 4, query_batch=query_batch, points_batch=points_batch)
    assert found.idx.tolist() == nearest(query, query_batch, points, points_batch, 4)[1]


@pytest.mark.parametrize("side", [None, 2], ids=["distinct", "copies"])
@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("k", [2, 5, 10**9])
def test_graphs_list_each_center_s_neighbors_in_order(backend, side, loop, k):
    points, batch = packed(SIZES, side=side)
    options = {"k": min(k, 200), "exclude_self": not loop}
    expected = edges(nearest(points, batch, points, batch, **options)[1])
    assert wb.knn_graph(points, k, batch=batch, loop=loop).T.tolist() == expected
    expected = edges(nearest(points, batch, points, batch, radius=0.2, **options)[1])
    assert wb.radius_graph(points, 0.2, k, batch=batch, loop=loop).T.tolist() == expected


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("k", [140, 280, 10**9])
def test_a_radius_graph_whose_balls_hold_from_one_point_to_hundreds(loop, k):
    points, batch = packed([400, 0, 30, 350])
    points = points**5
    points[[3, 500]] = math.nan
    kept = points.isfinite().all(-1).nonzero()[:, 0]
    rows = points[kept], batch[kept]
    expected = edges(nearest(*rows, *rows, min(k, 400), radius=0.7, exclude_self=not loop)[1])
    actual = wb.radius_graph(points, 0.7, k, batch=batch, loop=loop, nan_policy="omit")
    assert actual.T.tolist() == kept[torch.tensor(expected)].tolist()


def test_a_radius_graph_without_a_limit_needs_no_table_of_all_pairs():
    line = torch.arange(100_000.0)[:, None]
    neighbors, centers = wb.radius_graph(line, 1.5, len(line))
    assert len(centers) == 2 * len(line) - 2
    assert ((neighbors - centers).abs() == 1).all()


def test_a_graph_numbers_the_rows_of_any_kind_of_batch_through():
    points, batch = packed([9, 9, 9])
    expected = edges(nearest(points, batch, points, batch, 3, exclude_self=True)[1])
    for clouds in points.view(3, 9, 3), wb.MeshBatch(points.split(9)):
        for policy in "raise", "omit":
            assert wb.knn_graph(clouds, 3, nan_policy=policy).T.tolist() == expected
    assert wb.knn_graph(points[:9], 3).T.tolist() == expected[:27]
    assert wb.knn_graph(points[:3], 8).shape == (2, 6)
    for count in 0, 1:
        assert wb.knn_graph(points[:count], 3, batch=batch[:count]).shape == (2, 0)


def test_item_numbers_may_be_huge_and_of_any_integer_type():
    points, batch = packed(SIZES)
    expected = wb.knn_graph(points, 3, batch=batch), wb.farthest_points(points, 4, batch=batch)
    loss = wb.chamfer(points, points + 0.1, x_batch=batch, y_batch=batch)
    for other in batch * 10**15, batch.to(torch.uint8), batch.numpy(), batch.tolist():
        actual = wb.knn_graph(points, 3, batch=other), wb.farthest_points(points, 4, batch=other)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(wb.chamfer(points, points + 0.1, x_batch=other, y_batch=other), loss)


def test_items_of_very_different_scales_do_not_disturb_each_other():
    points, batch = packed([90, 90, 90], dtype=torch.float32)
    scaled = points * torch.tensor([2.0**-100, 1, 2.0**100])[batch, None]
    for call in wb.knn_graph, wb.farthest_points, wb.estimate_normals:
        torch.testing.assert_close(call(scaled, 8, batch=batch), call(points, 8, batch=batch))


@pytest.mark.parametrize("sizes", [SIZES, [5, 4200, 0, 70]], ids=["small", "one large"])
@pytest.mark.parametrize("amount", [{"n": 5}, {"ratio": 0.05}], ids=["n", "ratio"])
def test_farthest_points_of_each_item(backend, sizes, amount):
    points, batch = packed(sizes, dtype=torch.float32, side=9)
    starts, expected = [max(size - 2, 0) for size in sizes], []
    for item, size in enumerate(sizes):
        count = min(size, amount.get("n") or -(-size // 20))
        expected += [
            sum(sizes[:item]) + i for i in oracles.farthest(points[batch == item], count, starts[item])
        ]
    assert wb.farthest_points(points, batch=batch, start=starts, **amount).tolist() == expected


@pytest.mark.parametrize(
    "convert", [torch.tensor, np.float32, np.float16, lambda x: torch.tensor(x).bfloat16()]
)
def test_a_ratio_in_a_narrow_float_picks_as_many_as_it_stands_for(convert):
    points, batch = torch.rand(60, 3), torch.arange(60) // 30
    for ratio, count in (0, 0), (0.1, 3), (0.11, 4), (0.3, 9), (1 / 3, 10), (0.6, 18), (1, 30):
        assert len(wb.farthest_points(points[:30], ratio=convert(ratio))) == count
        assert len(wb.farthest_points(points, ratio=convert(ratio), batch=batch)) == 2 * count


def test_a_ratio_is_rounded_up_but_not_by_its_own_rounding_error():
    points = torch.rand(2, 100, 3)
    assert [wb.farthest_points(points[0], ratio=x).shape for x in (0, 0.07, 0.071, 1)] == [
        (0,),
        (7,),
        (8,),
        (100,),
    ]
    padded = wb.farthest_points(points, ratio=0.07, lengths=[100, 15])
    assert padded[1].tolist() == [*oracles.farthest(points[1, :15], 2), *[-1] * 5]


def test_a_device_groups_items_of_similar_size_for_farthest_points(monkeypatch):
    sizes, shapes, run = [3, 700, 0, 12, 600, *[12] * 50], [], kernels.farthest_points.run
    monkeypatch.setattr(
        kernels.farthest_points, "run", lambda *args: shapes.append(args[1].shape) or run(*args)
    )
    points, batch = packed(sizes)
    with wb.use_backend("portable"):
        wb.farthest_points(points, 4, batch=batch)
    assert shapes == [(52, 12, 3), (2, 700, 3)]


@pytest.mark.parametrize(
    "options", [{}, {"orient": "centroid"}, {"viewpoint": [0, 0, 9]}, {"k": 5}], ids=lambda x: "".join(x)
)
def test_normals_are_those_of_each_item_alone(backend, options):
    shapes = [wb.examples.noisy(wb.examples.sphere(2)).verts, torch.rand(0, 3), wb.examples.sphere(2).verts]
    clouds = [*(shape.double() + i / 9 for i, shape in enumerate(shapes)), torch.rand(7, 3).double()]
    clouds.append(torch.cat([clouds[0], clouds[0][:50]]) * 1000)
    points, batch = torch.cat(clouds).requires_grad_(), packed([len(cloud) for cloud in clouds])[1]
    actual = wb.estimate_normals(points, batch=batch, **options)
    expected = torch.cat([wb.estimate_normals(points[batch == i], **options) for i in range(5)])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), points) for x in (actual, expected)))


def test_each_item_can_have_its_own_viewpoint():
    (points, batch), viewpoints = packed([30, 0, 40]), torch.tensor([[0, 0, 9.0], [0, 0, 0], [0, 0, -9]])
    normals = wb.estimate_normals(points, 6, batch=batch, viewpoint=viewpoints)
    assert ((normals * (viewpoints[batch] - points)).sum(-1) > 0).all()
    with pytest.raises(wb.GeometryError, match="viewpoint has only 2 rows"):
        wb.estimate_normals(points, 6, batch=batch, viewpoint=viewpoints[:2])


def test_covariances_of_items_smaller_than_k():
    points, batch = packed([3, 5])
    expected = [np.cov(points[batch == item].T, bias=True) for item in batch]
    np.testing.assert_allclose(wb.estimate_covariances(points, 16, batch=batch), expected, atol=1e-14)


@pytest.mark.parametrize("point_reduction", ["mean", "sum", "max"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_chamfer_equals_a_table_for_each_item(point_reduction, reduction, is_weighted):
    (x, x_batch), (y, y_batch) = packed([40, 1, 90]), packed([7, 12, 100])
    x, y, losses = x.requires_grad_(), y.requires_grad_(), []
    weights = torch.rand(len(x), dtype=x.dtype) if is_weighted else torch.ones(len(x), dtype=x.dtype)
    for item in range(3):
        table, own = (
            (x[x_batch == item, None] - y[y_batch == item]).square().sum(-1),
            weights[x_batch == item],
        )
        there, back = table.amin(1) * own, table.amin(0)
        by_name = {"mean": there.sum() / own.sum() + back.mean(), "sum": there.sum() + back.sum()}
        losses.append(by_name.get(point_reduction, torch.cat([there, back]).max()))
    expected = {"mean": torch.mean, "sum": torch.sum, "none": torch.clone}[reduction](torch.stack(losses))
    options = {
        "point_reduction": point_reduction,
        "reduction": reduction,
        "x_weights": weights if is_weighted else None,
    }
    actual = wb.chamfer(x, y, x_batch=x_batch, y_batch=y_batch, **options)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(z.sin().sum(), (x, y)) for z in (actual, expected)))


def test_per_point_distances_and_the_f_score():
    (x, x_batch), (y, y_batch) = packed([40, 1, 90]), packed([7, 12, 100])
    batches = {"x_batch": x_batch, "y_batch": y_batch}
    there, back = wb.chamfer(x, y, metric="euclidean", point_reduction="none", **batches)
    assert there[:, None].tolist() == nearest(x, x_batch, y, y_batch, 1)[0]
    assert back[:, None].tolist() == nearest(y, y_batch, x, x_batch, 1)[0]
    expected = [wb.f_score(x[x_batch == i], y[y_batch == i], 0.3) for i in range(3)]
    torch.testing.assert_close(wb.f_score(x, y, 0.3, reduction="none", **batches), torch.stack(expected))


def test_a_long_item_is_summed_without_losing_digits():
    x, batch = torch.full((300_000, 3), 0.1), torch.zeros(300_000, dtype=torch.int64)
    loss = wb.chamfer(x, [[0.0, 0, 0]], x_batch=batch, y_batch=[0], one_way=True)
    assert loss.item() == pytest.approx(0.03, rel=1e-6)


def test_an_item_needs_points_in_both_clouds_or_in_neither():
    (x, x_batch), (y, y_batch) = packed([4, 0, 5, 2]), packed([3, 0, 6])
    with pytest.raises(wb.GeometryError, match="y, item 3, is empty") as caught:
        wb.chamfer(x, y, x_batch=x_batch, y_batch=y_batch)
    assert caught.value.items == [3]
    losses = wb.chamfer(x, y, x_batch=x_batch, y_batch=y_batch, reduction="none", nan_policy="propagate")
    alone = torch.stack([wb.chamfer(x[:4], y[:3]), wb.chamfer(x[4:9], y[3:])])
    torch.testing.assert_close(losses[::2], alone)
    assert losses[1::2].isnan().all()
    torch.testing.assert_close(wb.chamfer(x[:9], y, x_batch=x_batch[:9], y_batch=y_batch), alone.mean())
    with pytest.raises(wb.GeometryError, match="item 1, is empty"):
        wb.chamfer(x[:9], y, x_batch=x_batch[:9], y_batch=y_batch, reduction="none")


def test_interpolation_equals_its_formula(backend):
    (points, points_batch), (query, query_batch) = packed(SIZES), packed(OTHER_SIZES)
    values, expected = torch.rand(len(points), 2, 5, dtype=points.dtype), np.zeros((len(query), 2, 5))
    for row, (dists, idx) in enumerate(
        zip(*nearest(query, query_batch, points, points_batch, 3), strict=True)
    ):
        if idx[0] >= 0:
            expected[row] = np.average(values[idx], 0, np.array(dists) ** -2)
    actual = wb.knn_interpolate(values, points, query, points_batch=points_batch, query_batch=query_batch)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("scale", [2.0**-90, 1, 2.0**90])
def test_interpolation_on_a_point_is_exact_and_has_finite_gradients_at_any_scale(scale):
    points = (torch.tensor([[0.0], [1], [1], [4]]) * scale).requires_grad_()
    query = (torch.tensor([[0.0], [1], [3]]) * scale).requires_grad_()
    result = wb.knn_interpolate([5.0, 1, 3, 8], points, query)
    assert result.tolist() == [5, 2, 6]
    assert all(x.isfinite().all() for x in torch.autograd.grad(result.sum(), (points, query)))


def test_interpolated_values_follow_the_policy():
    points, values = torch.tensor([[0.0], [1], [9]]), torch.tensor([1.0, math.nan, 3])
    with pytest.raises(wb.GeometryError, match=r"values has 1 non-finite value \(1\)"):
        wb.knn_interpolate(values, points, points, 1)
    assert wb.knn_interpolate(values, points, points, 1, nan_policy="omit").tolist() == [1, 1, 3]
    propagated = wb.knn_interpolate(values, points, points, 1, nan_policy="propagate")
    torch.testing.assert_close(propagated, values, equal_nan=True)


CALLS = {
    "knn": lambda x, b, **o: wb.knn(x + 0.01, x, 3, query_batch=b, points_batch=b, **o).dists,
    "ball_query": lambda x, b, **o: wb.ball_query(x, x, 9, 3, query_batch=b, points_batch=b, **o).dists,
    "knn_interpolate": lambda x, b, **o: wb.knn_interpolate(
        torch.ones(len(x)), x, x + 0.01, query_batch=b, points_batch=b, **o
    ),
    "estimate_normals": lambda x, b, **o: wb.estimate_normals(x, 5, batch=b, **o),
    "estimate_covariances": lambda x, b, **o: wb.estimate_covariances(x, 5, batch=b, **o),
    "chamfer": lambda x, b, **o: wb.chamfer(x, x + 0.01, x_batch=b, y_batch=b, reduction="none", **o)[b],
    "f_score": lambda x, b, **o: wb.f_score(x, x + 0.1, 0.2, x_batch=b, y_batch=b, reduction="none", **o)[b],
    "knn_graph": lambda x, b, **o: wb.knn_graph(x, 3, batch=b, **o).T,
    "radius_graph": lambda x, b, **o: wb.radius_graph(x, 0.5, batch=b, **o).T,
    "farthest_points": lambda x, b, **o: wb.farthest_points(x, ratio=0.5, batch=b, **o),
}
every_call = pytest.mark.parametrize("name", CALLS)


@every_call
@pytest.mark.parametrize("policy", ["raise", "omit", "propagate"])
def test_a_batch_that_is_not_sorted_is_an_error(name, policy):
    for batch, row in ([0, 0, 1, 1, 0, 1], 4), ([-1, 0, 0, 1, 1, 1], 0):
        with pytest.raises(wb.GeometryError, match=rf"{name}: \w*batch must be sorted.*\({row}\)"):
            CALLS[name](torch.rand(6, 3), torch.tensor(batch), nan_policy=policy)


@every_call
def test_a_bad_point_follows_the_policy_and_leaves_the_other_items(name):
    (clean, batch), call = packed([12, 9, 14]), CALLS[name]
    points = clean.clone()
    points[12, 1] = math.nan
    with pytest.raises(wb.GeometryError, match=r"item 1, has 1 non-finite point \(12\)") as caught:
        call(points, batch)
    assert (caught.value.items, caught.value.indices) == ([1], [12])
    omitted, propagated = (call(points, batch, nan_policy=x) for x in ("omit", "propagate"))
    kept, others = (torch.arange(35) != 12).nonzero()[:, 0], (batch != 1).nonzero()[:, 0]
    if omitted.is_floating_point():
        torch.testing.assert_close(omitted[kept], call(clean[kept], batch[kept]))
        torch.testing.assert_close(propagated[others], call(clean, batch)[others])
        assert propagated[batch == 1].isnan().all()
    else:
        assert omitted.tolist() == kept[call(clean[kept], batch[kept])].tolist()
        assert propagated.tolist() == others[call(clean[others], batch[others])].tolist()


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("chamfer", "f_score")])
def test_a_batch_without_rows_gives_no_rows(name):
    assert len(CALLS[name](*packed([]))) == 0


@every_call
def test_the_number_of_operators_does_not_grow_with_the_items(name):
    def operators_run(copies):
        points, batch = packed([12, 9, 14] * copies)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            CALLS[name](points, batch)
        return sum(event.cpu_parent is None for event in profile.events())

    assert 0 < operators_run(1) == operators_run(9)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, b: wb.knn(x, x, 1, query_batch=b), ValueError, "both query_batch and points_batch"),
        (lambda x, b: wb.knn_graph(x, 1, batch=b[1:]), ValueError, r"each row of points.*\(6, 3\).*\(5,\)"),
        (lambda x, b: wb.knn_graph(x.view(2, 3, 3), 1, batch=b), ValueError, "need no batch vector"),
        (lambda x, b: wb.knn_graph(x, 1, batch=b.float()), TypeError, "batch must hold integers"),
        (lambda x, b: wb.estimate_normals(x, batch=b, lengths=3), ValueError, "only one of the two"),
        (lambda x, b: wb.farthest_points(x, batch=b), TypeError, "either n"),
        (lambda x, b: wb.farthest_points(x, 2, ratio=0.5), TypeError, "either n"),
        (lambda x, b: wb.farthest_points(x, ratio=2), ValueError, "at most 1"),
        (lambda x, b: wb.farthest_points(x, 2, batch=b, start=[0]), ValueError, "has an item 1"),
        (lambda x, b: wb.farthest_points(x, 2, batch=b, start=[0, 3]), wb.GeometryError, "start, item 1"),
        (
            lambda x, b: wb.chamfer(x, x, x_batch=b, y_batch=b, x_weights=b),
            wb.GeometryError,
            "item 0, sums to zero",
        ),
        (
            lambda x, b: wb.chamfer(x, x, x_batch=b * 10**13, y_batch=b * 10**13, reduction="none"),
            MemoryError,
            "each of the 10000000000001 item numbers",
        ),
        (lambda x, b: wb.knn_interpolate(b[1:], x, x), ValueError, "values needs a row for each point"),
    ],
)
def test_a_wrong_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(*packed([3, 3]))
