"""Small files that their formats' own libraries wrote. Those of KITTI and COLMAP follow their manuals."""

import datetime
import io
import struct
import tempfile
from pathlib import Path

import laspy
import nibabel
import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData, vtkUnstructuredGrid
from vtkmodules.vtkIOLegacy import vtkDataSetWriter
from vtkmodules.vtkIOXML import vtkXMLDataSetWriter

from tests.io.samples import FACES, VERTS

WKT = 'PROJCS["WGS 84 / UTM zone 33N",AUTHORITY["EPSG","32633"]]'
CUBE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]


def written(write, name="file"):
    """The bytes that `write(path)` puts into a file."""
    with tempfile.TemporaryDirectory() as folder:
        write(str(Path(folder, name)))
        return Path(folder, name).read_bytes()


def survey(point_format=7, count=20, version=None):
    """laspy's points in UTM, with random bits in every field, some extra fields, and some records."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales, header.offsets = np.array([0.001, 0.001, 0.00025]), np.array([500_000, 5_400_000, -12.5])
    header.file_source_id, header.system_identifier = 17, "scanner"
    header.creation_date = datetime.date(2020, 2, 29)
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams("height", "i2", "Above ground", offsets=[1], scales=[0.01], no_data=[-1]),
            laspy.ExtraBytesParams("tree", "u8"),
            laspy.ExtraBytesParams("direction", "3f4"),
        ]
    )
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(WKT))
    header.vlrs.append(laspy.VLR("vendor", 7, "Calibration", b"\0\1\xff"))
    las, random = laspy.LasData(header), np.random.default_rng(point_format)
    dtype = header.point_format.dtype()
    array = np.frombuffer(bytearray(random.bytes(count * dtype.itemsize)), dtype)
    for name in dtype.names:
        if dtype[name].base.kind == "f":
            array[name] = random.normal(size=array[name].shape)
    for name in "XYZ":
        array[name] = random.integers(-(10**6), 10**6, count)
    las.points = laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets)
    if point_format >= 6:
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("vendor", 8, "Trajectory", b"far away")])
    return las


def las_bytes(las, compress=False):
    file = io.BytesIO()
    las.write(file, do_compress=compress, laz_backend=laspy.LazBackend.Lazrs if compress else None)
    return file.getvalue()


def with_points(dataset, verts):
    points = vtkPoints()
    points.SetData(numpy_to_vtk(np.asarray(verts), deep=True))
    dataset.SetPoints(points)
    return dataset


def add_array(data, name, values, role=None):
    array = numpy_to_vtk(np.asarray(values), deep=True)
    array.SetName(name)
    getattr(data, f"Set{role}" if role else "AddArray")(array)


def polydata(verts, **kinds):
    """VTK's polygonal data, with lists of cells for any of Verts, Lines, Polys and Strips."""
    dataset = with_points(vtkPolyData(), verts)
    for kind, cells in kinds.items():
        array = vtkCellArray()
        for cell in cells:
            array.InsertNextCell(len(cell), cell)
        getattr(dataset, f"Set{kind}")(array)
    add_array(dataset.GetCellData(), "cell", np.arange(dataset.GetNumberOfCells(), dtype=np.int32))
    return dataset


def grid(verts, cells):
    """An unstructured grid from pairs of a cell type and the cell's points."""
    dataset = with_points(vtkUnstructuredGrid(), np.float32(verts))
    for cell_type, cell in cells:
        dataset.InsertNextCell(cell_type, len(cell), cell)
    add_array(dataset.GetCellData(), "cell", np.arange(len(cells), dtype=np.int32))
    return dataset


def mixed_polydata():
    """A vertex, a line, a triangle, a quadrilateral and a strip, with data of every role."""
    dataset = polydata(
        np.float32(CUBE), Verts=[[7]], Lines=[[0, 6]], Polys=[[0, 1, 4], [0, 3, 2, 1]], Strips=[[4, 5, 7, 6]]
    )
    points = dataset.GetPointData()
    add_array(points, "paint", np.uint8(CUBE) * 255, "Scalars")
    add_array(points, "n", np.float32(CUBE)[::-1], "Normals")
    add_array(points, "st", np.float32(CUBE)[:, :2], "TCoords")
    add_array(points, "wall thickness", np.arange(8) / 4)
    add_array(points, "label", np.arange(8, dtype=np.uint16))
    return dataset


