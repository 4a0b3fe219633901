"""The reader of FreeSurfer's binary surfaces, built on nibabel."""

import re
import struct
import tempfile
from pathlib import Path

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.contents import Contents
from workbench.io.optional import require_packages
from workbench.io.source import OtherContentError, Source, reraise_as_format_error, truncation_error

# FreeSurfer names a surface by its hemisphere and its kind, as in lh.pial or rh.sphere.reg.
SURFACE_NAMES = (
    r"(.*[._-])?[lr]h\.(pial|white|inflated|q?sphere|orig|smoothwm|midthickness|graymid|seghead)"
    r"(\.(reg|nofix|preaparc|premesh|deformed|rawavg|t1|t2|flair))*"
)
_TRIANGLE_HEADER = re.compile(rb"\xff\xff\xfe[^\n]*\n[^\n]*\n((?s:.){8})")
# The signatures of the older files of quadrilaterals, and the bytes that each takes for a vertex
_QUAD_VERTEX_BYTES = {b"\xff\xff\xff": 6, b"\xff\xff\xfd": 12}
_VOLUME_ENTRY = re.compile(rb"^(volume|voxelsize|[xyzc]ras) *= *([-+.\de ]+)$", re.MULTILINE)


def read_freesurfer(source: Source) -> Contents:
    """The surface in the file's own coordinates. The geometry of its volume becomes metadata."""
    require_packages("FreeSurfer", {"nibabel": "nibabel"})
    end = _surface_size(source.data)
    with delay_forks():
        from nibabel.freesurfer import read_geometry

    with tempfile.TemporaryDirectory() as folder:  # nibabel reads this format only from a path.
        path = Path(folder, "surface")
        path.write_bytes(source.data)
        with reraise_as_format_error("it cannot be read as a FreeSurfer surface; it may be damaged"):
            verts, faces = read_geometry(path)
    entries = _VOLUME_ENTRY.findall(source.data[end:])
    metadata = {name.decode(): tuple(values.decode().split()) for name, values in entries}
    return Contents(verts.astype(np.float32), faces.astype(np.int64), {}, metadata=metadata)


def _surface_size(data: bytes) -> int:
    """Where the faces end. nibabel allocates what a header declares, so this checks the counts first."""
    if data.startswith(b"\xff\xff\xff") and len(data) == 15 + 4 * int.from_bytes(data[3:7]):
        raise OtherContentError("it holds a value for each vertex, such as curvature, and not a surface")
    if header := _TRIANGLE_HEADER.match(data):
        num_verts, num_faces = struct.unpack(">II", header[1])
        size = header.end() + 12 * (num_verts + num_faces)
    elif data[:3] in _QUAD_VERTEX_BYTES:
        num_verts, num_faces = int.from_bytes(data[3:6]), int.from_bytes(data[6:9])
        size = 9 + _QUAD_VERTEX_BYTES[data[:3]] * num_verts + 12 * num_faces
    else:
        raise FileFormatError("it does not start with the header of a binary FreeSurfer surface")
    if size > len(data):
        declared = f"{num_verts:,} vertices and {num_faces:,} faces"
        raise truncation_error(declared, f"it needs {size:,} bytes, and has {len(data):,}")
    if num_verts == 0:
        raise FileFormatError("the header declares no vertices")
    return size
