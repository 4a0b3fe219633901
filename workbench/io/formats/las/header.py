"""A LAS file's header and variable-length records, and how a mesh's metadata carries them to `save`.

The records stay bytes, because laspy rewrites those that it knows, and reads as many as a header declares.
"""

import base64
import struct
from collections.abc import Mapping
from io import BytesIO
from typing import Any, NamedTuple

from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.source import reraise_as_format_error, truncation_error
from workbench.io.text import decode_lossless

LAS_PACKAGES = {"laspy": "laspy"}
LAZ_PACKAGES = {**LAS_PACKAGES, "lazrs": "lazrs"}
# The keys of the metadata
HEADER_KEY, CRS_KEY, COLOR_KEY = "las_header", "crs", "las_color_max"
SCALE_KEY, OFFSET_KEY = "las_scale", "las_offset"
NORMAL_FIELDS = ("NormalX", "NormalY", "NormalZ")  # The extra fields that CloudCompare and PDAL use
COLOR_FIELDS = ("red", "green", "blue")

# A record's user id and record id
WKT, GEO_KEYS, EXTRA_BYTES = (b"LASF_Projection", 2112), (b"LASF_Projection", 34735), (b"LASF_Spec", 4)
_WAVEFORMS = (b"LASF_Spec", 65535)
_LASTOOLS_INDEX = 30
_PROJECTED_KEY, _GEOGRAPHIC_KEY, _USER_DEFINED = 3072, 2048, 32767

_SIZES = struct.Struct("<94xHII")  # Of the header, of all before the points, and the number of records
_RECORD, _EXTENDED_RECORD = struct.Struct("<2x16sHH32x"), struct.Struct("<2x16sHQ32x")


class Record(NamedTuple):
    """A variable-length record."""

    head: bytes
    payload: bytes

    @property
    def kind(self) -> tuple[bytes, int]:
        user, number, _ = _RECORD.unpack_from(self.head)
        return user.partition(b"\0")[0], number

    @property
    def omission(self) -> str | None:
        """What it holds, if that refers to places in its own file, and so cannot go into another."""
        user, number = self.kind
        if user == b"copc" or (user, number) == (b"LAStools", _LASTOOLS_INDEX):
            return "a spatial index"
        return "waveforms" if self.kind == _WAVEFORMS else None


def new_record(kind: tuple[bytes, int], payload: bytes) -> Record:
    return Record(_RECORD.pack(*kind, len(payload)), payload)


def split_records(data: bytes, start: int, count: int, *, extended: bool = False) -> list[Record]:
    layout, records = _EXTENDED_RECORD if extended else _RECORD, []
    for index in range(count):
        end = middle = start + layout.size
        if middle > len(data) or (end := middle + layout.unpack_from(data, start)[2]) > len(data):
            raise truncation_error(f"{count:,} variable-length records", f"there is room for {index:,}")
        records.append(Record(data[start:middle], data[middle:end]))
        start = end
    return records


def parse_header(data: bytes) -> tuple[Any, list[Record]]:
    """laspy's header, and the records before the points, from the start of a file."""
    if not data.startswith(b"LASF"):
        raise FileFormatError("it does not start with LASF, as a LAS or LAZ file of points does")
    with delay_forks():
        import laspy

    with reraise_as_format_error("its header is damaged or truncated"):
        header_size, points_start, num_records = _SIZES.unpack_from(data)
        if points_start > len(data):
            raise truncation_error(f"points from byte {points_start:,} on", f"it has {len(data):,} bytes")
        start = data[:points_start]
        records = split_records(start, header_size, num_records)
        header = laspy.LasHeader.read_from(BytesIO(start))
        header.point_format.dtype()  # This raises if two fields have one name.
    return header, records


def header_metadata(
    data: bytes, header: Any, records: list[Record], extended: list[Record]
) -> dict[str, tuple[str, ...]]:
    pieces = [
        data[: header.offset_to_point_data],
        *(b"".join(each) for each in extended if not each.omission),
    ]
    crs = crs_text([*records, *extended])
    return ({CRS_KEY: (crs,)} if crs else {}) | {
        SCALE_KEY: tuple(map(repr, header.scales.tolist())),
        OFFSET_KEY: tuple(map(repr, header.offsets.tolist())),
        HEADER_KEY: tuple(base64.b64encode(piece).decode() for piece in pieces),
    }


def restore_header(metadata: Mapping[str, tuple[str, ...]]) -> tuple[Any, list[Record], list[Record]]:
    """The header, the records and the extended records that `header_metadata` stored."""
    try:
        start, *pieces = map(base64.b64decode, metadata[HEADER_KEY])
        return *parse_header(start), [split_records(piece, 0, 1, extended=True)[0] for piece in pieces]
    except ValueError as error:
        raise ValueError(f"save: metadata[{HEADER_KEY!r}] is not as `load` gave it; remove it.") from error


def crs_text(records: list[Record]) -> str:
    """The coordinate system as well-known text, or as "EPSG:32633" from GeoTIFF's keys, or else ""."""
    payloads = {record.kind: record.payload for record in records}
    if text := payloads.get(WKT, b"").rstrip(b"\0"):
        return decode_lossless(text)
    directory = payloads.get(GEO_KEYS, b"")
    entries = struct.iter_unpack("<4H", directory[8 : len(directory) // 8 * 8])
    codes = {key: value for key, location, _, value in entries if location == 0}
    code = codes.get(_PROJECTED_KEY, codes.get(_GEOGRAPHIC_KEY, 0))
    return f"EPSG:{code}" if 0 < code < _USER_DEFINED else ""
