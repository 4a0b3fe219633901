"""Damaged files give a mesh or a FileFormatError: no other error, no warning, no huge array."""

import gzip
import io
import json
import random
import re
import tracemalloc

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io import library_samples as theirs
from tests.io import samples
from tests.io.samples import FACES, PYRAMID, VERTS, rows

pytestmark = pytest.mark.filterwarnings("error")
sizes = pytest.mark.parametrize("count", [120, pytest.param(2000, marks=pytest.mark.slow)])

PIECES = [
    *b"nan -1 0 1e999 99999999999999999999 4294967295 2000000000 , ; / # \\ \0 \xff \xff\xfe".split(),
    *b'list float char v f x _ " [] {} null vertex endloop \xff\xff\xff\x7f'.split(),
    b"\t",
]
OUTLINE = [(0, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)]
OBJ = rows(OUTLINE, "v {} {} 0.5 1 0 0\nvn 0 0 1") + (
    "vt 0 1\nusemtl a\ns 1\ng part # note\n"
    "f 1/1/1 2//2 3//3 4//4 5//5 6//6 7//7 8//8\nf -1//-1 -2//-2 \\\n-3//-3\n"
    '# vertex_data {"name": "pair", "dtype": "int16", "shape": [2]}\n'
    + rows(OUTLINE, "#: {} {}")
    + '# metadata {"name": "group", "text": "part"}\n'
)
FIELDS = dict(zip("xyz", np.float32(VERTS).T, strict=True)) | {
    "rgb": np.ones(5, "f4"),
    "_": np.ones((5, 2), "u1"),
}
SCENE = samples.gltf(
    PYRAMID | {"COLOR_0": np.ones((5, 4), "u1"), "NORMAL": np.float32(VERTS)},
    {"POSITION": np.float32(VERTS), "mode": 0},
    nodes=[{"mesh": 0, "scale": [1, 2, 3]}, {"children": [2]}, {"mesh": 1}],
)
BATCH = {
    "verts": torch.tensor([VERTS] * 2),
    "faces": torch.tensor([FACES] * 2),
    "lengths": torch.tensor([5, 4]),
}

FILES = {
    "obj": OBJ,
    "ascii.stl": samples.ASCII_STL,
    "binary.stl": samples.binary_stl(b"solid"),
    "ascii.off": samples.OFF,
    "colours.off": "STCNOFF\n8 1 0\n"
    + rows(OUTLINE, "{} {} 0 0 0 1 255 0 0 255 0 1")
    + "8 0 1 2 3 4 5 6 7\n",
    "binary.off": samples.binary_off(),
    **{f"{kind}.pcd": samples.pcd(kind, **FIELDS) for kind in ["ascii", "binary", "binary_compressed"]},
    "xyz": "# scan\n" + rows(VERTS, "{} {} {} 255 0 9 0 0 1"),
    "pts": "2\n" + rows(VERTS[:2], "{} {} {} 7") + "3\n" + rows(VERTS[2:], "{} {} {} 7"),
    "named.csv": "Title,,,,\nname, x, y, z, ok\n" + rows(VERTS, '"a, b", {}, {}, {}, True') + ",,,,\n",
    "pandas.tsv": "\t0\t1\t2\n" + rows([[i, *v] for i, v in enumerate(VERTS)], "{}\t{}\t{}\t{}"),
    "npy": samples.npy(np.float32(VERTS * 4).reshape(2, 5, 6)),
    "npz": samples.npz(**BATCH),
    "pt": samples.pt(BATCH),
    "glb": samples.glb(*SCENE),
    "gltf": json.dumps(SCENE[0] | {"buffers": [{"uri": "buffer.bin"}]}),
    "obj.gz": gzip.compress(OBJ.encode(), mtime=0),
    "zip": samples.zipped({"a.obj": OBJ}),
    "kitti.bin": theirs.lidar_sweep(40)[:, :4].tobytes(),
    "points3D.bin": theirs.COLMAP_BINARY,
    "points3D.txt": theirs.COLMAP_HEADER + theirs.COLMAP_ROWS,
}
VOLUME = theirs.grid(theirs.CUBE, [(10, [0, 1, 3, 4]), (12, list(range(8))), (7, [0, 3, 2, 1])])
# These take longer to read, and each mutant that ends the child process of VTK or lazrs costs a new one.
LIBRARY_FILES = {
    "las": theirs.las_bytes(theirs.survey()),
    "ascii.gii": theirs.gifti("ASCII"),
    "zlib.gii": theirs.gifti(),
    "pial": theirs.freesurfer(),
    "1.2.laz": theirs.las_bytes(theirs.survey(3), True),
    "1.4.laz": theirs.las_bytes(theirs.survey(7), True),
    "ascii.vtk": theirs.vtk_bytes(theirs.mixed_polydata(), "ascii"),
    "binary.vtk": theirs.vtk_bytes(VOLUME, "binary 4.2"),
    "vtp": theirs.vtk_bytes(theirs.mixed_polydata(), "xml zlib"),
    "vtu": theirs.vtk_bytes(VOLUME, "xml ascii"),
}


