"""Other libraries' containers, and collate."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
import trimesh
from torch.utils.data import DataLoader

import workbench as wb
from tests.ops.shapes import Meshes, assert_near, crumpled, rand, tetrahedron, with_extra


def converted(thing):
    return wb.laplacian_smooth(thing, steps=0, k=1, nan_policy="omit")


@pytest.mark.parametrize("has_faces", [True, False])
@pytest.mark.parametrize("channels", [3, 4])
def test_a_round_trip_through_trimesh_merges_nothing_and_keeps_the_data(has_faces, channels):
    mesh = with_extra(tetrahedron(), [[0, 0, 0]])
    data = {"colors": torch.randint(255, (5, channels)) / 255, "intensity": rand(5)}
    mesh = wb.Mesh(mesh.verts, mesh.faces if has_faces else None, vertex_data=data)
    theirs = mesh.to_trimesh()
    assert type(theirs) is (trimesh.Trimesh if has_faces else trimesh.PointCloud)
    back = converted(theirs)
    torch.testing.assert_close((back.verts, back.faces, back.vertex_data), (mesh.verts, mesh.faces, data))


def test_to_trimesh_copies_and_refuses_a_batch():
    mesh = tetrahedron()
    mesh.verts.requires_grad_()
    theirs = mesh.to_trimesh()
    assert theirs.volume == pytest.approx(1)
    theirs.vertices[:], theirs.faces[:] = 0, 0
    assert (mesh.verts.max(), mesh.faces.max()) == (3, 3)
    with pytest.raises(ValueError, match=r"mesh\[i\]"):
        mesh.with_verts(rand(2, 4, 3)).to_trimesh()


def test_a_plain_trimesh_gains_no_colors():
    assert converted(trimesh.creation.box()).vertex_data == {}


def test_pytorch3d_meshes_become_a_batch_that_gradients_flow_through():
    meshes = [tetrahedron(), crumpled(3)]
    verts = [mesh.verts.requires_grad_() for mesh in meshes]
    batch = converted(Meshes(verts, [mesh.faces for mesh in meshes]))
    assert torch.equal(batch[1].faces, meshes[1].faces)
    assert_near(torch.autograd.grad(batch[1].verts.square().sum(), verts[1])[0], 2 * verts[1])


def test_a_list_of_two_clouds_is_a_batch_not_a_pair():
    mesh = converted([rand(4, 3), rand(4, 3)])
    assert (mesh.verts.shape, mesh.faces) == ((2, 4, 3), None)


def test_a_scene_is_refused_by_name():
    with pytest.raises(TypeError, match="not Scene"):
        converted(trimesh.Scene([trimesh.creation.box()]))


@pytest.mark.parametrize(
    "form",
    [
        lambda m: m,
        lambda m: (m.verts, m.faces),
        lambda m: [m.verts.numpy(), m.faces.numpy()],
        wb.Mesh.to_trimesh,
    ],
    ids=["Mesh", "tuple", "list of arrays", "trimesh"],
)
def test_collate_packs_meshes_in_any_form(form):
    batch = wb.collate([form(tetrahedron()), form(crumpled(3))])
    assert (batch.num_verts.tolist(), batch.num_faces.tolist()) == ([4, 9], [4, 8])


@pytest.mark.parametrize("form", [lambda x: x, np.asarray, wb.Mesh, lambda x: (x, None)])
def test_collate_packs_clouds(form):
    batch = wb.collate([form(rand(2, 3)), form(rand(5, 3))])
    assert (batch.num_verts.tolist(), batch.faces) == ([2, 5], None)


class Sample(NamedTuple):
    shape: wb.Mesh
    extras: dict


def test_collate_leaves_what_is_beside_a_mesh_to_torch():
    batch = wb.collate(
        [Sample(crumpled(n), {"name": str(n), "label": n, "target": rand(6, 3)}) for n in (2, 3)]
    )
    assert batch.shape.num_verts.tolist() == [4, 9]
    assert (batch.extras["name"], batch.extras["label"].tolist()) == (["2", "3"], [2, 3])
    assert batch.extras["target"].shape == (2, 6, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_collate_does_not_take_a_target_or_colors_for_faces(dtype):
    points, beside = wb.collate([(rand(5, 3), torch.ones(5, 3, dtype=dtype))] * 2)
    assert points.shape == beside.shape == (2, 5, 3)


def test_collate_says_how_to_pack_a_ragged_field():
    with pytest.raises(ValueError, match=r"wb\.Mesh"):
        wb.collate([(rand(5, 3), 0), (rand(4, 3), 1)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_batches_arrive_from_a_worker_process():
    dataset = [(crumpled(n), n) for n in (2, 3, 4)]
    loader = DataLoader(
        dataset, 2, num_workers=1, collate_fn=wb.collate, timeout=120, multiprocessing_context="fork"
    )
    (first, labels), (last, _) = loader
    assert (first.num_verts.tolist(), labels.tolist()) == ([4, 9], [2, 3])
    assert torch.equal(last[0].verts, crumpled(4).verts)
