"""Farthest points and the choice of faces equal `portable/`'s exactly."""

import pytest
import torch

import workbench as wb
from tests import oracles
from tests.cuda.support import DEVICE, assert_twins, both_dtypes, gpu_only, interpreter_only, lattice, moved
from workbench.portable import farthest as portable_farthest
from workbench.portable import surface as portable_surface

pytest.importorskip("triton")

from workbench.cuda import farthest, launch, surface


def check_farthest(points, sound, start, n):
    twins = farthest.farthest_points, portable_farthest.farthest_points
    return assert_twins(*twins, points, sound, torch.tensor(start), n)


def check_faces(verts, faces, sound, offsets, draws):
    twins = surface.pick_faces, portable_surface.pick_faces
    return assert_twins(*twins, verts, faces, sound, torch.tensor(offsets), draws)


@pytest.mark.parametrize(("dtype", "dims"), [(torch.float32, 3), (torch.float64, 5)])
def test_farthest_points_with_ties(dtype, dims):
    points = lattice(1, 2100, dims, dtype=dtype)
    assert check_farthest(points, None, [2099], 12)[0].tolist() == oracles.farthest(points[0], 12, 2099)


def test_farthest_points_never_repeat_and_run_out():
    sound = torch.arange(9) < torch.tensor([[9], [3], [0]])
    idx = check_farthest(lattice(3, 9, 2, side=2).mT.contiguous().mT, sound, [4, 1, -1], 11)
    assert (idx >= 0).sum(1).tolist() == [9, 3, 0]


def test_one_large_cloud_takes_many_blocks(watch):
    sound = torch.rand(2, 33_000) > torch.tensor([[0], [0.9999]])
    sound[:, 32_999] = True
    check_farthest(lattice(2, 33_000, 3), sound, [32_999, 32_999], 4)
    assert watch is None or watch.launches == [("_pick", 2 * 17)] * 4


def test_a_block_takes_several_tiles_of_a_huge_cloud(monkeypatch):
    monkeypatch.setattr(farthest, "_ONE_BLOCK", 0)
    monkeypatch.setattr(farthest, "_MOST_PARTS", 2)
    check_farthest(lattice(1, 9000, 2, side=40), None, [0], 5)


@interpreter_only
def test_many_picks_are_made_in_several_launches(watch, monkeypatch):
    monkeypatch.setattr(launch, "WORK_PER_PROCESSOR", 300_000)
    check_farthest(torch.rand(1, 50, 3), None, [7], 10)
    assert len(watch.launches) == 4


def test_farthest_points_end_within_bounds_on_anything():
    points = torch.tensor([[[torch.nan, 0], [torch.inf, 1], [0, 0], [-torch.inf, torch.nan]]] * 2)
    idx = farthest.farthest_points(*moved((points, None, torch.tensor([0, 1 << 40]))), 4)
    assert sorted(idx[0].tolist()) == [0, 1, 2, 3]


@both_dtypes
def test_faces_of_ragged_batches_with_empty_flat_and_unsound_meshes(dtype):
    verts, faces = lattice(2, 40, 3, dtype=dtype), torch.randint(40, (700, 3))
    faces[300:310, 1] = faces[300:310, 0]
    sound = (faces != 5).all(1).repeat(2, 1)
    sound[1, 310:] = False
    verts[:, 5] = torch.nan
    draws = torch.rand(2, 7, 260, dtype=torch.float64)
    draws[..., 0], draws[..., 1] = 0, 1 - 2**-53
    picked = check_faces(verts, faces, sound, [0, 0, 1, 300, 310, 311, 700, 700], draws)
    assert (picked[0] < 0).all(1).tolist() == [True, False, False, True, False, False, True]


def test_faces_are_drawn_in_proportion_to_area_at_any_scale():
    verts = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 3]], dtype=torch.float64)
    verts = verts * torch.tensor([1e-60, 1, 1e60], dtype=torch.float64)[:, None, None]
    draws = ((torch.arange(100) + 0.5) / 100).expand(3, 1, -1)
    picked = check_faces(verts, torch.tensor([[0, 1, 2], [0, 1, 3]]), None, [0, 2], draws)
    assert picked.sum(-1).tolist() == [[75]] * 3


def test_bad_indices_offsets_and_draws_are_clamped():
    faces, offsets = torch.tensor([[0, 1, 1 << 40], [-7, 1, 2]]), torch.tensor([-3, 9, 1])
    draws = torch.tensor([torch.nan, -5, 7, 0.5]).expand(1, 2, -1)
    picked = surface.pick_faces(*moved((torch.eye(3)[None], faces, None, offsets, draws)))
    assert -1 <= picked.min() <= picked.max() < 2


@gpu_only
@pytest.mark.parametrize(("items", "count", "n"), [(1, 2_000_000, 300), (40, 30_000, 2000)])
def test_full_sizes_of_farthest_points_equal_the_cpu(items, count, n):
    points = lattice(items, count, 3, side=200)
    with wb.use_backend("cuda"):
        actual = wb.farthest_points(points.to(DEVICE), n)
    assert torch.equal(actual.cpu(), wb.farthest_points(points, n))
