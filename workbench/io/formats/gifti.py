"""The reader of GIFTI surfaces, built on nibabel."""

import base64
import warnings
import zlib
from typing import Any
from xml.etree import ElementTree

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.contents import Contents, no_faces
from workbench.io.optional import require_packages
from workbench.io.properties import as_colors
from workbench.io.source import (
    CHUNK_BYTES,
    OtherContentError,
    Source,
    check_unpacked_size,
    reraise_as_format_error,
)
from workbench.io.xml_input import safe_xml
from workbench.mesh.foreign_data import numeric_arrays

_MAX_DIMENSIONS = 6
_PIECE_BYTES = 1 << 10  # It unpacks to a megabyte at most.


def read_gifti(source: Source) -> Contents:
    """The point set and its triangles. The other arrays with a row for each vertex become vertex data."""
    require_packages(source.suffix, {"nibabel": "nibabel"})
    text = safe_xml(source.data, source.encoding)
    with reraise_as_format_error("it cannot be read as GIFTI; it may be damaged or truncated"):
        _check_arrays(ElementTree.fromstring(text), source.max_bytes)
        image = _parse(text)
        point_sets, triangles = (image.get_arrays_from_intent(intent) for intent in ("pointset", "triangle"))
        if not point_sets:
            raise OtherContentError(
                "it holds no vertex positions, only data for a surface in another file, such as a .surf.gii"
            )
        if len(point_sets) > 1 or len(triangles) > 1:
            raise FileFormatError("it holds several surfaces; save each in a file of its own")
        verts = _rows_of_three(point_sets[0], "iuf", "vertices")
        faces = _rows_of_three(triangles[0], "iu", "triangles").astype(np.int64) if triangles else no_faces()
        others = [array for array in image.darrays if array not in (*point_sets, *triangles)]
        return Contents(
            verts.astype(np.float32 if verts.dtype.name == "float32" else np.float64, order="C"),
            faces,
            _vertex_data(others, len(verts)),
            metadata=_metadata(image, point_sets[0]),
        )


def _check_arrays(root: ElementTree.Element, max_bytes: int) -> None:
    """Refuse what nibabel would spend unlimited time or memory on."""
    with delay_forks():
        from nibabel.gifti.util import gifti_encoding_codes

    if root.tag != "GIFTI":
        raise FileFormatError(f"this is XML with a {root.tag[:40]!r} element, and not GIFTI")
    size, is_compressed = 0, False
    for element in root.iter():
        if element.tag == "DataArray":
            if int(element.get("Dimensionality", 0)) > _MAX_DIMENSIONS:
                raise FileFormatError(f"an array declares more than {_MAX_DIMENSIONS} dimensions")
            encoding = gifti_encoding_codes.label[element.get("Encoding", "B64GZ")]
            if encoding == "External":
                raise FileFormatError("its arrays are in another file; save it with the data inside")
            is_compressed = encoding == "B64GZ"
        elif element.tag == "Data" and len(element):
            raise FileFormatError("the data of an array has XML elements inside it")
        elif element.tag == "Data" and is_compressed:
            packed, stream = base64.b64decode(element.text or ""), zlib.decompressobj()
            for start in range(0, len(packed), _PIECE_BYTES):
                size += len(stream.decompress(packed[start : start + _PIECE_BYTES]))
                check_unpacked_size(size, max_bytes)


def _parse(text: bytes) -> Any:
    from nibabel.gifti import GiftiImage

    parser = GiftiImage.parser(buffer_size=CHUNK_BYTES)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # That is how nibabel reports a missing array.
        parser.parse(string=text)
    return parser.img


def _rows_of_three(array: Any, kinds: str, noun: str) -> np.ndarray:
    values = np.asarray(array.data)
    if values.shape[1:] != (3,) or values.dtype.kind not in kinds:
        raise FileFormatError(
            f"its {noun} are {values.dtype.name} of shape {values.shape}, not rows of three"
        )
    return values


def _vertex_data(arrays: list[Any], num_verts: int) -> dict[str, np.ndarray]:
    """Each array under its name, or else that of its intent, such as "shape". Repeats are numbered."""
    from nibabel.nifti1 import intent_codes

    data: dict[str, np.ndarray] = {}
    for index, array in enumerate(arrays):
        values, intent = np.asarray(array.data), intent_codes.niistring[array.intent]
        if values.shape[:1] != (num_verts,):
            continue
        name = array.meta.get("Name") or intent.removeprefix("NIFTI_INTENT_").lower().replace("none", "data")
        if intent.endswith(("RGB_VECTOR", "RGBA_VECTOR")) and (colors := as_colors(values)) is not None:
            name, values = "colors", colors
        data[f"{name}_{index}" if name in data else name] = values
    return numeric_arrays(data)


def _metadata(image: Any, point_set: Any) -> dict[str, tuple[str, ...]]:
    """The remarks on the file and on its point set, the labels' names, and the transform if there is one."""
    remarks = [f"{name}: {text}" for meta in (image.meta, point_set.meta) for name, text in meta.items()]
    labels = [f"{label.key}: {getattr(label, 'label', '')}" for label in image.labeltable.labels]
    matrix = np.asarray(point_set.coordsys.xform)
    transform = [] if np.array_equal(matrix, np.eye(4)) else list(map(repr, matrix.ravel().tolist()))
    entries = {"comment": remarks, "label_table": labels, "transform": transform}
    return {name: tuple(texts) for name, texts in entries.items() if texts}
