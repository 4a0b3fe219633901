"""A mesh knows which way is up if its file says so, and keeps that."""

import io
import pickle

import pytest
import torch
import trimesh

import workbench as wb
from tests.io.formats.test_dae_and_via_trimesh import XAML, dae
from tests.io.samples import FACES, VERTS
from tests.stored.test_stored import load


def pyramid(up_axis):
    return wb.Mesh(VERTS, FACES, up_axis=up_axis)


@pytest.mark.parametrize(
    ("extension", "expected"), [("glb", "y"), ("3mf", "z"), ("ply", None), ("stl", None)]
)
def test_the_format_says_which_way_is_up(read, extension, expected):
    content = trimesh.Trimesh(VERTS, FACES, process=False).export(file_type=extension)
    assert read(extension, content, weld=True).up_axis == expected


def test_xaml_has_y_up(read):
    assert read("xaml", XAML).up_axis == "y"


@pytest.mark.parametrize(
    ("declared", "expected"), [(None, "y"), ("Y_UP", "y"), ("Z_UP", "z"), ("\n Z_UP ", "z"), ("X_UP", None)]
)
def test_a_collada_file_says_it_itself(read, declared, expected):
    asset = "" if declared is None else f"<asset><up_axis>{declared}</up_axis></asset>"
    assert read("dae", dae(VERTS, FACES, libraries=asset)).up_axis == expected


def through_a_pt_file(mesh):
    file = io.BytesIO()
    torch.save(mesh, file)
    return wb.load(io.BytesIO(file.getvalue()), format="pt")


def recorded(mesh):
    recorder = wb.Recorder()
    recorder.log(mesh, 1.0)
    return pickle.loads(pickle.dumps(recorder))[0].mesh


@pytest.mark.parametrize(
    "round_trip",
    [
        lambda mesh: mesh.to(torch.float64).detach(),
        lambda mesh: mesh.select(torch.arange(5) > 0),
        lambda mesh: mesh.with_verts(mesh.verts.expand(2, 5, 3))[1],
        lambda mesh: wb.MeshBatch([pyramid("z"), mesh])[1],
        lambda mesh: list(pickle.loads(pickle.dumps(wb.MeshBatch([pyramid(None), mesh]))))[1],
        lambda mesh: torch.vmap(wb.taubin_smooth)(mesh.with_verts(mesh.verts[None])),
        lambda mesh: wb.taubin_smooth(wb.collate([mesh, mesh])),
        lambda mesh: wb.repair(mesh.with_verts(mesh.verts.index_fill(0, torch.tensor(0), torch.nan))).mesh,
        through_a_pt_file,
        recorded,
    ],
)
def test_it_stays_with_the_mesh(round_trip):
    assert round_trip(pyramid("y")).up_axis == "y"


def test_a_batch_has_one_only_if_its_items_agree():
    for axes, expected in ("yy", "y"), ("yz", None), (["z", None], None), ([], None):
        assert wb.MeshBatch(map(pyramid, axes)).up_axis == expected


def test_meshes_of_release_0_1_0_have_none():
    stored = load("0.1.0")
    assert stored["mesh"].up_axis is stored["batch"].up_axis is stored["batch"][0].up_axis is None


def test_only_y_and_z_can_be_up():
    with pytest.raises(ValueError, match='up_axis must be "y", "z" or None'):
        pyramid("x")
