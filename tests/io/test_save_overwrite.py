"""Which files `save` replaces."""

import os
import shutil
import sys

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import workbench as wb
from tests.io.samples import FACES, OBJ, PYRAMID, VERTS, binary_stl, glb, gltf

MESH = wb.Mesh(np.float32(VERTS) * 2, FACES)


def assert_protected(path, reason):
    before, neighbors = path.read_bytes(), set(path.parent.iterdir())
    with pytest.raises(FileExistsError, match=f"{reason}.*another name.*overwrite=True"):
        wb.save(MESH, path)
    assert (path.read_bytes(), set(path.parent.iterdir())) == (before, neighbors)
    wb.save(MESH, path, overwrite=True)
    assert torch.equal(wb.load(path).verts, MESH.verts)


def textured():
    visual = trimesh.visual.TextureVisuals(uv=np.array(VERTS)[:, :2], image=Image.new("RGB", (2, 2), "red"))
    return trimesh.Trimesh(VERTS, FACES, visual=visual).export(file_type="glb")


def scene(*more, primitive=None, **fields):
    tree, buffer = gltf(PYRAMID, *more, **fields)
    tree["meshes"][0]["primitives"][0] |= primitive or {}
    return glb(tree, buffer)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (textured(), "texture images"),
        (scene(materials=[{"pbrMetallicRoughness": {"metallicFactor": 0}}]), "material parameters"),
        (scene(animations=[{"channels": []}]), "animations"),
        (scene(skins=[{"joints": [0]}]), "skins"),
        (scene(primitive={"targets": [{"POSITION": 0}]}), "morph targets"),
        (scene(cameras=[{"type": "perspective"}]), "cameras"),
        (scene(PYRAMID | {"mode": 1}), "lines"),
        (scene(PYRAMID | {"mode": 0}), "points beside triangles"),
        (scene(scenes=[{"nodes": [0]}] * 2), "other scenes"),
        (scene(PYRAMID, scenes=[{"nodes": [0]}]), "does not show"),
        (scene(nodes=[{"mesh": 0, "children": [1]}, {"mesh": 0}]), "hierarchy"),
        (scene(nodes=[{"mesh": 0}, {"name": "socket"}], scenes=[{"nodes": [0, 1]}]), "empty nodes"),
        (scene(nodes=[{"mesh": 0, "extras": {"mass": 3}}]), "custom properties"),
        (scene(asset={"version": "2.0", "copyright": "Ann"}), "copyright"),
        (scene(PYRAMID | {"ACME:SCALE": np.float32(VERTS)}), "attribute ACME:SCALE"),
        (scene(extensionsUsed=["KHR_lights_punctual"]), "extension KHR_lights_punctual"),
        (scene(extensionsRequired=["KHR_draco_mesh_compression"]), "cannot be read.*KHR_draco"),
        (scene()[:-9], "cannot be read.*truncated"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_file_with_more_than_can_be_written_stays(tmp_path, content, reason):
    (path := tmp_path / "asset.glb").write_bytes(content)
    assert_protected(path, reason)


def test_obj_lines_and_ply_edges_stay(tmp_path, ply):
    (tmp_path / "wire.obj").write_text(OBJ + "l 1 2 3\n")
    assert_protected(tmp_path / "wire.obj", "lines")
    graph = ply(vertex=("float x, float y, float z", VERTS), edge=("int vertex1, int vertex2", [[0, 1]]))
    (tmp_path / "graph.ply").write_bytes(graph)
    assert_protected(tmp_path / "graph.ply", "'edge' elements")


@pytest.mark.parametrize("name", ["assimp/BoxTextured.gltf", "assimp/quad_skin.glb", "trimesh/nested.glb"])
def test_real_assets_stay(shared_data, tmp_path, name):
    assert_protected(
        shutil.copyfile(shared_data / "formats" / name, tmp_path / "asset.glb"), "material parameters"
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.obj", OBJ.encode()),
        ("a.stl", binary_stl()),
        ("a.ply", trimesh.Trimesh(VERTS, FACES).export(file_type="ply")),
        ("a.glb", trimesh.Trimesh(VERTS, FACES, vertex_colors=[9, 9, 9]).export(file_type="glb")),
        ("a.glb", scene(materials=[{"name": "wood", "doubleSided": False}], primitive={"material": 0})),
        ("a.glb", b""),
        ("a.ply", b"to do"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_ordinary_files_and_placeholders_are_replaced(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    wb.save(MESH, tmp_path / name)
    assert torch.equal(wb.load(tmp_path / name).verts[wb.load(tmp_path / name).faces], MESH.verts[MESH.faces])


@pytest.mark.filterwarnings("ignore:save")
@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "glb"])
def test_whatever_an_earlier_run_wrote_is_replaced(tmp_path, suffix):
    labels = torch.arange(6) // 2
    face_data = {"uv": torch.rand(6, 3, 2), "colors": torch.rand(6, 3), "quality": torch.rand(6)}
    rich = wb.Mesh(
        MESH.verts.double() / 3 + 5e6,
        FACES,
        vertex_data={"label": torch.arange(5), "stress": torch.rand(5, 3, 3)},
        face_data=face_data | dict.fromkeys(["material", "object", "group"], labels),
        metadata=dict.fromkeys(["material", "object", "group"], ("a", "b", "c")),
    )
    wb.save(rich, tmp_path / f"first.{suffix}")
    path = shutil.copyfile(tmp_path / f"first.{suffix}", tmp_path / f"copy.{suffix}")
    wb.save(MESH, path)
    assert wb.load(path).verts.max() == 3


def test_a_loop_does_not_read_its_own_output_but_notices_another_file_there(tmp_path, monkeypatch):
    module = sys.modules[wb.save.__module__]
    reads, open_source, path = [], module.open_source, tmp_path / "latest.glb"
    monkeypatch.setattr(module, "open_source", lambda *args: reads.append(args) or open_source(*args))
    for _ in range(3):
        wb.save(MESH, path)
    assert not reads
    path.write_bytes(textured())
    assert_protected(path, "texture images")


def test_a_file_is_protected_through_a_link(tmp_path):
    (tmp_path / "asset").write_bytes(textured())
    (tmp_path / "link.glb").symlink_to(tmp_path / "asset")
    assert_protected(tmp_path / "link.glb", "texture images")


def test_odd_names_are_only_names(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    longest = "n" * 251 + ".obj"
    for name in ["~a.obj", "~/b.obj", longest] * 2:
        wb.save(MESH, name)
    assert (set(os.listdir()), os.listdir(home)) == ({"home", "~a.obj", longest}, ["b.obj"])


def test_a_link_to_itself_is_named_and_left(tmp_path):
    (loop := tmp_path / "loop.obj").symlink_to(loop)
    with pytest.raises(OSError, match=r"loop\.obj"):
        wb.save(MESH, loop)
    assert loop.is_symlink()
