import gzip
import io
import tempfile

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from torch.testing import assert_close

import workbench as wb
from tests.compat.inputs import NO_FACES, TETRAHEDRON
from workbench.compat.io import load_obj, load_objs_as_meshes, load_ply, save_obj, save_ply

VERTS = torch.tensor([[0.123456, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], requires_grad=True)
SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"


def obj_geometry(f):
    verts, faces, _ = load_obj(f)
    return verts, faces.verts_idx


FORMATS = pytest.mark.parametrize(
    ("kind", "save", "load"), [("obj", save_obj, obj_geometry), ("ply", save_ply, load_ply)]
)


@FORMATS
@pytest.mark.parametrize("name", ["mesh.{}", "mesh", "mesh.stl"])
def test_the_function_and_not_the_name_chooses_the_format(kind, save, load, name, tmp_path):
    path = tmp_path / name.format(kind)
    save(str(path), VERTS, TETRAHEDRON)
    assert_close(load(path), (VERTS, TETRAHEDRON), rtol=0, atol=0)
    theirs = trimesh.load(io.BytesIO(path.read_bytes()), kind, process=False)
    assert (theirs.vertices.tolist(), theirs.faces.tolist()) == (VERTS.tolist(), TETRAHEDRON.tolist())
    assert list(tmp_path.iterdir()) == [path]


@FORMATS
def test_open_files_work(kind, save, load):
    text = [io.StringIO, lambda: tempfile.NamedTemporaryFile("w+")] if kind == "obj" else []  # noqa: SIM115
    for make in [io.BytesIO, tempfile.NamedTemporaryFile, *text]:
        with make() as stream:
            save(stream, VERTS, TETRAHEDRON)
            stream.seek(0)
            assert_close(load(stream), (VERTS, TETRAHEDRON))


@FORMATS
def test_a_cloud_has_no_rows_of_faces(kind, save, load, tmp_path):
    save(tmp_path / f"cloud.{kind}", VERTS, torch.tensor([]))
    assert_close(load(tmp_path / f"cloud.{kind}"), (VERTS, NO_FACES))


@FORMATS
def test_a_broken_file_is_named_as_the_caller_knows_it(kind, save, load, tmp_path):
    (path := tmp_path / "broken.txt").write_text("nothing of the kind\n")
    with pytest.raises(wb.FileFormatError, match=r"broken\.txt"):
        load(path)
    with pytest.raises(wb.FileFormatError, match="the open file"):
        load(io.BytesIO(path.read_bytes()))


def test_decimal_places_are_what_gets_written():
    save_obj(text := io.StringIO(), VERTS, TETRAHEDRON, decimal_places=3)
    assert text.getvalue().split()[:2] == ["v", "0.123"]
    save_ply(binary := io.BytesIO(), VERTS, decimal_places=2)
    assert b"property float x" in binary.getvalue()
    assert load_ply(io.BytesIO(binary.getvalue()))[0][0, 0] == torch.tensor(0.12)


def test_normals_go_into_a_ply(tmp_path):
    save_ply(tmp_path / "mesh.ply", VERTS, TETRAHEDRON, verts_normals=-VERTS)
    assert_close(wb.load(tmp_path / "mesh.ply").vertex_data["normals"], -VERTS)


def test_what_an_obj_lacks_is_none_or_minus_one():
    verts, faces, aux = load_obj(io.StringIO(SQUARE + "# vn vt\nf 1 2 3 4\n"))
    assert faces[0].tolist() == [[0, 1, 2], [0, 2, 3]]
    assert faces.normals_idx.tolist() == faces.textures_idx.tolist() == [[-1] * 3] * 2
    assert faces.materials_idx.tolist() == [-1, -1]
    assert aux == (None,) * 5
    assert load_obj(io.StringIO(SQUARE), device="meta")[0].device != verts.device


PAINTED = (
    f"mtllib my paint.mtl\n{SQUARE}vt 0 0\nvt 1 0 0\nvt 0 0\nvt 0.5 0.5\n vn 0 0 1\nvn 0 0 -1\n"
    "f 1 2 3\nusemtl wood\nf 1/3/1 2/2/1 3/1/1 4/-1/-1\n"
    "usemtl red\nf 3//2 2//2 1//2\nusemtl wood\nf 1/1 2/2 4/4\n"
)
PAINT = "newmtl unused\nnewmtl red\nKd 1 0 0 # note\nKa 0 0.5 0\nKs 0 0 0\nNs 10\n"
PAINT += "\nnewmtl wood\n map_Kd a b.png \n"
PIXELS = torch.arange(18, dtype=torch.uint8).reshape(2, 3, 3) * 15


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_normals_and_uv_keep_the_files_numbering(encoding):
    _, faces, aux = load_obj(io.BytesIO(PAINTED.encode(encoding)), load_textures=False)
    none = [-1] * 3
    assert faces.verts_idx.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3], [2, 1, 0], [0, 1, 3]]
    assert faces.textures_idx.tolist() == [none, [2, 1, 0], [2, 0, 3], none, [0, 1, 3]]
    assert faces.normals_idx.tolist() == [none, [0, 0, 0], [0, 0, 1], [1, 1, 1], none]
    assert faces.materials_idx.tolist() == [-1, 0, 0, 1, 0]
    assert {indices.dtype for indices in faces} == {torch.int64}
    assert_close(aux.verts_uvs, torch.tensor([[0, 0], [1, 0], [0, 0], [0.5, 0.5]]))
    assert_close(aux.normals, torch.tensor([[0.0, 0, 1], [0, 0, -1]]))
    assert aux[2:] == (None, None, None)


