import json
import os
import struct

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.io.samples import CORNERS, FACES, VERTS

pytestmark = pytest.mark.filterwarnings("error:save")
exact_formats = pytest.mark.parametrize("name", ["mesh.obj", "mesh.PLY"])
PYRAMID = wb.Mesh(VERTS, FACES)


def assert_identical(actual, expected):
    parts = [(mesh.verts, mesh.faces, mesh.vertex_data) for mesh in (actual, expected)]
    torch.testing.assert_close(*parts, rtol=0, atol=0, equal_nan=True)


def round_trip(mesh, path, **options):
    wb.save(mesh, path)
    return wb.load(path, **options)


@exact_formats
@pytest.mark.parametrize("faces", [FACES, None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_digit_comes_back(tmp_path, name, faces, dtype):
    verts = torch.randn(300, 3, dtype=dtype) * 10.0 ** torch.randint(-30, 30, (300, 1))
    mesh = wb.Mesh(verts, faces)
    assert_identical(round_trip(mesh, tmp_path / name, dtype=dtype), mesh)
    far = wb.Mesh(torch.rand(300, 3, dtype=dtype) + 5e4, faces)
    assert_identical(round_trip(far, tmp_path / name), far)


def vertex_data_of_every_kind():
    floats = torch.randn(5, 12, dtype=torch.float64)
    floats[0, 0], floats[1, 0] = torch.nan, -torch.inf
    return [
        {"colors": torch.rand(5, 3), "normals": torch.randn(5, 3), "uv": torch.rand(5, 2)},
        {"colors": torch.randint(256, (5, 4)) / 255, "uv": torch.rand(5, 2), "intensity": torch.rand(5)},
        {"colors": torch.ones(5, 4), "normals": floats[:, :3], "uv": floats[:, :2].half()},
        {"colors": torch.randint(256, (5, 3), dtype=torch.uint8), "normals": torch.rand(5)},
        {"colors": floats[:, :3].float() * 100},
        {"colors": torch.rand(5), "uv": torch.rand(5, 3), "column": torch.rand(5, 1)},
        {"stress": floats.reshape(5, 3, 4), "stress_0": floats[:, 0], "mask": floats[:, 0] > 0},
        {"label": torch.arange(5), "id": torch.tensor([2**63 - 1, -(2**63), 2**53 + 1, 0, -1])},
        {
            str(dtype): torch.arange(5).to(dtype)
            for dtype in (torch.int8, torch.int16, torch.uint16, torch.uint64)
        },
        {name: torch.rand(5) for name in ["x", "X", "r", "g", "b", "s", "t", "nx", "ny", "nz", "list"]},
        {
            name: torch.rand(5)
            for name in ["", "a b", "a_b", "température", "\nend_header\n", '"#: 1', "v 1 2 3"]
        },
    ]


@exact_formats
@pytest.mark.filterwarnings("ignore::RuntimeWarning:trimesh")
@pytest.mark.parametrize("faces", [FACES, None])
def test_vertex_data_comes_back_with_its_names_dtypes_and_shapes(tmp_path, name, faces):
    for vertex_data in vertex_data_of_every_kind():
        mesh = wb.Mesh(VERTS, faces, vertex_data=vertex_data)
        assert_identical(round_trip(mesh, tmp_path / name), mesh)
        np.testing.assert_array_equal(trimesh.load(tmp_path / name, process=False).vertices, VERTS)


@exact_formats
def test_nan_and_bad_indices_are_saved_as_they_are_with_a_warning(tmp_path, name):
    verts = torch.tensor([[0, torch.nan, 1], [torch.inf, 0, 0], [1, 2, 3]])
    mesh = wb.Mesh(verts, [[0, 1, 2], [-1, 3, -7], [0, 0, 2**40]], vertex_data={"normals": torch.rand(3, 3)})
    with pytest.warns(UserWarning, match="save") as caught:
        assert_identical(round_trip(mesh, tmp_path / name), mesh)
    assert "2 non-finite vertices (0, 1)" in str(caught[0].message)
    assert "2 faces with an index out of range (1, 2)" in str(caught[1].message)
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize("suffix", ["obj", "ply", "glb"])
def test_trimesh_sees_the_geometry_and_the_colors(tmp_path, suffix):
    colors = torch.rand(5, 3)
    wb.save(wb.Mesh(VERTS, FACES, vertex_data={"colors": colors}), tmp_path / f"mesh.{suffix}")
    theirs = trimesh.load_mesh(tmp_path / f"mesh.{suffix}", process=False)
    assert (theirs.vertices.tolist(), theirs.faces.tolist()) == (VERTS, FACES)
    if suffix == "glb":  # trimesh gives glTF's linear values as they are.
        colors = torch.where(colors > 0.04045, ((colors + 0.055) / 1.055) ** 2.4, colors / 12.92)
    np.testing.assert_allclose(theirs.visual.vertex_colors[:, :3], colors * 255, atol=1)


def test_stl_holds_the_facets_and_their_normals(tmp_path):
    wb.save((torch.tensor(VERTS, requires_grad=True).bfloat16(), FACES), tmp_path / "mesh.stl")
    facets = np.array([*struct.iter_unpack("<12fH", (tmp_path / "mesh.stl").read_bytes()[84:])])
    assert facets[:, 3:12].tolist() == CORNERS.reshape(6, 9).tolist()
    np.testing.assert_allclose(facets[:, :3], trimesh.Trimesh(VERTS, FACES).face_normals, atol=1e-6)


@pytest.mark.parametrize("faces", [FACES, None])
def test_glb_keeps_what_float32_attributes_can_hold(tmp_path, faces):
    vertex_data = {
        "colors": torch.rand(5, 4),
        "normals": torch.rand(5, 3),
        "uv": torch.rand(5, 2),
        "heat": torch.rand(5),
    }
    mesh = wb.Mesh(VERTS, faces, vertex_data=vertex_data)
    loaded = round_trip(mesh, tmp_path / "mesh.glb")
    torch.testing.assert_close(
        (loaded.verts, loaded.faces, loaded.vertex_data), (mesh.verts, mesh.faces, vertex_data)
    )


@pytest.mark.parametrize("suffix", ["stl", "glb"])
def test_nan_survives_in_the_lossy_formats(tmp_path, suffix):
    verts = torch.tensor([[0, torch.nan, 1], [1, 0, 0], [1, 2, 3]])
    with pytest.warns(UserWarning, match="1 non-finite vertex"):
        assert_identical(
            round_trip((verts, [[0, 1, 2]]), tmp_path / f"mesh.{suffix}"), wb.Mesh(verts, [[0, 1, 2]])
        )
    if suffix == "glb":
        data = (tmp_path / "mesh.glb").read_bytes()
        assert json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])["accessors"][0]["min"] == [
            1,
            0,
            0,
        ]


