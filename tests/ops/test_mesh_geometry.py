import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.ops.shapes import assert_near, crumpled, doubles, tetrahedron, with_extra

MEASURES = [wb.face_areas, wb.face_normals, wb.vertex_normals]


def in_trimesh(mesh):
    return trimesh.Trimesh(mesh.verts.numpy(), mesh.faces.numpy(), process=False)


def test_areas_and_normals_are_trimeshs():
    mesh, theirs = crumpled(), in_trimesh(crumpled())
    assert_near(wb.face_areas(mesh), theirs.area_faces)
    assert_near(wb.face_normals(mesh), theirs.face_normals)
    assert_near(wb.vertex_normals(mesh, weighting="angle"), theirs.vertex_normals)


@pytest.mark.parametrize(
    ("weighting", "direction"), [("area", [-6, -3, -2]), ("angle", [-1, -1, -1]), ("uniform", [-1, -1, -1])]
)
def test_the_normal_at_a_right_corner_is_the_hand_computed_one(weighting, direction):
    assert_near(
        wb.vertex_normals(tetrahedron(), weighting=weighting)[0], direction / np.linalg.norm(direction)
    )


def test_area_weighted_normals_follow_the_gradient_of_the_volume():
    mesh = wb.examples.noisy(wb.examples.sphere(1)).to(torch.float64)
    gradient = torch.func.grad(lambda verts: verts[mesh.faces].det().sum())(mesh.verts)
    assert_near(wb.vertex_normals(mesh), gradient / gradient.norm(dim=-1, keepdim=True))


@pytest.mark.parametrize("measure", MEASURES)
def test_a_degenerate_face_gives_zeros_and_changes_nothing_else(measure):
    mesh = with_extra(tetrahedron(), [[5, 5, 5], [6, 6, 6], [8, 8, 8]], [[4, 5, 6], [0, 0, 1]])
    verts = mesh.verts.requires_grad_()
    result = measure(mesh)
    assert_near(result[:4], measure(tetrahedron()))
    assert not result[4:].any()
    (gradient,) = torch.autograd.grad(result.sum(), verts)
    assert gradient.isfinite().all()
    assert not gradient[4:].any()


def test_a_double_sided_sheet_has_no_vertex_normals():
    sheet = crumpled()
    assert not wb.vertex_normals((sheet.verts, torch.cat([sheet.faces, sheet.faces.flip(1)]))).any()


def test_the_copies_of_a_vertex_get_the_normal_of_the_welded_mesh():
    mesh = crumpled()
    corners = mesh.faces.flatten()
    split = wb.Mesh(mesh.verts[corners], torch.arange(len(corners)).view(-1, 3), seams=True)
    assert_near(wb.vertex_normals(split), wb.vertex_normals(mesh)[corners])


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
@pytest.mark.parametrize("measure", MEASURES[1:])
def test_normals_are_the_same_at_any_scale(measure, scale):
    mesh = crumpled().to(torch.float32)
    assert_near(measure(mesh.with_verts(mesh.verts * scale)), measure(mesh), 1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_a_cloud_is_refused(measure):
    with pytest.raises(ValueError, match="point cloud"):
        measure(doubles(np.eye(3)))
