import struct
import tracemalloc

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io.samples import VERTS, lzf, pcd
from workbench.io.formats.pcd import decompress_lzf

XYZ = dict(zip("xyz", np.float32(VERTS).T, strict=True))
ASCII = pcd("ascii", **XYZ)
encodings = pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])


@encodings
def test_fields_become_vertex_data_of_their_own_type(read, encoding):
    others = {
        "time": np.uint64(1_700_000_000_123_456_789) + np.arange(5, dtype=np.uint64),
        "ring": np.uint16([0, 1, 2, 3, 65535]),
        "histogram": np.float32(np.arange(20).reshape(5, 4) / 7),
    }
    x = np.array([512_700.001, 512_701.002, np.nan, 512_703.004, 512_704.005])
    normals = {f"normal_{axis}": values for axis, values in XYZ.items()}
    cloud = read("pcd", pcd(encoding, **others, _=np.zeros((5, 3), np.uint8), **XYZ | {"x": x}, **normals))
    np.testing.assert_array_equal(cloud.verts, np.column_stack([x, XYZ["y"], XYZ["z"]]))
    expected = {
        "time": torch.tensor(others["time"].tolist()),
        "ring": torch.tensor(others["ring"].tolist(), dtype=torch.int32),
        "histogram": torch.from_numpy(others["histogram"]),
        "normals": torch.tensor(VERTS),
    }
    torch.testing.assert_close(cloud.vertex_data, expected, rtol=0, atol=0)


@encodings
@pytest.mark.parametrize(
    ("name", "bits", "dtype", "color"),
    [
        ("rgb", 0x00FF3300, np.float32, [1, 0.2, 0]),
        ("rgb", 0xFF3300FF, np.float32, [0.2, 0, 1]),
        ("rgb", 0xFFFF3300, np.uint32, [1, 0.2, 0]),
        ("rgba", 0x33FF3300, np.uint32, [1, 0.2, 0, 0.2]),
        ("rgba", 0x00FF3300, np.int32, [1, 0.2, 0]),
    ],
)
def test_packed_colors_are_unpacked(read, encoding, name, bits, dtype, color):
    cloud = read("pcd", pcd(encoding, **XYZ, **{name: np.full(5, bits, np.uint32).view(dtype)}))
    torch.testing.assert_close(cloud.vertex_data, {"colors": torch.tensor([color] * 5)})


def test_a_float_color_keeps_bits_that_mean_nan_or_are_written_as_an_integer(read):
    bits = np.full(5, 0xFF993300, np.uint32)
    for data in [
        pcd("binary", **XYZ, rgb=bits.view(np.float32)),
        pcd("ascii", **XYZ, rgb=bits).replace(b"F U", b"F F"),
    ]:
        torch.testing.assert_close(read("pcd", data).vertex_data["colors"], torch.tensor([[0.6, 0.2, 0]] * 5))


def test_old_headers_and_padded_files_are_read(read):
    old = b"COLUMNS x y z\nPOINTS 5\nDATA ascii" + ASCII.split(b"ascii")[1]
    for data in [old, ASCII.replace(b"POINTS 5\n", b""), pcd("binary", **XYZ) + bytes(4000)]:
        assert read("pcd", data).verts.tolist() == VERTS


def test_lzf_gives_back_literals_long_repeats_and_overlapping_ones():
    noise = np.random.default_rng(0).bytes(700)
    data = noise + bytes(600) + b"abc" * 50 + noise[:400] + noise[10:14] * 2
    assert len(lzf(data)) < len(data)
    assert decompress_lzf(lzf(data), len(data)) == data
    assert decompress_lzf(b"\x1f" + noise[:32], 32) == noise[:32]


def reference_lzf(packed):
    """What LZF data stands for, a byte at a time. None if it is cut off or refers to before its start."""
    stream, output = iter(packed), []
    try:
        for control in stream:
            if control < 32:
                output += [next(stream) for _ in range(control + 1)]
                continue
            length = (control >> 5) + 2 + (next(stream) if control >> 5 == 7 else 0)
            distance = (control & 31) * 256 + next(stream) + 1
            for _ in range(length):
                output.append(output[-distance])
    except (StopIteration, IndexError):
        return None
    return bytes(output)


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_corrupt_lzf_is_refused_unless_it_gives_exactly_the_declared_size(count):
    rng = np.random.default_rng(0)
    valid, num_accepted = lzf(rng.bytes(40) + bytes(300) + b"abc" * 30 + rng.bytes(10) * 3), 0
    for trial in range(count):
        packed = bytearray(valid[: rng.integers(len(valid) + 1)] if trial % 2 else valid)
        for index in rng.integers(len(packed) or 1, size=rng.integers(3) if packed else 0):
            packed[index] = rng.integers(256)
        packed = bytes(packed) if trial % 5 else rng.bytes(rng.integers(20))
        expected = reference_lzf(packed)
        size = max(len(expected or valid) + int(rng.choice([0, 0, 0, 1, -1, -1000, 1000])), 0)
        if expected is not None and len(expected) == size:
            assert decompress_lzf(packed, size) == expected
            num_accepted += 1
        else:
            with pytest.raises(wb.FileFormatError, match="damaged"):
                decompress_lzf(packed, size)
    assert 0.1 < num_accepted / count < 0.9


def test_lzf_that_holds_more_than_it_declares_is_not_unpacked(read):
    packed = b"\0\0" + b"\xe0\xff\0" * 100_000  # 26 MB of zeros
    header = pcd("binary_compressed", **XYZ).partition(b"compressed\n")[0] + b"compressed\n"
    tracemalloc.start()
    try:
        with pytest.raises(wb.FileFormatError, match="does not give the 60 bytes"):
            read("pcd", header + struct.pack("<II", len(packed), 60) + packed)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()


@encodings
def test_an_oversized_count_is_refused_before_allocation(refusal, encoding):
    refusal("pcd", pcd(encoding, **XYZ).replace(b"POINTS 5", b"POINTS 5000000000"), "5,000,000,000 points", 9)


def test_compressed_data_obeys_the_limit(refusal):
    refusal("pcd", pcd("binary_compressed", **XYZ), "limit of 59 bytes", max_unpacked_bytes=59)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (ASCII[:60], None, "no 'DATA' line"),
        (ASCII.replace(b"ascii", b"text"), 10, "one of ascii"),
        (ASCII.replace(b"x y z", b"x y w"), 3, "x, y and z"),
        (ASCII.replace(b"SIZE 4 4 4", b"SIZE 4 4"), 4, "2 values for 3 fields"),
        (ASCII.replace(b"F F F", b"F F Q"), 5, "no known type"),
        (ASCII.replace(b"POINTS 5", b"POINTS 4"), 15, "1 more line"),
        (ASCII.replace(b" 0.75", b""), 15, "2 values"),
        (pcd("binary", **XYZ).replace(b"POINTS 5", b"POINTS 4"), None, "12 more bytes"),
        (pcd("binary_compressed", **XYZ)[:-3], 9, "truncated"),
        (pcd("binary_compressed", **XYZ)[:-2] + b"\xff\xff", None, "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_names_the_line_and_the_cause(refusal, content, line, cause):
    refusal("pcd", content, cause, line)
