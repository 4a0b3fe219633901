"""Encodings, in every format that holds text."""

from pathlib import Path

import pytest

import workbench as wb
from tests.io.samples import ASCII_STL, VERTS, rows
from workbench.compat.io import load_obj, save_obj
from workbench.io.formats import via_trimesh
from workbench.lab import notebook_for

PLY = "ply\nformat ascii 1.0\ncomment {note}\nelement vertex 5\n" + "".join(
    f"property float {name}\n" for name in ["x", "y", "z", "{name}"]
)
NAMED = {
    "csv": "{note}\n# {note}\nx,y,z,{name},{note}\n" + rows(VERTS, "{},{},{},7,{{note}}"),
    "ply": PLY + "end_header\n" + rows(VERTS, "{} {} {} 7"),
    "pcd": "# {note}\nFIELDS x y z {name}\nPOINTS 5\nDATA ascii\n" + rows(VERTS, "{} {} {} 7"),
}
UNNAMED = {
    "obj": "# высота\n" + rows(VERTS, "v {} {} {}"),
    "off": "OFF\n# высота\n5 0 0\n" + rows(VERTS),
    "xyz": "широта долгота высота\n" + rows(VERTS),
    "stl": "# высота\n" + ASCII_STL,
}


@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "высота"), ("latin-1", "Höhe"), ("sjis", "標高")])
def test_a_name_must_decode_and_nothing_else_has_to(read, suffix, encoding, name):
    data = NAMED[suffix].format(name=name, note=f"{name}2").encode(encoding)
    with pytest.raises(wb.FileFormatError, match=r"the name .* does not decode.*encoding=") as error:
        read(suffix, data)
    assert error.value.line == {"csv": 3, "ply": 8, "pcd": 2}[suffix]
    assert read(suffix, data, encoding=encoding).vertex_data[name].tolist() == [7] * 5
    cloud = read(suffix, NAMED[suffix].format(name="h", note=name).encode(encoding))
    assert (cloud.verts.tolist(), list(cloud.vertex_data)) == (VERTS, ["h"])


@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_comes_before_the_argument(read, suffix, encoding):
    data = NAMED[suffix].format(name="высота\ufffd", note="note").encode(encoding)
    for given in None, "cp1251":
        assert list(read(suffix, data, encoding=given).vertex_data) == ["высота\ufffd"]


@pytest.mark.parametrize("suffix", UNNAMED)
@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32"])
def test_wide_text_that_no_mark_identifies_needs_the_argument(read, suffix, encoding):
    text = "# made by hand\n" + UNNAMED[suffix]
    expected = read(suffix, text).verts.tolist()
    assert read(suffix, text.encode("cp1251")).verts.tolist() == expected
    assert read(suffix, text.encode(encoding), encoding=encoding).verts.tolist() == expected
    with pytest.raises(wb.FileFormatError, match="encoding="):
        read(suffix, text.encode(encoding))


def test_binary_data_is_not_decoded_with_its_header(read, ply):
    data = ply(vertex=("float x, float y, float z, uchar h", [[*point, 200] for point in VERTS]))
    cloud = read("ply", data.replace(b"uchar h", "uchar высота".encode("cp1251")), encoding="cp1251")
    assert (cloud.verts.tolist(), cloud.vertex_data["высота"].tolist()) == (VERTS, [200] * 5)


def test_a_blank_from_a_code_page_needs_the_argument(read, refusal):
    data = "v 1\u00a02 3\nv 1 2 3\u00a0\n".encode("latin-1")
    assert read("obj", data, encoding="latin-1").verts.tolist() == [[1, 2, 3]] * 2
    refusal("obj", data[8:], "not a number.*encoding=", 1)


def test_a_wrong_encoding_is_explained(read):
    for encoding in "klingon", "base64", "":
        with pytest.raises(ValueError, match="must name a text encoding"):
            read("xyz", "1 2 3", encoding=encoding)
    with pytest.raises(TypeError, match="encoding must be a str"):
        read("xyz", "1 2 3", encoding=8)
    with pytest.raises(wb.FileFormatError, match="text is damaged"):
        read("xyz", "1 2 3\n".encode("utf-16")[:-1])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32-le", "cp1251", "cp037", "utf-7"]
)
def test_xml_entities_are_refused_in_every_encoding(refusal, monkeypatch, encoding):
    monkeypatch.setitem(via_trimesh.REQUIRED_PACKAGES, ".xaml", {})
    document = f'<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'
    data = document.encode(encoding)
    if encoding == "utf-7":
        data = data.replace(b"<!E", b"+ADwAIQBF-")
        assert data.decode(encoding) == document
    refusal("xaml", data, "entities")


@pytest.mark.parametrize("name", ["~a.obj", "~$scan 1.obj", "~nobody-here/a.obj", "~/a.obj"])
def test_only_a_real_home_folder_is_expanded(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    place = tmp_path / name.replace("~/", "home/")
    place.parent.mkdir(exist_ok=True)
    mesh = wb.Mesh(VERTS[:3], [[0, 1, 2]])
    wb.save(mesh, name)
    assert place.is_file()
    save_obj(name, mesh.verts, mesh.faces)
    assert wb.load(name).verts.tolist() == load_obj(name)[0].tolist() == VERTS[:3]
    assert wb.audit(name, progress=False)[0].num_verts == 3
    assert repr(name.replace("~/", "home/")) in notebook_for(Path(name), tmp_path).read_text()
    wb.show(mesh).save_html(name.replace(".obj", ".html"))
    assert place.with_suffix(".html").is_file()
