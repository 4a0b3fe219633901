import numpy as np
import pytest
import torch

from tests.io.samples import VERTS, rows

SPACES, COMMAS = rows(VERTS), rows(VERTS, "{},{},{}")
FLOATS = np.array(VERTS)
NUMBERED = [[index, *point] for index, point in enumerate(FLOATS)]

SPELLINGS = {
    "savetxt": "# x,y,z\n" + rows(VERTS, "{:.18e} {:.18e} {:.18e}") + "# end\n",
    "MATLAB -ascii": rows(VERTS, "   {:.7e}   {:.7e}   {:.7e}\r"),
    "MATLAB writetable": "Var1,Var2,Var3\n" + COMMAS,
    "MATLAB comment": "% points\n" + SPACES,
    "CloudCompare": "//X,Y,Z\n5\n" + COMMAS,
    "ParaView": '"Points:0","Points:1","Points:2"\n' + COMMAS,
    "pandas": ",0,1,2\n" + rows(NUMBERED, "{},{},{},{}"),
    "pandas without index": "0,1,2\n" + rows(FLOATS, "{},{},{}"),
    "pandas twice": ",Unnamed: 0,x,y,z\n" + rows(NUMBERED, "{0},{0},{1},{2},{3}"),
    "R write.csv": '"","V1","V2","V3"\n' + rows(NUMBERED, '"{}",{},{},{}'),
    "R write.table": '"x" "y" "z"\n' + rows(NUMBERED, '"{}" {} {} {}'),
    "Excel": "\ufeffScan 2 of 3,,\n,,\nX (m),Y (m),Z (m)\n" + COMMAS.replace("\n", "\n,,\n", 1) + ",,\n",
    "Excel in German": "sep=;\nx;y;z\nm;m;m\n" + rows(VERTS, "{};{};{};").replace(".", ","),
    "Excel Unicode text": ("x\ty\tz\n" + rows(VERTS, "{}\t{}\t{}")).encode("utf-16"),
    "Excel from column B": rows(VERTS, ",{},{},{}"),
    "quoted decimal commas": rows(VERTS, '"{}","{}","{}"').replace(".", ","),
    "blanks around commas": rows(VERTS, "{} ,{} ,\t{}"),
    "tabs that align": rows(VERTS, "{}\t\t{}\t{}").replace("\t\t", "\t", 1),
    "bars": rows(VERTS, "{} | {} | {}"),
    "titles": "3D scan of x and y\n2024-01-02 12:00\nVersion 1.5\n\n" + SPACES.replace(".", ","),
    "comments": "# 1 2 3\n" + SPACES.replace("\n", " # note\n// more\n", 2),
    "other order": "name,Z,X,Y\n" + rows(VERTS, '"a, ""b""",{2},{0},{1}'),
    "survey": "Point,Northing,Easting,Elevation,Code\n" + rows(VERTS, 'P1,{1},{0},{2},5" pipe'),
    "prefixed names": "time,pos.x,pos.y,pos.z\n" + rows(VERTS, "2024-01-02 12:00,{},{},{}"),
    "molecule": "5\nA pyramid\n" + rows(VERTS, "C {} {} {}"),
    "two scans": "2\n" + rows(VERTS[:2]) + "3\n" + rows(VERTS[2:]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_read_like_the_clean_file(read, spelling):
    cloud = read("csv", SPELLINGS[spelling])
    assert (cloud.verts.tolist(), cloud.faces, cloud.vertex_data) == (VERTS, None, {})


@pytest.mark.parametrize("missing", ["", "NA", "nan", "#N/A", "#DIV/0!", "-1.#IND", '""'])
@pytest.mark.parametrize("row", [0, 4])
def test_a_missing_value_is_nan_and_its_point_keeps_its_place(read, missing, row):
    cells, expected = [list(point) for point in VERTS], FLOATS.copy()
    cells[row][0], expected[row, 0] = missing, np.nan
    np.testing.assert_array_equal(read("csv", rows(cells, "{},{},{}")).verts, expected)


def test_a_column_that_is_all_missing_does_not_shift_the_others(read):
    np.testing.assert_array_equal(
        read("csv", rows(VERTS, "{},,{},7.5")).verts, FLOATS[:, [0, 0, 1]] * [1, np.nan, 1]
    )
    assert read("csv", ",x,y,z\n0,,,\n1,1.0,2.0,3.0\n").verts.isnan().all(1).tolist() == [True, False]


def test_a_first_point_at_0_1_2_is_kept_where_pandas_cannot_have_written_it(read):
    for text in [
        "0 1 2\n3 4 5\n",
        ",0,1,2\n,3,4,5\n",
        "x,y,z\n0,1,2\n0.5,1.5,2.5\n",
        "0,1,2\n0.5,1,2\n1,1,2\n",
    ]:
        assert read("txt", text).verts[0].tolist() == [0, 1, 2]


def test_named_columns_become_vertex_data(read):
    header = "x,y,z,R,G,B,Nx,Ny,Nz,Scalar field,label,stamp,gps,ok,note\n"
    cloud = read(
        "csv", header + rows(NUMBERED, "{1},{2},{3},255,51,0,0,0,1,0.5,{0},170000000012345678{0},4e8,True,n")
    )
    expected = {
        "colors": torch.tensor([[1, 0.2, 0]] * 5),
        "normals": torch.tensor([[0.0, 0, 1]] * 5),
        "Scalar field": torch.full((5,), 0.5),
        "label": torch.arange(5),
        "stamp": torch.arange(5) + 1700000000123456780,
        "gps": torch.full((5,), 4e8),
        "ok": torch.full((5,), True),
    }
    torch.testing.assert_close(cloud.vertex_data, expected, rtol=0, atol=1e-7)
    times = read("csv", "x,y,z,t\n0,0,0,400000000.25\n0,0,0,400000000.5\n").vertex_data["t"]
    assert times.tolist() == [400000000.25, 400000000.5]


COLOR, NORMAL = {"colors": [1, 0.2, 0]}, {"normals": [0, 0.6, -0.8]}


@pytest.mark.parametrize(
    ("suffix", "values", "expected"),
    [
        ("xyz", "0.5", {"intensity": 0.5}),
        ("xyz", "255 51 0", COLOR),
        ("xyz", "1 0.2 0", COLOR),
        ("xyz", "0 0.6 -0.8", NORMAL),
        ("xyz", "255 51 0 0 0.6 -0.8", COLOR | NORMAL),
        ("xyz", "0 0.6 -0.8 255 51 0", COLOR | NORMAL),
        ("txt", "0 0.6 -0.8 12", NORMAL | {"column_6": 12}),
        ("txt", "-900 255 51 0", COLOR | {"intensity": -900}),
        ("txt", "9 255 51 0", {"column_3": 9, "column_4": 255, "column_5": 51, "column_6": 0}),
        ("pts", "9 255 51 0", COLOR | {"intensity": 9}),
        ("xyzrgb", "1 0 0", {"colors": [1.0, 0, 0]}),
        ("xyzn", "3 4 0", {"normals": [3.0, 4, 0]}),
    ],
)
def test_unnamed_columns_get_a_meaning_only_from_clear_signs(read, suffix, values, expected):
    cloud = read(suffix, rows(VERTS, "{} {} {} " + values))
    assert cloud.verts.tolist() == VERTS
    torch.testing.assert_close(
        cloud.vertex_data, {name: torch.tensor([row] * 5) for name, row in expected.items()}
    )


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (rows(NUMBERED, "{} {} {} {}"), None, "may number the points; add a header"),
        (rows(FLOATS.T, "{} {} {} {} {}"), None, "may be 3 points"),
        (" ".join(map(str, FLOATS.ravel())), 1, "one to a row"),
        ("0,1,2\n3,4,5\n", 1, "a point or the numbers of the columns"),
        ("0 1 2\n" + rows(FLOATS), 1, "a point or the numbers of the columns"),
        ("x,y,z\n1.0,2.0,3.0\n,,\n", 3, "blank or a NaN point"),
        ("x,y,z\n,,\n1.0,2.0,3.0\n", 2, "blank or a NaN point"),
        ("1,234 2,345 3,456\n", 1, "decimals or thousands"),
        ("1 234,5\t2 345,5\t3\n", 1, "without thousands separators"),
        (rows(VERTS, "{:.2f},{:.2f},{:.2f}").replace(".", ","), 1, "commas seem to mark decimals"),
        ("id,x,y\n" + COMMAS, 1, "cannot tell the positions"),
        ("step,loss,rate,norm\n" + rows(VERTS, "{},{},{},1"), 1, "cannot tell the positions"),
        ("ax,ay,az,bx,by,bz\n" + rows(VERTS, "{0},{1},{2},{0},{1},{2}"), 1, "several sets"),
        (" x y z empty\n" + rows(NUMBERED, "{} {} {} {} "), 1, "names 5 columns"),
        ("x y z i\n" + SPACES, 1, "names 4 columns, but the rows have 3"),
        ("0.5 0.25\n" + SPACES, 1, "not a row of three numbers"),
        ("x y z\n0.5 O.25 0\n" + SPACES, 2, "not a row of three numbers"),
        ("A,1,,\nB,4,5,6\n", 1, "not a row of three numbers"),
        ("l,2,3\n4,5,6\n", 1, "not a row of three numbers"),
        ("0,1,2,name\n" + rows(FLOATS, "{},{},{},a"), 1, "a point or the numbers of the columns"),
        (SPACES + "1 2\n", 6, "2 values"),
        (COMMAS + "\n1,2,x\n", 7, "'x' is not a number"),
        ("1 2\n3 4\n", 1, "no row of three"),
        ("Read me first.\n", None, "no row of three"),
        ("2000000000\n" + SPACES, 1, "2,000,000,000 points.*5 rows follow"),
        ("5\n" + SPACES + "4\n" + SPACES, 7, "declares 4 points, but 5 follow"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_or_ambiguous_file_names_the_line_and_the_cause(refusal, text, line, cause):
    refusal("txt", text, cause, line)


def test_a_log_with_three_columns_is_not_taken_for_points(refusal):
    refusal("csv", "epoch,loss,accuracy\n1,0.5,0.1\n2,0.4,0.3\n", "cannot tell the positions", 1)
    refusal("txt", "\nstep 1 loss 0.5 lr 0.1\nstep 2 loss 0.4 lr 0.1\n", "no three columns of numbers", 2)


TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|"])
@pytest.mark.parametrize(
    "labels",
    [
        ["A", "#2", "C"],
        ["#1", "B", "%3"],
        ["#ff0000", "#00ff00", "#0000ff"],
        ["1", "//b", "C"],
        ['"peg # 1"', '"peg # 2"', '"peg # 3"'],
        ['"a\nb"', "B", '"c\n\n# d\n""e"", 9,9,9\n"'],
    ],
    ids=lambda labels: labels[0],
)
def test_what_is_in_a_label_never_ends_its_row(read, separator, labels):
    lines = [["name", *"xyz"], *([label, *map(str, p)] for label, p in zip(labels, TRIANGLE, strict=True))]
    text = "".join(separator.join(line) + "\n" for line in lines)
    assert read("csv", text).verts.tolist() == TRIANGLE
    comments = '# "a\n#remark,,,\n# D,5,5,5\n# b"\n'
    assert read("csv", comments + text + comments).verts.tolist() == TRIANGLE


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n0,0,0\n#5,5,5\n1,0,0\n0,1,0\n",
        "id,x,y,z\n1,0,0,0\n#2,5,5,5\n3,1,0,0 # a,b\n4,0,1,0\n",
        "Pt # 1,0,0,0\nB,1,0,0 # note\nPt # 3,0,1,0\n",
        "x,y,z,note,n\n0,0,0,a,1\n1,0,0,peg # 4,2\n0,1,0,c,3\n",
        '"x","y","z","long\r\nname"\r\n0,0,0,"a\r\n5,5,5,b"\r\n1,0,0,\r\n0,1,0,""\r\n',
        'x,y,z,code\n0,0,0,"\n1,0,0,"\n0,1,0,"\n',
        'x,y,z,code\n0,0,0,5" pipe\n1,0,0,"a\n0,1,0,6" pipe\n',
    ],
)
def test_comments_and_quotes_take_no_row_that_is_not_theirs(read, text):
    assert read("csv", text).verts.tolist() == TRIANGLE


def test_lines_are_counted_through_quoted_line_breaks(refusal):
    refusal("csv", 'x,y,z,"a\nb"\n0,0,0,"c\n\nd"\n1,0,oops,e\n', "'oops' is not a number", 6)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_a_row_of_empty_cells_means_the_same_with_every_separator(read, refusal, separator):
    for text, line in [
        ("x,y,z\n0.5,0.5,0.5\n,,\n1.5,1.5,1.5\n", 3),
        ('x,y,z\n"","",""\n1.5,1.5,1.5\n', 2),
    ]:
        refusal("csv", text.replace(",", separator), "blank or a NaN point", line)
    assert read("csv", "x,y,z\n0,0,0\n,,\n1,0,0\n0,1,0\n".replace(",", separator)).verts.tolist() == TRIANGLE


@pytest.mark.parametrize(("row", "missing"), [("A,,,", 3), ("A,1,,", 2), ("A,NA,,2", 2)])
def test_a_first_point_with_missing_coordinates_keeps_its_place(read, row, missing):
    cloud = read("csv", f"name,x,y,z\n,m,m,m\n{row}\nB,1,2,3\n")
    assert cloud.verts.isnan().sum(1).tolist() == [missing, 0]


def test_rows_with_differing_tags_are_refused(read, refusal):
    text = "d 1 1 1\ns 1 1 1\np 0.5 0.4 0.3\n"
    refusal("pts", text, "differing tags, 'd' and 's'.*columns=", 2)
    refusal("txt", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "differing tags, 'v' and 'f'", 4)
    assert len(read("pts", text, columns="_ x y z ...").verts) == 3
    assert read("pts", rows(VERTS, "p {} {} {}")).verts.tolist() == VERTS
    assert read("xyz", "3\nwater\nO 0 0 0\nH 1 0 0\nH 0 1 0\n").verts.tolist() == TRIANGLE


def test_a_spreadsheets_blank_rows_are_skipped_where_they_cannot_be_points(read):
    for text in [
        "name;x;y;z\n" + rows(FLOATS, "P;{};{};{}") + ";;;\n",
        "x,y,z,count\n" + rows(FLOATS, "{},{},{},7") + ",,,\n",
        "Report,,\n,,\n" + rows(FLOATS, "{},{},{}"),
    ]:
        assert read("csv", text).verts.tolist() == VERTS


def test_a_row_of_totals_is_not_a_point(refusal):
    refusal("csv", "name,x,y,z\n" + rows(VERTS, "P,{},{},{}") + "Total,5,3.75,1.5\n", "sum up the others", 7)
