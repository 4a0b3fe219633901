"""What a mesh carries comes through `repair`, each value at the place where it belongs."""

import math

import pytest
import torch

import workbench as wb
from tests.diagnostics.solids import box, damaged, flat_shaded, measures, welded, with_cap, with_needles

THIN = ["degenerate_faces", "sliver_faces"]
TO_UV = torch.tensor([[1.0, 0.2], [0.3, 1], [-0.5, 0.4]], dtype=torch.float64)


def uv_of(mesh, charts):
    """Linear in the position, with a jump from each chart to the next."""
    return mesh.verts[mesh.faces] @ TO_UV + 10 * charts[:, None, None]


def thin_ball():
    mesh = wb.examples.sphere(2).to(torch.float64)
    for face, size in zip(range(0, 320, 40), [0, 1e-4] * 4, strict=True):
        mesh = with_needles(with_cap(mesh, face, 0.3, size), face + 21, size)
    return mesh


@pytest.mark.parametrize("num_charts", [1, 3])
def test_corner_data_is_not_smeared_across_seams_or_materials(num_charts):
    plain = thin_ball()
    charts = torch.randint(num_charts, (len(plain.faces),))
    data, names = {"uv": uv_of(plain, charts), "material": charts}, {"material": ("a", "b", "c")}
    repaired = wb.repair(wb.Mesh(plain.verts, plain.faces, face_data=data, metadata=names), fix=THIN)
    mesh = repaired.mesh
    assert (measures(mesh).thin_faces, mesh.metadata, mesh.seams) == (0, names, None)
    assert torch.equal(mesh.face_data["material"], charts[repaired.face_map])
    tolerance = 1e-12 if num_charts == 1 else 1e-4
    expected = uv_of(mesh, mesh.face_data["material"])
    torch.testing.assert_close(mesh.face_data["uv"], expected, rtol=0, atol=tolerance)
    for chart in range(num_charts):
        old, new = (
            wb.Mesh(m.verts, m.faces[ids == chart])
            for m, ids in [(plain, charts), (mesh, charts[repaired.face_map])]
        )
        assert measures(new).area == pytest.approx(measures(old).area, rel=1e-4)


def test_the_data_of_split_vertices_is_not_smeared_either():
    plain = thin_ball()
    charts = torch.randint(3, (len(plain.faces),))
    uv = uv_of(plain, charts).flatten(0, 1).requires_grad_()
    repaired = wb.repair(flat_shaded(plain, vertex_data={"uv": uv}), fix=THIN)
    mesh = repaired.mesh
    assert measures(mesh)[:4] == (0, 0, 0, 0)
    expected = uv_of(mesh, charts[repaired.face_map])
    torch.testing.assert_close(mesh.vertex_data["uv"][mesh.faces], expected, rtol=0, atol=1e-4)
    mesh.vertex_data["uv"].sum().backward()
    assert uv.grad.sum() == pytest.approx(2 * len(mesh.verts))


def test_torch_func_takes_the_gradient_through_the_edits():
    mesh = flat_shaded(damaged(2))
    gradient = torch.func.grad(lambda verts: wb.repair(mesh.with_verts(verts)).mesh.verts.sum())(mesh.verts)
    copies = wb.repair(mesh).vertex_map.bincount(minlength=len(mesh.verts))
    assert torch.equal(gradient, copies[:, None].expand(-1, 3).double())


def test_corner_data_turns_over_with_its_face_and_normals_face_the_front():
    ball = wb.examples.sphere(1)
    faces = torch.cat([ball.faces[:2].flip(1), ball.faces[2:]])
    normals = ball.verts[faces]
    normals[0] *= -1  # As if made from the winding. The other flipped face's are right as they are.
    data = {"place": ball.verts[faces], "normals": normals}
    mesh = wb.repair(wb.Mesh(ball.verts, faces, face_data=data), fix="flipped_faces").mesh
    for values in mesh.face_data.values():
        assert torch.equal(values, mesh.verts[mesh.faces])
    soup = flat_shaded(wb.Mesh(ball.verts, faces), vertex_data={"normals": normals.flatten(0, 1)})
    assert torch.equal(wb.repair(soup, fix="flipped_faces").mesh.vertex_data["normals"], soup.verts)


def test_welding_moves_what_differs_between_copies_to_the_corners():
    soup = flat_shaded(box())
    data = {"uv": torch.rand(36, 2), "label": torch.arange(36), "colors": soup.verts.clone()}
    mesh = wb.repair(flat_shaded(box(), vertex_data=data), fix="duplicate_vertices").mesh
    assert (len(mesh.verts), list(mesh.vertex_data)) == (8, ["label", "colors"])
    assert list(mesh.face_data) == ["uv", "corner_label"]
    assert torch.equal(mesh.face_data["uv"], data["uv"].view(12, 3, 2))
    assert torch.equal(mesh.face_data["corner_label"].flatten(), data["label"])
    assert torch.equal(mesh.vertex_data["colors"], mesh.verts)


@pytest.mark.parametrize("key", ["nonmanifold_edges", "nonmanifold_vertices"])
def test_the_copies_that_a_cut_makes_are_not_seams(key):
    pair = welded(box(), box((1, 1, 0) if key == "nonmanifold_edges" else (1, 1, 1)))
    with_seams = wb.Mesh(pair.verts, pair.faces, seams=torch.arange(len(pair.verts)))
    for mesh in [with_seams, flat_shaded(pair)][: 1 + (key == "nonmanifold_edges")]:
        cut = wb.repair(mesh, fix=key).mesh
        labels = cut.faces if cut.seams is None else cut.seams[cut.faces]
        assert len(labels.unique()) == 16


def test_points_with_bad_data_are_dropped_only_by_name_and_never_from_a_surface():
    opacity = torch.ones(8).index_fill(0, torch.tensor(2), math.nan)
    cloud, solid = (
        wb.Mesh(box().verts, faces, vertex_data={"opacity": opacity}) for faces in (None, box().faces)
    )
    assert not wb.repair(cloud).changes
    assert wb.repair(cloud, fix="nonfinite_data").vertex_map.tolist() == [0, 1, 3, 4, 5, 6, 7]
    repaired = wb.repair(solid, fix="nonfinite_data")
    assert (repaired.changes, repaired.remaining["nonfinite_data"].tolist()) == ({}, [2])


def test_each_item_of_a_batch_is_repaired_as_if_alone():
    fix = [*THIN, "duplicate_faces", "duplicate_vertices", "nonmanifold_edges", "flipped_faces"]
    items = [damaged(1), box(), flat_shaded(damaged(3)), wb.Mesh(box().verts, box().faces[:0]), damaged(2)]
    items[0] = wb.Mesh(
        items[0].verts,
        items[0].faces,
        face_data={"uv": torch.rand(len(items[0].faces), 3, 2)},
        metadata={"mtllib": ("a.mtl",)},
    )
    together = wb.repair(wb.MeshBatch(items), fix=fix)
    for i, item in enumerate(items):
        alone, mesh = wb.repair(item, fix=fix), together.mesh[i]
        torch.testing.assert_close(
            (mesh.verts, mesh.faces, mesh.seams, mesh.face_data, together.actions[i], together.remaining[i]),
            (
                alone.mesh.verts,
                alone.mesh.faces,
                alone.mesh.seams,
                alone.mesh.face_data,
                alone.actions,
                alone.remaining,
            ),
        )
        assert mesh.metadata == item.metadata
