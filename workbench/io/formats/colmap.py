"""The readers of the points of a COLMAP reconstruction: points3D.txt and points3D.bin.

Each point has an id, a position, a color, a reprojection error, and a track: the images that see it.
"""

import re

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.numbers import parse_floats, parse_integers, parse_typed_column
from workbench.io.source import OtherContentError, Source, check_no_trailing_data, truncation_error
from workbench.io.text import COMMENT, blank_out, normalize_text
from workbench.io.words import Text

_RECORD = np.dtype([("id", "<i8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track", "<i8")])
_OBSERVATION_BYTES, _COUNT_BYTES = 8, 8
_FIXED_VALUES = 8  # POINT3D_ID X Y Z R G B ERROR
_HEADER_BYTES = 1 << 12
_POINTS_HEADER = re.compile(
    rb"^ *# *POINT3D_ID,? X,? Y,? Z,? R,? G,? B,? ERROR", re.MULTILINE | re.IGNORECASE
)
_OTHER_HEADER = re.compile(rb"\s*# (Camera|Image|Rig calib|Frame) list with \w+ lines? of data per ")
_ROW = re.compile(rb"^ *\d+( +\S+){3}( +\d+){3} +\S", re.MULTILINE)
_OTHER_BINARY_NAMES = ("cameras.bin", "images.bin", "rigs.bin", "frames.bin")
_NOT_POINTS = "this is COLMAP's list of cameras or images; the points are in points3D"


def is_colmap_text(source: Source) -> bool:
    """Whether a text file has COLMAP's rows, and its header or its name. `columns=` comes first."""
    if source.columns is not None:
        return False
    try:
        start = normalize_text(source.data[:_HEADER_BYTES], source.encoding)
    except FileFormatError:  # The cut may be inside a character, and COLMAP writes only ASCII.
        return False
    if _OTHER_HEADER.match(start):
        return True
    if _POINTS_HEADER.search(start):  # A spreadsheet may have kept the header, and put commas in the rows.
        return bool(_ROW.search(start) or not COMMENT.sub(b"", start).strip())
    return bool("points3d" in source.name.lower() and _ROW.search(start))


def read_colmap_text(source: Source) -> Contents:
    text = normalize_text(source.data, source.encoding)
    if _OTHER_HEADER.match(text):
        raise OtherContentError(f"{_NOT_POINTS}.txt")
    rows = Text(blank_out(COMMENT, text)).lines()
    if len(rows.sizes) == 0:
        raise FileFormatError("the reconstruction has no points")
    if (is_wrong := (rows.sizes < _FIXED_VALUES) | (rows.sizes % 2 == 1)).any():
        cause = "a point needs an id, x y z, r g b, an error, and two numbers for each image that sees it"
        raise rows.error(is_wrong.argmax(), f"this row has {rows.sizes[is_wrong.argmax()]} values; {cause}")
    records = np.empty(len(rows.sizes), _RECORD)
    records["id"], records["error"] = parse_integers(rows.column(0)), parse_floats(rows.column(7))
    for axis in range(3):
        records["xyz"][:, axis] = parse_floats(rows.column(1 + axis))
        records["rgb"][:, axis] = parse_typed_column(rows.column(4 + axis), np.dtype("u1"), "RGB"[axis])
    records["track"] = (rows.sizes - _FIXED_VALUES) // 2
    return _as_cloud(records)


def is_colmap_binary(source: Source) -> bool:
    """Whether a .bin file has one of COLMAP's names, or else exactly the layout of its points."""
    name = source.name.lower()
    if name in _OTHER_BINARY_NAMES or name.endswith("points3d.bin"):
        return True
    try:
        _record_starts(source.data)
    except FileFormatError:
        return False
    return True


def read_colmap_binary(source: Source) -> Contents:
    if source.name.lower() in _OTHER_BINARY_NAMES:
        raise OtherContentError(f"{_NOT_POINTS}.bin")
    if source.columns is not None:
        raise FileFormatError("COLMAP's points have no columns to name; leave columns= out")
    starts = _record_starts(source.data)
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(source.data, np.uint8), _RECORD.itemsize)
    return _as_cloud(windows[starts].view(_RECORD)[:, 0])


def _record_starts(data: bytes) -> list[int]:
    """The offset of each point in a binary file. Their tracks differ in length."""
    count, end = int.from_bytes(data[:_COUNT_BYTES], "little"), _COUNT_BYTES
    starts: list[int] = []
    if count == 0:
        raise FileFormatError("the reconstruction has no points")
    while len(starts) < count and end + _RECORD.itemsize <= len(data):
        starts.append(end)
        end += _RECORD.itemsize
        end += _OBSERVATION_BYTES * int.from_bytes(data[end - _COUNT_BYTES : end], "little")
    if len(starts) < count or end > len(data):
        raise truncation_error(f"{count:,} points of COLMAP", f"it ends in point {len(starts):,}")
    check_no_trailing_data(data, end)
    return starts


def _as_cloud(records: np.ndarray) -> Contents:
    vertex_data = {
        "colors": (records["rgb"] / 255).astype(np.float32),
        "id": records["id"],
        "error": records["error"],
        "track_length": records["track"],
    }
    return Contents(records["xyz"].copy(), no_faces(), vertex_data)
