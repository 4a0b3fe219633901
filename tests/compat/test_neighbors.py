import pytest
import torch
from torch.testing import assert_close

import workbench as wb
from tests import oracles
from tests.compat import plain
from tests.compat.inputs import TheirPointclouds, assert_same, rand, with_nan_padding
from workbench.compat.ops import ball_query, knn_gather, knn_points, sample_farthest_points
from workbench.compat.structures import Pointclouds

LENGTHS1, LENGTHS2 = torch.tensor([5, 2, 0, 4]), torch.tensor([9, 3, 6, 0])


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("K", [1, 4, 12])
@pytest.mark.parametrize("ragged", [False, True])
def test_knn_equals_brute_force(norm, K, ragged):
    p1, p2 = rand(4, 5, 2), rand(4, 9, 2)
    lengths = (LENGTHS1, LENGTHS2) if ragged else ([5] * 4, [9] * 4)
    given = (with_nan_padding(p1, LENGTHS1), with_nan_padding(p2, LENGTHS2), *lengths) if ragged else (p1, p2)
    found = knn_points(*given, norm=norm, K=K, return_nn=True)
    dists, idx = plain.neighbors(p1, p2, *lengths, K, norm=norm)
    assert torch.equal(found.idx, idx)
    assert_same(found.dists, dists, [p1, p2])
    real = torch.arange(K) < torch.as_tensor(lengths[1])[:, None]
    assert_same(found.knn, p2[torch.arange(4)[:, None, None], idx] * real[:, None, :, None], [p2])


def test_kernel_hints_change_nothing():
    p1, p2 = rand(1, 5, 3), rand(1, 9, 3)
    assert_close(knn_points(p1, p2, K=3, version=2, return_sorted=False), knn_points(p1, p2, K=3))
    assert_close(
        ball_query(p1, p2, radius=0.6, skip_points_outside_cube=True), ball_query(p1, p2, radius=0.6)
    )
    assert knn_points(p1, p2).knn is None
    assert ball_query(p1, p2, return_nn=False).knn is None


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.bool])
def test_gather_keeps_the_dtype(dtype):
    x = torch.tensor([[[0], [1], [1]]]).to(dtype)
    assert_close(knn_gather(x, torch.tensor([[[2, 0, -1]]])), torch.tensor([[[[1], [0], [0]]]]).to(dtype))


def test_gather_lets_an_overflowed_feature_through():
    x = torch.tensor([[[torch.inf, 1.0], [2.0, 3.0]]])
    assert knn_gather(x, torch.tensor([[[0, 1]]])).flatten().tolist() == [torch.inf, 1, 2, 3]


@pytest.mark.parametrize(("K", "radius"), [(1, 0.5), (3, 0.5), (12, 0.5), (2, torch.inf), (2, 0.0)])
def test_ball_query_equals_brute_force(K, radius):
    p1, p2 = rand(4, 5, 2), rand(4, 9, 2)
    padded = with_nan_padding(p1, LENGTHS1), with_nan_padding(p2, LENGTHS2)
    found = ball_query(*padded, LENGTHS1, LENGTHS2, K, radius)
    dists, idx = plain.neighbors(p1, p2, LENGTHS1, LENGTHS2, K, radius=radius)
    assert torch.equal(found.idx, idx)
    assert_same(found.dists, dists, [p1, p2])
    assert_same(found.knn, p2[torch.arange(4)[:, None, None], idx] * (idx >= 0)[..., None], [p2])


@pytest.mark.parametrize("backend", ["cpu", "portable"])
@pytest.mark.parametrize("order", ["random", "sorted", "copies"])
@pytest.mark.parametrize(("K", "scanned"), [(1, 64), (7, 4096), (7, 2), (40, 2)])
def test_crowded_balls_keep_the_first_by_index(backend, order, K, scanned, monkeypatch):
    monkeypatch.setattr(f"workbench.{backend}.first_in_ball.MAX_SCAN_PER_NEIGHBOR", scanned)
    monkeypatch.setattr("workbench.portable.first_in_ball.TILE", 20_000)
    monkeypatch.setattr("workbench.dispatch.first_in_ball._NEIGHBORS_PER_TILE", 2000)
    p1, p2 = rand(3, 40, 2).detach(), rand(3, 700, 2).detach()
    p2 = {"random": p2, "sorted": p2.sort(1).values, "copies": (p2 * 4).round() / 4}[order]
    lengths1, lengths2 = torch.tensor([40, 9, 33]), torch.tensor([700, 650, 40])
    with wb.use_backend(backend):
        found = ball_query(p1, with_nan_padding(p2, lengths2), lengths1, lengths2, K, 0.3)
    assert torch.equal(found.idx, plain.neighbors(p1, p2, lengths1, lengths2, K, radius=0.3)[1])


def test_a_point_on_the_sphere_is_outside_the_ball():
    found = ball_query(torch.zeros(1, 1, 1), torch.tensor([[[0.5], [0.25]]]), K=2, radius=0.5)
    assert found.idx.tolist() == [[[1, -1]]]
    crowded = torch.tensor([[[0.1], [0.05], [0.0]]])
    assert ball_query(torch.zeros(1, 1, 1), crowded, K=1, radius=0.1).idx.tolist() == [[[1]]]


