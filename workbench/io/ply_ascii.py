"""The rows of an ASCII PLY file, one to a line."""

import re
from collections.abc import Iterator

import numpy as np

from workbench.checks import counted
from workbench.io.numerals import floats, integers, typed
from workbench.io.ply_header import Columns, Element, Header
from workbench.io.ragged import Ragged, runs
from workbench.io.text import Lines, Text, plain_text

_COMMENT_LINE = re.compile(rb"\n *(#|comment )[^\n]*")


def ascii_tables(data: bytes, header: Header) -> Iterator[tuple[Element, Columns, Lines | None]]:
    """Each element with its columns and its lines. Floats are float64, to keep every digit written."""
    body = _COMMENT_LINE.sub(b"\n", b"\n" + plain_text(data[header.size :]))
    lines = Text(body, first_line=header.lines).lines()
    for element in header.elements:
        if not element.properties:
            continue
        if element.rows > len(lines.sizes):
            raise element.missing(f"{counted(len(lines.sizes), 'line is', 'lines are')} left for them")
        rows, lines = lines.select(slice(element.rows)), lines.select(slice(element.rows, None))
        yield element, _columns(rows, element), rows
    if len(lines.sizes):
        extra = counted(len(lines.sizes), "more line")
        raise lines.error(0, f"the file has {extra} than its header declares; a count there may be too low")


def _columns(lines: Lines, element: Element) -> Columns:
    """Walk along all the rows together, one property at a time."""
    cursor, ends = lines.firsts, lines.firsts + lines.sizes

    def check(wrong: np.ndarray, fault: str) -> None:
        if wrong.any():
            values = counted(lines.sizes[wrong.argmax()], "value")
            raise lines.error(wrong.argmax(), f"this {element.name} row has {values}, {fault}")

    columns: Columns = {}
    for column in element.properties:
        check(cursor >= ends, f"which leaves none for {column.name!r}")
        words, cursor = lines.words[cursor], cursor + 1
        if column.size_dtype is None:
            columns[column.name] = typed(words, column.dtype, column.name)
            continue
        sizes = integers(words)
        check((sizes < 0) | (sizes > ends - cursor), f"which does not fit the length of its {column.name!r}")
        convert = floats if column.dtype.kind == "f" else integers
        columns[column.name] = Ragged(convert(lines.words[runs(cursor, sizes)]), sizes)
        cursor = cursor + sizes
    check(cursor < ends, "more than the header declares for it")
    return columns
