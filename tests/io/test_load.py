import random
import re

import numpy as np
import pytest
import torch

import workbench as wb

CUBE = np.random.default_rng(0).random((50, 3))
UTM = CUBE * 100 + [512_700, 5_403_500, 0]


def as_obj(verts):
    return "".join(f"v {x} {y} {z}\n" for x, y, z in np.asarray(verts).tolist())


@pytest.mark.parametrize(
    ("verts", "dtype"),
    [
        (CUBE, torch.float32),
        (CUBE * 1e-6, torch.float32),
        (CUBE * 1e9, torch.float32),
        (CUBE + 20, torch.float32),
        (CUBE[:1], torch.float32),
        ([*CUBE, [1e30, 0.1, 0], [np.nan, np.inf, 0]], torch.float32),
        (UTM, torch.float64),
        ([*UTM, [1, 2, 3], [np.nan] * 3, *np.zeros((200, 3))], torch.float64),
        ([*CUBE, [1e300, 0, 0]], torch.float64),
    ],
)
def test_float64_is_chosen_only_where_float32_would_move_vertices(read, verts, dtype):
    expected = torch.from_numpy(np.array(verts)).to(dtype)
    torch.testing.assert_close(read("obj", as_obj(verts)).verts, expected, rtol=0, atol=0, equal_nan=True)


def test_a_given_dtype_is_used_unless_it_overflows(read):
    assert read("obj", as_obj(CUBE), dtype=torch.float64).verts.tolist() == CUBE.tolist()
    assert read("obj", as_obj(UTM), dtype=torch.float32).verts.dtype == torch.float32
    with pytest.raises(ValueError, match=r"too large for torch\.float16"):
        read("obj", as_obj(UTM), dtype=torch.float16)


def test_welding_keeps_first_copies_in_order_and_hides_no_defect(read):
    points = ["5 0 0", "0 0 0", "5 0 0", "inf 0 0", "-0 0 0", "inf 0 0", "5.0000001 0 0"]
    text = "".join(f"v {point} {i / 10} 0 0\n" for i, point in enumerate(points)) + "f 3 5 7\nf 4 6 8\n"
    assert len(read("obj", text).verts) == 7
    mesh = read("obj", text, weld=True)
    assert mesh.vertex_data["colors"][:, 0].tolist() == pytest.approx([0, 0.1, 0.3, 0.5, 0.6])
    assert mesh.faces.tolist() == [[0, 1, 4], [2, 3, 7]]


def test_diagnose_takes_a_path(tmp_path):
    path = tmp_path / "Scan.OBJ"
    path.write_text("v 0 0 0\nv 0 nan 0\n")
    assert wb.diagnose(path)["nonfinite_vertices"].tolist() == [1]
    assert not wb.diagnose(str(path)).ok


def test_what_cannot_be_loaded_is_explained(read, tmp_path):
    with pytest.raises(wb.FileFormatError, match=r"cannot read \.blend files.* \.obj, \.ply"):
        read("blend", "BLENDER")
    with pytest.raises(wb.FileFormatError, match="Git LFS pointer"):
        read("ply", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FileNotFoundError, match=r"absent\.obj"):
        wb.load(tmp_path / "absent.obj")
    with pytest.raises(TypeError, match="floating-point"):
        read("obj", as_obj(CUBE), dtype=torch.int32)
    with pytest.raises(TypeError, match="no tolerance"):
        read("obj", as_obj(CUBE), weld=1e-5)


PIECES = (
    b"nan -1 0 1e999 99999999999999999999 4294967295 , / # \\ \0 \xff \xff\xfe list float char v f".split()
)


def mutated(data, generator):
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(data) + 1)
        end = start + generator.choice([0, 1, 1, 4, 30])
        if generator.random() < 0.4:
            start, end = generator.choice([word.span() for word in re.finditer(rb"\S+", data)])
        pieces = [generator.choice(PIECES), generator.randbytes(end - start), data[start:end] * 2, b"", b"\n"]
        data = data[:start] + generator.choice(pieces) + data[end:]
    return data


def assert_mutants_load_or_are_refused(read, extension, data, count=600):
    generator, outcomes = random.Random(0), set()
    for _ in range(count):
        try:
            mesh = read(extension, mutated(data, generator), weld=generator.random() < 0.2)
        except wb.FileFormatError:
            outcomes.add("refused")
        else:
            wb.diagnose(mesh)
            outcomes.add("loaded")
    assert outcomes == {"loaded", "refused"}


OUTLINE = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]


@pytest.mark.filterwarnings("error")
def test_a_mutated_obj_gives_a_mesh_or_a_format_error(read):
    text = "".join(f"v {x} {y} 0.5 1 0 0\nvn 0 0 1\n" for x, y in OUTLINE)
    text += "g part # note\nf 1//1 2//2 3//3 4//4 5//5 6//6 7//7 8//8\nf -1//-1 -2//-2 \\\n-3//-3\n"
    assert_mutants_load_or_are_refused(read, "obj", text.encode())


@pytest.mark.filterwarnings("error")
def test_a_mutated_ply_gives_a_mesh_or_a_format_error(read, ply):
    properties = "float x, float y, double z, uchar red, uchar green, uchar blue, list char uint tags"
    data = ply(
        vertex=(properties, [[x, y, 0.5, 255, 0, 9, [7]] for x, y in OUTLINE]),
        face=("list int int vertex_indices, uchar flag", [[range(8), 1], [[0, 1, 2], 1], [[1, 2, 3, 4], 0]]),
        tristrips=("list uint int vertex_indices", [[[0, 1, 2, 3, -1, 4, 5, 6]]]),
    )
    assert_mutants_load_or_are_refused(read, "ply", data)
