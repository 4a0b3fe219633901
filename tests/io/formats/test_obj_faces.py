"""What an OBJ file says of its faces and their corners, and how that is written back."""

import math

import numpy as np
import pytest
import torch
import trimesh
from torch.testing import assert_close

import workbench as wb
from tests.io.samples import FACES, VERTS, rows

SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
PARTS = f"""mtllib my paint.mtl
mtllib a.mtl b.mtl
{SQUARE}vt 0 0
vt 1 0
vt 0.5 1 0
vt 0.25
vt 0.75 0.75
vn 0 0 1
vn 0 0 -1
f 1 2 3
o Würfel 1
g left door
usemtl Material #25
s 2
f 1/1/1 2/2/1 3/3/1 4/4/1
usemtl 木\u3000材 # wood
s off
fo 3/-1 2/2 1/1
o empty
o 100%d
g
usemtl Material #25
f 3//2 2//2 1//-1
"""


def corners(text):
    """For each face of an OBJ: its object, group, material and smoothing, and what its corners refer to."""
    tables, state, faces = {"v": [], "vt": [], "vn": []}, {"o": "", "g": "", "usemtl": "", "s": "0"}, []
    for keyword, _, rest in (line.strip().partition(" ") for line in text.splitlines()):
        if keyword in tables:
            values = np.float32([*rest.split(), 0][: 2 if keyword == "vt" else 3])
            tables[keyword].append(tuple(values.tolist()))
        elif keyword in state:
            state[keyword] = "0" if rest == "off" else rest.split(" # ")[0].strip()
        elif keyword in ("f", "fo"):
            numbers = [[int(n or 0) for n in f"{word}//".split("/")[:3]] for word in rest.split()]
            uses = [
                (v, t and tables["vt"][t - (t > 0)], n and tables["vn"][n - (n > 0)]) for v, t, n in numbers
            ]
            faces.append((*state.values(), uses))
    return faces


def assert_same_surface_data(saved, original):
    """Each polygon's triangles have its labels, and between them exactly its corners."""
    triangles = iter(corners(saved))
    for *labels, uses in corners(original):
        pieces = [next(triangles) for _ in uses[2:]]
        assert all(list(piece[:4]) == labels for piece in pieces)
        assert {use for piece in pieces for use in piece[4]} == set(uses)
    assert next(triangles, None) is None


def test_labels_and_corner_data_follow_their_triangles(read):
    mesh = read("obj", PARTS)
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3], [2, 1, 0], [2, 1, 0]]
    no_uv, no_normals, up = [[math.nan] * 2] * 3, [[math.nan] * 3] * 3, [[0, 0, 1]] * 3
    expected = {
        "uv": [
            no_uv,
            [[0, 0], [1, 0], [0.5, 1]],
            [[0, 0], [0.5, 1], [0.25, 0]],
            [[0.75, 0.75], [1, 0], [0, 0]],
            no_uv,
        ],
        "normals": [no_normals, up, up, no_normals, [[0, 0, -1]] * 3],
        "object": [-1, 0, 0, 0, 2],
        "group": [-1, 0, 0, 0, -1],
        "material": [-1, 0, 0, 1, 0],
        "smoothing_group": [0, 2, 2, 0, 0],
    }
    assert_close(mesh.face_data, {key: torch.tensor(x) for key, x in expected.items()}, equal_nan=True)
    assert mesh.metadata["mtllib"] == ("my paint.mtl", "a.mtl", "b.mtl")
    assert mesh.metadata["object"] == ("Würfel 1", "empty", "100%d")
    assert mesh.metadata["group"] == ("left door",)
    assert mesh.metadata["material"] == ("Material #25", "木\u3000材")


@pytest.mark.parametrize("through", ["obj", "ply"])
def test_smoothing_and_saving_keep_every_statement(read, tmp_path, through):
    wb.save(wb.taubin_smooth(read("obj", PARTS)), tmp_path / f"mesh.{through}")
    wb.save(wb.load(tmp_path / f"mesh.{through}"), tmp_path / "mesh.obj")
    text = (tmp_path / "mesh.obj").read_text(encoding="utf-8")
    assert_same_surface_data(text, PARTS)
    assert (text.count("\nvt "), text.count("\nvn "), text.count("# ")) == (5, 2, 0)
    assert text.startswith("mtllib my paint.mtl\nmtllib a.mtl\nmtllib b.mtl\n")
    assert "\no empty\n" in text


