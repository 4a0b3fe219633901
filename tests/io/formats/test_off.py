import pytest
import torch

import workbench as wb
from tests.io.samples import FACES, OFF, VERTS, binary_off, rows

SPELLINGS = {
    "plain": OFF,
    "ModelNet": OFF.replace("OFF\n", "OFF"),
    "one header line": OFF.replace("OFF\n", "off "),
    "no keyword": OFF.removeprefix("OFF\n"),
    "title": "Off the shelf\n# made today\n" + OFF.replace("\n", " # note\n\n"),
    "no edge count": OFF.replace("5 6 0", "5 6"),
    "edge list": OFF.replace("5 6 0", "5 6 2") + "0 1\n1 2\n",
    "dimension": OFF.replace("OFF", "nOFF\n3"),
    "face colours": OFF.replace(" 4\n", " 4 255 0 0\n").replace("3 2\n", "3 2 0.5 0.5 0.5 1\n"),
    "decimal commas": OFF.replace(".", ","),
    "homogeneous": "4OFF\n5 6 0\n"
    + rows([[2 * x for x in v] for v in VERTS], "{} {} {} 2")
    + rows(FACES, "3 {} {} {}"),
    "binary": binary_off(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_read_like_the_clean_file(read, spelling):
    mesh = read("off", SPELLINGS[spelling])
    assert (mesh.verts.tolist(), mesh.faces.tolist(), mesh.vertex_data) == (VERTS, FACES, {})


COLOR, NORMAL, UV = {"colors": [1, 0.2, 0]}, {"normals": [0, 0.6, 0.8]}, {"uv": [0.5, 1]}


@pytest.mark.parametrize(
    ("keyword", "values", "expected"),
    [
        ("COFF", "255 51 0 255", COLOR),
        ("COFF", "1 0.2 0", COLOR),
        ("COFF", "7", {"color_index": 7.0}),
        ("NOFF", "0 0.6 0.8", NORMAL),
        ("CNOFF", "0 0.6 0.8 255 51 0 255", COLOR | NORMAL),  # Open3D
        ("NCOFF", "0 0.6 0.8 255 51 0 255", COLOR | NORMAL),
        ("NCOFF", "255 51 0 255 0 3 4", COLOR | {"normals": [0.0, 3, 4]}),  # MeshLab
        ("STCNOFF", "0 0.6 0.8 1 0.2 0 1 0.5 1", COLOR | NORMAL | UV),
        ("OFF", "255 51 0", COLOR),
    ],
)
def test_the_keyword_says_what_follows_the_position(read, keyword, values, expected):
    cloud = read("off", f"{keyword}\n1 0 0\n1 2 3 {values}\n")
    assert (cloud.verts.tolist(), cloud.faces) == ([[1, 2, 3]], None)
    torch.testing.assert_close(
        cloud.vertex_data, {name: torch.tensor([row]) for name, row in expected.items()}
    )


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("OFF\n", None, "truncated"),
        ("ply\n", 1, "expected 'OFF'"),
        (OFF.replace("5 6 0", "5 x 0"), 2, "numbers of vertices"),
        (OFF.replace("5 6 0", "5000000000 6 0"), 2, "5,000,000,000 vertices.*too short"),
        (OFF.replace("5 6 0", "5 5 0"), 13, "1 more line"),
        (OFF.replace("5 6 0", "6 5 0"), 8, "4 values, but the first has 3"),
        (OFF.replace("OFF", "NOFF"), 3, "NOFF needs 6"),
        (OFF.replace("OFF", "nOFF 4"), 1, "3 dimensions"),
        (OFF.replace("3 0 1 4", "4 0 1 4"), 8, "4 corners, but 3 values"),
        (OFF.replace("3 0 1 4", "2 0 1"), 8, "needs at least 3"),
        (binary_off()[:-4], None, "ends after 5 faces"),
        (binary_off().replace(b"\0\0\0\5", b"\x7f\0\0\5", 1), None, "too short"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_names_the_line_and_the_cause(refusal, content, line, cause):
    refusal("off", content, cause, line)


@pytest.mark.parametrize("width", [1, 2, 4, 5, 7, 100])
def test_values_may_wrap_over_lines(read, width):
    text = "".join(word + (" " if (k + 1) % width else "\n") for k, word in enumerate(OFF.split()))
    mesh = read("off", text)
    assert (mesh.verts.tolist(), mesh.faces.tolist(), mesh.face_data) == (VERTS, FACES, {})


def test_wrapped_rows_keep_their_colors(read):
    text = "COFF\n5 6\n" + rows(VERTS, "{} {} {}\n255 0 0 255") + rows(FACES, "3 {}\n{} {} 0 0 255")
    mesh = read("off", text)
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS, FACES)
    assert mesh.vertex_data["colors"].tolist() == [[1, 0, 0]] * 5
    assert mesh.face_data["colors"].tolist() == [[0, 0, 1]] * 6


NAN = float("nan")


@pytest.mark.parametrize(
    ("quad", "triangle", "name", "expected"),
    [
        ("255 51 0", "1 0 0", "colors", [[1, 0.2, 0], [1 / 255, 0, 0]]),
        ("1 0 0", "0 0 1 1", "colors", [[1.0, 0, 0], [0, 0, 1]]),
        ("255 0 0", "1 0.5 0 0.5", "colors", [[1, 0, 0, 1], [1, 0.5, 0, 0.5]]),
        ("", "0 0 255 51", "colors", [[NAN] * 4, [0, 0, 1, 0.2]]),
        ("7", "", "color_index", [7, NAN]),
    ],
)
def test_face_colors_follow_their_triangles(read, quad, triangle, name, expected):
    mesh = read("off", f"OFF\n5 2 0\n{rows(VERTS)}4 0 1 2 3 {quad}\n3 0 1 4 {triangle}\n")
    torch.testing.assert_close(mesh.face_data, {name: torch.tensor(expected)[[0, 0, 1]]}, equal_nan=True)


def test_a_binary_file_has_face_colors_too(read):
    expected = torch.tensor([[NAN] * 3] * 5 + [[1, 0, 0]])
    torch.testing.assert_close(read("off", binary_off()).face_data["colors"], expected, equal_nan=True)


@pytest.mark.parametrize("counts", ["4 6", "3 7", "6 5", "9 3"])
def test_wrong_counts_that_add_up_are_not_taken_for_wrapping(read, counts):
    body = rows([[int(4 * x + 1) for x in vertex] for vertex in VERTS]) + rows(FACES, "3 {} {} {}")
    with pytest.raises(wb.FileFormatError):
        read("off", f"OFF\n{counts} 0\n{body}")
