import struct
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.io.samples import ASCII_STL, CORNERS, FACETS, VERTS, binary_stl

SPELLINGS = {
    "ascii": ASCII_STL,
    "upper case": ASCII_STL.upper(),
    "utf-16": ASCII_STL.encode("utf-16"),
    "old Mac": ASCII_STL.replace("\n", "\r"),
    "decimal commas": ASCII_STL.replace(".", ","),
    "no solid": FACETS,
    "two words": ASCII_STL.replace("end", "end ").replace("outer loop", "outerloop"),
    "title and colour": "Exported today\n" + ASCII_STL.replace("pyramid\n", "vertex\ncolor 1 0 0\n", 1),
    "several solids": ASCII_STL.replace("endfacet\n", "endfacet\nendsolid\nsolid next\n", 2),
    "keywords in the name": ASCII_STL.replace("pyramid", "part with one vertex moved to a facet normal"),
    "binary": binary_stl(),
    "binary named solid": binary_stl(b"solid facet normal\nouter loop\n".ljust(80)),
    "binary with padding": binary_stl(b"solid".ljust(80)) + b"\r\n",
    "binary with a UTF-16 name": binary_stl("Pyramid".encode("utf-16")),
    "binary that starts like gzip": binary_stl(b"\x1f\x8b\x08"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_facets_are_read_in_order_and_welded_by_default(read, spelling):
    loose, mesh = read("stl", SPELLINGS[spelling], weld=False), read("stl", SPELLINGS[spelling])
    assert loose.verts.tolist() == CORNERS.reshape(-1, 3).tolist()
    assert mesh.verts.tolist() == [VERTS[index] for index in (0, 1, 4, 2, 3)]
    assert mesh.verts[mesh.faces].tolist() == loose.verts[loose.faces].tolist() == CORNERS.tolist()


def test_welding_has_no_tolerance(read):
    text = ASCII_STL.replace("0.5 0.25", f"{np.nextafter(0.5, 1)} 0.25", 1)
    assert len(read("stl", text, dtype=torch.float64).verts) == 6


def test_a_loop_of_four_vertices_is_two_triangles(read):
    text = "facet\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 1 1 0\nvertex 0 1 0\nendloop\nendfacet"
    assert read("stl", text).faces.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_a_solid_without_facets_is_empty(read):
    assert read("stl", "solid\nendsolid").verts.shape == read("stl", bytes(84)).verts.shape == (0, 3)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (ASCII_STL.replace("  vertex 0.5 0.25 0.0\n", "", 1), 6, "2 vertices"),
        (ASCII_STL.replace("0.25 0.0", "0.25", 1), 4, "2 coordinates"),
        (ASCII_STL.replace("0.75", "0.7x", 1), 6, "'0.7x' is not a number"),
        (ASCII_STL.replace("vertex", "vertx", 1), 4, "expected 'vertex', not 'vertx'"),
        (ASCII_STL.replace(" endloop\n", "", 1), 7, "'endloop', not 'endfacet'"),
        (ASCII_STL.replace("\n", " ") + "\nendsolid", 1, "line of its own"),
        (ASCII_STL[:70], 5, "truncated"),
        ("v 0 0 0\n", None, "not an STL"),
        (binary_stl(b"solid")[:-1], None, "6 facets.*after 5.*truncated"),
        (binary_stl(count=2**32 - 1), None, "4,294,967,295 facets"),
        (binary_stl(count=0), None, "300 more bytes"),
        (binary_stl()[:50], None, "truncated"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_names_the_line_and_the_cause(refusal, content, line, cause):
    refusal("stl", content, cause, line)


def test_several_solids_are_objects_and_are_saved_as_solids(read, tmp_path):
    assert read("stl", ASCII_STL).face_data == {}
    text = ASCII_STL.replace("endfacet\n", "endfacet\nendsolid\nsolid Düse #2\n", 1)
    wb.save(read("stl", text), tmp_path / "mesh.stl")
    mesh = wb.load(tmp_path / "mesh.stl")
    assert mesh.verts[mesh.faces].tolist() == CORNERS.tolist()
    assert mesh.face_data["object"].tolist() == [0, 1, 1, 1, 1, 1]
    assert mesh.metadata["object"] == ("pyramid", "Düse #2")
    assert [len(part.faces) for part in trimesh.load(tmp_path / "mesh.stl").geometry.values()] == [1, 5]


def with_attributes(header, attributes):
    data = bytearray(binary_stl(header))
    for facet, attribute in enumerate(attributes):
        struct.pack_into("<H", data, 84 + 50 * facet + 48, attribute)
    return bytes(data)


@pytest.mark.filterwarnings("error:save")
@pytest.mark.parametrize(
    ("header", "attributes", "colors"),
    [
        (b"", [0xFC00, 0x801F, 0], [[1, 0, 0], [0, 0, 1], [np.nan] * 3]),
        (b"COLOR=\0\xff\0\xff", [0x001F, 0x7C00, 0x8000], [[1.0, 0, 0], [0, 0, 1], [0, 1, 0]]),
    ],
    ids=["VisCAM", "Magics"],
)
def test_facet_colors_are_read_and_saved(read, tmp_path, header, attributes, colors):
    mesh = read("stl", with_attributes(header, attributes * 2))
    wb.save(mesh, tmp_path / "mesh.stl")
    for found in mesh, wb.load(tmp_path / "mesh.stl"):
        torch.testing.assert_close(found.face_data["colors"], torch.tensor(colors * 2), equal_nan=True)


@pytest.mark.parametrize(
    ("header", "attributes"),
    [(b"", [0x2020] * 6), (b"", [0xCCCC] * 6), (b"", range(6)), (b"COLOR=\0\0\0", [0xFC00, 0x801F])],
)
def test_other_attributes_are_no_colors_but_protect_the_file_if_they_vary(read, tmp_path, header, attributes):
    mesh = read("stl", with_attributes(header, attributes))
    assert mesh.face_data == {}
    with (
        pytest.raises(FileExistsError, match="facet attributes")
        if len(set(attributes)) > 1
        else nullcontext()
    ):
        wb.save(mesh, tmp_path / "mesh.stl")


def test_rounding_colors_is_announced(tmp_path):
    with pytest.warns(UserWarning, match="five bits"):
        wb.save(
            wb.Mesh(VERTS, [[0, 1, 2], [2, 3, 4]], face_data={"colors": torch.rand(2, 3)}), tmp_path / "a.stl"
        )
