"""The scan for the first points in a ball gives those of `portable/`, and stops when it has them."""

import pytest
import torch

from tests.cuda.support import (
    assert_backends_agree,
    assert_matches_portable,
    both_dtypes,
    interpreter_only,
    lattice,
)
from workbench.compat.ops import ball_query
from workbench.portable import first_in_ball as portable

first_in_ball = pytest.importorskip("workbench.cuda.first_in_ball")


@both_dtypes
@pytest.mark.parametrize(("dims", "k"), [(3, 1), (3, 9), (2, 200), (5, 4)])
def test_points_on_the_boundary_masks_and_nan(dtype, dims, k):
    query, points = lattice(2, 11, dims, side=8, dtype=dtype), lattice(2, 300, dims, dtype=dtype)
    query_mask, valid = torch.rand(2, 11) < 0.8, torch.rand(2, 300) < 0.8
    query[~query_mask], points[~valid] = torch.nan, torch.nan
    limit = (torch.tensor(2, dtype=dtype) / 7).square().item()
    idx = assert_matches_portable(
        first_in_ball.first_in_ball, portable.first_in_ball, query, query_mask, points, valid, k, limit
    )
    assert (idx[query_mask] >= 0).any()
    assert (idx[query_mask] < 0).any()


@pytest.mark.usefixtures("gpu_shapes")
@pytest.mark.parametrize(
    ("limit", "expected"), [(-1.0, [-1] * 3), (0.0, [129, -1, -1]), (torch.inf, [0, 1, 2])]
)
def test_no_radius_and_an_infinite_one(limit, expected):
    points, query_mask = torch.arange(130.0).view(1, -1, 1), torch.ones(1, 2, dtype=torch.bool)
    args = points[:, -2:], query_mask, points, None, 3, limit
    assert (
        assert_matches_portable(first_in_ball.first_in_ball, portable.first_in_ball, *args)[0, 1].tolist()
        == expected
    )


@interpreter_only
def test_the_scan_stops_at_the_tile_that_fills_the_ball(sanitizer, monkeypatch):
    accesses, access = [], sanitizer.access
    monkeypatch.setattr(sanitizer, "access", lambda *args: accesses.append(args[-1]) or access(*args))
    points, query_mask = torch.zeros(1, 2000, 3), torch.ones(1, 1, dtype=torch.bool)
    idx = first_in_ball.first_in_ball(points[:, :1], query_mask, points, None, 130, 1.0)
    assert idx.flatten().tolist() == list(range(130))
    assert accesses.count("store") == 2


def test_compat_ball_query_runs_on_the_kernels():
    def call(p1, p2, lengths):
        return ball_query(p1, p2, lengths2=lengths, K=3, radius=0.3)

    assert_backends_agree(call, lattice(2, 9, 3), lattice(2, 250, 3), torch.tensor([250, 40]))
