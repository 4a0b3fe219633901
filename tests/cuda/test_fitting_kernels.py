"""The kernels that place samples and measure bending, against `portable/`."""

import pytest
import torch

import workbench as wb
from tests.cuda.support import assert_matches_portable, both_dtypes, lattice, moved
from workbench.portable import graph, surface
from workbench.portable.normal_consistency import normal_consistency
from workbench.portable.samples import place_samples

pytest.importorskip("triton")

from workbench.cuda import normal_consistency as cuda_consistency
from workbench.cuda import samples as cuda_samples


def sides_of(faces, num_verts):
    edges = graph.mesh_edges(faces, num_verts)
    return faces.flatten(), graph.face_edges(faces, edges, num_verts).flatten() + 1, len(edges) + 1


@both_dtypes
@pytest.mark.parametrize("n", [1, 129])
def test_samples_of_several_meshes_one_of_them_empty(dtype, n):
    verts, faces = lattice(2, 30, 3, dtype=dtype) + 1000, torch.randint(30, (60, 3))
    offsets, draws = torch.tensor([0, 20, 20, 60]), torch.rand(2, 3, n, 3, dtype=torch.float64)
    picked = surface.pick_faces(verts, faces, None, offsets, draws[..., 0])
    args = verts, faces, offsets, picked, draws
    points, bary, _, corners = assert_matches_portable(
        cuda_samples.place_samples, place_samples, *args, exact=False
    )
    assert torch.equal(points[:, ::2], place_samples(*args)[0][:, ::2])
    assert bary[:, 1].isnan().all()
    assert (corners[:, 1] == -1).all()


@both_dtypes
def test_bending_with_flat_faces_and_a_nan_in_one_item(dtype):
    mesh = wb.examples.noisy(wb.examples.sphere(2))
    verts = torch.cat([mesh.verts, mesh.verts[:1], mesh.verts[:2].mean(0, keepdim=True)]).to(dtype)
    verts = torch.stack([verts, verts + 100, verts]) * 10
    verts[2, 7, 0] = torch.nan
    faces = torch.cat([mesh.faces, torch.tensor([[0, 162, 1], [0, 1, 163], [3, 3, 4], [5, 6, 5]])])
    (costs, partners), gradient = assert_matches_portable(
        cuda_consistency.normal_consistency, normal_consistency, verts, *sides_of(faces, 164), exact=False
    )
    assert partners[:2].tolist() == [[3] * 320 + [0] * 4] * 2
    assert costs.isnan().any(-1).tolist() == gradient.isnan().any((-2, -1)).tolist() == [False, False, True]


@pytest.mark.parametrize("index", [-1, 2**40])
def test_placing_stays_in_bounds_whatever_the_indices(index):
    faces, picked = torch.tensor([[0, 1, index]]), torch.tensor([[[0, 5]]])
    args = torch.eye(3)[None], faces, torch.tensor([0, 1]), picked, torch.rand(1, 1, 2, 3)
    assert cuda_samples.place_samples(*moved(args))[0].isfinite().all()