FAR = wb.Mesh(torch.tensor(VERTS).double() / 3 + 5e4, FACES)


def test_stl_is_written_as_text_where_float32_would_move_the_vertices(tmp_path):
    loaded, corners = round_trip(FAR, tmp_path / "mesh.stl"), FAR.verts[FAR.faces]
    assert torch.equal(loaded.verts[loaded.faces], corners)
    np.testing.assert_array_equal(trimesh.load_mesh(tmp_path / "mesh.stl", process=False).triangles, corners)


@pytest.mark.parametrize(
    ("mesh", "suffix", "loss"),
    [
        (
            wb.Mesh(VERTS, FACES, vertex_data={"colors": torch.ones(5, 3)}),
            "stl",
            "no place for vertex_data 'colors'",
        ),
        (wb.Mesh(VERTS, FACES[:1]), "stl", "drops 2 vertices that no face uses"),
        (wb.Mesh([*VERTS, VERTS[0]], [*FACES, [5, 1, 2]]), "stl", "cannot tell 1 vertex from others"),
        (
            wb.Mesh(VERTS, FACES, face_data={"material": torch.arange(6)}),
            "stl",
            "no place for face_data 'material'",
        ),
        (wb.Mesh(VERTS, FACES, face_data={"wave": torch.ones(6) * 1j}), "obj", "'wave' is left out"),
        (wb.Mesh(VERTS, vertex_data={"wide": torch.ones(5, 9)}), "glb", "no place for vertex_data 'wide'"),
        (wb.Mesh(VERTS, vertex_data={"id": torch.arange(5) + 2**30}), "glb", "no place for vertex_data 'id'"),
        (wb.Mesh(VERTS, vertex_data={"wave": torch.ones(5) * 1j}), "ply", "'wave' is left out"),
    ],
)
def test_a_loss_is_announced(tmp_path, mesh, suffix, loss):
    with pytest.warns(UserWarning, match=loss):
        assert len(round_trip(mesh, tmp_path / f"mesh.{suffix}").verts) >= 3


