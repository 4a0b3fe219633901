"""All methods of the neighbor search give `portable/`'s results bit for bit."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests import oracles
from tests.cuda.support import DEVICE, assert_matches_portable, both_dtypes, gpu_only, lattice, moved
from workbench.portable.neighbors import search as brute_force

pytest.importorskip("triton")

from workbench.cuda import neighbors, scan, schedule, table, traversal

METHODS = ["walk", "sorted walk", "scan", "table"]
every_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(autouse=True)
def _select_from_short_rows_too(monkeypatch):
    monkeypatch.setattr(table, "_SHORT_ROW", 0)


def check(method, query, points, k, *, query_mask=None, valid=None, cityblock=False, limit=torch.inf):
    search = partial(neighbors.search_by, method)
    return assert_matches_portable(search, brute_force, query, query_mask, points, valid, k, cityblock, limit)


@every_method
def test_equals_a_plain_sort_with_a_gpu_s_program_shapes(method, gpu_shapes):
    query, points = lattice(1, 5, 3), lattice(1, 1100, 3, side=9)
    dists, idx = check(method, query, points, 4)
    expected = oracles.nearest(query[0], points[0], 4, "sqeuclidean")
    assert (dists[0].tolist(), idx[0].tolist()) == tuple(part.tolist() for part in expected)


@every_method
@pytest.mark.parametrize(
    ("dtype", "dims", "cityblock"), [(torch.float32, 3, True), (torch.float64, 2, False)]
)
def test_ties_in_ragged_batches_padded_with_nan(method, dtype, dims, cityblock):
    query, points = lattice(3, 7, dims, dtype=dtype), lattice(3, 300, dims, dtype=dtype)
    query_mask, valid = (
        torch.arange(7) < torch.tensor([[7], [2], [5]]),
        torch.arange(300) < torch.tensor([[300], [3], [0]]),
    )
    query[~query_mask], points[~valid] = -torch.nan, torch.nan
    check(method, query, points, 5, query_mask=query_mask, valid=valid, cityblock=cityblock)


@every_method
@pytest.mark.parametrize("limit", [-1.0, 0.0, 2.0])
def test_the_limit_is_inclusive(method, limit):
    check(method, torch.randint(5, (1, 9, 3)).float(), torch.randint(5, (1, 60, 3)).float(), 6, limit=limit)


@every_method
@pytest.mark.parametrize("count", [1, 31])
def test_k_beyond_the_cloud(method, count):
    check(method, lattice(2, 1, 3), lattice(2, count, 3), count + 1)


@every_method
def test_an_overflowed_distance_is_still_a_neighbor(method):
    points = torch.tensor([[[3e38, 0, 0], [0, 0, 0], [-3e38, 0, 0], [1e30, 0, 0], [2, 0, 0]]])
    _, idx = check(method, points, points, 5, valid=torch.tensor([[True, True, True, False, True]]))
    assert idx[0, 1].tolist() == [1, 4, 0, 2, -1]


@every_method
def test_values_that_were_promised_finite_and_are_not_end_within_bounds(method):
    points = torch.rand(1, 200, 3)
    points[0, ::3, 0], points[0, ::5, 1], points[0, ::7, 2] = torch.nan, torch.inf, -torch.inf
    points = points.to(DEVICE)
    _, idx = neighbors.search_by(method, points[:, :16], None, points, None, 3, False, torch.inf)
    assert -1 <= idx.min() <= idx.max() < 200


@every_method
def test_strided_and_broadcast_arguments(method):
    query, points = lattice(3, 8, 2).permute(2, 1, 0)[:, ::2], lattice(3, 90).T.expand(2, -1, -1)
    query_mask, valid = (torch.rand(4, 2) > 0.3).T, (torch.rand(90) > 0.3).expand(2, -1)
    check(method, query, points, 2, query_mask=query_mask, valid=valid)


@every_method
def test_a_huge_cloud_is_searched_in_slices(method, monkeypatch):
    monkeypatch.setattr(neighbors, "_SLICE_SIZE", 40)
    points = lattice(2, 83, 3, side=3)
    points[:, ::2] *= 1e30
    check(method, lattice(2, 4, 3), points, 3, valid=torch.rand(2, 83) > 0.2)
    check("table", lattice(2, 4, 3), points, 75, valid=torch.rand(2, 83) > 0.2)


@pytest.mark.parametrize(("method", "scratch"), [("table", 5000), ("table", 25000), ("scan", 50)])
def test_scratch_memory_is_bounded_by_taking_queries_in_turn(method, scratch, monkeypatch):
    monkeypatch.setattr({"table": table, "scan": scan}[method], "MAX_SCRATCH_ELEMENTS", scratch)
    query_mask, valid = torch.rand(3, 5) > 0.2, torch.rand(3, 2100) > 0.2
    check(method, lattice(3, 5, 3), lattice(3, 2100, 3), 2, query_mask=query_mask, valid=valid)


@pytest.mark.parametrize(
    ("dtype", "k", "parts"),
    [
        (torch.float32, 3, 4),
        pytest.param(torch.float64, 3, 4, marks=pytest.mark.slow),
        pytest.param(torch.float32, 33, 2, marks=pytest.mark.slow),
        pytest.param(torch.float64, 33, 2, marks=pytest.mark.slow),
    ],
)
def test_few_queries_share_out_the_cloud(dtype, k, parts, sanitizer, gpu_shapes):
    valid = torch.arange(4300) >= torch.tensor([[0], [4298]])
    check("scan", lattice(2, 1, 3, dtype=dtype), lattice(2, 4300, 3, dtype=dtype), k, valid=valid)
    assert sanitizer is None or sanitizer.launches == [("_scan", 2 * parts), ("_merge", 2)]


@pytest.mark.parametrize("k", [1, 1000, 4000])
def test_a_table_s_ties_run_across_chunks(k):
    check("table", lattice(1, 3, 1, side=3), lattice(1, 6200, 1, side=3), k)


def test_an_index_serves_many_searches():
    points = torch.rand(2, 2100, 3)
    with wb.use_backend("cuda"):
        index = wb.PointIndex(points.to(DEVICE), lengths=[2100, 700])
        for k in (1, 3):
            query = torch.rand(2, 4, 3)
            expected = oracles.nearest(query[1], points[1, :700], k)[1]
            assert index.knn(query.to(DEVICE), k).idx[1].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("queries", "count", "dims", "k", "indexed", "method"),
    [
        (1_000_000, 1_000_000, 3, 16, False, "sorted walk"),
        (10_000, 1_000_000, 3, 16, False, "walk"),
        (1_000_000, 1_000_000, 3, 1000, False, "sorted walk"),
        (1_000_000, 1_000_000, 3, 1025, False, "table"),
        (1_000_000, 1_000_000, 64, 16, False, "scan"),
        (1000, 1000, 3, 16, False, "scan"),
        (8, 200_000, 3, 16, False, "scan"),
        (8, 200_000, 3, 16, True, "walk"),
        (8, 200_000, 3, 4000, True, "table"),
        (8, 100, 3, 4000, False, "scan"),
    ],
)
def test_the_choice_of_method(queries, count, dims, k, indexed, method):
    query, points = (torch.zeros((), device=DEVICE).expand(16, size, dims) for size in (queries, count))
    assert neighbors.choose(query, points, k, indexed) == method


@pytest.mark.parametrize("method", ["walk", "sorted walk"])
def test_a_warp_takes_a_run_of_queries(method, monkeypatch, gpu_shapes, sanitizer):
    monkeypatch.setattr(schedule, "_run_length", lambda *_: 3)
    check(method, lattice(2, 4, 3), lattice(2, 70, 3), 2, query_mask=torch.rand(2, 4) > 0.3)
    assert sanitizer is None or sanitizer.launches[-1] == ("_walk", 4)


@pytest.mark.parametrize("indexed", [False, True])
def test_a_cloud_that_queries_itself_needs_no_sorting(indexed, monkeypatch):
    """Nor is a point left out of the tree's order because it is left out of the tree."""
    monkeypatch.delattr(traversal, "sort_queries")
    monkeypatch.setattr(neighbors, "_MIN_TREE_POINTS", 0)
    points, valid = lattice(2, 100, 3), torch.rand(2, 100) > 0.3
    cloud = moved((points, valid))
    index = neighbors.build_index(*cloud) if indexed else None
    actual = neighbors.search_by("sorted walk", cloud[0], None, *cloud, 2, False, torch.inf, index)
    expected = brute_force(points, None, points, valid, 2, False, torch.inf)
    torch.testing.assert_close(moved(actual, "cpu"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("k", [11, 32])
def test_lists_that_are_filled_by_merging(k):
    check("walk", lattice(1, 6, 3), lattice(1, 200, 3, side=4), k, valid=torch.rand(1, 200) > 0.2)


@pytest.mark.slow
@every_method
@both_dtypes
@pytest.mark.parametrize(("dims", "k"), [(3, 32), (5, 33)])
def test_every_variant_with_a_gpu_s_program_shapes(method, dtype, dims, k, gpu_shapes):
    query_mask, valid = (
        torch.tensor([[True] * 5, [False, True, False, False, False]]),
        torch.rand(2, 1100) > 0.1,
    )
    query, points = lattice(2, 5, dims, dtype=dtype), lattice(2, 1100, dims, dtype=dtype)
    check(method, query, points, k, query_mask=query_mask, valid=valid, cityblock=dims == 5)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "k"), [("scan", 128), ("walk", 129), ("walk", 1024)])
