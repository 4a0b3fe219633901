import math

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb

TRIANGLE = "v 0.5 0 0\nv 1 -0.25 0\nv 0 1 2\n"
VERTS = [[0.5, 0, 0], [1, -0.25, 0], [0, 1, 2]]


def test_a_cube_with_seams_and_materials_keeps_its_eight_vertices(read):
    corners = [[x, y, z] for z in (1, 0) for y in (0, 1) for x in (1, 0)]
    quads = [[1, 3, 4, 2], [5, 6, 8, 7], [1, 2, 6, 5], [3, 7, 8, 4], [1, 5, 7, 3], [2, 4, 8, 6]]
    text = "".join(f"v {x} {y} {z}\nvt {x} {y}\nvn {x} {y} {z}\n" for x, y, z in corners)
    for side, quad in enumerate(quads):
        text += (
            f"usemtl m{side % 2}\nf " + " ".join(f"{v}/{k + 1}/{side + 1}" for k, v in enumerate(quad)) + "\n"
        )
    mesh = read("obj", text)
    assert mesh.verts.tolist() == corners
    assert (mesh.faces + 1).tolist() == [face for a, b, c, d in quads for face in ([a, b, c], [a, c, d])]
    assert mesh.vertex_data == {}


def test_negative_indices_count_back_from_their_own_face(read):
    assert read("obj", f"{TRIANGLE}f -3 -2 -1\n" * 2).faces.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_indices_out_of_range_stay_out_of_range(read):
    mesh = read("obj", f"{TRIANGLE}f 1 2 9000000000\nf -4 -2 -1\nf 1 2 3 7\n")
    assert mesh.faces.tolist() == [[0, 1, 8999999999], [-1, 1, 2], [0, 1, 2], [0, 2, 6]]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \r\n\r\n").replace(" ", "\t "),
        lambda text: text.replace(" ", "\u00a0").replace("-", "\u2212"),
        lambda text: text.replace(".", ","),
        lambda text: text.replace("\n", "# caf\u00e9 C:\\models\\\n"),
        lambda text: text.replace("\n", "\ng C:\\models\\\n"),
        lambda text: text.replace(" ", " \\\n"),
        lambda text: text.replace(" 1", " +1").replace("0.5", "5D-1").replace(" 3", " 3.0"),
        lambda text: text.replace("0.5", "0.5" + "0" * 80),
        lambda text: "3D scan of a wedge\n" + text.upper().rstrip() + "\x1a",
        *(lambda text, name=name: text.encode(name) for name in ["utf-8-sig", "utf-16"]),
    ],
)
def test_other_spellings_read_like_the_clean_file(read, save):
    mesh = read("obj", save(f"{TRIANGLE}f 1 2 3\n"))
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS, [[0, 1, 2]])


@pytest.mark.parametrize(
    ("word", "value"),
    [
        *((word, math.nan) for word in ["NaN", "-nan(ind)", "-1.#IND00", "1.#QNAN0", "1,#QNAN", "1.#R"]),
        *[("inf", math.inf), ("-Infinity", -math.inf), ("1.#INF00", math.inf), ("-1.#INF00e+000", -math.inf)],
    ],
)
def test_non_finite_coordinates_are_kept(read, word, value):
    np.testing.assert_array_equal(read("obj", f"v 1 {word} 2 #1\n").verts, [[1, value, 2]])


def test_many_numbers_of_every_size_are_read_exactly(read):
    random = np.random.default_rng(0)
    verts = random.normal(size=(7000, 3)) * 10.0 ** random.integers(-300, 300, (7000, 3))
    faces = random.integers(0, 10 ** random.integers(1, 18, (7000, 3)))
    rows = [("v", *row) for row in verts.tolist()] + [("f", *row) for row in (faces + 1).tolist()]
    mesh = read("obj", "\n".join(" ".join(map(str, row)) for row in rows))
    np.testing.assert_array_equal(mesh.verts, verts)
    np.testing.assert_array_equal(mesh.faces, faces)


