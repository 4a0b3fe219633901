"""The choice of faces equals `portable/`'s exactly."""

import pytest
import torch

from tests.cuda.support import assert_matches_portable, both_dtypes, lattice, moved
from workbench.portable import surface as portable_surface

pytest.importorskip("triton")

from workbench.cuda import surface


def check_faces(verts, faces, valid, offsets, draws):
    twins = surface.pick_faces, portable_surface.pick_faces
    return assert_matches_portable(*twins, verts, faces, valid, torch.tensor(offsets), draws)


@both_dtypes
def test_faces_of_ragged_batches_with_empty_flat_and_unsound_meshes(dtype):
    verts, faces = lattice(2, 40, 3, dtype=dtype), torch.randint(40, (700, 3))
    faces[300:310, 1] = faces[300:310, 0]
    valid = (faces != 5).all(1).repeat(2, 1)
    valid[1, 310:] = False
    verts[:, 5] = torch.nan
    draws = torch.rand(2, 7, 260, dtype=torch.float64)
    draws[..., 0], draws[..., 1] = 0, 1 - 2**-53
    picked = check_faces(verts, faces, valid, [0, 0, 1, 300, 310, 311, 700, 700], draws)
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
