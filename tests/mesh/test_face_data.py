"""Face data, metadata and seams stay with a mesh wherever its vertex data does."""

import copy
import io

import numpy as np
import pytest
import torch
import trimesh
from torch.utils import _pytree

import workbench as wb
from tests.contract.operators import Wrapped

VERTS = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0], [-0.0, 1, 0]])
FACES = torch.tensor([[0, 1, 2], [3, 4, 5]])
UV = torch.arange(12.0).view(2, 3, 2)


def square():
    face_data = {"uv": UV, "material": torch.tensor([1, 0])}
    metadata = {"material": ["oak", "tin"]}
    return wb.Mesh(VERTS, FACES, face_data=face_data, metadata=metadata, seams=True, up_axis="y")


def stored(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    return file.getvalue()


def reloaded(thing):
    return torch.load(io.BytesIO(stored(thing)))


def beside_others(mesh):
    return wb.MeshBatch([wb.examples.sphere(0), mesh, wb.Mesh(VERTS)])


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda mesh: mesh.with_verts(torch.rand(6, 3)),
        lambda mesh: mesh.to(torch.float64).detach(),
        lambda mesh: mesh.select(torch.ones(6, dtype=torch.bool)),
        lambda mesh: mesh.with_verts(VERTS.expand(4, 6, 3))[2],
        lambda mesh: beside_others(mesh)[1],
        lambda mesh: list(beside_others(mesh))[1],
        lambda mesh: beside_others(mesh)[1:][0],
        lambda mesh: reloaded(beside_others(mesh))[1],
        lambda mesh: wb.taubin_smooth(wb.collate([mesh, mesh]))[1],
        lambda mesh: _pytree.tree_map(torch.clone, beside_others(mesh))[1],
        lambda mesh: torch.vmap(wb.taubin_smooth)(mesh.with_verts(VERTS.expand(4, 6, 3)))[3],
        lambda mesh: torch.compile(wb.taubin_smooth, fullgraph=True, backend="eager")(mesh),
        reloaded,
        copy.copy,
        copy.deepcopy,
    ],
)
def test_all_data_survives(round_trip):
    mesh = round_trip(square())
    assert mesh.seams.tolist() == [0, 1, 2, 1, 4, 2]
    assert (mesh.metadata, mesh.up_axis) == ({"material": ("oak", "tin")}, "y")
    assert {name: x.tolist() for name, x in mesh.face_data.items()} == {"uv": UV.tolist(), "material": [1, 0]}


def test_the_other_items_of_a_batch_gain_nothing():
    batch = beside_others(square())
    for item in batch[0], batch[2], *list(batch)[::2]:
        assert (item.face_data, item.metadata, item.seams) == ({}, {}, None)


def test_colors_with_and_without_alpha_share_a_batch():
    meshes = [wb.Mesh(VERTS, FACES, face_data={"colors": torch.rand(2, n)}) for n in (3, 4)]
    batch = wb.MeshBatch(meshes)
    assert batch.face_data["colors"][:2, 3].tolist() == [1, 1]
    assert all(
        torch.equal(a.face_data["colors"], b.face_data["colors"]) for a, b in zip(batch, meshes, strict=True)
    )


def test_selecting_keeps_the_rows_of_the_faces_that_are_left():
    part = square().select(torch.arange(6) != 1)
    assert (part.face_data["uv"].tolist(), part.face_data["material"].tolist()) == (UV[1:].tolist(), [0])
    assert part.seams.tolist() == [0, 1, 2, 3, 1]
    assert square().select(torch.arange(6) > 2).seams is None


def test_materials_do_not_stand_in_the_way_of_grad_and_labels_can_be_mapped():
    gradient = torch.func.grad(lambda mesh: mesh.verts.square().sum())(square())
    assert torch.equal(gradient.verts, 2 * VERTS)
    labels = torch.arange(8).view(4, 2)
    batch = wb.Mesh(VERTS.expand(4, 6, 3), FACES, face_data={"label": labels})
    assert torch.equal(torch.vmap(wb.taubin_smooth)(batch).face_data["label"], labels)


def test_seams_are_exact_finite_copies_in_every_item():
    verts = torch.cat(
        [VERTS, torch.full((2, 3), torch.nan), torch.full((2, 3), torch.inf), VERTS[4:5] + 1e-7]
    )
    assert wb.Mesh(verts, FACES, seams=True).seams.tolist() == [0, 1, 2, 1, 4, 2, 6, 7, 8, 9, 10]
    pair = torch.stack([VERTS, VERTS + (torch.arange(6) == 3)[:, None]])
    assert wb.Mesh(pair, FACES, seams=True).seams.tolist() == [0, 1, 2, 3, 4, 2]
    assert wb.Mesh(VERTS, FACES, seams=[9, -4, 7, 9, 0, 1]).seams.tolist() == [0, 1, 2, 0, 4, 5]
    assert wb.Mesh(VERTS, FACES, seams=[0, 0, 1, 1, 2, 5]).seams.tolist() == [0, 0, 2, 2, 4, 5]
    for mesh in wb.Mesh(VERTS, FACES), wb.Mesh(VERTS, seams=True), wb.Mesh(VERTS[:3], FACES[:1], seams=True):
        assert mesh.seams is None


