"""Subdivision against trimesh, and the data, seams and defects that trimesh does not handle."""

import numpy as np
import pytest
import torch
from trimesh import remesh

import workbench as wb
from tests.contract.operators import assert_close, assert_identical

BALL = wb.examples.noisy(wb.examples.sphere(1)).to(torch.float64)
CUP = BALL.select(BALL.verts[:, 2] < 0.6)
every_method = pytest.mark.parametrize("method", ["midpoint", "loop"])


def triangles(mesh):
    return mesh.verts[..., mesh.faces, :]


def unordered(corners):
    """Triangles (F, 3, 3) by their centers and oriented normals, in an order of their own."""
    corners = np.asarray(corners)
    rows = np.hstack(
        [corners.mean(1), np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])]
    )
    return rows[np.argsort(rows[:, :3] @ [1, np.pi, np.e])]


def soup_of(mesh, **data):
    corners = mesh.faces.flatten()
    return wb.Mesh(mesh.verts[corners], torch.arange(len(corners)).view(-1, 3), seams=True, **data)


@every_method
@pytest.mark.parametrize("mesh", [BALL, CUP], ids=["closed", "open"])
def test_two_steps_equal_trimeshs(backend, method, mesh):
    verts, faces = mesh.verts.numpy(), mesh.faces.numpy()
    for _ in range(2):
        verts, faces = (remesh.subdivide_loop if method == "loop" else remesh.subdivide)(verts, faces)
    actual = wb.subdivide(mesh, method=method, steps=2)
    assert actual.verts.shape == verts.shape
    np.testing.assert_allclose(unordered(triangles(actual)), unordered(verts[faces]), atol=1e-13)
    np.testing.assert_allclose(actual.verts[: len(mesh.verts)], verts[: len(mesh.verts)], atol=1e-13)


def test_midpoints_keep_the_old_vertices_and_each_face_holds_its_children():
    fine = wb.subdivide(CUP, steps=2)
    assert_identical(fine.verts[: len(CUP.verts)], CUP.verts)
    assert_close(triangles(fine).view(-1, 48, 3).mean(1), triangles(CUP).mean(1))


def test_loop_keeps_sharp_edges_on_curves_and_corners_in_place():
    """Three fins share the edge from vertex 0 to vertex 1. Vertex 5 has no face."""
    verts = torch.tensor([[0, 0, 0], [0, 0, 8], [8, 0, 0], [0, 8, 0], [-8, -8, 0], [1, 2, 3.0]])
    fine = wb.subdivide((verts, [[0, 1, 2], [0, 1, 3], [0, 1, 4]]), method="loop")
    assert fine.verts[:7].tolist() == [
        [0, 0, 0],
        [0, 0, 8],
        [6, 0, 1],
        [0, 6, 1],
        [-6, -6, 1],
        [1, 2, 3],
        [0, 0, 4],
    ]


@every_method
def test_faces_that_repeat_a_vertex_change_no_other(method):
    a, b, _ = CUP.faces[0].tolist()
    faces = torch.cat([CUP.faces, torch.tensor([[a, a, b], [b, b, b]])])
    fine, expected = (wb.subdivide(mesh, method=method, steps=2) for mesh in ((CUP.verts, faces), CUP))
    assert_close((fine.verts, fine.faces[:-32]), (expected.verts, expected.faces))


@every_method
def test_a_mesh_with_seams_gives_the_welded_surface_and_keeps_each_sides_data(method):
    side = torch.arange(len(CUP.faces)).repeat_interleave(3).double()
    soup = soup_of(CUP, vertex_data={"side": side})
    fine, welded = (wb.subdivide(mesh, method=method, steps=2) for mesh in (soup, CUP))
    assert_close(triangles(fine), triangles(welded))
    assert_identical(fine.seams, wb.Mesh(fine.verts, fine.faces, seams=True).seams)
    assert_identical(fine.vertex_data["side"][fine.faces].flatten(), side.repeat_interleave(16))


@every_method
def test_the_edge_between_two_copies_of_a_pole_gives_a_third(method):
    verts = torch.cat([BALL.verts, BALL.verts[BALL.faces[0, :1]]])
    faces = torch.cat([BALL.faces, torch.tensor([[BALL.faces[0, 0], len(BALL.verts), BALL.faces[0, 1]]])])
    fine = wb.subdivide(wb.Mesh(verts, faces, seams=True), method=method)
    assert_close(triangles(fine)[:-4], triangles(wb.subdivide(BALL, method=method)))
    assert (fine.seams == BALL.faces[0, 0]).sum() == 3


def with_data(mesh):
    normals = torch.nn.functional.normalize(mesh.verts, dim=-1)
    return wb.Mesh(
        mesh.verts,
        mesh.faces,
        vertex_data={"place": mesh.verts, "normals": normals, "label": torch.arange(len(normals))},
        face_data={
            "uv": triangles(mesh)[..., :2],
            "normals": normals[mesh.faces],
            "colors": triangles(mesh).mean(1),
            "material": torch.arange(len(mesh.faces)),
        },
        metadata={"material": ["wood"]},
        up_axis="z",
    )