def test_materials_come_from_the_library_beside_the_file(tmp_path):
    (path := tmp_path / "mesh.obj").write_text(PAINTED)
    with pytest.warns(UserWarning, match="Mtl file does not exist"):
        assert load_obj(path)[2].material_colors is None
    (tmp_path / "my paint.mtl").write_text(PAINT)
    with pytest.warns(UserWarning, match=r"Texture file does not exist: .*a b\.png"):
        assert load_obj(path)[2].texture_images == {}
    Image.fromarray(PIXELS.numpy()).convert("RGBA").save(tmp_path / "a b.png")
    aux = load_obj(str(path))[2]
    red = {"diffuse_color": [1.0, 0, 0], "ambient_color": [0, 0.5, 0], "specular_color": [0.0] * 3}
    red = {name: torch.tensor(values) for name, values in (red | {"shininess": [10.0]}).items()}
    assert list(aux.material_colors) == ["wood", "red"]
    assert_close(aux.material_colors, {"wood": {}, "red": red})
    assert_close(aux.texture_images, {"wood": PIXELS / 255})


def test_without_usemtl_the_only_material_is_every_faces(tmp_path):
    (path := tmp_path / "mesh.obj").write_text(f"mtllib a.mtl\n{SQUARE}f 1 2 3 4\n")
    (tmp_path / "a.mtl").write_text("newmtl only\nKd 1 1 1\n")
    _, faces, aux = load_obj(path)
    assert (faces.materials_idx.tolist(), list(aux.material_colors)) == ([0, 0], ["only"])
    (tmp_path / "a.mtl").write_text(PAINT)
    with pytest.raises(ValueError, match="Multiple materials but no usemtl"):
        load_obj(path)


def test_what_load_obj_gives_is_saved_with_the_same_numbering():
    verts, faces, aux = load_obj(io.StringIO(PAINTED), load_textures=False)
    normals = {"normals": aux.normals.requires_grad_(), "faces_normals_idx": faces.normals_idx}
    uv = {"verts_uvs": aux.verts_uvs, "faces_uvs": faces.textures_idx}
    save_obj(text := io.StringIO(), verts, faces.verts_idx, **normals, **uv)
    assert "f 1/3/1 2/2/1 3/1/1\n" in text.getvalue()
    _, new_faces, new_aux = load_obj(io.StringIO(text.getvalue()))
    assert_close((new_faces[:3], new_aux[:2]), (faces[:3], aux[:2]), rtol=0, atol=0)


