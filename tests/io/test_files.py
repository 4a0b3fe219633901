"""`load` and `save` with file objects in place of paths."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import tempfile
import warnings
import zipfile

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io import samples
from tests.io.samples import CORNERS, FACES, OBJ, PYRAMID, VERTS, rows

MESH = wb.Mesh(VERTS, FACES)
XYZ = dict(zip("xyz", np.float32(VERTS).T, strict=True))
PLY_HEADER = "ply\nformat {} 1.0\nelement vertex 5\n" + rows("xyz", "property float {}") + "end_header\n"
TREE, BUFFER = samples.gltf(PYRAMID)
GLTF = json.dumps(TREE | {"buffers": [{"uri": "a.bin", "byteLength": len(BUFFER)}]})
MODEL_3MF = (
    '<model xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02"><resources><object id="1">'
    + "<mesh><vertices>"
    + rows(VERTS, '<vertex x="{}" y="{}" z="{}"/>')
    + "</vertices><triangles>"
    + rows(FACES, '<triangle v1="{}" v2="{}" v3="{}"/>')
    + '</triangles></mesh></object></resources><build><item objectid="1"/></build></model>'
)
TEXT_FILES = {
    "obj": OBJ,
    "off": samples.OFF,
    "stl": samples.ASCII_STL,
    "ply": PLY_HEADER.format("ascii") + rows(VERTS),
    "pcd": samples.pcd("ascii", **XYZ).decode(),
    "xyz": rows(VERTS),
    "csv": "x,y,z\n" + rows(VERTS, "{},{},{}"),
}
BINARY_FILES = {
    "binary.ply": PLY_HEADER.format("binary_little_endian").encode() + np.array(VERTS, "<f4").tobytes(),
    "binary.stl": samples.binary_stl(),
    "binary.off": samples.binary_off(),
    "compressed.pcd": samples.pcd("binary_compressed", **XYZ),
    "npy": samples.npy(np.float32(VERTS)),
    "npz": samples.npz(verts=VERTS, faces=FACES),
    "pt": samples.pt({"verts": torch.tensor(VERTS)}),
    "glb": samples.glb(TREE, BUFFER),
    "3mf": samples.zipped({"3D/3dmodel.model": MODEL_3MF}),
    "obj.gz": gzip.compress(OBJ.encode()),
    "obj.bz2": bz2.compress(OBJ.encode()),
    "obj.xz": lzma.compress(OBJ.encode()),
    "zip": samples.zipped({"scene/a.gltf": GLTF, "scene/a.bin": BUFFER}),
}
FILES = {name: text.encode() for name, text in TEXT_FILES.items()} | BINARY_FILES
writable = pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "glb"])


class SlowStream(io.RawIOBase):
    """Cannot seek, and moves at most seven bytes a call, as a pipe may."""

    def __init__(self, data=b""):
        self.buffer = io.BytesIO(data)

    def read(self, size):
        return self.buffer.read(min(size, 7))

    def write(self, data):
        return self.buffer.write(data[:7])


def assert_pyramid(mesh):
    if mesh.faces is None:
        assert mesh.verts.tolist() == VERTS
    else:
        assert mesh.verts[mesh.faces].tolist() == CORNERS.tolist()


@pytest.mark.parametrize("name", FILES)
def test_every_format_loads_from_every_kind_of_binary_file(tmp_path, name):
    data, path = FILES[name], tmp_path / f"Mesh.{name.upper()}"
    path.write_bytes(data)
    archive = zipfile.ZipFile(io.BytesIO(samples.zipped({f"folder/mesh.{name}": data})))
    with path.open("rb") as on_disk, archive.open(f"folder/mesh.{name}") as member:
        for file in on_disk, member:
            assert_pyramid(wb.load(file))
            assert not file.closed
    for file in io.BytesIO(data), SlowStream(data):
        assert_pyramid(wb.load(file, format=name))
        assert not file.closed


def test_collada_loads_from_a_file_object():
    trimesh = pytest.importorskip("trimesh")
    pytest.importorskip("collada")
    data = trimesh.Trimesh(VERTS, FACES, process=False).export(file_type="dae")
    assert_pyramid(wb.load(SlowStream(data), format="dae"))


@pytest.mark.parametrize("suffix", TEXT_FILES)
def test_text_formats_load_in_text_mode(tmp_path, suffix):
    path = tmp_path / f"mesh.{suffix}"
    path.write_text(TEXT_FILES[suffix], encoding="utf-16", newline="\r\n")
    with path.open(encoding="utf-16") as file:
        assert_pyramid(wb.load(file))
    assert_pyramid(wb.load(io.StringIO(TEXT_FILES[suffix]), format=suffix))


def test_text_is_decoded_only_once():
    data = ("x,y,z,высота\n" + rows(VERTS, "{},{},{},7")).encode("cp1251")
    for file in io.BytesIO(data), io.TextIOWrapper(io.BytesIO(data), "cp1251"):
        assert list(wb.load(file, format="csv", encoding="cp1251").vertex_data) == ["высота"]


@pytest.mark.parametrize("name", ["binary.ply", "binary.stl", "glb", "npy", "obj.gz", "zip"])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_binary_data_in_text_mode_is_refused(name, encoding):
    with pytest.raises(wb.FileFormatError, match='open it with "rb"'):
        wb.load(io.TextIOWrapper(io.BytesIO(FILES[name]), encoding), format=name)


def test_an_upload_loads_by_its_name():
    ipywidgets = pytest.importorskip("ipywidgets")
    uploader = ipywidgets.FileUpload()
    entry = {"name": "My scan.v2.OBJ", "type": "", "size": len(OBJ), "last_modified": 0}
    uploader.set_state({"value": [entry | {"content": memoryview(OBJ.encode())}]})
    upload = uploader.value[0]
    assert_pyramid(wb.load(io.BytesIO(upload.content), format=upload.name))
    with pytest.raises(TypeError, match="such as a BytesIO, not memoryview"):
        wb.load(upload.content, format="obj")


def test_members_of_tar_archives_pipes_and_decompressing_files_load(tmp_path):
    (path := tmp_path / "mesh.obj.gz").write_bytes(FILES["obj.gz"])
    with gzip.open(path) as binary, gzip.open(path, "rt") as text:
        assert_pyramid(wb.load(binary))
        assert_pyramid(wb.load(text))
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(path, "mesh.obj.gz")
    with tarfile.open(tmp_path / "a.tar") as archive:
        assert_pyramid(wb.load(archive.extractfile("mesh.obj.gz"), format="obj"))
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        wb.save(MESH, file, format="ply")
    with open(reader, "rb") as file:  # Its name is a number.
        assert_pyramid(wb.load(file, format="ply"))


def test_a_member_that_is_named_after_its_tar_archive_asks_for_its_own_name():
    member = io.BytesIO(OBJ.encode())
    member.name = "scans.tar.gz"
    with pytest.raises(wb.FileFormatError, match="for a member of one, pass its name as format="):
        wb.load(member)
    assert_pyramid(wb.load(member, format="left/scan.obj"))


def test_an_open_zip_archive_is_not_taken_for_a_file():
    with zipfile.ZipFile(io.BytesIO(FILES["zip"])) as archive, pytest.raises(TypeError, match=r"open\(name"):
        wb.load(archive, format="zip")


def test_a_file_in_the_wrong_mode_is_told_the_right_one(tmp_path):
    (path := tmp_path / "mesh.obj").write_text(OBJ)
    for mode in "a", "ab":
        with path.open(mode) as file, pytest.raises(io.UnsupportedOperation, match=r'reading.*"rb"'):
            wb.load(file)
    for mode in "r", "rb":
        with path.open(mode) as file, pytest.raises(io.UnsupportedOperation, match=r'writing.*"wb"'):
            wb.save(MESH, file)
    assert path.read_text() == OBJ


def test_a_stream_that_would_block_is_not_taken_for_a_short_file():
    class NonBlocking(SlowStream):
        def read(self, size):
            return super().read(size) or None

    with pytest.raises(BlockingIOError, match="non-blocking"):
        wb.load(NonBlocking(OBJ.encode()), format="obj")


def test_format_takes_the_place_of_a_name(tmp_path):
    path = tmp_path / "mesh.stl"
    wb.save(MESH, path, format=".OBJ")
    assert path.read_text().startswith("v 0.5 0.25 0.0\n")
    assert_pyramid(wb.load(path, format="obj"))
    path.write_text(OBJ + "l 1 2\n")
    with pytest.raises(FileExistsError, match="lines"):
        wb.save(MESH, path, format="obj")


def test_a_missing_or_wrong_format_is_explained_before_anything_is_read():
    file = io.BytesIO(OBJ.encode())
    with pytest.raises(wb.FileFormatError, match=r"name does not give its format.*format="):
        wb.load(file)
    with pytest.raises(wb.FileFormatError, match=r"cannot read \.blend files"):
        wb.load(file, format="blend")
    with pytest.raises(TypeError, match="format must be a str"):
        wb.load(file, format=1)
    assert file.tell() == 0


def test_reading_starts_at_the_position_and_errors_name_the_file():
    file = io.BytesIO(b"junk" + OBJ.encode())
    file.seek(4)
    assert_pyramid(wb.load(file, format="obj"))
    with pytest.raises(wb.FileFormatError, match=r"seek\(0\)") as error:
        wb.load(file, format="obj")
    assert error.value.path is None
    broken = io.BytesIO(b"v 0 0 0\nv 1 2\n")
    broken.name = "scan.obj"
    with pytest.raises(wb.FileFormatError, match=r"^scan\.obj, line 2: "):
        wb.load(broken)
    assert not broken.closed


def test_the_limit_holds_for_whatever_unpacks_or_never_ends(tmp_path):
    class Endless:
        num_bytes = 0

        def read(self, size):
            self.num_bytes += size
            return b"#" * size

    data = OBJ.encode() + b"\n" * 100_000
    (path := tmp_path / "a.obj.gz").write_bytes(gzip.compress(data))
    archive = zipfile.ZipFile(io.BytesIO(samples.zipped({"a.obj": data})))
    with archive.open("a.obj") as member, gzip.open(path) as decompressing:
        for file in member, decompressing, io.BytesIO(path.read_bytes()), (endless := Endless()):
            with pytest.raises(wb.FileFormatError, match="limit of 50,000 bytes"):
                wb.load(file, format="obj", max_unpacked_bytes=50_000)
    assert endless.num_bytes <= 2**20
    (path := tmp_path / "a.obj").write_bytes(data)
    with path.open("rb") as on_disk:
        for file in on_disk, io.BytesIO(data):
            assert_pyramid(wb.load(file, format="obj", max_unpacked_bytes=50_000))


def test_the_name_of_a_file_object_gives_no_access_to_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.bin").write_bytes(BUFFER)
    (tmp_path / "a.gltf").write_text(GLTF)
    assert_pyramid(wb.load("a.gltf"))
    with open("a.gltf", "rb") as file, pytest.raises(wb.FileFormatError, match=r"'a\.bin'.* has no folder"):
        wb.load(file)
    text = 'mtllib a.mtl\n# metadata {"name": "source_folder", "text": "."}\n' + OBJ
    for name, data in [("obj", text.encode()), ("zip", samples.zipped({"a.obj": text, "a.mtl": ""}))]:
        assert dict(wb.load(io.BytesIO(data), format=name).metadata) == {"mtllib": ("a.mtl",)}


@writable
def test_a_file_object_gets_the_same_bytes_as_a_path(tmp_path, suffix):
    wb.save(MESH, path := tmp_path / f"mesh.{suffix}")
    buffer, stream = io.BytesIO(), SlowStream()
    buffer.write(b"before")
    for file in buffer, stream:
        wb.save(MESH, file, format=suffix)
        assert not file.closed
    assert buffer.getvalue() == b"before" + path.read_bytes()
    assert stream.buffer.getvalue() == path.read_bytes()
    with open(other := tmp_path / f"other.{suffix}", "wb") as file:
        wb.save(MESH, file)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive, archive.open(f"a.{suffix}", "w") as member:
        wb.save(MESH, member, format=suffix)
    for saved in other, tmp_path / "a.zip":
        assert_pyramid(wb.load(saved))


def test_obj_is_saved_in_text_mode():
    mesh = wb.Mesh(VERTS, FACES, metadata={"comment": ("Höhe",)})
    with io.StringIO() as string, tempfile.SpooledTemporaryFile(mode="w+", encoding="cp1252") as temporary:
        for file in string, temporary:
            wb.save(mesh, file, format="obj")
            file.seek(0)
            assert file.read() == "# Höhe\n" + rows(np.array(VERTS), "v {} {} {}") + OBJ[OBJ.index("f") :]


@pytest.mark.parametrize(
    ("mesh", "format", "error", "message"),
    [
        (MESH, None, ValueError, "must end in one of .*format="),
        (MESH, "off", ValueError, "format='off' must be one of"),
        (MESH, "ply.gz", ValueError, "must be one of"),
        (wb.Mesh(VERTS), "stl", ValueError, "point cloud"),
        (wb.Mesh(VERTS, [[0, 1, 9]]), "glb", wb.GeometryError, "out of range"),
        (wb.Mesh(VERTS, FACES[:1]), "stl", UserWarning, "no face uses"),
    ],
)
def test_a_refusal_writes_nothing(mesh, format, error, message):
    file = io.BytesIO()
    with warnings.catch_warnings(action="error"), pytest.raises(error, match=message):
        wb.save(mesh, file, format=format)
    assert file.getvalue() == b""


@pytest.mark.parametrize("suffix", ["ply", "stl", "glb"])
def test_binary_formats_are_not_saved_in_text_mode(suffix):
    with pytest.raises(ValueError, match='open the file with "wb"'):
        wb.save(MESH, file := io.StringIO(), format=suffix)
    assert file.getvalue() == ""


def test_linked_files_are_named_but_not_copied(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.mtl").write_text("newmtl wood\n")
    (tmp_path / "old/a.obj").write_text("mtllib a.mtl\n" + OBJ)
    monkeypatch.chdir(tmp_path)
    with open("new.obj", "wb") as file, pytest.warns(UserWarning, match=r"new\.obj: it refers to 'a\.mtl'"):
        wb.save(wb.load("old/a.obj"), file)
    assert sorted(os.listdir()) == ["new.obj", "old"]
    text = (tmp_path / "new.obj").read_text()
    assert text.startswith("mtllib a.mtl\n")
    assert "source_folder" not in text