# For each way of writing, whether it is XML, and the calls that choose it
VTK_STYLES = {
    "ascii": (False, {"SetFileTypeToASCII": ()}),
    "binary": (False, {"SetFileTypeToBinary": ()}),
    "ascii 4.2": (False, {"SetFileVersion": (42,)}),
    "binary 4.2": (False, {"SetFileTypeToBinary": (), "SetFileVersion": (42,)}),
    "xml ascii": (True, {"SetDataModeToAscii": (), "SetCompressorTypeToNone": ()}),
    "xml zlib": (True, {"SetDataModeToBinary": ()}),
    "xml raw": (True, {"SetEncodeAppendedData": (False,), "SetCompressorTypeToNone": ()}),
    "xml lzma": (True, {"SetCompressorTypeToLZMA": (), "SetByteOrderToBigEndian": ()}),
}


def vtk_bytes(dataset, style):
    is_xml, calls = VTK_STYLES[style]

    def write(path):
        writer = vtkXMLDataSetWriter() if is_xml else vtkDataSetWriter()
        for name, arguments in calls.items():
            getattr(writer, name)(*arguments)
        writer.SetInputData(dataset)
        writer.SetFileName(path)
        assert writer.Write()

    return written(write)


def gifti(encoding="B64GZ", has_surface=True, **options):
    def array(values, intent, **more):
        return nibabel.gifti.GiftiDataArray(values, intent, encoding=encoding, **options, **more)

    arrays = [
        array(np.float32(VERTS), "pointset", meta={"AnatomicalStructurePrimary": "CortexLeft"}),
        array(np.int32(FACES), "triangle"),
        array(np.float32([1, 2, 3, 4, 5]), "shape", meta={"Name": "thickness"}),
        array(np.int32([0, 0, 7, 7, 7]), "label"),
    ]
    image, label = (
        nibabel.GiftiImage(darrays=arrays if has_surface else arrays[2:]),
        nibabel.gifti.GiftiLabel(7),
    )
    label.label = "precentral"
    image.labeltable.labels.append(label)
    return image.to_bytes()


def freesurfer():
    volume = {
        "head": [2, 0, 20],
        "valid": "1",
        "filename": "T1.mgz",
        "volume": [256] * 3,
        "voxelsize": [1] * 3,
    }
    volume |= {"xras": [-1, 0, 0], "yras": [0, 0, -1], "zras": [0, 1, 0], "cras": [5.25, -18, 0.5]}
    write_geometry = nibabel.freesurfer.write_geometry
    return written(lambda path: write_geometry(path, np.array(VERTS), np.array(FACES), "by a test", volume))


def lidar_sweep(count=640):
    """Rows of x, y, z, intensity and ring in float32, as 32 lasers on a car would see the ground."""
    random, ring = np.random.default_rng(0), np.arange(count) % 32
    angle, distance = np.linspace(0, 2 * np.pi, count), 3 + ring + random.random(count)
    x, y, z = distance * np.cos(angle), distance * np.sin(angle), random.normal(-1.7, 0.05, count)
    return np.column_stack([x, y, z, random.random(count), ring]).astype("<f4")


# An id, a position, a color, an error, and a track of pairs of an image and a feature in it
COLMAP_POINTS = [
    (63, (1.5, -0.25, 3.125), (255, 0, 51), 0.5, [(16, 6542), (15, 7345)]),
    (7, (-2.0, 0.75, 4.0), (0, 102, 255), 1.25, [(1, 0), (2, 9), (3, 11)]),
    (12, (0.0, 8.5, -1.0), (0, 0, 0), -1.0, []),
]
COLMAP_HEADER = (
    "# 3D point list with one line of data per point:\n"
    "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n"
    "# Number of points: 3, mean track length: 1.6667\n"
)
COLMAP_ROWS = "".join(
    " ".join(map(str, [number, *xyz, *rgb, error, *(each for pair in track for each in pair)])) + "\n"
    for number, xyz, rgb, error, track in COLMAP_POINTS
)
COLMAP_BINARY = struct.pack("<Q", 3) + b"".join(
    struct.pack("<Q3d3BdQ", number, *xyz, *rgb, error, len(track)) + np.array(track, "<i4").tobytes()
    for number, xyz, rgb, error, track in COLMAP_POINTS
)
