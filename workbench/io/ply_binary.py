"""The rows of a binary PLY file, in either byte order."""

import struct
from collections.abc import Iterator

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.ply_header import ByteOrder, Columns, Element, Header
from workbench.io.ragged import Ragged, runs
from workbench.io.source import check_end


def binary_tables(data: bytes, header: Header) -> Iterator[tuple[Element, Columns, None]]:
    """Each element with its columns."""
    assert header.byte_order is not None
    body = _Body(data, header.byte_order)
    offset = header.size
    for element in header.elements:
        if element.properties:
            starts, offset = body.find_rows(element, offset)
            yield element, body.columns(element, starts), None
    check_end(data, offset)


class _Body:
    def __init__(self, data: bytes, byte_order: ByteOrder) -> None:
        self.data = data
        self.byte_order = byte_order

    def find_rows(self, element: Element, offset: int) -> tuple[np.ndarray, int]:
        """The offset (rows,) of each row of an element that starts at `offset`, and that of its end."""
        left = len(self.data) - offset
        least = sum((column.size_dtype or column.dtype).itemsize for column in element.properties)
        if element.rows * least > left:
            raise element.missing(f"they need {element.rows * least:,} bytes or more, and {left:,} are left")
        if element.rows == 0:
            return np.empty(0, np.int64), offset
        # Nearly always every row is as long as the first, which can be confirmed without a loop.
        stride = self._walk(element, offset, 1)[1] - offset
        if element.rows * stride <= left:
            starts = offset + stride * np.arange(element.rows)
            if self._same_list_sizes(element, starts):
                return starts, offset + element.rows * stride
        return self._walk(element, offset, element.rows)

    def columns(self, element: Element, cursor: np.ndarray) -> Columns:
        """Walk along all the rows together, one property at a time."""
        columns: Columns = {}
        for column in element.properties:
            width = column.dtype.itemsize
            if column.size_dtype is None:
                columns[column.name] = self._values(cursor, column.dtype)
                cursor = cursor + width
                continue
            sizes = self._values(cursor, column.size_dtype).astype(np.int64)
            cursor = cursor + column.size_dtype.itemsize
            columns[column.name] = Ragged(self._values(runs(cursor, sizes, width), column.dtype), sizes)
            cursor = cursor + sizes * width
        return columns

    def _values(self, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if dtype.kind == "b":  # Any byte but 0 is true, and torch takes only 0 and 1.
            return self._values(offsets, np.dtype(np.uint8)) != 0
        # A view with a value at every byte, so that any offsets can be gathered in one step.
        count = len(self.data) - dtype.itemsize + 1
        view = np.ndarray(count, dtype.newbyteorder(self.byte_order), self.data, strides=(1,))
        return view[offsets].astype(dtype, copy=False)

    def _same_list_sizes(self, element: Element, starts: np.ndarray) -> bool:
        offset = 0
        for column in element.properties:
            count = 1
            if column.size_dtype is not None:
                sizes = self._values(starts + offset, column.size_dtype)
                if (sizes != sizes[0]).any():
                    return False
                count = int(sizes[0])
                offset += column.size_dtype.itemsize
            offset += count * column.dtype.itemsize
        return True

    def _walk(self, element: Element, offset: int, rows: int) -> tuple[np.ndarray, int]:
        """`find_rows` for the first `rows` rows, one after another."""
        # For each list: the bytes before it, its length's reader and width, a value's width
        lists, gap = [], 0
        for column in element.properties:
            if column.size_dtype is None:
                gap += column.dtype.itemsize
                continue
            code = "q" if column.size_dtype.itemsize == 8 else column.size_dtype.char
            length = struct.Struct(self.byte_order + code)
            lists.append((gap, length.unpack_from, length.size, column.dtype.itemsize))
            gap = 0

        data, end, starts = self.data, len(self.data), []
        for row in range(rows):
            starts.append(offset)
            for before, unpack, length_width, value_width in lists:
                offset += before + length_width
                size = unpack(data, offset - length_width)[0] if offset <= end else 0
                if size < 0:
                    raise FileFormatError(f"{element.name} {row:,} has a list of negative length, {size}")
                offset += size * value_width
            offset += gap
            if offset > end:
                raise element.missing(f"it ends after {row:,} of them")
        return np.array(starts), offset
