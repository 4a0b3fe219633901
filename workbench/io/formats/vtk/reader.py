"""The reader of VTK's polygonal data and grids: .vtk, .vtp, .vtu and .vts."""

import codecs
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents
from workbench.io.isolation import read_isolated
from workbench.io.optional import require_packages
from workbench.io.polygons import Triangulation, unroll_strips
from workbench.io.ragged import Ragged
from workbench.io.source import OtherContentError, Source, check_unpacked_size
from workbench.io.text import as_utf8, decode_name, encode_lossless, quote
from workbench.io.xml_input import refuse_entities
from workbench.mesh.vtk_boundary import GridCells, tidy_boundary
from workbench.mesh.vtk_interop import vtk_data

_LEGACY_HEADER = re.compile(rb"# vtk DataFile Version.*\n.*\n\s*(ASCII|BINARY)\s+(?:DATASET\s+)?(\w+)", re.I)
_XML_HEADER = re.compile(rb"""<VTKFile\s[^>]*?\btype\s*=\s*["'](\w+)["'][^>]*>""")
_LEGACY_BINARY = re.compile(rb"^[ \t]*BINARY\s", re.IGNORECASE | re.MULTILINE)
_RAW_XML = re.compile(rb"""encoding\s*=\s*["']raw""")
_HEADER_BYTES = 1 << 14
_MESH_KINDS = [
    "POLYDATA",
    "UNSTRUCTURED_GRID",
    "STRUCTURED_GRID",
    "PolyData",
    "UnstructuredGrid",
    "StructuredGrid",
]
_OTHER_KINDS = [
    "STRUCTURED_POINTS",
    "RECTILINEAR_GRID",
    "FIELD",
    "TABLE",
    "ImageData",
    "RectilinearGrid",
    "Table",
]
# Without compression, "0 " may become 8 bytes, in an array that VTK has doubled as it grew.
_MAX_GROWTH, _EMPTY_DATASET_BYTES = 16, 1 << 20
_MAX_COMPRESSION = 1 << 13  # LZMA, the strongest of VTK's compressors, shrinks zeros about 7,000 times.


def read_vtk(source: Source) -> Contents:
    """All points, the triangles of the polygons and strips, and the boundary of the 3D cells."""
    require_packages(source.suffix, {"vtkmodules": "vtk"})
    data, kind, is_compressed = _prepare(source)
    possible_bytes = (_MAX_COMPRESSION if is_compressed else _MAX_GROWTH) * len(data) + _EMPTY_DATASET_BYTES
    max_bytes = min(possible_bytes, max(source.max_bytes, len(data))) if is_compressed else possible_bytes
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dataset.vtk")
        path.write_bytes(data)
        script = Path(__file__).with_name("isolated.py")
        dataset = read_isolated("VTK", script, max_bytes, str(path), kind, max_bytes)
    if dataset["size"] > possible_bytes:
        raise FileFormatError("it declares more data than it holds; it is truncated, or a count is wrong")
    check_unpacked_size(dataset["size"], max_bytes)
    verts = dataset["points"]
    if verts.shape[1:] != (3,) or len(verts) == 0:
        raise FileFormatError("it has no points with three coordinates")
    verts = verts.astype(np.float32 if verts.dtype == np.float32 else np.float64)
    faces, cell_ids = _triangles(verts, dataset)
    for name in [*dataset["point_data"][0], *dataset["cell_data"][0]]:
        decode_name(encode_lossless(name))
    cell_data, cell_roles = dataset["cell_data"]
    face_data = vtk_data(cell_data, cell_roles, cell_ids) if len(faces) else {}
    return Contents(verts, faces, vtk_data(*dataset["point_data"]), face_data)


def _prepare(source: Source) -> tuple[bytes, str, bool]:
    """The bytes to give to VTK, the kind of dataset that they declare, and whether they are compressed."""
    data = source.data
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_binary = not is_utf16 and (_LEGACY_BINARY.search(data, 0, _HEADER_BYTES) or _RAW_XML.search(data))
    data = (data if is_binary else as_utf8(data, source.encoding)).lstrip()
    if not is_binary:  # VTK takes only some line ends, and misses a last number that has none.
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"
    if legacy := _LEGACY_HEADER.match(data):
        kind, is_compressed = legacy[2].upper().decode(), False
    elif data.startswith(b"<") and (xml := _XML_HEADER.search(data, 0, _HEADER_BYTES)):
        refuse_entities(data[: xml.start()])
        kind, is_compressed = xml[1].decode(), b"compressor" in xml[0]
        # These elements cache an array's range. VTK fails on its own if that is infinite, so they are hidden.
        data = data.replace(b"<InformationKey", b"<IgnoredElement").replace(
            b"</InformationKey", b"</IgnoredElement"
        )
    else:
        raise FileFormatError(f"it starts with {quote(data)}, and not with the header of a VTK file")
    if kind in _OTHER_KINDS:
        raise OtherContentError(f"it holds VTK's {kind}, which is an image or a table, and not a mesh")
    if kind not in _MESH_KINDS:
        raise FileFormatError(f"VTK's {kind} is not read; save it as PolyData or as an UnstructuredGrid")
    return data, kind, is_compressed


def _triangles(verts: np.ndarray, dataset: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The triangles (F, 3) in the order of the file's cells, and the cell (F,) that each comes from."""
    polygons, cell_ids = Ragged(*dataset["polygons"]), dataset["cell_ids"]
    if (polygons.sizes < 3).any():
        raise FileFormatError(f"a polygon has {polygons.sizes.min()} corners, and needs at least 3")
    triangulation = Triangulation(verts, polygons)
    strip_faces, strip_ids = unroll_strips(Ragged(*dataset["strips"]))
    num_polygons = len(polygons.sizes)
    faces = np.vstack([triangulation.faces, strip_faces])
    owners = np.append(triangulation.map_polygon_data(np.arange(num_polygons)), num_polygons + strip_ids)
    if "grid" not in dataset:
        return faces, cell_ids[owners]
    return tidy_boundary(verts, faces, owners, polygons, cell_ids, GridCells(*dataset["grid"]))
