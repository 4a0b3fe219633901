import numpy as np
import pytest
import torch

import workbench as wb
from workbench.dispatch import seams
from workbench.io import SUFFIXES, is_readable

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


def test_welding_agrees_with_a_dictionary_even_if_every_hash_collides(read, monkeypatch):
    verts = np.random.default_rng(0).integers(-3, 4, (2000, 3)) / 4
    places = {}
    expected = [places.setdefault(tuple(point), len(places)) for point in verts.tolist()]
    text = as_obj(verts) + "".join(f"f {i} {i} {i}\n" for i in range(1, 2001))
    for mixer in [seams._HASH_MULTIPLIER, np.uint64(0)]:
        monkeypatch.setattr(seams, "_HASH_MULTIPLIER", mixer)
        mesh = read("obj", text, weld=True)
        assert (list(map(tuple, mesh.verts.tolist())), mesh.faces[:, 0].tolist()) == (list(places), expected)


@pytest.mark.parametrize(
    ("name", "readable"),
    [
        *[(name, True) for name in ["a.obj", "A.STL", "b.v2.ply.GZ", "c.npy.xz", "d.zip", "x.blend/e.csv"]],
        *[
            (name, False)
            for name in ["a.mtl", "obj", "a.gz", "a.tar.gz", "a.obj.bak", "a.obj.gz.gz", ".gz", ""]
        ],
    ],
)
def test_names_are_judged_without_opening_the_file(name, readable):
    assert is_readable(name) is readable


def test_every_listed_suffix_reaches_a_reader(read):
    for suffix in SUFFIXES:
        with pytest.raises(wb.FileFormatError) as error:
            read(suffix[1:], "hello")
        assert "supported extensions" not in error.value.cause, suffix
