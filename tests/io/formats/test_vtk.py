"""VTK's formats, on files that VTK wrote."""

import gzip

import numpy as np
import pytest
import torch
import trimesh
from vtkmodules import vtkCommonDataModel as model
from vtkmodules.vtkCommonCore import vtkBitArray, vtkStringArray
from vtkmodules.vtkFiltersSources import vtkCellTypeSource

import workbench as wb
from tests.io.library_samples import (
    CUBE,
    VTK_STYLES,
    add_array,
    grid,
    mixed_polydata,
    polydata,
    vtk_bytes,
    with_points,
)
from workbench.io import optional

pytestmark = pytest.mark.filterwarnings("error")
styles = pytest.mark.parametrize("style", VTK_STYLES)
TETRAHEDRON = (model.VTK_TETRA, [0, 1, 3, 4])


def assert_encloses(mesh, volume):
    surface = trimesh.Trimesh(mesh.verts.numpy(), mesh.faces.numpy(), process=False)
    assert surface.is_watertight
    assert surface.volume == pytest.approx(volume)


@styles
def test_polygons_and_strips_come_with_their_point_and_cell_data(read, style):
    mesh = read("vtp" if "xml" in style else "vtk", vtk_bytes(mixed_polydata(), style))
    assert mesh.verts.tolist() == CUBE
    assert mesh.faces.tolist() == [[0, 1, 4], [0, 3, 2], [0, 2, 1], [4, 5, 7], [7, 5, 6]]
    assert {name: values.tolist() for name, values in mesh.face_data.items()} == {"cell": [2, 3, 3, 4, 4]}
    assert {name: values.tolist() for name, values in mesh.vertex_data.items()} == {
        "colors": CUBE,
        "normals": CUBE[::-1],
        "uv": [row[:2] for row in CUBE],
        "wall thickness": [index / 4 for index in range(8)],
        "label": list(range(8)),
    }


@pytest.mark.parametrize("style", ["ascii", "binary", "xml ascii", "xml zlib"])
def test_defects_and_digits_are_kept_and_text_is_skipped(read, style):
    verts = np.array([[5e6 + 0.125, 0, 0], [np.nan, 1, 0], [5e6, np.inf, 1]])
    dataset, bits, texts = polydata(verts, Polys=[[0, 1, 2], [0, 0, 9]]), vtkBitArray(), vtkStringArray()
    for name, array, values in [("mask", bits, [1, 0, 1]), ("name", texts, "abc")]:
        array.SetName(name)
        for value in values:
            array.InsertNextValue(value)
        dataset.GetPointData().AddArray(array)
    mesh = read("vtk", vtk_bytes(dataset, style), dtype=torch.float64)
    np.testing.assert_array_equal(mesh.verts, verts)
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 0, 9]]
    assert {name: values.tolist() for name, values in mesh.vertex_data.items()} == {
        "mask": [True, False, True]
    }


def test_a_file_without_surface_cells_is_a_cloud(read):
    for dataset in polydata(np.float32(CUBE), Lines=[[0, 1]]), grid(CUBE, []), grid(CUBE, [(1, [0])]):
        cloud = read("vtk", vtk_bytes(dataset, "binary"))
        assert (cloud.verts.tolist(), cloud.faces) == (CUBE, None)


def test_every_scalar_field_of_a_legacy_file_is_read(read):
    fields = "".join(f"SCALARS {name} float\nLOOKUP_TABLE default\n{i}\n" for i, name in enumerate("ab"))
    text = "# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 1 float\n1 2 3\n"
    text += f"POINT_DATA 1\n{fields}"
    for data in text.strip(), text.replace("\n", "\r\n"), text.encode("utf-16"), gzip.compress(text.encode()):
        assert read("vtk", data).vertex_data == {"a": 0, "b": 1}


