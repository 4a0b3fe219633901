"""The decompression of LAZ. This script runs in the child process of `io/isolation.py`."""

from collections.abc import Callable
from io import BytesIO

import laspy
import numpy as np

_PIECE_BYTES = 1 << 25
_UNCHUNKED = b"\1\0"  # The oldest compressor, as the start of its record names it


def read(set_limit: Callable[[int], None], data: bytes) -> list[np.ndarray]:
    """The bytes of the points, in pieces, so that a wrong count fails before much is allocated for it."""
    with laspy.open(BytesIO(data), read_evlrs=False) as reader:
        _check_chunk_table(data, reader.header)
        pieces = reader.chunk_iterator(_PIECE_BYTES // reader.header.point_format.size)
        return [points.array.view(np.uint8) for points in pieces]


def _check_chunk_table(data: bytes, header: laspy.LasHeader) -> None:
    """Name the most frequent damage, on which lazrs would abort."""
    if any(record.record_data.startswith(_UNCHUNKED) for record in header.vlrs.get("LasZipVlr")):
        return
    start = header.offset_to_point_data
    table = int.from_bytes(data[start : start + 8], "little")
    if int.from_bytes(data[table + 4 : table + 8], "little") > len(data):
        raise ValueError("its table declares more chunks than the file has bytes")
