import math
import pickle

import pytest
import torch
import trimesh
from hypothesis import given
from torch.utils._pytree import tree_map

import workbench as wb
from tests.diagnostics.defective_meshes import (
    corrupted_sphere,
    listed_defects,
    small_meshes,
    with_every_defect,
)
from tests.diagnostics.defects.oracle import naive_defects
from tests.diagnostics.repair.helpers import FIXABLE

DEFAULT = [
    "invalid_index_faces",
    "nonfinite_faces",
    "nonfinite_vertices",
    "degenerate_faces",
    "duplicate_faces",
]


def assert_maps_hold(mesh, repaired):
    """Every new vertex is the old one that the map names, and no face becomes valid or invalid."""
    old = mesh.verts.reshape(-1, 3)
    torch.testing.assert_close(repaired.mesh.verts, old[repaired.vertex_map], rtol=0, atol=0, equal_nan=True)
    count = mesh.verts.shape[-2]
    actions = repaired.actions if isinstance(repaired.actions, list) else [repaired.actions]
    reshaped = {"collapsed", "flipped"} & {
        name for item in actions for done in item.values() for name in done
    }
    for face, before in zip(
        repaired.mesh.faces.tolist(), mesh.faces[repaired.face_map].tolist(), strict=True
    ):
        valid = all(0 <= corner < count for corner in before)
        assert valid == all(0 <= corner < len(repaired.vertex_map) for corner in face)
        if valid and mesh.verts.ndim == 2 and not reshaped:
            corners = repaired.mesh.verts[face].nan_to_num(), old[before].nan_to_num()
            assert sorted(corners[0].tolist()) == sorted(corners[1].tolist())


def test_by_default_it_fixes_errors_and_degenerate_and_duplicate_faces():
    mesh = with_every_defect()
    before, repaired = listed_defects(wb.diagnose(mesh)), wb.repair(mesh)
    assert {key: ids.tolist() for key, ids in repaired.changes.items()} == {
        key: before[key] for key in DEFAULT
    }
    after = listed_defects(wb.diagnose(repaired.mesh))
    assert after.keys() == before.keys() - {*DEFAULT, "nonmanifold_edges"}
    assert repaired.vertex_map.tolist() == list(range(1, len(mesh.verts)))
    assert torch.equal(repaired.mesh.vertex_data["id"], repaired.vertex_map)
    assert all(key in str(repaired) and key in repaired._repr_html_() for key in DEFAULT)
    assert listed_defects(wb.diagnose(mesh)) == before


@pytest.mark.parametrize(
    "key", [key for key in FIXABLE if key not in ("self_intersecting_faces", "folded_edges")]
)
def test_each_key_alone_removes_what_the_report_lists(key):
    mesh = with_every_defect()
    repaired = wb.repair(mesh, fix=key)
    assert list(repaired.changes) == [key]
    assert torch.equal(repaired.changes[key], wb.diagnose(mesh)[key])
    assert len(wb.diagnose(repaired.mesh)[key]) == 0
    assert torch.equal(repaired.mesh.vertex_data["id"], repaired.vertex_map)
    assert_maps_hold(mesh, repaired)


@given(small_meshes())
def test_fixing_everything_leaves_only_boundaries_and_what_it_lists(parts):
    mesh = wb.Mesh(*parts)
    repaired = wb.repair(mesh, fix=FIXABLE)
    left = naive_defects(repaired.mesh.verts.tolist(), repaired.mesh.faces.tolist())
    listed = {key: ids.tolist() for key, ids in repaired.remaining.items() if key in left}
    assert {key: ids for key, ids in left.items() if ids and key != "boundary_edges"} == listed
    assert listed.keys() <= {"duplicate_vertices", "duplicate_faces", "degenerate_faces", "sliver_faces"}
    assert_maps_hold(mesh, repaired)


@pytest.mark.parametrize("seed", range(3))
def test_a_corrupted_surface_becomes_an_oriented_manifold(seed):
    fixed = wb.repair(corrupted_sphere(seed), fix=FIXABLE).mesh
    left = naive_defects(fixed.verts.tolist(), fixed.faces.tolist())
    assert left["nonmanifold_edges"] == left["nonmanifold_vertices"] == []
    assert wb.diagnose(fixed)["flipped_faces"].tolist() == []


