"""The searches against brute force on awkward clouds.

The sizes straddle the CPU kernels' switches: a leaf of 32 points or 8 faces, a tile of 16 queries, a tree
from 64 queries and up to 12 dimensions, code of its own for 3 dimensions, and an unsorted list above k = 64.
"""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import workbench as wb
from tests import oracles
from tests.ops.shapes import CLOUDS, METRICS, cloud, grid

every_cloud = pytest.mark.parametrize("kind", CLOUDS)
seeds = st.integers(0, 2**32 - 1)

DTYPES = [np.float32, np.float64]
DIMS = [1, 2, 3, 3, 3, 5, 12, 13, 64]
POINTS = [1, 2, 31, 32, 33, 65, 200, 700]
QUERIES = [1, 15, 17, 63, 64, 100]
KS = [1, 2, 7, 8, 9, 32, 65, 128, 129, 800]


def pick(rng, choices):
    """Hypothesis supplies only the seed: left to choose sizes, it spends most examples on the first few."""
    return choices[rng.integers(len(choices))]


def search_case(kind, rng, batch=()):
    """Queries and points from the same cloud, so that the queries share its clusters, copies and ties."""
    dims, count, queries = pick(rng, DIMS), pick(rng, POINTS), pick(rng, QUERIES)
    clouds = [cloud(kind, count + queries, dims, rng) for _ in range(int(np.prod(batch)))]
    both = torch.from_numpy(np.stack(clouds).astype(pick(rng, DTYPES))).view(*batch, -1, dims)
    return both[..., :queries, :].clone(), both[..., queries:, :].clone()


def assert_found(actual, expected):
    dists, idx = actual[0].detach().numpy(), actual[1].numpy()
    np.testing.assert_array_equal(idx, expected[1], strict=True)
    np.testing.assert_allclose(dists, expected[0], rtol=np.finfo(dists.dtype).eps, strict=True)


def some_radius(rng, query, points, metric):
    """One of the distances that occur, so that "strictly inside" matters."""
    table = oracles.distance_table(query, points, "cityblock" if metric == "cityblock" else "euclidean")
    return float(np.quantile(table, pick(rng, [0, 0.02, 0.3, 1]), method="lower"))


@every_cloud
@settings(max_examples=30)
@given(seed=seeds)
def test_knn_equals_brute_force(backend, kind, seed):
    rng = np.random.default_rng(seed)
    (query, points), k, metric = search_case(kind, rng), pick(rng, KS), pick(rng, METRICS)
    expected = oracles.nearest(query, points, k, metric)
    assert_found(wb.knn(query, points, k, metric=metric), expected)
    assert_found(wb.knn(query.requires_grad_(), points, k, metric=metric), expected)


@every_cloud
@settings(max_examples=12)
@given(seed=seeds)
def test_a_cloud_against_itself_equals_brute_force(backend, kind, seed):
    rng = np.random.default_rng(seed)
    points, k = search_case(kind, rng)[1][:300], pick(rng, KS)
    options = {"metric": pick(rng, METRICS), "exclude_self": pick(rng, [False, True, True])}
    assert_found(wb.knn(points, points, k, **options), oracles.nearest(points, points, k, **options))


@every_cloud
@settings(max_examples=20)
@given(seed=seeds)
def test_ball_query_equals_brute_force(backend, kind, seed):
    rng = np.random.default_rng(seed)
    (query, points), k, metric = search_case(kind, rng), pick(rng, KS), pick(rng, METRICS)
    radius = some_radius(rng, query, points, metric)
    expected = oracles.nearest(query, points, k, metric, radius=radius)
    assert_found(wb.ball_query(query, points, radius, k, metric=metric), expected)


@every_cloud
@settings(max_examples=10)
@given(seed=seeds)
def test_one_point_index_answers_many_searches(backend, kind, seed):
    rng = np.random.default_rng(seed)
    query, points = search_case(kind, rng)
    index = wb.PointIndex(points)
    for metric in METRICS:
        k, radius = pick(rng, KS), some_radius(rng, query, points, metric)
        assert_found(index.knn(query, k, metric=metric), oracles.nearest(query, points, k, metric))
        expected = oracles.nearest(query, points, k, metric, radius=radius)
        assert_found(index.ball_query(query, radius, k, metric=metric), expected)


