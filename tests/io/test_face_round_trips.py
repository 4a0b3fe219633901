"""Face data and metadata through OBJ and PLY, and what those readers say that they leave out."""

import numpy as np
import pytest
import torch
import trimesh
from torch.testing import assert_close

import workbench as wb
from tests.io.samples import ASCII_STL, FACES, OBJ, VERTS

pytestmark = pytest.mark.filterwarnings("error:save")
routes = pytest.mark.parametrize("route", [["obj"], ["ply"], ["obj", "ply", "obj"]], ids="-".join)
ODD_TEXTS = (
    *["", " a ", "a", "a", "a_2", "#", "a # b", "%s", "\ud800", "\udce9", "é\U0001f600" * 200, "\0\t"],
    *["\nend_header\n", "end_header", "TextureFile a.png", "element face 3", "a.mtl b.mtl"],
    *['metadata {"name": "x"}', 'a# metadata {"name": "x"}', 'face_data {"name": 1', "# face_data {"],
)


def meshes_of_every_kind():
    floats = torch.randn(6, 300, dtype=torch.float64)
    floats[0, 0], floats[1, 0] = torch.nan, -torch.inf
    holes = torch.rand(6, 3, 3)
    holes[0], holes[2, 1] = torch.nan, torch.nan
    labels = torch.tensor([2, 2, -1, 0, 2, 0])
    for face_data in [
        {"colors": torch.rand(6, 3), "normals": torch.randn(6, 3, 3), "uv": torch.rand(6, 3, 2)},
        {"colors": torch.randint(256, (6, 4)) / 255, "normals": torch.rand(6, 1, 3).expand(6, 3, 3)},
        {"colors": holes, "normals": holes, "uv": holes[..., :2]},
        {"colors": holes[:, 0], "normals": torch.rand(6, 3), "uv": torch.full((6, 3, 2), torch.nan)},
        {"uv": floats[:, :6].reshape(6, 3, 2), "normals": floats[:, :9].reshape(6, 3, 3).half()},
        {"uv": torch.rand(6, 2), "wide": floats, "column": torch.rand(6, 1), "mask": floats[:, :2] > 0},
        {"id": torch.tensor([2**63 - 1, -(2**63), 2**53 + 1, 0, -1, 5]), "small": labels.abs().byte()},
        {"large": labels * 2**40, "pairs": torch.randint(-(2**62), 2**62, (2, 6)).T},
        {"material": labels, "group": labels.int(), "object": labels + 1, "smoothing_group": labels},
        {"material": labels * 0 - 1, "group": labels.float(), "smoothing_group": labels * 0},
        {
            name: torch.rand(6, 6)
            for name in ["texcoord", "vertex_indices", "vertex_index", "a", "a_0", "a b"]
        },
        {name: torch.rand(6) for name in ["red", "green", "blue", "nx", "ny", "nz", "s", "t", "", "\nf 1"]},
    ]:
        metadata = dict.fromkeys(["material", "group", "object"], ("a", "b", "c"))
        yield wb.Mesh(VERTS, FACES, face_data=face_data, metadata=metadata)
    yield wb.Mesh(VERTS, FACES, face_data={"material": labels})
    yield wb.Mesh(VERTS, FACES, face_data={"uv": holes[..., :2]}, vertex_data={"uv": torch.rand(5, 2)})
    yield wb.Mesh(VERTS, FACES, face_data={"uv": holes[..., :2]}, vertex_data={"normals": torch.rand(5, 3)})
    yield wb.Mesh(VERTS, FACES, vertex_data={"colors": torch.rand(5, 4), "time": torch.arange(5) + 2**60})
    yield wb.Mesh(VERTS[:3], [[0, 1, 2]], face_data={"uv": torch.rand(1, 3, 2)})
    keys = ["material", "object", "comment", "obj_info", "texture_file", "mtllib", "", 'a"\n']
    metadata = dict.fromkeys(keys, ODD_TEXTS) | {"none": (), "group": ()}
    yield wb.Mesh(VERTS, FACES, face_data={"material": torch.arange(6)}, metadata=metadata)
    yield wb.Mesh(VERTS, metadata=metadata)