def test_rounding_on_loading_makes_no_seams(tmp_path):
    (tmp_path / "a.obj").write_text("v 1 0 0\nv 1.0001 0 0\nv 0 1 0\nv 0 1 0\nf 1 2 3\n")
    assert wb.load(tmp_path / "a.obj", dtype=torch.bfloat16).seams.tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"face_data": {"uv": torch.rand(6, 2)}}, ValueError, r"face_data\['uv'\] needs a row for each face"),
        ({"face_data": [1, 2]}, TypeError, "face_data must map names"),
        ({"metadata": {"material": "oak"}}, TypeError, "list of strings"),
        ({"seams": [0, 1]}, ValueError, r"seams must be .* \(6,\)"),
        ({"seams": torch.rand(6)}, TypeError, "seams must hold integers"),
    ],
)
def test_what_does_not_fit_is_named(options, error, message):
    with pytest.raises(error, match=message):
        wb.Mesh(VERTS, FACES, **options)


def test_face_colors_and_uvs_go_to_trimesh_and_back():
    colors = torch.tensor([[255, 0, 51], [0, 102, 0]]) / 255
    painted = wb.Mesh(VERTS, FACES, face_data={"colors": colors, "part": [3, 4]}).to_trimesh()
    assert painted.visual.face_colors.tolist() == [[255, 0, 51, 255], [0, 102, 0, 255]]
    back = wb.taubin_smooth(painted).face_data
    assert (back["colors"].tolist(), back["part"].tolist()) == (colors.tolist(), [3, 4])
    uv = np.arange(12.0).reshape(6, 2)
    textured = trimesh.Trimesh(VERTS, FACES, visual=trimesh.visual.TextureVisuals(uv=uv), process=False)
    assert wb.taubin_smooth(textured).to_trimesh().visual.uv.tolist() == uv.tolist()


def test_a_stored_item_holds_that_item_alone():
    def with_data(mesh):
        data = {"vertex_data": {"a": mesh.verts + 1}, "face_data": {"b": mesh.faces + 1}}
        return wb.Mesh(mesh.verts, mesh.faces, **data)

    small, large = (with_data(wb.examples.sphere(level)) for level in (0, 4))
    batch, many = wb.MeshBatch([small, large]), small.with_verts(torch.rand(1000, 12, 3))
    for item in batch[0], next(iter(batch)), many[5]:
        assert len(stored(item)) < 1.1 * len(stored(small))
        assert torch.equal(reloaded(item).verts, item.verts)


def test_iterating_runs_the_same_operators_for_any_number_of_items():
    def operators_run(count):
        batch = wb.MeshBatch([square()] * count)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            list(batch)
        return sum(event.cpu_parent is None for event in profile.events())

    assert 0 < operators_run(2) == operators_run(50)


def test_an_item_without_materials_is_not_packed_with_the_first_one():
    triangle = torch.eye(3), [[0, 1, 2]]
    wooden = wb.Mesh(*triangle, face_data={"material": [0]}, metadata={"material": ["wood"]})
    assert wb.MeshBatch([wooden, triangle]).face_data["material"].tolist() == [0, -1]


def test_names_from_numpy_do_not_break_a_checkpoint(tmp_path):
    mesh = wb.Mesh(torch.eye(3), metadata={"material": list(np.array(["wood", "steel"]))})
    torch.save(mesh, tmp_path / "mesh.pt")
    assert torch.load(tmp_path / "mesh.pt").metadata == {"material": ("wood", "steel")}


def test_meshes_that_differ_only_in_metadata_and_up_axis_match_as_pytrees():
    a = wb.Mesh(VERTS, FACES, metadata={"comment": ["frame 1"]}, up_axis="y")
    b = wb.Mesh(VERTS * 2, FACES, metadata={"comment": ["frame 2"]}, up_axis="z")
    total = _pytree.tree_map(torch.add, a, b)
    assert (total.verts.tolist(), total.metadata) == ((3 * VERTS).tolist(), a.metadata)
    program = torch.export.export(Wrapped(wb.edge_loss), (a,)).module()
    assert program(b).item() == pytest.approx(4 * wb.edge_loss(a).item())