@pytest.mark.parametrize(
    ("first", "second", "colors"),
    [
        ("1 0.2 0", "0 0 1", [[1, 0.2, 0], [0, 0, 1]]),
        ("255 51 0", "0 0 255", [[1, 0.2, 0], [0, 0, 1]]),
        ("1 0 0 0.5", "0 0 1 1", [[1, 0, 0, 0.5], [0, 0, 1, 1]]),
        ("", "0 0 1", [[math.nan] * 3, [0, 0, 1]]),
    ],
)
def test_colors_run_from_zero_to_one(read, first, second, colors):
    mesh = read("obj", f"v 0 0 0 {first}\nv 1 1 1 {second}\n")
    torch.testing.assert_close(mesh.vertex_data["colors"], torch.tensor(colors), equal_nan=True)


def test_normals_and_uv_are_kept_when_they_pair_up_with_the_vertices(read):
    text = TRIANGLE + "vn 1 0 0\nvn 0 1 0\nvn 0 0 1\nvt 0 0\nvt 1 0\nvt 0 1\n"
    for faces in ["", "f 1/1/1 2/2/2 -1/-1/-1"]:
        data = read("obj", text + faces).vertex_data
        assert (data["normals"].tolist(), data["uv"].tolist()) == (
            np.eye(3).tolist(),
            [[0, 0], [1, 0], [0, 1]],
        )
    assert read("obj", text + "f 1//1 2//2 3//3").vertex_data.keys() == {"normals"}
    assert read("obj", text + "f 1/1/2 2/2/1 3/3/3").vertex_data.keys() == {"uv"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("# one\n\nv 1 \\\n2 3\nv 1 2 x\n", 5, "'x' is not a number"),
        ("v 1_0 2 3\n", 1, "'1_0' is not a number"),
        ("v 1, 2, 3\n", 1, "'1,' is not a number"),
        ("v 1 2 3\nv 1,234 5 6\n", 2, "'1,234' may mark decimals or thousands"),
        ("v 1.5 2 3\nv 0,5 5 6\n", 2, "other numbers have a decimal point"),
        ("v 1 2 3 4 5\n", 1, "5 values"),
        ("v1 2 3\n" + TRIANGLE, 1, "not 'v1'"),
        (TRIANGLE + "f 1 2 3\n4 5\n", 5, "not '4'"),
        (TRIANGLE + "\0" * 50, 4, "expected a statement"),
        (TRIANGLE + "f 1 2", 4, "2 corners"),
        (TRIANGLE + "f 1 2 2.5", 4, "not a whole number"),
        (TRIANGLE + "f 1 2 /3", 4, "number is missing"),
        (TRIANGLE + "f 1 2 18446744073709551619", 4, "too large"),
        ("<html>Not found</html>", None, "not a Wavefront OBJ"),
    ],
)
def test_a_broken_file_names_the_line_and_the_cause(read, text, line, cause):
    with pytest.raises(wb.FileFormatError, match=cause) as error:
        read("obj", text)
    assert error.value.line == line
    assert "mesh.obj" in str(error.value)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_comments_at_the_top_survive_saving_in_place(tmp_path, ending):
    lines = [
        "# © 2020, CC BY 4.0",
        "#",
        "",
        "#EPSG:32632",
        "v 0 0 0",
        "# later",
        "v 1 0 0",
        "v 0 1 0",
        "f 1 2 3",
    ]
    path = tmp_path / "a.obj"
    path.write_bytes(ending.join(lines).encode("utf-8-sig"))
    wb.save(wb.load(path), path)
    assert path.read_text(encoding="utf-8").startswith("# © 2020, CC BY 4.0\n# EPSG:32632\nv ")
    assert wb.load(path).metadata == {"comment": ("© 2020, CC BY 4.0", "EPSG:32632")}


def test_no_comment_becomes_a_statement_or_a_note(tmp_path):
    note = 'metadata {"name": "x", "values": ["y"]}'
    comments = ("a\nv 9 9 9", "C:\\", note, f"see # {note}", " padded ", "", "plain")
    wb.save(wb.Mesh(np.eye(3), [[0, 1, 2]], metadata={"comment": comments}), tmp_path / "a.obj")
    assert wb.load(tmp_path / "a.obj").metadata == {"comment": comments}
    assert trimesh.load_mesh(tmp_path / "a.obj", process=False).vertices.tolist() == np.eye(3).tolist()