@routes
def test_face_data_and_metadata_come_back_exactly(tmp_path, route):
    for mesh in meshes_of_every_kind():
        loaded = mesh
        for suffix in route:
            wb.save(loaded, tmp_path / f"mesh.{suffix}")
            loaded = wb.load(tmp_path / f"mesh.{suffix}")
        parts = [(m.verts, m.faces, m.vertex_data, m.face_data) for m in (loaded, mesh)]
        assert_close(*parts, rtol=0, atol=0, equal_nan=True)
        assert {key: x for key, x in loaded.metadata.items() if key != "source_folder"} == mesh.metadata


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("suffix", ["obj", "ply"])
@pytest.mark.parametrize("reader", ["trimesh", pytest.param("open3d", marks=pytest.mark.slow)])
def test_other_programs_read_the_same_triangles(tmp_path, suffix, reader):
    library, path = pytest.importorskip(reader), tmp_path / f"mesh.{suffix}"
    for mesh in meshes_of_every_kind():
        if mesh.faces is None:
            continue
        wb.save(mesh, path)
        if reader == "trimesh":
            triangles = library.load_mesh(path, process=False).triangles
        else:
            theirs = library.io.read_triangle_mesh(path)
            triangles = np.asarray(theirs.vertices)[np.asarray(theirs.triangles)]
        assert sorted(triangles.tolist()) == sorted(mesh.verts[mesh.faces].tolist())


def test_the_face_colors_of_a_real_part_survive(shared_data, read, tmp_path):
    original = shared_data / "models" / "cycloidal.ply"
    wb.save(wb.taubin_smooth(mesh := read("ply", original.read_bytes())), tmp_path / "mesh.ply")
    # trimesh shows only the vertices' colors where a file has both.
    before, after = (
        trimesh.load_mesh(path, process=False).metadata["_ply_raw"]["face"]["data"]
        for path in (original, tmp_path / "mesh.ply")
    )
    for channel, name in enumerate(["red", "green", "blue"]):
        np.testing.assert_array_equal(after[name], before[name])
        np.testing.assert_allclose(mesh.face_data["colors"][:, channel] * 255, before[name], atol=1e-4)


def assert_protected(path, content, phrase):
    path.write_bytes(content := content.encode() if isinstance(content, str) else content)
    with pytest.raises(FileExistsError, match=phrase):
        wb.save(wb.load(path), path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (OBJ + "l 1 2\np 3\n", "lines, points"),
        ("cstype bezier\n" + OBJ + "surf 0 1 0 1 1 2 3 4\n", "curves or free-form surfaces"),
        (OBJ + "t crease 2/1/0 1 2 4.7\n", "'t' statements"),
        (OBJ + "usemap a\n", "texture maps"),
        (OBJ + "v 0 0 0 0.5\n", "vertex weights"),
        (OBJ + "vt 0 0 0.5\n", "third texture coordinates"),
        (OBJ + "vn 0 0 1\n" * 5, "normals that no face uses"),
        (OBJ + "#MRGB ff808080\n", "ZBrush's vertex colors"),
        ("o a\nv 0 0 0\no b\nv 1 1 1\n", "groups of points"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_obj_with_more_than_a_mesh_is_not_replaced(tmp_path, text, phrase):
    assert_protected(tmp_path / "mesh.obj", text, phrase)


def test_a_ply_with_more_than_a_mesh_is_not_replaced(tmp_path, ply):
    vertex = ("float x, float y, float z, list uchar int views", [[0, 0, 0, [1]], [1, 0, 0, []]])
    face = ("list uchar int vertex_indices, list uchar int tags", [[[0, 1, 0], [1]], [[1, 0, 1], [1, 2]]])
    content = ply(vertex=vertex, face=face, edge=("int a", [[1]]), camera=("float focal", []))
    phrase = r"the vertex property 'views', the face property 'tags', 'edge' elements\. "
    assert_protected(tmp_path / "mesh.ply", content, phrase)


def test_an_stl_with_more_than_a_mesh_is_not_replaced(tmp_path):
    assert_protected(tmp_path / "mesh.stl", ASCII_STL.replace("\n", "\ncolor 1 0 0\n", 1), "colors of solids")


def test_titles_comments_and_polygons_do_not_protect_a_file(read, tmp_path):
    mesh = read("obj", f"A pyramid\n# l 1 2\n{OBJ}v 0 0 0 1\nvt 0 0 0\nf 1 2 3 4\n")
    wb.save(mesh, tmp_path / "mesh.obj")
    assert len(wb.load(tmp_path / "mesh.obj").faces) == 8
