"""Brain surfaces, on files that nibabel wrote."""

import base64
import gzip
import io
import re
import struct
import zlib

import nibabel
import pytest

import workbench as wb
from tests.io.library_samples import freesurfer, gifti, written
from tests.io.samples import FACES, VERTS, zipped
from workbench.io import is_readable, optional

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("encoding", ["ASCII", "B64BIN", "B64GZ"])
@pytest.mark.parametrize("ordering", ["C", "F"])
def test_gifti_gives_the_surface_and_its_data(read, encoding, ordering):
    data = gifti(encoding, ordering=ordering)
    mesh, theirs = read("surf.gii", data), nibabel.GiftiImage.from_bytes(data)
    assert [mesh.verts.tolist(), mesh.faces.tolist()] == [each.data.tolist() for each in theirs.darrays[:2]]
    assert ordering == "F" or (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS, FACES)
    vertex_data = {name: values.tolist() for name, values in mesh.vertex_data.items()}
    assert vertex_data == {"thickness": [1, 2, 3, 4, 5], "label": [0, 0, 7, 7, 7]}
    assert mesh.metadata == {
        "comment": ("AnatomicalStructurePrimary: CortexLeft",),
        "label_table": ("7: precentral",),
    }


def test_gifti_may_spell_its_encoding_as_the_c_library_does(read):
    data = gifti("B64BIN").replace(b"Base64Binary", b"GIFTI_ENCODING_B64BIN")
    assert read("gii", data).verts.tolist() == VERTS


def test_broken_gifti_is_refused_within_the_limits(refusal):
    data = gifti()
    refusal("gii", gifti(has_surface=False), "no vertex positions")
    refusal("gii", data[:-30], "truncated")
    refusal("gii", "<html/>", "not GIFTI")
    refusal("gii", data.replace(b'Dim0="5"', b'Dim0="2000000000"'), "reshape")
    refusal("gii", data.replace(b'Dimensionality="2"', b'Dimensionality="2000000000"'), "6 dimensions")
    refusal("gii", data.replace(b'NumberOfDataArrays="4"', b'NumberOfDataArrays="5"'), "data arrays")
    refusal("gii", data.replace(b"GZipBase64Binary", b"ExternalFileBinary"), "in another file")
    refusal("gii", data.replace(b"<GIFTI", b'<!DOCTYPE a [<!ENTITY b "c">]><GIFTI'), "entities")
    bomb = b"<Data>" + base64.b64encode(zlib.compress(bytes(2 * 10**7)))
    refusal("gii", re.sub(rb"<Data>[^<]*", bomb, data), "limit of 1,000,000", max_unpacked_bytes=10**6)


@pytest.mark.parametrize(
    "name",
    [
        "lh.pial",
        "rh.white",
        "lh.inflated",
        "rh.sphere.reg",
        "lh.pial.T1",
        "s01_lh.orig.nofix",
        "head.surf",
        "lh.smoothwm.gz",
    ],
)
def test_freesurfer_surfaces_are_known_by_their_names(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(freesurfer()) if name.endswith(".gz") else freesurfer())
    mesh = wb.load(tmp_path / name)
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS, FACES)
    assert list(map(float, mesh.metadata["cras"])) == [5.25, -18, 0.5]


def test_other_names_need_a_format_and_keep_their_own(read):
    assert not any(
        map(is_readable, ["lh.thickness", "lh.aparc.annot", "lh.white.K", "a.obj.orig", "lh.pial.mgh"])
    )
    for name in "surf", "lh.sphere":
        assert wb.load(io.BytesIO(freesurfer()), format=name).faces.tolist() == FACES
    assert read("zip", zipped({"surf/lh.sphere": freesurfer()})).faces.tolist() == FACES
    assert read("lh.pial.gii", gifti()).faces.tolist() == FACES


def test_freesurfers_quadrilaterals_are_split(read):
    numbers = [b"".join(value.to_bytes(3) for value in values) for values in ([4, 1], [0, 1, 2, 3])]
    verts = struct.pack(">12f", *(value for row in VERTS[:4] for value in row))
    mesh = read("surf", b"\xff\xff\xfd" + numbers[0] + verts + numbers[1])
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS[:4], [[0, 1, 3], [2, 3, 1]])


def test_broken_freesurfer_files_are_refused(refusal):
    data = freesurfer()
    refusal("pial", data[:100], "5 vertices and 6 faces, but the file is too short")
    refusal("pial", data.replace(struct.pack(">2i", 5, 6), struct.pack(">2i", 2**30, -1)), "too short")
    refusal("pial", "#!ascii version of lh.pial\n", "does not start with the header")
    curvature = written(lambda path: nibabel.freesurfer.write_morph_data(path, [0.5] * 5))
    refusal("area.pial", curvature, "a value for each vertex")


def test_the_missing_library_is_named(refusal, monkeypatch):
    monkeypatch.setattr(optional, "find_spec", lambda module: None)
    refusal("gii", gifti(), "`pip install nibabel`")
    refusal("white", freesurfer(), "`pip install nibabel`")
