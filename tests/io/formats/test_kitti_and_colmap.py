"""Bare rows of float32, and COLMAP's points. Both come as .bin files."""

import io
import struct

import numpy as np
import pytest

import workbench as wb
from tests.io import samples
from tests.io.library_samples import COLMAP_BINARY, COLMAP_HEADER, COLMAP_POINTS, COLMAP_ROWS, lidar_sweep

pytestmark = pytest.mark.filterwarnings("error")
SWEEP = lidar_sweep()  # Its size divides into rows of 4 and of 5, whichever it has.


def load(name, data, **options):
    return wb.load(io.BytesIO(data.encode() if isinstance(data, str) else data), format=name, **options)


def as_table(cloud):
    return np.column_stack([cloud.verts, *cloud.vertex_data.values()])


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(("name", "width"), [("000000.bin", 4), ("top.pcd.bin", 5), ("renamed.bin", 5)])
def test_kitti_and_nuscenes_are_told_apart(name, width, is_shuffled):
    table = (np.random.default_rng(0).permutation(SWEEP) if is_shuffled else SWEEP)[:, :width]
    cloud = load(name, table.tobytes())
    assert list(cloud.vertex_data) == ["intensity", "ring"][: width - 3]
    np.testing.assert_array_equal(as_table(cloud), table)


@pytest.mark.parametrize("count", [1, 2, 5, 30, 1000])
def test_random_rows_of_four_are_kittis(count):
    for seed in range(10):
        table = np.random.default_rng(seed).random((count, 4), np.float32)
        np.testing.assert_array_equal(as_table(load("bin", table.tobytes())), table)


def test_missing_returns_and_a_start_like_gzips_are_kept():
    table = SWEEP[:, :4].copy()
    table[0, 0], table[5:200] = struct.unpack("<f", b"\x1f\x8b\x08\x41")[0], np.nan
    np.testing.assert_array_equal(as_table(load("bin", table.tobytes())), table)


@pytest.mark.parametrize("width", [3, 5, 6, 7, 8])
@pytest.mark.parametrize("offset", [0, 50])  # With 50, as in a room, no value is negative.
def test_other_widths_are_refused_until_their_columns_are_named(refusal, read, width, offset):
    others = np.random.default_rng(0).random((len(SWEEP), 5)) * [1, 0.1, 1, 1, 1] + [0, 200, 300, 400, 500]
    table = np.float32(np.column_stack([SWEEP[:, :3] + offset, others])[:, :width])
    refusal("bin", table.tobytes(), "fit neither KITTI's 4 columns.*columns=")
    cloud = read("bin", table.tobytes(), columns=[*"xyz", *"cdefh"[: width - 3]])
    np.testing.assert_array_equal(as_table(cloud), table)


def test_other_bytes_are_refused(refusal):
    refusal("bin", SWEEP[:, :4].tobytes()[:-1], "truncated")
    refusal("bin", SWEEP[:, :4].tobytes()[:-4], "truncated")
    refusal("pcd.bin", SWEEP[:, :4].tobytes(), "fit neither")
    refusal("bin", np.random.default_rng(0).random((100, 4)).tobytes(), "not the float32 values")
    refusal("bin", samples.gltf(samples.PYRAMID)[1].ljust(160, b"\0"), "not the float32 values")
    refusal("bin", np.ones(20, "f4").tobytes(), "KITTI's 4 columns or nuScenes' 5")
    refusal("bin", SWEEP.tobytes(), "does not say how many columns", columns="x y z ...")
    refusal("bin", SWEEP.tobytes(), "do not make rows of the 3", columns="x y z")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("points3D.txt", COLMAP_HEADER + COLMAP_ROWS),
        ("points3D.txt", COLMAP_ROWS),
        ("renamed.txt", (COLMAP_HEADER + COLMAP_ROWS).replace("\n", "\r\n").encode("utf-16")),
        ("points3D.bin", COLMAP_BINARY),
        ("renamed.bin", COLMAP_BINARY),
        ("zip", samples.zipped({"sparse/0/points3D.txt": COLMAP_ROWS})),
    ],
    ids=["text", "no header", "utf-16", "binary", "renamed", "zip"],
)
def test_colmaps_points_come_with_their_colors_errors_and_track_lengths(name, data):
    cloud, (ids, xyz, rgb, errors, tracks) = load(name, data), zip(*COLMAP_POINTS, strict=True)
    assert list(cloud.vertex_data) == ["colors", "id", "error", "track_length"]
    expected = np.column_stack([xyz, np.divide(rgb, 255), ids, errors, list(map(len, tracks))])
    np.testing.assert_allclose(as_table(cloud), expected, rtol=1e-7)


def test_a_plain_table_under_colmaps_name_is_still_a_table():
    assert load("points3D.txt", samples.rows(samples.VERTS)).verts.tolist() == samples.VERTS
    cloud = load("points3D.txt", COLMAP_HEADER + "1 2 3 4 5 6 7 8\n", columns="_ x y z ...")
    assert cloud.verts.tolist() == [[2, 3, 4]]


def test_colmaps_broken_and_other_files_are_refused(refusal):
    refusal("txt", COLMAP_HEADER + COLMAP_ROWS.replace(" 7345", ""), "this row has 11 values", line=4)
    refusal("txt", COLMAP_HEADER + COLMAP_ROWS.replace("102", "302"), "'302' does not fit", line=5)
    refusal("txt", COLMAP_HEADER, "no points")
    refusal(
        "txt",
        "# Camera list with one line of data per camera:\n1 PINHOLE 640 480 500 500 320 240\n",
        "cameras",
    )
    refusal("points3D.bin", COLMAP_BINARY[:-1], "3 points of COLMAP, but the file is too short")
    refusal("points3D.bin", struct.pack("<Q", 2**60) + COLMAP_BINARY[8:], "too short")
    refusal("points3D.bin", COLMAP_BINARY + b"more", "4 more bytes")
    with pytest.raises(wb.FileFormatError, match=r"the points are in points3D\.bin"):
        load("cameras.bin", bytes(range(64)))
