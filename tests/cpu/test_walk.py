"""The tree walk's shortcuts change no neighbor and no tie."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests import oracles
from workbench.cpu import hollows, walk


def sphere(count, dtype=torch.float32):
    return torch.nn.functional.normalize(torch.randn(count, 3, dtype=dtype), dim=1)


def assert_exact(query, points, k, **options):
    found = wb.knn(query, points, k, **options)
    expected = oracles.nearest(query, points, k, **options)
    assert (found.dists.tolist(), found.idx.tolist()) == tuple(part.tolist() for part in expected)


@pytest.fixture
def found_hollows(monkeypatch):
    """For each search, whether it used the bound for hollows, which any size of cloud now may."""
    used = []

    def find(*args):
        result = hollows.find_hollows(*args)
        used.append(result.is_used.tolist())
        return result

    monkeypatch.setattr(hollows, "_MIN_PAIRS", 0)
    monkeypatch.setattr(walk, "find_hollows", find)
    return used


@settings(max_examples=30)
@given(
    k=st.sampled_from([1, 2, 3, 4, 5, 8, 9, 50, 128, 129]),
    count=st.sampled_from([1, 33, 700]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    metric=st.sampled_from(["euclidean", "cityblock"]),
)
def test_every_length_of_list_breaks_ties_by_index(k, count, dtype, metric):
    query, points = (torch.randint(5, (size, 3)).to(dtype) / 7 for size in (75, count))
    assert_exact(query, points, k, metric=metric)


def test_flushing_subnormal_numbers_changes_no_tie_at_distance_zero():
    points = torch.randint(2, (200, 3)).float()
    torch.set_flush_denormal(True)
    try:
        assert_exact(points, points, 5)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("k", [1, 6, 130])
def test_packets_of_copies_repeat_only_their_own_neighbors(k):
    query = torch.rand(3, 3).repeat_interleave(torch.tensor([150, 1, 107]), 0)
    assert_exact(query[torch.randperm(258)], torch.rand(400, 3), k)
    points = torch.rand(2, 400, 3)
    found = wb.knn(torch.zeros(2, 96, 3), points, k).idx
    assert found[1].tolist() == oracles.nearest(np.zeros((96, 3), np.float32), points[1], k)[1].tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [0.03, 1e-3, 1e-6, 1e-8, 1e-16])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 100), (1e-12, 0), (1e15, 0)])
def test_a_blob_at_the_center_of_a_sphere(found_hollows, dtype, size, scale, shift):
    query, points = (
        x * scale + shift for x in (torch.randn(100, 3, dtype=dtype) * size, sphere(1500, dtype))
    )
    assert_exact(query, points, 1 if shift else 3)
    assert found_hollows == [[True]]


def test_only_items_whose_queries_are_in_a_hollow_use_its_bound(found_hollows):
    points = torch.stack([sphere(500), sphere(500), torch.rand(500, 3) - 0.5, sphere(500)])
    query = torch.randn(4, 100, 3) * torch.tensor([1e-3, 1, 0.1, 1e-3]).view(4, 1, 1)
    query[0, 90:] = torch.nan
    options = {"query_lengths": [90, 100, 100, 0]}
    found = wb.knn(query, points, 2, **options)
    assert found_hollows == [[True, False, False, False]]
    with wb.use_backend("portable"):
        torch.testing.assert_close(found, wb.knn(query, points, 2, **options), rtol=0, atol=0)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cityblock"])
@pytest.mark.parametrize("batch", [(), (2, 2)])
def test_chamfer_with_shared_trees_equals_a_table(metric, batch):
    x, y = (torch.rand(*batch, size, 3, dtype=torch.float64, requires_grad=True) for size in (70, 130))
    table = torch.cdist(x, y, 1 if metric == "cityblock" else 2, "donot_use_mm_for_euclid_dist")
    table = table.square() if metric == "sqeuclidean" else table
    expected = table.amin(-1).mean(-1) + table.amin(-2).mean(-1)
    actual = wb.chamfer(x, y, metric=metric, reduction="none")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(z.sin().sum(), (x, y)) for z in (actual, expected)))


def test_chamfer_with_shared_trees_has_second_and_batched_derivatives():
    x, y = (torch.rand(size, 3, dtype=torch.float64, requires_grad=True) for size in (64, 70))
    assert torch.autograd.gradcheck(wb.chamfer, (x, y), fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(wb.chamfer, (x, y), fast_mode=True)


@pytest.mark.parametrize("shift", [0, 0.3])
def test_strays_and_an_uneven_wall_leave_the_bound_for_hollows_exact(found_hollows, shift):
    points = sphere(3000) * (1 + 1e-4 * torch.randn(3000, 1))
    query = torch.randn(4000, 3) * 1e-3 + shift
    query[:6] = torch.cat([points[:2], points[2:4] * 3, points[4:6] * 0.9])
    assert_exact(query, points, 2)
    assert found_hollows == [[True]]
