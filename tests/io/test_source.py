import bz2
import gzip
import json
import lzma
import struct
import zipfile

import numpy as np
import pytest

from tests.io.samples import FACES, OBJ, OFF, PYRAMID, VERTS, gltf, npz, zipped
from workbench.io import source

PACKERS = {
    "obj.gz": gzip.compress,
    "OBJ.BZ2": lambda data: bz2.compress(data, 1),
    "obj.xz": lambda data: lzma.compress(data, preset=0),
    "zip": lambda data: zipped({"a/mesh.obj": data}),
}
packers = pytest.mark.parametrize("extension", PACKERS)


@packers
def test_a_file_is_read_up_to_the_limit_and_refused_past_it(read, refusal, extension):
    data = PACKERS[extension](OBJ.encode().ljust(5000))
    mesh = read(extension, data, max_unpacked_bytes=5000)
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS, FACES)
    refusal(extension, data, "limit of 4,999 bytes.*max_unpacked_bytes", max_unpacked_bytes=4999)


@packers
def test_a_large_file_is_measured_before_it_is_held(read, refusal, monkeypatch, extension):
    monkeypatch.setattr(source, "_MAX_SINGLE_PASS_BYTES", 100)
    refusal(extension, PACKERS[extension](bytes(21_000_000)), "limit", most_bytes=6e6, max_unpacked_bytes=2e7)
    assert read(extension, PACKERS[extension](OBJ.encode())).faces.tolist() == FACES


@packers
def test_a_truncated_file_is_refused(refusal, extension):
    refusal(extension, PACKERS[extension](OBJ.encode())[:-9], "truncated")


def test_errors_name_the_line_of_the_unpacked_file(refusal):
    refusal("obj.gz", gzip.compress(b"v 0 0 0\nv 0 0\n"), "2 coordinates", 2)


def test_gzip_is_recognized_without_its_suffix(read):
    assert read("obj", gzip.compress(OBJ.encode())).faces.tolist() == FACES


@pytest.mark.parametrize("extension", ["npz", "pt", "3mf"])
def test_formats_that_are_archives_obey_the_limit(refusal, extension):
    refusal(extension, npz(verts=np.zeros((200_000, 3))), "limit", max_unpacked_bytes=10**6)


def test_a_member_that_understates_its_size_is_not_unpacked_in_full(refusal):
    data = zipped({"a.obj": bytes(20_000_000)}).replace(struct.pack("<I", 20_000_000), struct.pack("<I", 50))
    refusal("zip", data, "not a valid ZIP")
    refusal("zip", zipped({"a.obj": OBJ}, zipfile.ZIP_BZIP2), "unpack it first")


def test_an_archive_needs_one_model_or_a_key(read, refusal):
    extras = {"licence.txt": "1 2 3", "__MACOSX/._a.obj": "\0", "a.mtl": ""}
    assert read("zip", zipped({"a.obj": OBJ} | extras)).faces.tolist() == FACES
    several = zipped({"a.obj": "v 0 0 0", "b.off": OFF})
    refusal("zip", several, r"2 models \('a.obj', 'b.off'\); choose one with key=")
    assert read("zip", several, key="b.off").faces.tolist() == FACES
    refusal("zip", zipped({"a.png": "x"}), "no file of a supported format")


def test_a_gltf_finds_its_buffer_in_the_archive(read):
    tree, buffer = gltf(PYRAMID, buffers=[{"uri": "./a.bin"}])
    assert read("zip", zipped({"m/a.gltf": json.dumps(tree), "m/a.bin": buffer})).verts.tolist() == VERTS
