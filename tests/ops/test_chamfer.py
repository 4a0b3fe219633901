"""chamfer and f_score."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import workbench as wb
from tests.ops.shapes import METRICS, assert_near, doubles, rand


@pytest.mark.parametrize(("metric", "value"), [("sqeuclidean", 25), ("euclidean", 5), ("cityblock", 7)])
def test_two_single_points_one_way_and_both_ways(backend, metric, value):
    assert wb.chamfer([[0, 0]], [[3, 4]], metric=metric, one_way=True) == value
    assert wb.chamfer([[0, 0]], [[3, 4]], metric=metric) == 2 * value


@pytest.mark.parametrize(("how", "value"), [("none", [0, 9]), ("mean", 4.5), ("sum", 9), ("max", 9)])
def test_point_reductions_of_the_default_squared_distance(backend, how, value):
    assert wb.chamfer([[0], [3]], [[0]], one_way=True, point_reduction=how).tolist() == value


def test_the_euclidean_chamfer_of_a_cloud_with_itself_is_zero_with_a_finite_gradient(backend):
    points = rand(10, 3).requires_grad_()
    loss = wb.chamfer(points, points, metric="euclidean")
    assert loss == 0
    assert_near(torch.autograd.grad(loss, points)[0], np.zeros((10, 3)))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weighted", [False, True])
def test_ragged_batches_equal_scipy_under_every_reduction(metric, weighted):
    x, y, x_lengths, y_lengths = rand(3, 9, 2), rand(3, 7, 2), [9, 1, 4], [2, 7, 5]
    x_weights, y_weights = (rand(3, n) if weighted else torch.ones(3, n) for n in (9, 7))
    items = {"mean": [], "sum": [], "max": []}
    there, back = np.zeros((3, 9)), np.zeros((3, 7))
    for i, (p, q) in enumerate(zip(x_lengths, y_lengths, strict=True)):
        table, u, v = cdist(x[i, :p], y[i, :q], metric), x_weights[i, :p].numpy(), y_weights[i, :q].numpy()
        there[i, :p], back[i, :q] = table.min(1) * u, table.min(0) * v
        items["mean"].append(there[i].sum() / u.sum() + back[i].sum() / v.sum())
        items["sum"].append(there[i].sum() + back[i].sum())
        items["max"].append(max(*there[i], *back[i]))
        x[i, p:] = y[i, q:] = x_weights[i, p:] = y_weights[i, q:] = torch.nan
    options = {"metric": metric, "x_lengths": x_lengths, "y_lengths": y_lengths}
    options |= {"x_weights": x_weights, "y_weights": y_weights} if weighted else {}
    for how, values in items.items():
        for reduction, reduce in {"none": np.array, "mean": np.mean, "sum": np.sum}.items():
            assert_near(wb.chamfer(x, y, point_reduction=how, reduction=reduction, **options), reduce(values))
    assert_near(torch.cat(wb.chamfer(x, y, point_reduction="none", **options), 1), np.hstack([there, back]))


def test_both_clouds_and_the_weights_get_their_gradients():
    x, y, weights = (doubles(v).requires_grad_() for v in ([[0], [3]], [[1]], [1, 3]))
    wb.chamfer(x, y, x_weights=weights, one_way=True).backward()  # (1 * 1 + 3 * 4) / 4
    assert_near(x.grad, [[-0.5], [3]])
    assert_near(y.grad, [[-2.5]])
    assert_near(weights.grad, [(1 - 3.25) / 4, (4 - 3.25) / 4])


def test_a_point_of_no_weight_is_still_a_target():
    assert wb.chamfer([[0], [10]], [[9]], x_weights=[1, 0]) == 81 + 1


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], r"1 negative or non-finite value \(1\)"),
        ([torch.nan, 1], r"value \(0\)"),
        ([0, 0], "sums to zero"),
    ],
)
def test_unusable_weights_are_refused(weights, message):
    with pytest.raises(wb.GeometryError, match=f"y_weights .*{message}"):
        wb.chamfer([[0]], [[1], [2]], y_weights=weights)


@pytest.mark.parametrize(
    "score", [wb.chamfer, lambda x, y, **o: wb.f_score(x, y, 9, **o)], ids=["chamfer", "f_score"]
)
def test_an_empty_cloud_is_named_and_never_a_perfect_score(score):
    with pytest.raises(wb.GeometryError, match="x is empty"):
        score(rand(0, 3), rand(4, 3))
    with pytest.raises(wb.GeometryError, match="y is empty"):
        score(rand(4, 3), torch.full((4, 3), torch.nan), nan_policy="omit")
    x, y = rand(3, 4, 3), wb.MeshBatch([rand(2, 3), rand(0, 3), rand(5, 3)])
    with pytest.raises(wb.GeometryError, match="y, item 1 of 3, is empty"):
        score(x, y)
    assert score(x, y, reduction="none", nan_policy="propagate").isnan().tolist() == [False, True, False]


def test_omit_averages_over_the_sound_points():
    assert wb.chamfer([[0], [torch.nan], [3]], [[torch.inf], [1]], nan_policy="omit") == (1 + 4) / 2 + 1


def test_f_score_is_the_harmonic_mean_of_precision_and_recall(backend):
    x, y, lengths = rand(2, 80, 3), rand(50, 3), [80, 30]
    expected = []
    for points, length in zip(x, lengths, strict=True):
        table = cdist(points[:length], y)
        expected.append(2 / (1 / (table.min(1) < 0.15).mean() + 1 / (table.min(0) < 0.15).mean()))
    assert_near(wb.f_score(x, y, 0.15, x_lengths=lengths, reduction="none"), expected)
    assert_near(wb.f_score(x, y, 0.15, x_lengths=lengths), np.mean(expected))


def test_f_score_counts_only_what_is_strictly_within_the_threshold():
    assert [wb.f_score([[0, 0]], [[3, 4]], threshold).item() for threshold in (5, 5.001)] == [0, 1]


def test_f_score_offers_no_gradient_rather_than_a_zero_one():
    assert not wb.f_score(rand(4, 3).requires_grad_(), rand(4, 3), 0.5).requires_grad
