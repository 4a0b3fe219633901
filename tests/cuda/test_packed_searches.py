"""Both methods of the search in packed batches give `portable/`'s results bit for bit."""

from functools import partial

import pytest
import torch

import workbench as wb
from tests.cuda.support import DEVICE, assert_backends_agree, assert_matches_portable, lattice, moved
from workbench.portable.packed_neighbors import search_packed as brute_force

pytest.importorskip("triton")

from workbench.cuda import packed_neighbors

every_method = pytest.mark.parametrize("method", ["walk", "scan"])


def packed(sizes, dims=3, dtype=torch.float32):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return lattice(len(batch), dims, dtype=dtype), torch.rand(len(batch)) > 0.1, batch


def check(method, *args):
    return assert_matches_portable(partial(packed_neighbors.search_packed_by, method), brute_force, *args)


@every_method
def test_items_that_share_leaves_and_span_blocks_with_a_gpu_s_program_shapes(method, gpu_shapes):
    _, idx = check(method, *packed([2, 1, 2, 0, 2]), *packed([3, 0, 2100, 9, 40]), 4, False, torch.inf)
    assert (idx >= 2112).any()


@every_method
@pytest.mark.parametrize(
    ("dtype", "dims", "k", "cityblock", "limit"),
    [(torch.float32, 5, 40, False, 0.5), (torch.float64, 2, 3, True, torch.inf)],
)
def test_a_batch_searched_for_its_own_points(method, dtype, dims, k, cityblock, limit):
    cloud = packed([1, 70, 0, 5, 33], dims, dtype)
    cloud[0][~cloud[1]] = torch.nan
    on_device = moved(cloud)  # Once, so that the search sees the same memory twice.
    actual = packed_neighbors.search_packed_by(method, *on_device, *on_device, k, cityblock, limit)
    expected = brute_force(*cloud, *cloud, k, cityblock, limit)
    torch.testing.assert_close(moved(actual, "cpu"), expected, rtol=0, atol=0)


@every_method
def test_a_batch_out_of_order_stays_in_bounds(method):
    points, _, batch = moved(packed([40, 50, 9]))
    batch = batch[torch.randperm(99)]
    idx = packed_neighbors.search_packed_by(method, points, None, batch, points, None, batch, 4, False, 9.0)[
        1
    ]
    assert -1 <= idx.min() <= idx.max() < 99


@pytest.mark.parametrize(
    ("count", "dims", "k", "method"),
    [
        (500, 3, 16, "scan"),
        (10**6, 3, 16, "walk"),
        (10**4, 64, 16, "scan"),
        (500, 3, 200, "walk"),
        (500, 64, 200, "table"),
    ],
)
def test_the_method_suits_the_size(count, dims, k, method):
    points = torch.zeros(1, dims, device=DEVICE).expand(count, dims)
    assert packed_neighbors.choose(points, points, k) == method


def test_the_operators_agree_with_portable():
    def call(points, batch):
        by_table = wb.knn_graph(points.repeat(1, 3), 140, batch=batch)
        return (
            by_table,
            wb.knn_graph(points, 70, batch=batch),
            wb.farthest_points(points, ratio=0.1, batch=batch),
        )

    points, _, batch = packed([3, 0, 146, 9])
    assert_backends_agree(call, points, batch)