def pad_with_nan(rng, clouds):
    count = clouds.shape[1]
    lengths = [pick(rng, [0, 1, count // 2, count - 1, count]) for _ in clouds]
    for points, length in zip(clouds, lengths, strict=True):
        points[length:] = torch.nan
    return lengths


@every_cloud
@settings(max_examples=12)
@given(seed=seeds)
def test_ragged_searches_equal_brute_force_on_each_item(backend, kind, seed):
    rng = np.random.default_rng(seed)
    (query, points), k, metric = search_case(kind, rng, (3,)), pick(rng, KS), pick(rng, METRICS)
    asking, asked = pad_with_nan(rng, query), pad_with_nan(rng, points)
    dists, idx = (
        np.full((*query.shape[:2], k), np.inf, query.numpy().dtype),
        np.full((*query.shape[:2], k), -1),
    )
    for i, (q, p) in enumerate(zip(asking, asked, strict=True)):
        dists[i, :q], idx[i, :q] = oracles.nearest(query[i, :q], points[i, :p], k, metric)
    options = {"metric": metric, "query_lengths": asking}
    assert_found(wb.knn(query, points, k, points_lengths=asked, **options), (dists, idx))
    assert_found(wb.PointIndex(points, lengths=asked).knn(query, k, **options), (dists, idx))
    assert_found(wb.knn(query, points, k, metric=metric, nan_policy="omit"), (dists, idx))


@every_cloud
@settings(max_examples=12)
@given(seed=seeds)
def test_farthest_points_equal_brute_force(backend, kind, seed):
    rng = np.random.default_rng(seed)
    points = search_case(kind, rng, (2,))[1]
    lengths = pad_with_nan(rng, points) if rng.random() < 0.5 else None
    counts, n = lengths or [points.shape[1]] * 2, pick(rng, [1, 2, 33, 70])
    starts = [int(rng.integers(max(count, 1))) for count in counts]
    expected = [oracles.farthest(p[:c], n, s) for p, c, s in zip(points, counts, starts, strict=True)]
    assert wb.farthest_points(points, n, start=starts, lengths=lengths).tolist() == expected


@every_cloud
@settings(max_examples=12)
@given(seed=seeds)
def test_closest_point_equals_brute_force_on_triangle_soups(backend, kind, seed):
    rng = np.random.default_rng(seed)
    count, dtype = pick(rng, [1, 8, 9, 40, 150]), pick(rng, DTYPES)
    both = cloud(kind, count + 2 + 40, 3, rng).astype(dtype)
    query, verts = both[:40], both[40:]
    query[::2] += rng.integers(-2, 3, size=(20, 3)) / 2
    faces = rng.integers(len(verts), size=(count, 3))
    found = wb.closest_point(query, (verts, faces))
    points, dists, face, bary = (x.numpy() for x in found)

    table = oracles.triangle_distances(query, verts[faces])
    least, corners = table.min(1), verts[faces[face]].astype(float)
    # Rounding goes with the size of the numbers in the two faces that compete.
    sizes = np.abs(verts[faces]).max((1, 2))
    slack = 64 * np.finfo(dtype).eps * (np.abs(query).max(1) + sizes[face] + sizes[table.argmin(1)])
    assert (np.abs(table[np.arange(40), face] - least) <= slack).all()
    assert (np.abs(dists - least) <= slack).all()
    assert (np.abs(np.linalg.norm(points - query, axis=1) - least) <= slack).all()
    assert (np.abs((bary[..., None] * corners).sum(1) - points).max(1) <= slack).all()
    assert bary.min() >= -1e-6
    if kind == "lattice":  # Arithmetic on halves is exact, so equal distances are true ties.
        assert face.tolist() == (table <= least[:, None] + 1e-12).argmax(1).tolist()


def test_closest_point_ties_on_shared_edges_and_corners_go_to_the_lowest_face(backend):
    sheet = grid(9)
    faces = sheet.faces[torch.randperm(len(sheet.faces))]
    steps = torch.arange(-1, 9.5, 0.5, dtype=torch.float64)
    query = torch.cartesian_prod(steps, steps, steps[2:4])
    table = oracles.triangle_distances(query, sheet.verts[faces])
    expected = (table <= table.min(1, keepdims=True) + 1e-12).argmax(1)
    assert wb.closest_point(query, (sheet.verts, faces)).face_idx.tolist() == expected.tolist()


@every_cloud
@pytest.mark.parametrize(("dims", "k"), [(3, 5), (3, 60), (2, 5)])
def test_trees_of_several_rounds_on_several_threads_equal_scipy(kind, dims, k):
    both = cloud(kind, 45_000, dims, np.random.default_rng(dims))
    query, points = both[:5000], both[5000:]
    found = wb.knn(query, points, k)
    sample = slice(None, None, 200)
    assert_found((found.dists[sample], found.idx[sample]), oracles.nearest(query[sample], points, k))
    if kind not in ("duplicated", "lattice"):  # SciPy scans every copy of a point.
        np.testing.assert_allclose(found.dists, cKDTree(points).query(query, k)[0], rtol=1e-14)


@every_cloud
def test_farthest_points_of_a_large_cloud_equal_brute_force(kind):
    points = cloud(kind, 30_000, 3, np.random.default_rng(0)).astype(np.float32)
    assert wb.farthest_points(points, 300, start=7).tolist() == oracles.farthest(points, 300, 7)


def test_portable_searches_join_their_tiles_correctly(monkeypatch):
    for module in ("neighbors", "face_tiles", "surface"):
        monkeypatch.setattr(f"workbench.portable.{module}.TILE", 160)
    rng, sheet = np.random.default_rng(0), grid(5)
    query, points = (torch.from_numpy(cloud("lattice", 3 * n, 3, rng)).view(3, n, 3) for n in (7, 50))
    with wb.use_backend("portable"):
        found, closest = wb.knn(query, points, 4), wb.closest_point(query, sheet)
        drawn = wb.sample_surface(sheet, 32, uniforms=(torch.arange(32.0)[:, None].expand(32, 3) + 0.5) / 32)
    for i in range(3):
        assert_found((found.dists[i], found.idx[i]), oracles.nearest(query[i], points[i], 4))
        table = oracles.triangle_distances(query[i], sheet.verts[sheet.faces])
        assert (
            closest.face_idx[i].tolist() == (table <= table.min(1, keepdims=True) + 1e-12).argmax(1).tolist()
        )
    assert drawn.face_idx.tolist() == list(range(32))
