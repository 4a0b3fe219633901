"""Materials and textures are still found after a mesh is saved into another folder."""

import io
from pathlib import Path

import pytest
import torch
import trimesh
from PIL import Image

import workbench as wb
from tests.io.samples import zipped

OBJ = "mtllib {}\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\nusemtl wood\nf 1/1 2/2 3/3\n"


def png(color):
    Image.new("RGB", (1, 1), color).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


MODEL = {
    "a.obj": OBJ.format("a.mtl"),
    "a.mtl": "newmtl wood\nmap_Kd maps/a b.png\n",
    "maps/a b.png": png("red"),
}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def texture_color(path):
    return trimesh.load_mesh(path).visual.material.image.getpixel((0, 0))


@pytest.mark.parametrize("source", ["old/a.obj", "model.zip"])
def test_the_library_and_its_textures_come_along(tmp_path, monkeypatch, source):
    write(tmp_path / "old", MODEL)
    write(tmp_path, {"model.zip": zipped({f"inner/{name}": data for name, data in MODEL.items()})})
    monkeypatch.chdir(tmp_path)
    mesh = wb.load(source)
    monkeypatch.chdir(new := write(tmp_path / "new", {}))
    wb.save(mesh, "b.obj")
    assert texture_color(new / "b.obj") == (255, 0, 0)
    assert files_in(new).keys() == {"b.obj", "a.mtl", "maps/a b.png"}
    assert tmp_path.name.encode() not in files_in(new)["b.obj"]


def test_other_files_of_the_same_names_are_left_alone(tmp_path):
    mesh = wb.load(write(tmp_path / "old", MODEL) / "a.obj")
    before = files_in(new := write(tmp_path / "new", MODEL | {"maps/a b.png": png("blue")}))
    for name in ["b.obj", "c.obj"]:
        wb.save(mesh, new / name)
        assert texture_color(new / name) == (255, 0, 0)
    assert before.items() <= files_in(new).items()
    assert files_in(new).keys() - before.keys() == {"b.obj", "c.obj", "a_2.mtl", "maps/a b_2.png"}


def test_saving_in_the_same_folder_adds_nothing(tmp_path):
    wb.save(wb.load(write(tmp_path, MODEL) / "a.obj"), tmp_path / "a.obj")
    assert files_in(tmp_path).keys() == MODEL.keys()


def test_options_and_windows_paths_in_a_library_are_understood(tmp_path):
    library = "newmtl wood\r\nbump -bm 0.5 -imfchan r -s 1 1 1 .\\maps\\a b.png \r\nmap_Ks gone.png\r\n"
    wb.save(wb.load(write(tmp_path / "old", MODEL | {"a.mtl": library}) / "a.obj"), tmp_path / "b.obj")
    assert (tmp_path / "a.mtl").read_bytes() == library.encode()
    assert (tmp_path / "maps" / "a b.png").read_bytes() == png("red")


@pytest.mark.parametrize(("name", "link"), [("../a.mtl", "../../a.mtl"), ("run.sh", "../../old/run.sh")])
def test_only_materials_and_images_from_the_models_own_folder_are_copied(tmp_path, name, link):
    old = write(tmp_path / "old", {"a.obj": OBJ.format(name), name: "newmtl wood\n"})
    new = write(write(tmp_path / "new", {}) / "deep", {})
    wb.save(wb.load(old / "a.obj"), new / "b.obj")
    assert files_in(tmp_path / "new").keys() == {"deep/b.obj"}
    assert (new / "b.obj").read_text().startswith(f"mtllib {link}\n")


def test_a_file_cannot_choose_the_folder_that_is_copied_from(tmp_path):
    other = write(tmp_path / "other", MODEL)
    note = f'# metadata {{"name": "source_folder", "text": "{other.as_posix()}"}}\n'
    mesh = wb.load(write(tmp_path / "old", {"a.obj": MODEL["a.obj"] + note}) / "a.obj")
    wb.save(mesh, (new := write(tmp_path / "new", {})) / "b.obj")
    assert files_in(new).keys() == {"b.obj"}


