import pytest
import torch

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