def test_a_soup_of_triangles_is_welded_and_turned_into_a_solid():
    ball = wb.examples.sphere(2)
    faces = torch.arange(ball.faces.numel()).view(-1, 3)
    faces[::3] = faces[::3].flip(1)
    fixed = wb.repair(
        (ball.verts[ball.faces.flatten()], faces), fix=["flipped_faces", "duplicate_vertices"]
    ).mesh
    solid = trimesh.Trimesh(fixed.verts, fixed.faces, process=False)
    assert (solid.is_volume, len(fixed.verts)) == (True, len(ball.verts))
    assert solid.volume == pytest.approx(ball.to_trimesh().volume)


def test_two_solids_that_share_an_edge_are_cut_into_two_solids():
    tetrahedron = torch.tensor([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])
    faces = torch.cat([tetrahedron, torch.tensor([0, 1, 4, 5])[tetrahedron]])
    repaired = wb.repair((torch.randn(6, 3), faces), fix="nonmanifold_edges")
    assert repaired.vertex_map.tolist() == [0, 1, 2, 3, 4, 5, 0, 1]
    assert repaired.mesh.to_trimesh().is_watertight


def test_gradients_reach_the_kept_vertices_and_their_data():
    mesh = with_every_defect().to(torch.float64)
    verts, heat = mesh.verts.requires_grad_(), torch.rand(len(mesh.verts), requires_grad=True)
    repaired = wb.repair(wb.Mesh(verts, mesh.faces, vertex_data={"heat": heat}), fix=FIXABLE)
    (repaired.mesh.verts.square().sum() + repaired.mesh.vertex_data["heat"].sum()).backward()
    copies = repaired.vertex_map.bincount(minlength=len(verts))
    assert set(copies.tolist()) == {0, 1, 2}
    torch.testing.assert_close(verts.grad, 2 * verts.nan_to_num() * copies[:, None])
    assert torch.equal(heat.grad, copies.float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_cloud_stays_a_cloud_of_its_dtype(dtype):
    points = torch.tensor([[0, 0, 0], [math.inf, 0, 0], [1, 0, 0], [0, 0, 0]], dtype=dtype)
    repaired = wb.repair(points, fix=FIXABLE)
    assert (repaired.mesh.faces, repaired.mesh.verts.dtype, repaired.vertex_map.tolist()) == (
        None,
        dtype,
        [0, 2],
    )


def test_a_packed_batch_is_repaired_item_by_item():
    items = [wb.examples.sphere(0), with_every_defect(), wb.examples.damaged(wb.examples.sphere(1))]
    batch = wb.MeshBatch(items)
    repaired = wb.repair(batch)
    assert_maps_hold(batch, repaired)
    for item, fixed, changes in zip(items, repaired.mesh, repaired.changes, strict=True):
        alone = wb.repair(item)
        torch.testing.assert_close(
            (fixed.verts, fixed.faces, changes), (alone.mesh.verts, alone.mesh.faces, alone.changes)
        )
    assert "2 of 3 items" in str(repaired)


def test_one_bad_item_of_a_shared_topology_costs_the_others_nothing():
    ball = wb.examples.sphere(0)
    verts = ball.verts + torch.rand(3, 1, 3)
    verts[1, 4] = math.nan
    repaired = wb.repair(ball.with_verts(verts))
    assert (repaired.mesh.num_verts.tolist(), repaired.mesh.num_faces.tolist()) == (
        [12, 11, 12],
        [20, 15, 20],
    )
    assert_maps_hold(ball.with_verts(verts), repaired)


@pytest.mark.parametrize("mesh", [wb.examples.sphere(1), torch.zeros(0, 3), torch.zeros(0, 4, 3)])
def test_a_mesh_without_defects_is_unchanged(mesh):
    repaired = wb.repair(mesh, fix=FIXABLE)
    assert not repaired.changes
    assert str(repaired).startswith("Nothing to repair")


def test_the_result_survives_pickling_and_tree_map():
    repaired = wb.repair(with_every_defect())
    assert str(pickle.loads(pickle.dumps(repaired))) == str(tree_map(torch.clone, repaired)) == str(repaired)


@pytest.mark.parametrize(
    ("fix", "message"),
    [
        (["holes"], "no fix for 'holes'.*flipped_faces"),
        ("boundary_edges", "invents no surface"),
        (True, "report key"),
    ],
)
def test_a_bad_key_is_named(fix, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wb.repair(torch.eye(3), fix=fix)
