"""knn and ball_query."""

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

import workbench as wb
from tests import oracles
from tests.ops.shapes import METRICS, assert_near, doubles, rand

pytestmark = pytest.mark.usefixtures("backend")


def test_ties_go_to_the_lower_index():
    assert wb.knn([[0, 0]], [[1, 0], [-1, 0], [0, 1], [0, -1]], 2).idx.tolist() == [[0, 1]]


def test_a_column_beyond_the_points_is_missing_and_has_no_gradient():
    query, points = rand(4, 3).requires_grad_(), rand(31, 3).requires_grad_()
    found = wb.knn(query, points, 32)
    assert found.idx[:, :31].sort().values.tolist() == [list(range(31))] * 4
    assert (found.idx[:, 31].tolist(), found.dists[:, 31].tolist()) == ([-1] * 4, [torch.inf] * 4)
    assert found.mask.tolist() == [[True] * 31 + [False]] * 4
    assert all((grad == 0).all() for grad in torch.autograd.grad(found.dists[:, 31].sum(), (query, points)))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("count", [4, 30, 9000], ids=["too few points", "some", "far more than are chosen"])
def test_backward_gives_what_func_grad_gives(metric, count):
    query, points, weights = rand(2, 1, 3, 3), rand(2, count, 3), rand(2, 2, 3, 5)
    query[0, 0, 0] = points[1, 2]

    def loss(query, points):
        found = wb.knn(query, points, 5, metric=metric)
        return (torch.where(found.mask, found.dists, 0) * weights).sum()

    expected = torch.func.grad(loss, (0, 1))(query, points)
    inputs = query.requires_grad_(), points.requires_grad_()
    for actual, wanted in zip(torch.autograd.grad(loss(*inputs), inputs), expected, strict=True):
        assert_near(actual, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_ball_leaves_out_the_point_whose_reported_distance_is_its_radius(dtype):
    query, points = rand(1, 3).to(dtype), rand(200, 3).to(dtype)
    dists = wb.knn(query, points, 200).dists[0]
    inside = [wb.ball_query(query, points, radius, 200).mask.sum().item() for radius in dists.tolist()]
    assert inside == [(dists < radius).sum().item() for radius in dists]


def test_inputs_and_results_may_be_edited_before_the_backward_pass():
    leaf = doubles([[3, 4]]).requires_grad_()
    with torch.inference_mode():
        points = doubles([[0, 0], [30, 40]])
    query = leaf * 1
    dists, idx = wb.knn(query, points, 1)
    query += 7
    idx += 1
    dists *= 10
    dists.sum().backward()
    assert_near(leaf.grad, doubles([[6, 8]]))


def test_among_identical_points_self_is_excluded_by_index():
    found = wb.knn(torch.ones(5, 3), torch.ones(5, 3), 2, exclude_self=True)
    assert found.idx.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert (found.dists == 0).all()


def test_exclude_self_needs_as_many_queries_as_points():
    with pytest.raises(ValueError, match="2 queries and 3 points"):
        wb.knn(rand(2, 3), rand(3, 3), 1, exclude_self=True)


@pytest.mark.parametrize("name", ["query_lengths", "points_lengths"])
@pytest.mark.parametrize(("lengths", "items"), [([10, 20, 20], [1, 2]), ([10, -1, 15], [1])])
def test_an_impossible_length_names_its_item(name, lengths, items):
    with pytest.raises(
        wb.GeometryError, match=rf"knn: {name}, item 1 of 3, is not between 0 and 15"
    ) as caught:
        wb.knn(rand(3, 15, 3), rand(3, 15, 3), 2, **{name: lengths})
    assert caught.value.items == items


@pytest.mark.parametrize("metric", METRICS)
def test_nan_in_the_padding_is_ignored(metric):
    query, points = rand(2, 4, 3), rand(2, 6, 3)
    query[0, 3:], points[1, 2:] = torch.nan, torch.nan
    query.requires_grad_(), points.requires_grad_()
    found = wb.knn(query, points, 3, metric=metric, query_lengths=[3, 4], points_lengths=[6, 2])
    tables = [
        torch.cdist(q, p, 1 if metric == "cityblock" else 2)
        for q, p in [(query[0, :3], points[0]), (query[1], points[1, :2])]
    ]
    expected = sum(table.sort().values[:, :3].pow(1 + (metric == "sqeuclidean")).sum() for table in tables)
    actual = found.dists[found.mask].sum()
    assert_near(actual, expected)
    for a, b in zip(*(torch.autograd.grad(x, (query, points)) for x in (actual, expected)), strict=True):
        assert_near(a, b)


def test_the_hessian_of_a_squared_distance_is_twice_the_identity():
    for point in (rand(1, 3), torch.zeros(1, 3, dtype=torch.float64)):

        def squared(x, point=point):
            return wb.knn(x[None], point, 1, metric="sqeuclidean").dists.sum()

        assert_near(torch.func.hessian(squared)(doubles([0, 0, 0])), 2 * np.eye(3))
        assert_near(torch.autograd.functional.hessian(squared, doubles([0, 0, 0])), 2 * np.eye(3))


def test_the_euclidean_gradient_at_distance_zero_is_zero():
    points = doubles([[1, 2], [4, 6]]).requires_grad_()
    wb.knn([[1, 2]], points, 2).dists.sum().backward()
    assert_near(points.grad, [[0, 0], [0.6, 0.8]])


@pytest.mark.parametrize(("asking", "asked"), [((2, 3), ()), ((), (2, 3)), ((2, 1), (3,)), ((3,), (2, 1))])
def test_batch_dimensions_broadcast(asking, asked):
    query, points = rand(*asking, 40, 2), rand(*asked, 9, 2)
    found = wb.knn(query, points, 3)
    for item in np.ndindex(2, 3):
        dists, idx = oracles.nearest(query.expand(2, 3, 40, 2)[item], points.expand(2, 3, 9, 2)[item], 3)
        assert found.idx[item].tolist() == idx.tolist()
        assert_near(found.dists[item], dists)


def test_packed_clouds_bring_their_own_lengths():
    clouds = [rand(5, 3), rand(2, 3)]
    batch = wb.MeshBatch(clouds)
    found = wb.knn(batch, batch, 3)
    for i, points in enumerate(clouds):
        assert found.idx[i, : len(points)].tolist() == oracles.nearest(points, points, 3)[1].tolist()
    assert not found.mask[1, 2:].any()


def test_omit_keeps_the_original_indices():
    found = wb.knn([[0], [torch.nan]], [[torch.nan], [2], [torch.inf], [1]], 3, nan_policy="omit")
    assert found.idx.tolist() == [[3, 1, -1], [-1, -1, -1]]


def test_under_propagate_a_bad_query_spoils_its_row_and_a_bad_point_its_item():
    query, points = torch.zeros(2, 2, 1), torch.ones(2, 3, 1)
    query[0, 1], points[1, 2] = torch.nan, torch.nan
    found = wb.knn(query, points, 1, nan_policy="propagate")
    assert found.dists[..., 0].isnan().tolist() == [[False, True], [True, True]]
    assert found.idx[..., 0].tolist() == [[0, -1], [-1, -1]]


def test_a_ball_holds_the_nearest_not_the_first():
    assert wb.ball_query([[0, 0]], [[0.9, 0], [0.1, 0]], 1, 1).idx.tolist() == [[1]]


@pytest.mark.parametrize(
    ("metric", "edge", "value"), [("euclidean", 5, 5), ("sqeuclidean", 5, 25), ("cityblock", 7, 7)]
)
def test_the_radius_is_a_plain_length_and_its_edge_is_outside(metric, edge, value):
    def dist(radius):
        return wb.ball_query([[0, 0]], [[3, 4]], radius, 1, metric=metric).dists.item()

    assert [dist(r) for r in (0, edge, edge + 1e-5, torch.inf)] == [torch.inf, torch.inf, value, value]


def test_a_ball_of_radius_zero_is_empty_and_a_tiny_one_holds_copies():
    assert [wb.ball_query([[1.0]], [[1.0]], radius, 1).idx.item() for radius in (0, 1e-60)] == [-1, 0]


def test_a_ball_can_exclude_its_center():
    points = [[0], [1], [5]]
    assert wb.ball_query(points, points, 2, 2, exclude_self=True).idx.tolist() == [[1, -1], [0, -1], [-1, -1]]


def test_a_result_too_large_for_memory_is_refused_with_its_size():
    query = torch.zeros(1, 1, 3).expand(4096, 1024, 3)
    with pytest.raises(MemoryError, match=r"\(4096, 1024, 1000000000\) would take 50,331,648\.0 GB"):
        wb.knn(query, torch.zeros(5, 3), 10**9)


def moved(pose, points):
    skew = torch.linalg.cross(torch.eye(3, dtype=pose.dtype), pose[:3].expand(3, 3))
    return points @ torch.linalg.matrix_exp(skew).mT + pose[3:]


def residuals(pose, source, target):
    points = moved(pose, source)
    return (points - wb.gather(target, wb.knn(points, target, 1).idx)[:, 0]).flatten()


@pytest.mark.parametrize("in_dims", [dims for dims in np.ndindex(2, 2, 2) if any(dims)])
def test_jacobians_under_vmap_equal_a_loop_for_any_mix_of_batched_arguments(in_dims):
    def cost(pose, source, target):
        return wb.knn(moved(pose, source), target, 2).dists

    def plain(pose, source, target):
        return (moved(pose, source)[:, None] - target).norm(dim=-1).sort().values[:, :2]

    arguments = [
        x if mapped else x[0]
        for x, mapped in zip([rand(3, 6), rand(3, 4, 3), rand(3, 9, 3)], in_dims, strict=True)
    ]
    actual = torch.vmap(torch.func.jacrev(cost), tuple(0 if mapped else None for mapped in in_dims))(
        *arguments
    )
    for i in range(3):
        item = [x[i] if mapped else x for x, mapped in zip(arguments, in_dims, strict=True)]
        assert_near(actual[i], torch.func.jacrev(plain)(*item))


def test_gauss_newton_recovers_known_poses():
    source, truth = rand(60, 3) - 0.5, 0.1 * rand(2, 6) - 0.05
    turned = [Rotation.from_rotvec(pose[:3]).apply(source.numpy()) + pose[3:] for pose in truth.numpy()]
    targets, poses = torch.from_numpy(np.stack(turned))[:, torch.randperm(60)], torch.zeros_like(truth)
    for _ in range(8):
        errors, jacobians = (
            torch.vmap(f, (0, None, 0))(poses, source, targets)
            for f in (residuals, torch.func.jacrev(residuals))
        )
        poses = poses - torch.linalg.lstsq(jacobians, errors[..., None]).solution[..., 0]
    assert_near(poses, truth, 1e-10)


def test_four_thousand_neighbors_among_200_000_points_are_exact_and_differentiable(backend):
    batch = 16 if backend == "cpu" else 2
    rays, points, sensor = rand(batch, 8, 3), rand(batch, 200_000, 3), doubles([0, 0, 0]).requires_grad_()
    found = wb.knn(rays + sensor, points, 4000, metric="sqeuclidean")
    found.dists.sum().backward()
    expected = np.zeros(3)
    for i, (query, cloud) in enumerate(zip(rays.numpy(), points.numpy(), strict=True)):
        dists, idx = cKDTree(cloud, 4096, balanced_tree=False, compact_nodes=False).query(query, 4000)
        np.testing.assert_array_equal(found.idx[i], idx)
        assert_near(found.dists[i], dists**2)
        expected += 2 * (query[:, None] - cloud[idx]).sum((0, 1))
    assert_near(sensor.grad, expected, 1e-9)
