import math
import tracemalloc

import numpy as np
import pytest
import torch

import workbench as wb

XYZ = "float x, float y, float z"
CORNERS = "list uchar int vertex_indices"
SQUARE = (XYZ, [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
HEADER = "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\n"
FACE = f"{HEADER}element face 1\nproperty {CORNERS}\nend_header\n0 0 0\n"


def test_faces_are_found_among_colors_and_other_lists(read, ply):
    rows = [[9, [0.5], [0, 1, 2], 7], [9, [], [3, 2, 1, 0], 7], [9, [1, 2], [1, 2, 3], 7]]
    face = (f"uchar red, list int float texcoord, {CORNERS}, ushort flags", rows)
    mesh = read("ply", ply(camera=("double focal", [[2.5]]), face=face, vertex=SQUARE, edge=("int a", [[1]])))
    assert mesh.verts.tolist() == SQUARE[1]
    assert mesh.faces.tolist() == [[0, 1, 2], [3, 2, 1], [3, 1, 0], [1, 2, 3]]
    assert mesh.vertex_data == {}


def test_rows_that_only_average_the_first_rows_length_are_not_taken_as_equal(read, ply):
    polygons = [[0, 1, 2, 3], [0, 1, 2], [4, 5, 6, 7, 8]]
    mesh = read("ply", ply(vertex=SQUARE, face=(CORNERS, [[polygon] for polygon in polygons])))
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [0, 1, 2], [4, 5, 6], [4, 6, 7], [4, 7, 8]]


def test_lists_of_one_length_may_be_empty_or_lie_between_other_properties(read, ply):
    rows = [[[], row, [row, -row], 7, 9] for row in range(3)]
    mesh = read(
        "ply", ply(vertex=("list uchar double none, float x, list int char pair, int y, float z", rows))
    )
    assert mesh.verts.tolist() == [[0, 7, 9], [1, 7, 9], [2, 7, 9]]
    assert {name: x.tolist() for name, x in mesh.vertex_data.items()} == {"pair": [[0, 0], [1, -1], [2, -2]]}


def test_double_coordinates_keep_every_digit(read, ply):
    verts = [[512700.501, 5403500.251, 0.1], [512701.501, 5403501.251, 0.2]]
    mesh = read("ply", ply(vertex=("double x, double y, double z", verts)))
    assert (mesh.verts.tolist(), mesh.faces) == (verts, None)


def test_triangle_strips_keep_one_orientation(read, ply):
    strips = [[[0, 1, 3, 2, -1, 4, 5, 6, 6, 7, 7, 8, 9, -1]], [[1, 2]], [[1, 2, 3]]]
    mesh = read("ply", ply(vertex=SQUARE, tristrips=("list int int vertex_indices", strips)))
    assert mesh.faces.tolist() == [[0, 1, 3], [3, 1, 2], [4, 5, 6], [8, 7, 9], [1, 2, 3]]


def test_defects_are_kept(read, ply):
    verts, faces = [[math.nan, 0, 0], [0, -math.inf, 0], [1, 1, 1], [1, 1, 1]], [[0, 1, -1], [2, 2, 99]] * 2
    mesh = read("ply", ply(vertex=(XYZ, verts), face=(CORNERS, [[face] for face in faces])))
    np.testing.assert_array_equal(mesh.verts, verts)
    assert mesh.faces.tolist() == faces


def test_vertex_properties_become_vertex_data(read, ply):
    properties = "float Z, float Y, float X, float nx, float ny, float nz, float s, float t, "
    properties += "ushort Intensity, double time, list uchar float weights"
    mesh = read("ply", ply(vertex=(properties, [[1, 2, 3, 0, 0, 1, 0.5, 1, 60000, 1e9 + 0.1, [0.25, 0.75]]])))
    assert mesh.verts.tolist() == [[3, 2, 1]]
    expected = {
        "normals": torch.tensor([[0.0, 0, 1]]),
        "uv": torch.tensor([[0.5, 1]]),
        "Intensity": torch.tensor([60000], dtype=torch.int32),
        "time": torch.tensor([1e9 + 0.1], dtype=torch.float64),
        "weights": torch.tensor([[0.25, 0.75]]),
    }
    torch.testing.assert_close(mesh.vertex_data, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "stored", "color"),
    [
        ("uchar", [255, 51, 0, 255], [1, 0.2, 0]),
        ("uchar", [1, 0, 0, 51], [1 / 255, 0, 0, 0.2]),
        ("ushort", [65535, 13107, 0, 65535], [1, 0.2, 0]),
        ("float", [1, 0.2, 0, 1], [1, 0.2, 0]),
        ("float", [255, 51, 0, 255], [1, 0.2, 0]),
    ],
)
def test_colors_run_from_zero_to_one(read, ply, kind, stored, color):
    properties = ", ".join([XYZ, *(f"{kind} {name}" for name in ["red", "green", "blue", "alpha"])])
    mesh = read("ply", ply(vertex=(properties, [[0, 0, 0, *stored]])))
    torch.testing.assert_close(mesh.vertex_data, {"colors": torch.tensor([color])})