def test_the_name_of_an_archives_member_cannot_choose_it(tmp_path):
    write(tmp_path / "other", MODEL)
    write(tmp_path, {"model.zip": zipped({"../other/a.obj": MODEL["a.obj"]})})
    wb.save(wb.load(tmp_path / "model.zip"), (new := write(tmp_path / "new", {})) / "b.obj")
    assert files_in(new).keys() == {"b.obj"}


def test_a_stored_batch_cannot_choose_it(tmp_path):
    mesh = wb.load(write(tmp_path / "other", MODEL) / "a.obj")
    torch.save(wb.MeshBatch([mesh, mesh]), tmp_path / "batch.pt")
    wb.save(wb.load(tmp_path / "batch.pt")[0], (new := write(tmp_path / "new", {})) / "b.obj")
    assert files_in(new).keys() == {"b.obj"}


@pytest.mark.parametrize("obstacle", ["link", "file"])
def test_a_texture_stays_where_it_is_if_its_folders_name_is_taken(tmp_path, obstacle):
    mesh = wb.load(write(tmp_path / "old", MODEL) / "a.obj")
    new, elsewhere = write(tmp_path / "new", {}), write(tmp_path / "elsewhere", {})
    if obstacle == "link":
        (new / "maps").symlink_to(elsewhere)
    else:
        (new / "maps").write_text("notes")
    wb.save(mesh, new / "b.obj")
    assert not files_in(elsewhere)
    assert (new / "a.mtl").read_text() == "newmtl wood\nmap_Kd ../old/maps/a b.png\n"


@pytest.mark.parametrize("target", ["../other/a.mtl", "a.mtl"])
def test_a_link_that_leaves_the_folder_or_loops_is_not_copied(tmp_path, target):
    write(tmp_path / "other", MODEL)
    old = write(tmp_path / "old", {"a.obj": MODEL["a.obj"]})
    (old / "a.mtl").symlink_to(target)
    wb.save(wb.load(old / "a.obj"), (new := write(tmp_path / "new", {})) / "b.obj")
    assert files_in(new).keys() == {"b.obj"}


def test_names_may_be_in_quotes(tmp_path):
    files = MODEL | {"a.obj": OBJ.format('"a.mtl"'), "a.mtl": 'newmtl wood\nmap_Kd "maps/a b.png"\n'}
    wb.save(wb.load(write(tmp_path / "old", files) / "a.obj"), (new := write(tmp_path / "new", {})) / "a.obj")
    assert files_in(new).keys() == files.keys()
    assert (new / "a.mtl").read_text() == files["a.mtl"]


def test_a_texture_that_materials_share_is_read_once(tmp_path, monkeypatch):
    mesh = wb.load(write(tmp_path / "old", MODEL | {"a.mtl": MODEL["a.mtl"] * 100}) / "a.obj")
    read, names = Path.read_bytes, []
    monkeypatch.setattr(Path, "read_bytes", lambda path: names.append(path.name) or read(path))
    wb.save(mesh, tmp_path / "b.obj")
    assert names.count("a b.png") == 1


def test_the_texture_of_a_ply_comes_along(tmp_path, ply):
    face = ("list uchar int vertex_indices, list uchar float texcoord", [[[0, 1, 2], [0, 0, 1, 0, 0, 1]]])
    content = ply(vertex=("float x, float y, float z", [[0, 0, 0], [1, 0, 0], [0, 1, 0]]), face=face)
    content = content.replace(b"element", b"comment TextureFile a.png\nelement", 1)
    mesh = wb.load(write(tmp_path / "old", {"a.ply": content, "a.png": png("red")}) / "a.ply")
    wb.save(mesh, write(tmp_path, {"a.png": png("blue")}) / "b.ply")
    assert texture_color(tmp_path / "b.ply") == (255, 0, 0)
