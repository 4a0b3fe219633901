import gzip
import io
import tempfile

import pytest
import torch
import trimesh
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_an_obj_has_but_is_not_read_refuses_to_be_used(encoding):
    text = f"mtllib a.mtl\n{SQUARE}vt 0 0\n vn 0 0 1\nusemtl a\nf 1/1/1 2/1/1 3/1/1\n"
    verts, faces, aux = load_obj(io.BytesIO(text.encode(encoding)))
    assert faces.verts_idx.tolist() == [[0, 1, 2]]
    for unread in [*faces[1:], *aux[:4]]:
        for use in lambda x: x[None], lambda x: x.to("cpu"), len, lambda x: torch.cat([x]), verts.__getitem__:
            with pytest.raises(NotImplementedError, match="does not read"):
                use(unread)
    assert load_obj(io.StringIO(text), load_textures=False)[2].texture_images is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: save_obj(f, VERTS, TETRAHEDRON, verts_uvs=VERTS), NotImplementedError, "verts_uvs"),
        (lambda f: save_obj(f, VERTS, TETRAHEDRON, normals=VERTS), NotImplementedError, "support normals"),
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
