"""`columns=`, and the tables and arrays that need it."""

import numpy as np
import pytest
import torch

import workbench as wb
from tests.io.samples import npy, npz, pt, rows

IDS, POINTS = [826, 17, 403], [[0.125, 0.25, 0.375], [0.5, 0.625, 0.75], [0.875, 1.25, 2.5]]
TABLE = [[number, *point] for number, point in zip(IDS, POINTS, strict=True)]
COMMAS = rows(TABLE, "{},{},{},{}")
FILES = {
    "csv": COMMAS,
    "tsv": rows(TABLE, "{}\t{}\t{}\t{}\t"),
    "txt": "Site 4\nNr A B C\n" + rows(TABLE, "{} {} {} {}"),
    "npy": npy(np.array(TABLE)),
    "npz": npz(points=np.array(TABLE)),
    "pt": pt(torch.tensor(TABLE)),
}


@pytest.mark.parametrize(
    "text",
    [
        "826,0.1,0.2,0.3\n17,0.4,0.5,0.6\n403,0.7,0.8,0.9\n",
        "826 0.1 0.2 0.3\n",
        "7;0,1;0,2;0\n7;0,4;0,5;0\n",
        "Var1,Var2,Var3,Var4\n" + COMMAS,
        rows(TABLE * 2, "{},{},{},0.5,0.25,0.75"),
        rows(TABLE * 2, "{},{},{},{},255,0,0"),
        rows(TABLE * 2, "1,{},{},{},{}"),
        rows(TABLE, "A,{},{},{},{}"),
    ],
)
def test_a_first_column_that_may_be_an_id_is_refused(refusal, text):
    refusal("csv", text, 'may be x or may number the points.*columns="id x y z')


def test_whole_coordinates_are_not_taken_for_ids(read, refusal):
    assert read("csv", "8,1,0.5,7\n2,3,0.25,7\n").verts.tolist() == [[8, 1, 0.5], [2, 3, 0.25]]
    assert read("xyz", "8 1.5 0.5 255 9 0\n").verts.tolist() == [[8, 1.5, 0.5]]
    refusal("npy", npy(np.array(TABLE * 2)), "may be x or may number the points.*columns=")


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize(
    ("columns", "keeps_ids"),
    [
        (["id", "x", "y", "z"], True),
        (np.array(["id", "X", "Y", "Z"]), True),
        ("id x y z", True),
        ("id, easting, northing, elevation", True),
        (("id", "x", "y", "z", ...), True),
        ({"x": 1, "y": 2, "z": -1, "id": 0}, True),
        ({0: "id", 1: "x", 2: "y", 3: "z"}, True),
        ([None, "x", "y", "z"], False),
        ("_xyz", False),
        (",x,y,z", False),
    ],
    ids=str,
)
def test_columns_are_named_in_any_usual_form(read, suffix, columns, keeps_ids):
    content = FILES[suffix]
    if suffix == "tsv" and isinstance(columns, dict):
        content = content.replace("\t", "\t\t")
    cloud = read(suffix, content, columns=columns)
    assert cloud.verts.tolist() == POINTS
    assert {name: x.tolist() for name, x in cloud.vertex_data.items()} == ({"id": IDS} if keeps_ids else {})


@pytest.mark.parametrize("columns", [["E", "N", "H"], [1, 2, 3], {"z": "H", "x": "E", "y": "N"}], ids=str)
def test_the_positions_are_chosen_from_a_header(read, columns):
    records = np.rec.fromrecords(TABLE, names="Nr,E,N,H")
    for suffix, content in [("csv", "Nr,E,N,H\n" + COMMAS), ("npy", npy(records))]:
        cloud = read(suffix, content, columns=columns)
        assert (cloud.verts.tolist(), cloud.vertex_data["Nr"].tolist()) == (POINTS, IDS)


def test_columns_replace_a_header_or_select_from_it(read):
    text = "id,x,y,z\n" + COMMAS
    assert read("csv", text, columns="id y x z").verts.tolist() == [[y, x, z] for x, y, z in POINTS]
    cloud = read("csv", text, columns=["x", "y", "z"])
    assert (cloud.verts.tolist(), cloud.vertex_data) == (POINTS, {})
    assert read("csv", "x,a,b,c\n" + COMMAS, columns=[1, 2, 3]).vertex_data["x_0"].tolist() == IDS


def test_named_columns_are_grouped_and_the_rest_keep_their_place(read):
    cloud = read("txt", rows(TABLE, "tag {} {} {} {} 255 51 0 7"), columns="name id x y z r g b ...")
    expected = {"id": IDS, "column_8": [7] * 3, "colors": [[1, 0.2, 0]] * 3}
    torch.testing.assert_close(cloud.vertex_data, {name: torch.tensor(x) for name, x in expected.items()})
    wide = np.arange(2 * 3 * 20).reshape(2, 3, 20) / 4
    batch = read("npy", npy(wide), columns=["t", "z", "y", "x", ...])
    assert batch.verts.tolist() == wide[..., [3, 2, 1]].tolist()
    assert batch.vertex_data["column_19"].tolist() == wide[..., 19].tolist()


@pytest.mark.parametrize("suffix", ["csv", "npy"])
@pytest.mark.parametrize(
    ("columns", "error", "cause"),
    [
        ("x y z", wb.FileFormatError, "names 3 columns, but the file has 4.*None for one to skip"),
        ("a b x y z", wb.FileFormatError, "names 5 columns, but the file has 4"),
        ("id x y w", wb.FileFormatError, "must say which columns are x, y and z"),
        ([1, 2, 4], wb.FileFormatError, "column 4, but they run from 0 to 3"),
        ([1, 1, 2], wb.FileFormatError, "column 1 for both 'x' and 'y'"),
        ({"x": "E", "y": 2, "z": 3}, wb.FileFormatError, "'E', but no header has that name"),
        ("x x y z", ValueError, "'x' more than once"),
        ([], ValueError, "must name x, y and z"),
        ([0, 1, 2, 3], ValueError, "three indices"),
        ({"x", "y", "z"}, TypeError, "a list of names"),
        (3, TypeError, "a list of names"),
        (["x", "y", "z", 1.5], TypeError, "not 1.5"),
        ([..., "x", "y", "z"], TypeError, "only at its end"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_wrong_columns_are_explained(read, suffix, columns, error, cause):
    with pytest.raises(error, match=cause):
        read(suffix, FILES[suffix], columns=columns)


def test_columns_are_refused_where_there_are_none(read):
    with pytest.raises(ValueError, match=r"A \.obj file says itself"):
        read("obj", "v 0 0 0\n", columns="x y z")
    with pytest.raises(wb.FileFormatError, match="holds a Mesh, which has no columns"):
        read("pt", pt(wb.Mesh(POINTS)), columns="x y z")


def test_a_damaged_first_point_is_not_taken_for_a_header(refusal):
    refusal("csv", "826,O.1,0.2,0.3\n" + COMMAS, "'O.1' is not a number", 1, columns="id x y z")
    refusal("csv", "0.5,0.25\n" + rows(POINTS, "{},{},{}"), "not a row of three", 1, columns="x y z")
