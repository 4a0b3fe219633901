import numpy as np
import pytest
import torch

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