@pytest.mark.parametrize("shapes", [((0, 2, 3), (0, 4, 3)), ((2, 0, 3), (2, 4, 3)), ((2, 2, 3), (2, 0, 3))])
def test_nothing_to_search_gives_only_padding(shapes):
    p1, p2 = (torch.rand(shape) for shape in shapes)
    zeros = torch.zeros(*p1.shape[:2], 2)
    nowhere = zeros[..., None].expand(-1, -1, -1, 3)
    assert_close(tuple(knn_points(p1, p2, K=2, return_nn=True)), (zeros, zeros.long(), nowhere))
    assert_close(tuple(ball_query(p1, p2, K=2)), (zeros, zeros.long() - 1, nowhere))


@pytest.mark.parametrize("K", [5, [2, 5, 0, 1], torch.tensor([7, 1, 4, 2]), torch.tensor(3)])
def test_farthest_points_equal_brute_force(K):
    points, counts = rand(4, 9, 3), torch.as_tensor(K).expand(4).tolist()
    chosen, idx = sample_farthest_points(with_nan_padding(points, LENGTHS2), LENGTHS2, K)
    for n, count in enumerate(counts):
        expected = oracles.farthest(points[n, : LENGTHS2[n]].detach(), count)
        assert idx[n].tolist() == expected + [-1] * (max(counts) - count)
    assert_same(chosen, points[torch.arange(4)[:, None], idx] * (idx >= 0)[..., None], [points])


def test_farthest_points_never_repeat():
    assert sample_farthest_points(torch.tensor([[[0.0], [1.0], [1.0]]]), K=3)[1].tolist() == [[0, 1, 2]]


def test_a_random_start_is_any_real_point_and_follows_the_seed():
    points, lengths = torch.rand(1, 9, 3).expand(200, -1, -1), torch.tensor([4] * 199 + [0])
    torch.manual_seed(1)
    idx = sample_farthest_points(points, lengths, 3, random_start_point=True)[1]
    assert set(idx[:-1, 0].tolist()) == {0, 1, 2, 3}
    assert idx[-1].tolist() == [-1] * 3
    assert idx[7].tolist() == oracles.farthest(points[7, :4], 3, int(idx[7, 0]))
    torch.manual_seed(1)
    assert torch.equal(sample_farthest_points(points, lengths, 3, random_start_point=True)[1], idx)


@pytest.mark.parametrize("kind", [Pointclouds, TheirPointclouds])
def test_pointclouds_bring_their_lengths(kind):
    clouds = kind([rand(3, 3), rand(6, 3)])
    padded, lengths = clouds.points_padded(), torch.tensor([3, 6])
    for search in knn_points, ball_query:
        assert_close(search(clouds, clouds, K=4), search(padded, padded, lengths, lengths, K=4))
    assert_close(sample_farthest_points(clouds, K=4), sample_farthest_points(padded, lengths, 4))


P, IDX = torch.zeros(3, 15, 3), torch.zeros(3, 2, 2, dtype=torch.int64)
TOO_LONG = torch.tensor([10, 20, 20])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knn_points(P, P, None, TOO_LONG), "knn_points: lengths2, item 1 of 3"),
        (lambda: ball_query(P, P, -TOO_LONG), "ball_query: lengths1, item 0 of 3"),
        (lambda: knn_gather(P, IDX, TOO_LONG), "knn_gather: lengths, item 1 of 3"),
        (lambda: sample_farthest_points(P, TOO_LONG), "sample_farthest_points: lengths, item 1 of 3"),
        (lambda: knn_points(P, P, TOO_LONG[:1]), r"lengths1 must be a tensor of shape \(3,\)"),
        (lambda: knn_points(P, P[:1]), r"p2 must be a tensor of shape \(3, P2, 3\)"),
        (lambda: ball_query(P, P[..., :2]), r"p2 must be a tensor of shape \(3, P2, 3\)"),
        (lambda: knn_points(P[0], P), r"p1 must be a tensor of shape \(N, P, D\)"),
        (lambda: knn_points(P, P, None, None, 8), "norm must be 1 or 2, not 8"),
        (lambda: knn_points(P, P, version=9), "version must be"),
        (lambda: knn_points(P, P, K=0), "knn_points: K must be at least 1"),
        (lambda: ball_query(P, P, radius=-1), "radius must be"),
        (lambda: knn_points(P, P / 0), r'(?s)knn_points: p2, item 0 .* 15 non-finite.*"omit" to wb\.knn'),
        (lambda: knn_points(Pointclouds(P), P, TOO_LONG), "knows its lengths1 already"),
        (lambda: knn_gather(P, IDX + 15), "idx, item 0 of 3, has 4 entries out of range .* for 15 rows"),
        (lambda: knn_gather(P, IDX - 2), "out of range"),
        (lambda: knn_gather(P, IDX[:2]), r"idx must be a tensor of shape \(3, L, K\)"),
        (lambda: sample_farthest_points(P, K=[1, 2]), "each of the 3 clouds, but has 2"),
        (lambda: sample_farthest_points(P, K=[1, 2, -1]), "K must be at least 0"),
    ],
)
def test_a_bad_argument_is_named_as_the_caller_knows_it(call, message):
    with pytest.raises(ValueError, match=message):
        call()
