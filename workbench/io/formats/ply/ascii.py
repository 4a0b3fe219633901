"""The rows of an ASCII PLY file."""

import re

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.formats.ply.header import Columns, Element, Header
from workbench.io.numbers import parse_floats, parse_integers, parse_typed_column
from workbench.io.ragged import Ragged, concat_ranges
from workbench.io.text import normalize_text
from workbench.io.words import Lines, Text, find_row_ends, regroup_lines

_COMMENT_LINE = re.compile(rb"\n *(#|comment )[^\n]*")
_BOOLEAN = re.compile(rb"\b(?:(true)|false)\b", re.IGNORECASE)


def read_ascii_elements(data: bytes, header: Header) -> list[tuple[Element, Columns, Lines]]:
    """Each element with its columns and its lines. Floats are float64, to keep every digit written."""
    body = _COMMENT_LINE.sub(b"\n", b"\n" + normalize_text(data[header.nbytes :]))
    if any(prop.dtype.kind == "b" for element in header.elements for prop in element.properties):
        body = _BOOLEAN.sub(lambda match: b"1" if match[1] else b"0", body)
    lines = Text(body, first_line=header.num_lines).lines()
    try:
        return _read_elements(lines, header.elements)
    except FileFormatError:
        if (rows := _find_multiline_rows(lines, header.elements)) is None:
            raise
    return _read_elements(rows, header.elements)


def _read_elements(lines: Lines, elements: list[Element]) -> list[tuple[Element, Columns, Lines]]:
    tables = []
    for element in elements:
        if element.num_rows > (available := len(lines.sizes)):
            raise element.truncation_error(f"{counted(available, 'line is', 'lines are')} left for them")
        rows, lines = lines.select(slice(element.num_rows)), lines.select(slice(element.num_rows, None))
        tables.append((element, _read_columns(rows, element), rows))
    if len(lines.sizes):
        extra = counted(len(lines.sizes), "more line")
        raise lines.error(0, f"the file has {extra} than its header declares; a count there may be too low")
    return tables


def _find_multiline_rows(lines: Lines, elements: list[Element]) -> Lines | None:
    """The rows wherever the lines break, if the values fit the header exactly."""
    row_ends, start = [], 0
    for element in elements:
        is_list = [prop.size_dtype is not None for prop in element.properties]
        if (ends := find_row_ends(lines.words, start, element.num_rows, is_list)) is None:
            return None
        if len(ends) < element.num_rows:
            if len(lines.sizes) <= sum(element.num_rows for element in elements):
                return None
            raise element.truncation_error(f"it ends after {len(ends):,} of them") from None
        row_ends.append(ends)
        start = int(ends.max(initial=start))
    return regroup_lines(lines, 0, row_ends)


def _read_columns(lines: Lines, element: Element) -> Columns:
    """Read one property at a time, with a cursor (rows,) that advances along all the rows together."""
    cursor, ends = lines.first_word, lines.first_word + lines.sizes

    def check(is_wrong: np.ndarray, problem: str) -> None:
        if is_wrong.any():
            values = counted(lines.sizes[is_wrong.argmax()], "value")
            raise lines.error(is_wrong.argmax(), f"this {element.name} row has {values}, {problem}")

    columns: Columns = {}
    for name, dtype, size_dtype in element.properties:
        check(cursor >= ends, f"which leaves none for {name!r}")
        words, cursor = lines.words[cursor], cursor + 1
        if size_dtype is None:
            columns[name] = parse_typed_column(words, dtype, name)
            continue
        sizes = parse_integers(words)
        check((sizes < 0) | (sizes > ends - cursor), f"which does not fit the length of its {name!r}")
        parse = parse_floats if dtype.kind == "f" else parse_integers
        columns[name] = Ragged(parse(lines.words[concat_ranges(cursor, sizes)]), sizes)
        cursor = cursor + sizes
    check(cursor < ends, "more than the header declares for it")
    return columns