def test_a_file_of_no_rows_is_an_empty_cloud(read, ply):
    mesh = read("ply", ply(vertex=(XYZ, []), face=(CORNERS, [])))
    assert (mesh.verts.shape, mesh.faces) == ((0, 3), None)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_data_that_starts_with_a_newline_byte_is_not_taken_for_the_header(read, ply, line_end):
    header, body = ply(vertex=("uchar x, uchar y, uchar z", [[10, 13, 32]])).split(b"end_header\n")
    mesh = read("ply", (header + b"end_header\n").replace(b"\n", line_end) + body)
    assert mesh.verts.tolist() == [[10, 13, 32]]


@pytest.mark.parametrize("element", [b"vertex 4", b"face 1"])
def test_an_oversized_count_is_refused_before_allocation(read, ply, element):
    data = ply(vertex=SQUARE, face=(CORNERS, [[[0, 1, 2]]]))
    read("ply", data)
    tracemalloc.start()
    try:
        with pytest.raises(wb.FileFormatError, match=r"declares .,000,000,000 .*too short"):
            read("ply", data.replace(element, element + b"000000000"))
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_rows_beyond_the_declared_count_are_not_dropped_silently(read, ply):
    with pytest.raises(wb.FileFormatError, match="than its header declares"):
        read("ply", ply(vertex=SQUARE).replace(b"vertex 4", b"vertex 3"))


def test_a_file_cut_anywhere_is_refused(read, ply):
    data = ply(vertex=SQUARE, face=(CORNERS, [[[0, 1, 2]], [[0, 1, 2, 3]]]))
    for size in range(len(data) - 1):
        with pytest.raises(wb.FileFormatError):
            read("ply", data[:size])


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("solid cube\n", 1, "starts with 'ply'"),
        (HEADER, None, "no 'end_header'"),
        (FACE.replace("ascii", "binary"), 2, "one of ascii"),
        (FACE.replace("vertex 1", "vertex -1"), 3, "element NAME COUNT"),
        (FACE.replace("element face", "elements face"), 7, "element NAME COUNT"),
        (FACE.replace("float y", "real y"), 5, "'real' is not a PLY type"),
        (FACE.replace("float y", "float x"), 5, "'x' is declared twice"),
        (FACE.replace("float z", "float w") + "3 0 0 0", 3, "x, y and z"),
        (FACE.replace("vertex_indices", "corners") + "3 0 0 0", 7, "needs a list 'vertex_indices'"),
        (FACE.replace("0 0 0", "0 0") + "3 0 0 0", 10, "none for 'z'"),
        (
            FACE.replace("float z", "uchar z").replace("0 0 0", "0 0 256") + "3 0 0 0",
            10,
            "'256' does not fit",
        ),
        (FACE + "\n# note\n3 0 0 x", 13, "'x' is not a number"),
        (FACE + "4 0 0 0", 11, "does not fit the length"),
        (FACE + "3 0 0 0 0", 11, "more than the header declares"),
        (FACE + "2 0 0", 11, "2 corners"),
    ],
)
def test_a_broken_file_names_the_line_and_the_cause(read, text, line, cause):
    with pytest.raises(wb.FileFormatError, match=cause) as error:
        read("ply", text)
    assert error.value.line == line


