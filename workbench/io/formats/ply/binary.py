"""The rows of a binary PLY file, in either byte order."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.formats.ply.header import ByteOrder, Columns, Element, Header
from workbench.io.ragged import Ragged, concat_ranges
from workbench.io.source import check_no_trailing_data


def read_binary_elements(data: bytes, header: Header) -> Iterator[tuple[Element, Columns, None]]:
    """Each element with its columns, and None where an ASCII file has its lines."""
    assert header.byte_order is not None
    reader, offset = _ElementReader(data, header.byte_order), header.nbytes
    for element in header.elements:
        columns, offset = reader.read(element, offset)
        yield element, columns, None
    check_no_trailing_data(data, offset)


class _ElementReader(NamedTuple):
    data: bytes
    byte_order: ByteOrder

    def read(self, element: Element, offset: int) -> tuple[Columns, int]:
        """The columns of an element that starts at `offset`, and the offset of its end."""
        num_rows, available = element.num_rows, len(self.data) - offset
        needed = num_rows * sum((prop.size_dtype or prop.dtype).itemsize for prop in element.properties)
        if needed > available:
            raise element.truncation_error(f"they need {needed:,} bytes or more, and {available:,} are left")
        if num_rows:
            # Nearly always every row is as long as the first, which can be confirmed without a loop.
            _, first_row_end = self._find_rows(element, offset, 1)
            end = offset + num_rows * (first_row_end - offset)
            if end <= len(self.data):
                table = np.frombuffer(self.data, np.uint8, end - offset, offset).reshape(num_rows, -1)
                if (columns := self._read_equal_rows(element, table)) is not None:
                    return columns, end
        starts, end = self._find_rows(element, offset, num_rows)
        return self._read_ragged_rows(element, starts), end

    def _read_equal_rows(self, element: Element, table: np.ndarray) -> Columns | None:
        """The columns in the bytes (rows, n) of an element, or None if the lists of one differ in length."""
        columns: Columns = {}
        for name, dtype, size_dtype in element.properties:
            if size_dtype is None:
                columns[name], table = self._split_off(table, dtype, 1)
                continue
            sizes, table = self._split_off(table, size_dtype, 1)
            if (sizes != sizes[0]).any():
                return None
            values, table = self._split_off(table, dtype, int(sizes[0]))
            columns[name] = Ragged(values, sizes.astype(np.int64))
        return columns

    def _split_off(self, table: np.ndarray, dtype: np.dtype, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The first `count` values of each row of bytes, end to end, and the bytes that are left."""
        width = count * dtype.itemsize
        return table[:, :width].view(self._file_dtype(dtype)).astype(dtype).ravel(), table[:, width:]

    def _read_ragged_rows(self, element: Element, cursor: np.ndarray) -> Columns:
        """Read one property at a time, with a cursor (rows,) that advances along all the rows together."""
        columns: Columns = {}
        for name, dtype, size_dtype in element.properties:
            if size_dtype is None:
                columns[name] = self._gather(cursor, dtype)
                cursor = cursor + dtype.itemsize
                continue
            sizes = self._gather(cursor, size_dtype).astype(np.int64)
            cursor = cursor + size_dtype.itemsize
            columns[name] = Ragged(self._gather(concat_ranges(cursor, sizes, dtype.itemsize), dtype), sizes)
            cursor = cursor + sizes * dtype.itemsize
        return columns

    def _gather(self, offsets: np.ndarray, dtype: np.dtype) -> np.ndarray:
        # A view with a value at every byte, so that any offsets can be gathered in one step.
        view = np.ndarray(
            len(self.data) - dtype.itemsize + 1, self._file_dtype(dtype), self.data, strides=(1,)
        )
        return view[offsets].astype(dtype, copy=False)

    def _file_dtype(self, dtype: np.dtype) -> np.dtype:
        # Any byte but 0 is true, and torch takes only 0 and 1.
        return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder(self.byte_order)

    def _find_rows(self, element: Element, offset: int, num_rows: int) -> tuple[np.ndarray, int]:
        """The offsets (num_rows,) of the first rows of an element, and that of their end."""
        lists, scalar_bytes = [], 0  # `scalar_bytes` counts those since the previous list.
        for _, dtype, size_dtype in element.properties:
            if size_dtype is None:
                scalar_bytes += dtype.itemsize
                continue
            length = struct.Struct(self.byte_order + ("q" if size_dtype.itemsize == 8 else size_dtype.char))
            lists.append((scalar_bytes, length.unpack_from, length.size, dtype.itemsize))
            scalar_bytes = 0

        data, end, starts = self.data, len(self.data), []
        for row in range(num_rows):
            starts.append(offset)
            for bytes_before, unpack_length, length_bytes, value_bytes in lists:
                offset += bytes_before + length_bytes
                size = unpack_length(data, offset - length_bytes)[0] if offset <= end else 0
                if size < 0:
                    raise FileFormatError(f"{element.name} {row:,} has a list of negative length, {size}")
                offset += size * value_bytes
            offset += scalar_bytes
            if offset > end:
                raise element.truncation_error(f"it ends after {row:,} of them")
        return np.array(starts, np.int64), offset