@pytest.mark.parametrize(
    ("mesh", "suffix", "kind", "cause"),
    [
        (wb.Mesh(VERTS, [[0, 1, -1]]), "stl", wb.GeometryError, "index out of range"),
        (wb.Mesh(VERTS, [[0, 1, 5]]), "glb", wb.GeometryError, "index out of range"),
        (FAR.with_verts(FAR.verts * 1e300), "glb", wb.GeometryError, "too large for float32"),
        (wb.Mesh(VERTS, [[0, 1, 2**63 - 1]]), "obj", ValueError, "too large for OBJ"),
        (wb.Mesh(VERTS), "stl", ValueError, "point cloud"),
        (wb.Mesh([]), "obj", ValueError, "no vertices"),
        (wb.Mesh([VERTS] * 2), "ply", ValueError, "Save each item"),
        (wb.MeshBatch([PYRAMID]), "ply", ValueError, "Save each item"),
        (PYRAMID, "fbx", ValueError, r"\.obj, \.ply, \.stl, \.glb"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_nothing_is_written(tmp_path, mesh, suffix, kind, cause):
    with pytest.raises(kind, match=cause):
        wb.save(mesh, tmp_path / f"mesh.{suffix}")
    assert not list(tmp_path.iterdir())


def test_an_empty_cloud_round_trips_as_ply(tmp_path):
    cloud = wb.Mesh([], vertex_data={"colors": torch.empty(0, 3), "wide": torch.empty(0, 9)})
    assert_identical(round_trip(cloud, tmp_path / "cloud.ply"), cloud)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    path = tmp_path / "mesh.obj"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        wb.save(PYRAMID, path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_links_and_permissions_survive(tmp_path):
    path, link = tmp_path / "mesh.obj", tmp_path / "latest.obj"
    path.touch(0o600)
    link.symlink_to(path)
    wb.save(PYRAMID, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, wb.load(path).verts.tolist()) == (
        True,
        0o600,
        VERTS,
    )


def test_mistakes_in_the_path_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.mesh\.obj"):
        wb.save(PYRAMID, tmp_path / "absent" / "mesh.obj")
    with pytest.raises(TypeError, match=r"\(mesh, path\)"):
        wb.save(tmp_path / "mesh.obj", PYRAMID)


def test_stale_notes_are_never_applied_to_other_vertices(tmp_path):
    mesh = wb.Mesh(VERTS, vertex_data={"label": torch.arange(5)})
    obj, ply = tmp_path / "mesh.obj", tmp_path / "mesh.ply"
    wb.save(mesh, obj)
    obj.write_text("v 9 9 9\n" + obj.read_text())
    with pytest.raises(wb.FileFormatError, match=r"line 7: .*5 values of 'label'.*6 vertices"):
        wb.load(obj)
    wb.save(mesh, ply)
    ply.write_bytes(ply.read_bytes().replace(b"int label", b"int other"))
    assert list(wb.load(ply).vertex_data) == ["other"]
