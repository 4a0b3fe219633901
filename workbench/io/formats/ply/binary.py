"""The rows of a binary PLY file, in either byte order."""

import struct
from collections.abc import Iterator

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.formats.ply.header import ByteOrder, Columns, Element, Header
from workbench.io.ragged import Ragged, concat_ranges
from workbench.io.source import check_no_trailing_data


def binary_tables(data: bytes, header: Header) -> Iterator[tuple[Element, Columns, None]]:
    """Each element with its columns."""
    assert header.byte_order is not None
    body = _Body(data, header.byte_order)
    offset = header.size
    for element in header.elements:
        if element.properties:
            columns, offset = body.read(element, offset)
            yield element, columns, None
    check_no_trailing_data(data, offset)


class _Body:
    def __init__(self, data: bytes, byte_order: ByteOrder) -> None:
        self.data = data
        self.byte_order = byte_order

    def read(self, element: Element, offset: int) -> tuple[Columns, int]:
        """The columns of an element that starts at `offset`, and the offset of its end."""
        left = len(self.data) - offset
        least = sum((column.size_dtype or column.dtype).itemsize for column in element.properties)
        if element.rows * least > left:
            raise element.missing(f"they need {element.rows * least:,} bytes or more, and {left:,} are left")
        if element.rows:
            # Nearly always every row is as long as the first, which can be confirmed without a loop.
            end = offset + element.rows * (self._walk(element, offset, 1)[1] - offset)
            if end <= len(self.data):
                table = np.frombuffer(self.data, np.uint8, end - offset, offset).reshape(element.rows, -1)
                if (columns := self._even_columns(element, table)) is not None:
                    return columns, end
        starts, end = self._walk(element, offset, element.rows)
        return self._uneven_columns(element, starts), end

    def _even_columns(self, element: Element, table: np.ndarray) -> Columns | None:
        """The columns in the bytes (rows, n) of an element, or None if the lists of one differ in length."""
        columns: Columns = {}
        for column in element.properties:
            if column.size_dtype is None:
                columns[column.name], table = self._cut(table, column.dtype, 1)
                continue
            sizes, table = self._cut(table, column.size_dtype, 1)
            if (sizes != sizes[0]).any():
                return None
            values, table = self._cut(table, column.dtype, int(sizes[0]))
            columns[column.name] = Ragged(values, sizes.astype(np.int64))
        return columns

    def _cut(self, table: np.ndarray, dtype: np.dtype, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The first `count` values of each row of bytes, end to end, and the bytes that are left."""
        width = count * dtype.itemsize
        return table[:, :width].view(self._stored(dtype)).astype(dtype).ravel(), table[:, width:]

    def _uneven_columns(self, element: Element, cursor: np.ndarray) -> Columns:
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
            columns[column.name] = Ragged(
                self._values(concat_ranges(cursor, sizes, width), column.dtype), sizes
            )
            cursor = cursor + sizes * width
        return columns

    def _values(self, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
        # A view with a value at every byte, so that any offsets can be gathered in one step.
        count = len(self.data) - dtype.itemsize + 1
        view = np.ndarray(count, self._stored(dtype), self.data, strides=(1,))
        return view[offsets].astype(dtype, copy=False)

    def _stored(self, dtype: np.dtype) -> np.dtype:
        # Any byte but 0 is true, and torch takes only 0 and 1.
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder(self.byte_order)

    def _walk(self, element: Element, offset: int, rows: int) -> tuple[np.ndarray, int]:
        """The offsets (rows,) of the first rows of an element, one after another, and that of their end."""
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
        return np.array(starts, np.int64), offset