def test_face_properties_follow_their_triangles(read, ply):
    properties = f"uchar red, uchar green, uchar blue, {CORNERS}, list uchar float texcoord, ushort label, "
    properties += "list uchar double pair, float nx, float ny, float nz"
    rows = [
        [255, 51, 0, [3, 2, 1, 0], [0, 1, 1, 1, 1, 0, 0, 0], 7, [1, 2], 0, 0, -1],
        [0, 0, 255, [0, 1, 2], [], 8, [3, 4], 0, 0, 1],
    ]
    mesh = read("ply", ply(vertex=SQUARE, face=(properties, rows)))
    expected = {
        "colors": torch.tensor([[1, 0.2, 0], [1, 0.2, 0], [0, 0, 1]]),
        "uv": mesh.verts[mesh.faces][..., :2].index_fill(0, torch.tensor(2), math.nan),
        "label": torch.tensor([7, 7, 8], dtype=torch.int32),
        "pair": torch.tensor([[1, 2], [1, 2], [3, 4]], dtype=torch.float64),
        "normals": torch.tensor([[[0.0, 0, z]] * 3 for z in (-1, -1, 1)]),
    }
    torch.testing.assert_close(mesh.face_data, expected, equal_nan=True)


def test_faces_are_saved_with_the_properties_that_they_came_with(read, ply, tmp_path):
    properties = f"{CORNERS}, list uchar float texcoord, int texnumber, list uchar float weights"
    content = ply(vertex=SQUARE, face=(properties, [[[0, 1, 2], [0, 0, 1, 0, 1, 1], 0, [1, 2]]]))
    comments = ["comment TextureFile a b.png", "comment Zürich, EPSG:2056", "obj_info num_cols 512"]
    content = content.replace(b"comment end_header is below", "\n".join(comments).encode())
    wb.save(read("ply", content), tmp_path / "mesh.ply")
    before, after = (data.split(b"end_header")[0] for data in (content, (tmp_path / "mesh.ply").read_bytes()))
    assert after.splitlines()[2:] == before.splitlines()[2:]


def test_bool_is_a_type(read, ply):
    content = ply(
        vertex=(f"{XYZ}, uchar seen, list uchar uchar pair", [[0, 0, 0, n, [0, n]] for n in (0, 1, 2)])
    )
    data = read(
        "ply", content.replace(b"uchar seen", b"bool seen").replace(b"uchar pair", b"bool pair")
    ).vertex_data
    seen = torch.tensor([False, True, True])
    torch.testing.assert_close(data, {"seen": seen, "pair": torch.stack([seen & False, seen], 1)})
    words = read(
        "ply", f"{HEADER}property bool a\nproperty bool b\nend_header\n0 0 0 True false\n"
    ).vertex_data
    assert (words["a"].item(), words["b"].item()) == (True, False)


WRAPPED_HEADER = FACE.replace("vertex 1", "vertex 4").replace("face 1", "face 2").removesuffix("0 0 0\n")
WRAPPED_VALUES = [*np.ravel(SQUARE[1]), 4, 0, 1, 2, 3, 3, 2, 1, 0]


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 7, 100])
def test_values_may_wrap_over_lines(read, width):
    body = "".join(f"{value}{' ' if (k + 1) % width else chr(10)}" for k, value in enumerate(WRAPPED_VALUES))
    mesh = read("ply", WRAPPED_HEADER + body)
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (SQUARE[1], [[0, 1, 2], [0, 2, 3], [2, 1, 0]])


def test_a_wrapped_file_that_is_cut_short_is_called_so(refusal):
    refusal("ply", WRAPPED_HEADER + "\n".join(map(str, WRAPPED_VALUES[:-1])), "2 faces.*ends after 1", 7)