def mutated(data, generator):
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(data) + 1)
        end = start + generator.choice([0, 1, 1, 4, 30, len(data)])
        if generator.random() < 0.4 and (words := list(re.finditer(rb"[\w.-]+", data))):
            start, end = generator.choice(words).span()
        old = data[start:end]
        pieces = [generator.choice(PIECES), generator.randbytes(len(old)), old * 2, b"", b"\n"]
        data = data[:start] + generator.choice(pieces) + data[end:]
    return data


def assert_mutants_load_or_are_refused(read, extension, data, count):
    read(extension, data)
    generator, outcomes = random.Random(count), set()
    tracemalloc.start()
    try:
        for _ in range(count):
            try:
                mesh = read(extension, mutated(data, generator))
            except wb.FileFormatError:
                outcomes.add("refused")
            else:
                assert mesh.verts.shape[-1] == 3
                assert mesh.verts.numel() < 10 * len(data)
                outcomes.add("loaded")
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()
    assert outcomes == {"loaded", "refused"}


@sizes
@pytest.mark.parametrize("extension", FILES)
def test_a_mutated_file_gives_a_mesh_or_a_format_error(read, tmp_path, extension, count):
    (tmp_path / "buffer.bin").write_bytes(SCENE[1])
    data = FILES[extension]
    assert_mutants_load_or_are_refused(
        read, extension, data.encode() if isinstance(data, str) else data, count
    )


@pytest.mark.parametrize("count", [120, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("extension", LIBRARY_FILES)
def test_a_mutated_file_for_another_library_is_handled_in_silence(read, capfd, extension, count):
    assert_mutants_load_or_are_refused(read, extension, LIBRARY_FILES[extension], count)
    assert capfd.readouterr() == ("", "")


@sizes
def test_a_mutated_npz_from_save_gives_a_mesh_or_a_format_error(read, count):
    file = io.BytesIO()
    wb.save(wb.Mesh(VERTS, FACES, vertex_data={"a": VERTS}, metadata={"b": ["c"]}), file, format="npz")
    assert_mutants_load_or_are_refused(read, "npz", file.getvalue(), count)


@sizes
def test_a_mutated_ply_gives_a_mesh_or_a_format_error(read, ply, count):
    properties = (
        "float x, float y, double z, uchar red, uchar green, uchar blue, list char uint tags, int a_0"
    )
    data = ply(
        vertex=(properties, [[x, y, 0.5, 255, 0, 9, [7], 1] for x, y in OUTLINE]),
        face=("list int int vertex_indices, uchar flag", [[range(8), 1], [[0, 1, 2], 1], [[1, 2, 3, 4], 0]]),
        tristrips=("list uint int vertex_indices", [[[0, 1, 2, 3, -1, 4, 5, 6]]]),
    )
    note = b'comment vertex_data {"name": "a", "dtype": "bool", "shape": [1], "columns": "a"}\n'
    assert_mutants_load_or_are_refused(read, "ply", data.replace(b"element", note + b"element", 1), count)
