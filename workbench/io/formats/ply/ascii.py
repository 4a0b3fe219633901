"""The rows of an ASCII PLY file."""

import re

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.formats.ply.header import Columns, Element, Header
from workbench.io.numbers import parse_column, parse_floats, parse_integers
from workbench.io.ragged import Ragged, concat_ranges
from workbench.io.text import normalize_text
from workbench.io.words import Lines, Text, find_row_ends, regroup_lines

_COMMENT_LINE = re.compile(rb"\n *(#|comment )[^\n]*")
_TRUTH_VALUE = re.compile(rb"\b(?:(true)|false)\b", re.IGNORECASE)


def ascii_tables(data: bytes, header: Header) -> list[tuple[Element, Columns, Lines]]:
    """Each element with its columns and its rows. Floats are float64, to keep every digit written."""
    body = _COMMENT_LINE.sub(b"\n", b"\n" + normalize_text(data[header.size :]))
    elements = [element for element in header.elements if element.properties]
    if any(column.dtype.kind == "b" for element in elements for column in element.properties):
        body = _TRUTH_VALUE.sub(lambda match: b"1" if match[1] else b"0", body)
    lines = Text(body, first_line=header.lines).lines()
    try:
        return _tables(lines, elements)
    except FileFormatError:
        if (rows := _unwrapped(lines, elements)) is None:
            raise
    return _tables(rows, elements)


def _tables(lines: Lines, elements: list[Element]) -> list[tuple[Element, Columns, Lines]]:
    tables = []
    for element in elements:
        if element.rows > len(lines.sizes):
            raise element.missing(f"{counted(len(lines.sizes), 'line is', 'lines are')} left for them")
        rows, lines = lines.select(slice(element.rows)), lines.select(slice(element.rows, None))
        tables.append((element, _columns(rows, element), rows))
    if len(lines.sizes):
        extra = counted(len(lines.sizes), "more line")
        raise lines.error(0, f"the file has {extra} than its header declares; a count there may be too low")
    return tables


def _unwrapped(lines: Lines, elements: list[Element]) -> Lines | None:
    """The rows wherever the lines break, if the values fit the header exactly."""
    sections, start = [], 0
    for element in elements:
        is_list = [column.size_dtype is not None for column in element.properties]
        if (ends := find_row_ends(lines.words, start, element.rows, is_list)) is None:
            return None
        if len(ends) < element.rows:
            if len(lines.sizes) <= sum(element.rows for element in elements):
                return None
            raise element.missing(f"it ends after {len(ends):,} of them") from None
        sections.append(ends)
        start = int(ends.max(initial=start))
    return regroup_lines(lines, 0, sections)


def _columns(lines: Lines, element: Element) -> Columns:
    """Walk along all the rows together, one property at a time."""
    cursor, ends = lines.first_word, lines.first_word + lines.sizes

    def check(wrong: np.ndarray, fault: str) -> None:
        if wrong.any():
            values = counted(lines.sizes[wrong.argmax()], "value")
            raise lines.error(wrong.argmax(), f"this {element.name} row has {values}, {fault}")

    columns: Columns = {}
    for column in element.properties:
        check(cursor >= ends, f"which leaves none for {column.name!r}")
        words, cursor = lines.words[cursor], cursor + 1
        if column.size_dtype is None:
            is_bool = column.dtype.kind == "b"
            columns[column.name] = (
                parse_integers(words) != 0 if is_bool else parse_column(words, column.dtype, column.name)
            )
            continue
        sizes = parse_integers(words)
        check((sizes < 0) | (sizes > ends - cursor), f"which does not fit the length of its {column.name!r}")
        convert = parse_floats if column.dtype.kind == "f" else parse_integers
        columns[column.name] = Ragged(convert(lines.words[concat_ranges(cursor, sizes)]), sizes)
        cursor = cursor + sizes
    check(cursor < ends, "more than the header declares for it")
    return columns