@every_method
def test_data_is_interpolated_or_inherited(method):
    mesh = with_data(CUP)
    fine, flat = wb.subdivide(mesh, method=method, steps=2), wb.subdivide(CUP, steps=2)
    assert_close((fine.vertex_data["place"], fine.face_data["uv"]), (flat.verts, triangles(flat)[..., :2]))
    assert_close(fine.vertex_data["normals"].norm(dim=-1), torch.ones_like(fine.verts[:, 0]))
    assert_close(fine.face_data["normals"], fine.vertex_data["normals"][fine.faces])
    parents = torch.arange(len(fine.faces)) // 16
    assert_identical(
        [fine.face_data[x] for x in ("material", "colors")], [parents, mesh.face_data["colors"][parents]]
    )
    assert (fine.vertex_data["label"][fine.faces][..., None] == CUP.faces[parents, None]).any(-1).all()
    assert (fine.metadata, fine.up_axis) == (mesh.metadata, "z")


def test_data_has_gradients_and_batch_dimensions_and_byte_colors_blend():
    heights = torch.ones(2, 3, requires_grad=True)
    data = {"height": heights, "colors": torch.tensor([[255], [255], [1]], dtype=torch.uint8)}
    fine = wb.subdivide(wb.Mesh(torch.eye(3).expand(2, 3, 3), [[0, 1, 2]], vertex_data=data))
    assert fine.vertex_data["colors"].flatten().tolist() == [255, 255, 1, 255, 128, 128]
    assert torch.autograd.grad(fine.vertex_data["height"][1].sum(), heights)[0].tolist() == [[0] * 3, [2] * 3]


@every_method
def test_a_ragged_batch_keeps_each_items_seams_and_data(method):
    meshes = [with_data(CUP), wb.Mesh(BALL.verts, BALL.faces[:0]), soup_of(CUP), BALL]
    for actual, mesh in zip(wb.subdivide(wb.MeshBatch(meshes), method=method, steps=2), meshes, strict=True):
        expected = wb.subdivide(mesh, method=method, steps=2)
        for name in "verts", "faces", "seams", "vertex_data", "face_data":
            assert_close(getattr(actual, name), getattr(expected, name))
        assert (actual.metadata, actual.up_axis) == (mesh.metadata, mesh.up_axis)


@every_method
def test_omit_drops_bad_faces_and_propagate_marks_their_item(method):
    verts, faces = BALL.verts.clone(), BALL.faces.clone()
    verts[3, 1], faces[70, 0] = torch.inf, len(verts)
    labels = {"material": torch.arange(len(faces))}
    batch = wb.MeshBatch([wb.Mesh(verts.requires_grad_(), faces, face_data=labels), CUP])
    kept = ((faces != 3) & (faces != len(verts))).all(-1)
    expected = wb.subdivide((BALL.verts, faces[kept]), method=method)
    omitted, propagated = (wb.subdivide(batch, method=method, nan_policy=x) for x in ("omit", "propagate"))
    assert_close(triangles(omitted[0]), triangles(expected))
    assert_identical(omitted[0].verts[3], verts[3])
    assert_identical(omitted[0].face_data["material"][::4], labels["material"][kept])
    assert torch.autograd.grad(triangles(omitted).sum(), verts)[0].isfinite().all()
    assert propagated[0].verts.isnan().all()
    for result in omitted, propagated:
        assert_close(triangles(result[1]), triangles(wb.subdivide(CUP, method=method)))


def test_omit_cannot_drop_a_face_from_only_some_items_of_one_topology():
    verts = BALL.verts.repeat(2, 1, 1)
    verts[1, 3] = torch.nan
    with pytest.raises(ValueError, match="MeshBatch"):
        wb.subdivide(BALL.with_verts(verts), nan_policy="omit")
    with pytest.raises(RuntimeError, match=r"omit.*vmap"):
        torch.vmap(lambda x: wb.subdivide((x, BALL.faces), nan_policy="omit").verts)(verts)


@every_method
def test_far_from_the_origin_only_the_result_is_rounded(method):
    utm = BALL.with_verts((100 * BALL.verts + 5e6).float())
    narrow, wide = (wb.subdivide(mesh, method=method, steps=2).verts for mesh in (utm, utm.to(torch.float64)))
    assert_identical(narrow, wide.float())


def test_no_steps_change_nothing_and_too_many_are_refused():
    same = wb.subdivide(CUP, method="loop", steps=0)
    assert_identical((same.verts, same.faces), (CUP.verts, CUP.faces))
    for steps in 20, 10**9:
        with pytest.raises(MemoryError, match=f"subdivide: {steps} steps on 80 faces"):
            wb.subdivide(BALL, steps=steps)
    with pytest.raises(ValueError, match="point cloud"):
        wb.subdivide(BALL.verts)
    with pytest.raises(ValueError, match="method must be one of"):
        wb.subdivide(BALL, method="catmull")