def test_a_texture_is_saved_beside_the_file_over_any_old_one(tmp_path):
    for name in ["cow.obj", "cow.mtl", "cow.png"]:
        (tmp_path / name).write_text(SQUARE + "l 1 2\n")
    uv = {"verts_uvs": VERTS[:, :2], "faces_uvs": TETRAHEDRON}
    save_obj(tmp_path / "cow.obj", VERTS, TETRAHEDRON, 2, texture_map=(PIXELS + 0.9) / 255, **uv)
    assert (tmp_path / "cow.mtl").read_text() == "newmtl mesh\nmap_Kd cow.png\n"
    assert "vt 0.12 0.0\n" in (tmp_path / "cow.obj").read_text()
    theirs = trimesh.load_mesh(tmp_path / "cow.obj", process=False)
    assert np.array(theirs.visual.material.image).tolist() == PIXELS.tolist()
    assert_close(load_obj(tmp_path / "cow.obj")[2].texture_images, {"mesh": PIXELS / 255})
    with pytest.warns(UserWarning, match="without both verts_uvs and faces_uvs"):
        save_obj(io.StringIO(), VERTS, TETRAHEDRON, texture_map=PIXELS / 255)


def save_textured(f, verts_uvs=VERTS[:, :2], faces_uvs=TETRAHEDRON, texture_map=PIXELS):
    save_obj(f, VERTS, TETRAHEDRON, verts_uvs=verts_uvs, faces_uvs=faces_uvs, texture_map=texture_map)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: save_textured(f, verts_uvs=VERTS), ValueError, r"verts_uvs .* \(T, 2\)"),
        (lambda f: save_textured(f, faces_uvs=TETRAHEDRON[:2]), ValueError, r"faces_uvs .* \(4, 3\)"),
        (lambda f: save_textured(f, texture_map=PIXELS[None]), ValueError, r"\(H, W, 3\)"),
        (lambda f: save_textured(io.StringIO()), ValueError, "must be a path"),
        (lambda f: save_obj(f, VERTS, TETRAHEDRON, normals=VERTS), ValueError, "both be None or neither"),
        (lambda f: save_ply(f, VERTS, ascii=True), NotImplementedError, "ascii"),
        (lambda f: save_ply(f, VERTS, path_manager=object()), NotImplementedError, "path_manager"),
        (lambda f: load_obj(f, create_texture_atlas=True), NotImplementedError, "create_texture_atlas"),
        (lambda f: save_obj(f, VERTS[None], TETRAHEDRON), ValueError, r"shape \(V, 3\)"),
        (lambda f: save_ply(f, VERTS, verts_normals=VERTS[:2]), ValueError, "verts_normals"),
        (lambda f: save_ply(io.StringIO(), VERTS), ValueError, '"wb"'),
        (lambda f: load_ply(3), TypeError, "a path or an open file"),
    ],
)
def test_a_refused_call_leaves_the_old_file(call, error, message, tmp_path):
    (path := tmp_path / "mesh.obj").write_text(SQUARE)
    with pytest.raises(error, match=message):
        call(path)
    assert path.read_text() == SQUARE


@pytest.mark.parametrize(("save", "load"), [(save_obj, load_obj), (save_ply, load_ply)])
def test_float_faces_go_into_a_compressed_file(save, load, tmp_path):
    with gzip.open(tmp_path / "mesh.gz", "wb") as file:
        save(file, torch.eye(3), torch.tensor([[0.0, 2.0, 1.0]]))
    with gzip.open(tmp_path / "mesh.gz") as file:
        verts, faces = load(file)[:2]
    assert torch.equal(verts, torch.eye(3))
    assert getattr(faces, "verts_idx", faces).tolist() == [[0, 2, 1]]


def test_several_files_load_as_one_batch_and_lost_materials_are_warned_of(tmp_path, recwarn):
    plain, painted = tmp_path / "plain.obj", tmp_path / "painted.obj"
    plain.write_text(SQUARE + "f 1 2 3 4\n")
    painted.write_text("mtllib paint.mtl\n" + SQUARE + "f 4 3 2\n")
    meshes = load_objs_as_meshes([plain, painted], device="cpu", load_textures=False)
    assert meshes.faces_packed().tolist() == [[0, 1, 2], [0, 2, 3], [7, 6, 5]]
    assert load_objs_as_meshes([plain]).get_bounding_boxes().tolist() == [[[0, 1], [0, 1], [0, 0]]]
    assert not recwarn
    with pytest.warns(UserWarning, match="have no textures"):
        load_objs_as_meshes([painted])
    with pytest.raises(TypeError, match="must be a list"):
        load_objs_as_meshes(str(plain))
