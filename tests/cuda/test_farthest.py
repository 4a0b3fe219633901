"""Both methods of farthest-point sampling make `portable/`'s picks, ties included."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests import oracles
from tests.cuda.support import DEVICE, assert_matches_portable, gpu_only, interpreter_only, lattice, moved
from workbench.portable.farthest import farthest_points as one_by_one

pytest.importorskip("triton")

from workbench.cuda import farthest, farthest_rounds, launch

every_method = pytest.mark.parametrize("method", ["passes", "rounds"])


def check(method, points, valid, start, n):
    ours = partial(farthest.farthest_points_by, method)
    return assert_matches_portable(ours, one_by_one, points, valid, torch.tensor(start), n)


@every_method
@pytest.mark.parametrize(("dtype", "dims"), [(torch.float32, 3), (torch.float64, 5)])
def test_ties_go_to_the_lower_index(method, dtype, dims):
    points = lattice(1, 2100, dims, dtype=dtype)
    assert check(method, points, None, [2099], 12)[0].tolist() == oracles.farthest(points[0], 12, 2099)


@every_method
def test_picks_never_repeat_and_run_out(method):
    valid = torch.arange(9) < torch.tensor([[9], [3], [0]])
    idx = check(method, lattice(3, 9, 2, side=2).mT.contiguous().mT, valid, [4, 1, -1], 11)
    assert (idx >= 0).sum(1).tolist() == [9, 3, 0]


@every_method
@pytest.mark.parametrize("n", [1, 2, 3])
def test_the_fewest_picks(method, n):
    check(method, lattice(2, 40, 3), None, [0, 39], n)


@every_method
def test_anything_ends_within_bounds(method):
    points = torch.tensor([[[torch.nan, 0], [torch.inf, 1], [0, 0], [-torch.inf, torch.nan]]] * 2)
    idx = farthest.farthest_points_by(method, *moved((points, None, torch.tensor([0, 1 << 40]))), 4)
    assert sorted(idx[0].tolist()) == [0, 1, 2, 3]


@pytest.mark.parametrize("side", [1, 2, pytest.param(30, marks=pytest.mark.slow)])
def test_a_round_stops_at_ties_with_points_that_are_not_listed(side):
    check("rounds", lattice(1, 12_000, 3, side=side), None, [5], 12 if side < 30 else 300)


@pytest.mark.parametrize("scheduled", [0, 1])
def test_picks_that_the_rounds_leave_are_made_one_by_one(scheduled, monkeypatch):
    monkeypatch.setattr(farthest_rounds, "scheduled_rounds", lambda *_: scheduled)
    check("rounds", lattice(1, 9000, 2, side=40), torch.arange(9000)[None] % 7 < 6, [0], 9)


@interpreter_only
@pytest.mark.parametrize(("method", "kernel"), [("passes", "_pick"), ("rounds", "_pick_singly")])
def test_a_watchdog_divides_the_picks_among_launches(method, kernel, sanitizer, monkeypatch):
    monkeypatch.setattr(launch, "has_watchdog", lambda device: True)
    monkeypatch.setattr(launch, "WORK_PER_PROCESSOR", 3 * 50 * 11)
    monkeypatch.setattr(farthest_rounds, "scheduled_rounds", lambda *_: 0)
    check(method, torch.rand(1, 50, 3), None, [7], 11)
    assert [name for name, _ in sanitizer.launches].count(kernel) == 4


@pytest.mark.parametrize(
    ("count", "n", "method"),
    [(2048, 2048, "passes"), (100_000, 16, "passes"), (100_000, 1000, "rounds"), (10**6, 16_384, "rounds")],
)
def test_the_choice_of_method(count, n, method):
    assert farthest.choose(torch.zeros(()).expand(1, count, 3), n) == method


@pytest.mark.slow
def test_rounds_with_a_gpu_s_program_shapes(gpu_shapes):
    check("rounds", lattice(2, 300, 3), None, [0, 1], 5)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.data())
def test_random_clouds(data):
    torch.manual_seed(data.draw(st.integers(0, 1000)))
    items, count, dims, n, side = (data.draw(st.integers(1, most)) for most in (2, 12_000, 4, 40, 30))
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    scale, offset = data.draw(st.sampled_from([(1, 0), (1e-21, 0), (1e-3, 5e3), (1e19, 0)]))
    points = lattice(items, count, dims, side=side, dtype=dtype) * scale + offset
    valid = torch.rand(items, count) > torch.rand(items, 1)
    valid[:, 0] = True
    check("rounds", points, data.draw(st.sampled_from([None, valid])), [0] * items, n)


@gpu_only
@pytest.mark.parametrize(
    ("items", "count", "n"), [(1, 2_000_000, 16_384), (40, 30_000, 2000), (32, 2048, 512)]
)
def test_full_sizes_equal_the_cpu(items, count, n):
    points = lattice(items, count, 3, side=200)
    with wb.use_backend("cuda"):
        actual = wb.farthest_points(points.to(DEVICE), n)
    assert torch.equal(actual.cpu(), wb.farthest_points(points, n))