@pytest.mark.parametrize(
    "kind",
    [
        "TETRA",
        "HEXAHEDRON",
        "WEDGE",
        "PYRAMID",
        "QUADRATIC_TETRA",
        "QUADRATIC_HEXAHEDRON",
        "LAGRANGE_HEXAHEDRON",
        "POLYHEDRON",
    ],
)
def test_volume_cells_give_their_outer_surface_in_the_files_numbering(read, kind):
    source = vtkCellTypeSource()
    source.SetCellType(getattr(model, f"VTK_{kind}"))
    source.SetBlocksDimensions(2, 2, 3)
    source.Update()
    dataset = source.GetOutput()
    add_array(dataset.GetCellData(), "cell", np.arange(dataset.GetNumberOfCells()))
    mesh = read("vtu", vtk_bytes(dataset, "xml zlib"))
    assert mesh.verts.tolist() == [list(dataset.GetPoint(i)) for i in range(dataset.GetNumberOfPoints())]
    assert_encloses(mesh, 12)
    for face, cell in zip(mesh.faces.tolist(), mesh.face_data["cell"].tolist(), strict=True):
        points = dataset.GetCell(cell).GetPointIds()
        assert set(face) <= {points.GetId(index) for index in range(points.GetNumberOfIds())}


@styles
def test_boundary_faces_have_their_cells_data_and_labeled_ones_are_not_doubled(read, style):
    # The second tetrahedron is inside out.
    cells = [TETRAHEDRON, (model.VTK_TETRA, [2, 1, 3, 4]), (model.VTK_TRIANGLE, [0, 3, 1]), (3, [0, 7])]
    mesh = read("vtu", vtk_bytes(grid(CUBE, cells), style))
    assert (mesh.verts.tolist(), mesh.face_data["cell"].tolist()) == (CUBE, [0, 0, 1, 1, 1, 2])
    assert_encloses(mesh, 1 / 3)


def test_a_structured_grid_gives_its_boundary(read):
    dataset = with_points(model.vtkStructuredGrid(), np.float32(list(np.ndindex(4, 3, 2)))[:, ::-1].copy())
    dataset.SetDimensions(2, 3, 4)
    assert_encloses(read("vts", vtk_bytes(dataset, "xml zlib")), 6)
    assert_encloses(read("vtk", vtk_bytes(dataset, "ascii")), 6)


@styles
def test_a_truncated_file_is_refused_in_silence(read, style, capfd):
    data = vtk_bytes(mixed_polydata(), style)
    for end in len(data) // 2, len(data) - (50 if "xml" in style else 8):
        with pytest.raises(wb.FileFormatError, match="VTK") as error:
            read("vtk", data[:end])
        assert "dataset.vtk" not in error.value.cause
    assert capfd.readouterr() == ("", "")


def test_broken_files_are_refused_with_their_cause(refusal):
    text = vtk_bytes(grid(CUBE, [TETRAHEDRON]), "ascii 4.2")
    refusal("vtk", "solid cube\n", "not with the header of a VTK file")
    refusal("vtk", text.replace(b"4 0 1 3 4", b"4 0 1 3 400000"), "uses point 400,000 of 8")
    refusal("vtk", text.replace(b"CELL_TYPES 1\n10", b"CELL_TYPES 1\n12"), "does not have 8 points")
    refusal("vtk", text.replace(b"POINTS 8", b"POINTS 2000000000"), "VTK")
    refusal("vtk", vtk_bytes(polydata(np.float32(CUBE), Polys=[[0, 1]]), "ascii"), "has 2 corners")
    refusal("vtp", b'<!DOCTYPE a [<!ENTITY b "c">]>' + vtk_bytes(mixed_polydata(), "xml ascii"), "entities")
    image = model.vtkImageData()
    image.SetDimensions(2, 2, 2)
    refusal("vtk", vtk_bytes(image, "ascii"), "an image or a table")


@pytest.mark.parametrize("count", [10**5, pytest.param(10**7, marks=pytest.mark.slow)])
def test_compressed_arrays_are_held_to_the_limit(read, count):
    dataset = with_points(model.vtkPolyData(), np.zeros((count, 3)))
    add_array(dataset.GetPointData(), "a", np.zeros(count))
    data = vtk_bytes(dataset, "xml zlib")
    with pytest.raises(wb.FileFormatError, match="max_unpacked_bytes"):
        read("vtp", data, max_unpacked_bytes=10**6)
    assert len(read("vtp", data).verts) == count


def test_the_missing_library_is_named(refusal, monkeypatch):
    monkeypatch.setattr(optional, "find_spec", lambda module: None)
    refusal("vtu", "<VTKFile/>", "`pip install vtk`")
