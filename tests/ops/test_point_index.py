import copy
import pickle

import pytest
import torch

import workbench as wb
from tests import oracles
from tests.ops.shapes import assert_near, doubles, rand


def test_the_tree_is_built_once(monkeypatch):
    points, query = rand(200, 3), rand(100, 3)
    index = wb.PointIndex(points)
    monkeypatch.setattr("workbench.cpu.neighbors.point_forest", lambda *_: pytest.fail("built again"))
    assert index.knn(query, 3).idx.tolist() == oracles.nearest(query, points, 3)[1].tolist()


@pytest.mark.parametrize(
    "edit",
    [lambda p: p.add_(1), lambda p: p.data[3].zero_(), lambda p: p.numpy().fill(0)],
    ids=["in place", "through data", "through numpy"],
)
def test_points_changed_in_place_are_refused(edit):
    points = rand(10, 3)
    index = wb.PointIndex(points)
    edit(points)
    with pytest.raises(wb.GeometryError, match=r"(?s)changed in place.*new wb\.PointIndex"):
        index.knn(rand(1, 3), 1)
    with pytest.raises(wb.GeometryError, match="changed in place"):
        index.ball_query(rand(1, 3), 1, 1, nan_policy="propagate")


def test_every_search_is_differentiable_in_the_points():
    points = doubles([[3, 4], [30, 40]]).requires_grad_()
    with torch.no_grad():
        index = wb.PointIndex(points)
    for _ in range(2):
        index.knn([[0, 0]], 1).dists.sum().backward()
    assert_near(points.grad, [[1.2, 1.6], [0, 0]])


def test_packed_clouds_changed_in_place_are_refused():
    batch = wb.MeshBatch([rand(5, 3), rand(4, 3)])
    index = wb.PointIndex(batch)
    batch.verts.add_(1)
    with pytest.raises(wb.GeometryError, match="changed in place"):
        index.knn(rand(1, 3), 1)


def test_packed_clouds_stay_differentiable_in_every_search():
    points = doubles([[3, 4, 0], [30, 40, 0], [0, 0, 2]]).requires_grad_()
    batch = wb.MeshBatch([rand(2, 3), rand(1, 3)]).with_verts(points)
    with torch.no_grad():
        index = wb.PointIndex(batch)
    for _ in range(2):
        index.knn([[0, 0, 0]], 1).dists.sum().backward()
    assert_near(points.grad, [[1.2, 1.6, 0], [0, 0, 0], [0, 0, 2]])


def test_queries_of_either_precision_share_one_index():
    points, query = torch.rand(100, 3), rand(5, 3)
    index = wb.PointIndex(points)
    assert_near(index.knn(query, 2).dists, oracles.nearest(query, points.double(), 2)[0])
    assert index.knn(query.float(), 2).dists.dtype == torch.float32


def test_the_policy_of_the_index_is_the_default_for_its_queries():
    index = wb.PointIndex([[torch.nan], [1]], nan_policy="omit")
    assert index.knn([[0], [torch.nan]], 1).idx.tolist() == [[1], [-1]]
    with pytest.raises(wb.GeometryError, match=r"query has 1 non-finite point \(1\)"):
        index.knn([[0], [torch.nan]], 1, nan_policy="raise")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_lengths_and_outlives_the_original(duplicate):
    points = doubles([[[5], [1], [0]], [[5], [1], [0]]])
    index = duplicate(wb.PointIndex(points, lengths=[2, 3]))
    points.zero_()
    assert index.knn([[0]], 1).idx.flatten().tolist() == [1, 2]


def test_a_new_index_never_meets_the_tree_of_a_dead_one():
    query = rand(3, 3)
    for _ in range(20):
        points = rand(50, 3)
        expected = oracles.nearest(query, points, 2)[1].tolist()
        assert wb.knn(query, points, 2).idx.tolist() == expected
        assert wb.PointIndex(points).knn(query, 2).idx.tolist() == expected