def test_the_longest_lists(method, k):
    check(method, lattice(1, 2, 3), lattice(1, 1200, 3, side=12), k)


@pytest.mark.slow
def test_a_walk_through_four_levels():
    points = torch.rand(1, 1_100_000, 3)
    check("walk", torch.rand(1, 16, 3) * 1.2 - 0.1, points, 4)


@pytest.mark.slow
def test_many_dimensions():
    for method in ("scan", "table"):
        check(method, torch.randn(2, 6, 70), torch.randn(2, 300, 70), 7)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data())
def test_random_searches(data):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    items, queries, count, dims, k, side = (
        data.draw(st.integers(1, most)) for most in (3, 20, 1200, 5, 9, 30)
    )
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    scale, offset = data.draw(st.sampled_from([(1, 0), (1e-21, 0), (1e-3, 5e3), (1e19, 0)]))
    query, points = (
        lattice(items, size, dims, side=side, dtype=dtype) * scale + offset for size in (queries, count)
    )
    check(
        data.draw(st.sampled_from(METHODS)),
        query,
        points,
        k,
        query_mask=data.draw(st.sampled_from([None, torch.rand(items, queries) > 0.3])),
        valid=data.draw(st.sampled_from([None, torch.rand(items, count) > torch.rand(items, 1)])),
        cityblock=data.draw(st.booleans()),
        limit=data.draw(st.sampled_from([torch.inf, 0.25])),
    )


@gpu_only
@pytest.mark.parametrize(
    ("items", "queries", "count", "dims", "k"),
    [
        (1, 1_000_000, 1_000_000, 3, 16),
        (1, 20_000, 100_000, 2, 300),
        (16, 8, 200_000, 3, 4000),
        (32, 2048, 2048, 3, 1),
        (70_000, 3, 40, 3, 8),
        (2, 3000, 3000, 64, 40),
        (1, 300, 17_000_000, 3, 4),
    ],
)
def test_full_sizes_equal_the_cpu(items, queries, count, dims, k):
    query, points = lattice(items, queries, dims, side=500), lattice(items, count, dims, side=500)
    with wb.use_backend("cuda"):
        actual = wb.knn(query.to(DEVICE), points.to(DEVICE), k, metric="sqeuclidean")
    expected = wb.knn(query, points, k, metric="sqeuclidean")
    torch.testing.assert_close(moved(actual, "cpu"), expected, rtol=0, atol=0)