def test_corner_data_follows_the_cuts_of_a_concave_polygon(read):
    outline = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
    face = " ".join(f"{k + 1}/{8 - k}" for k in range(8))
    mesh = read("obj", rows(outline, "v {} {} 0") + rows(outline[::-1], "vt {} {}") + f"f {face}\n")
    assert mesh.to_trimesh().area == 5
    assert_close(mesh.face_data["uv"], mesh.verts[mesh.faces][..., :2])


def test_a_reference_to_nothing_is_nan(read):
    uv = read("obj", f"{SQUARE}vt 1 1\nf 1/1/7 2/0/7 3/2/7\nf 1/-2 2/ 3\n").face_data["uv"]
    assert uv.isnan().all(-1).tolist() == [[False, True, True], [True] * 3]


def test_a_plain_file_has_no_face_data(read):
    mesh = read("obj", f"{SQUARE}g\ns off\nf 1/1 2/1 3/1\n")
    assert (mesh.face_data, mesh.metadata) == ({}, {})


def test_names_in_an_unknown_encoding_are_written_back_as_they_were(read, tmp_path):
    text = f"{SQUARE}usemtl дерево\nf 1 2 3\n".encode("cp1251")
    assert read("obj", text, encoding="cp1251").metadata["material"] == ("дерево",)
    wb.save(read("obj", text), tmp_path / "mesh.ply")
    wb.save(wb.load(tmp_path / "mesh.ply"), tmp_path / "mesh.obj")
    assert (tmp_path / "mesh.obj").read_bytes().endswith("usemtl дерево\nf 1 2 3\n".encode("cp1251"))


@pytest.mark.parametrize("breaker", ["\n", "\r", "\x0b", "\x85", "\u2028", "\udcc2\udc85", "\\\n"])
def test_a_name_cannot_add_or_swallow_a_line(tmp_path, breaker):
    names = (f"a{breaker}v 9 9 9", f"b{breaker}f 1 2 3", "c\\")
    keys = ["object", "group", "material"]
    face_data = {key: torch.arange(6) % 3 for key in keys}
    metadata = dict.fromkeys([*keys, "mtllib", "other"], names)
    wb.save(wb.Mesh(VERTS, FACES, face_data=face_data, metadata=metadata), tmp_path / "mesh.obj")
    lines = (tmp_path / "mesh.obj").read_text(encoding="utf-8").replace("\\\n", "").splitlines()
    keywords = [line.split()[0] for line in lines]
    assert (keywords.count("v"), keywords.count("f")) == (5, 6)
    loaded = wb.load(tmp_path / "mesh.obj")
    assert metadata.items() <= loaded.metadata.items()
    assert_close(loaded.face_data, face_data)


def test_stale_notes_are_never_applied_to_other_faces(tmp_path):
    wb.save(wb.Mesh(VERTS, FACES, face_data={"label": torch.arange(6)}), path := tmp_path / "mesh.obj")
    path.write_text(path.read_text().replace("f 1 2 5\n", ""))
    with pytest.raises(wb.FileFormatError, match=r"6 values of 'label'.*5 faces"):
        wb.load(path)


def test_trimesh_sees_the_uv_of_each_corner(tmp_path):
    uv = torch.rand(6, 3, 2)
    wb.save(wb.Mesh(VERTS, FACES, face_data={"uv": uv}), tmp_path / "mesh.obj")
    theirs = trimesh.load_mesh(tmp_path / "mesh.obj", process=False)
    np.testing.assert_allclose(theirs.visual.uv[theirs.faces], uv, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "models/spot_control_mesh.obj",
        "models/spot_low_resolution.obj",
        "formats/assimp/spider.obj",
        "formats/trimesh/rabbit.obj",
        "formats/tinyobjloader/cube.obj",
    ],
)
def test_real_files_survive_being_smoothed_in_place(shared_data, read, tmp_path, name):
    original = (shared_data / name).read_text()
    wb.save(wb.taubin_smooth(read("obj", original)), tmp_path / "mesh.obj")
    saved = (tmp_path / "mesh.obj").read_text()
    assert_same_surface_data(saved, original)
    if "control" in name:
        assert saved.count("\nvt ") == original.count("\nvt ") == 267
