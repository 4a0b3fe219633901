"""The rows of a text table: where they start, what separates their cells, and which are not points."""

import re
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.formats.table.cells import is_value, row_separator, split_cells, split_line
from workbench.io.formats.table.header import Heading, are_column_numbers
from workbench.io.formats.table.marks import COMMENT, with_labels_unmarked, with_quoted_lines_joined
from workbench.io.numbers import is_number, parse_integers
from workbench.io.source import NoGeometryError, truncation_error
from workbench.io.text import blank_out, quote
from workbench.io.words import Lines

_MOST_HEADINGS = 1000
_SAMPLE_SIZE = 100
_COUNT = re.compile(rb"[ \t]*(\d{1,30})[ \t,;]*")


class Table(NamedTuple):
    """Rows of one width, the lines above them, and what separates their cells."""

    rows: Lines
    headings: list[Heading]
    separator: bytes

    def sample(self) -> list[list[bytes]]:
        """Some rows from all through the table, the first and the last among them."""
        count = len(self.rows.sizes)
        return [self.rows.row(row) for row in np.linspace(0, count - 1, min(count, _SAMPLE_SIZE), dtype=int)]


def find_table(original: bytes, first_row: tuple[int, bytes] | None = None) -> Table:
    """The table in some `plain_text` with its tabs.

    Args:
        first_row: Its line and its separator, where it has too few numbers to be found.
    """
    text = with_labels_unmarked(with_quoted_lines_joined(original))
    headings, start, line, separator = _headings(text, original, first_row)
    body = b"\n" + text[start:]
    numbered = None if text is original else b"\n" + original[start:]
    if any(mark in body for mark in (b"#", b"%", b"/")):
        body = blank_out(COMMENT, body)
    rows = split_cells(body, separator, line - 1, numbered)
    if (
        separator == b"\t"
        and np.ptp(rows.sizes)
        and not np.ptp((spaced := split_cells(body, b" ", line - 1, numbered)).sizes)
    ):
        rows, separator = spaced, b" "  # The tabs only line the columns up.

    counts = [heading for heading in headings if _COUNT.fullmatch(heading.text)]
    if counts:
        rows = _without_counts(rows, counts[-1])
        headings.remove(counts[-1])
    is_empty = np.add.reduceat(rows.words.lengths, rows.first_word) == 0
    width = rows.sizes[0]
    if (wrong := (rows.sizes != width) & ~is_empty).any():
        values = counted(rows.sizes[wrong.argmax()], "value")
        raise rows.error(wrong.argmax(), f"this row has {values}, but the first row of numbers has {width}")
    table = Table(rows.select(~is_empty) if is_empty.any() else rows, headings, separator)
    _check_empty_rows(table, rows.select(is_empty & (rows.sizes == width)))
    _check_split_decimals(table)
    return _with_numbered_header(table, line)


def _headings(
    text: bytes, original: bytes, first_row: tuple[int, bytes] | None
) -> tuple[list[Heading], int, int, bytes]:
    """The lines above the first row of numbers; that row's offset and line; and its separator."""
    headings: list[Heading] = []
    line, offset, tried = 1, 0, 0
    for match in re.finditer(rb"[^\n]+", text):
        line, offset = line + original.count(b"\n", offset, match.start()), match.start()
        heading = Heading(match[0], line)
        if not heading.text.strip(b" "):
            continue
        if first_row and line == first_row[0]:
            return headings[-_MOST_HEADINGS:], offset, *first_row
        if not heading.is_comment:
            # "0,,," is no count, but pandas' index before a point that is NaN.
            is_count = _COUNT.fullmatch(heading.text) and not heading.text.startswith(b"0,")
            if not is_count and (separator := row_separator(blank_out(COMMENT, heading.text))):
                return headings[-_MOST_HEADINGS:], offset, line, separator
            if (tried := tried + 1) > _MOST_HEADINGS:
                break
        headings.append(heading)
    cause = "found no row of three or more numbers, which a point needs for x, y and z"
    numeric = [heading for heading in headings if re.match(rb"[ \t]*[-+.]?\d", heading.text)]
    if numeric:
        raise NoGeometryError(f"{cause}; this row is {quote(numeric[0].text)}", line=numeric[0].line)
    raise NoGeometryError(cause)


def _without_counts(rows: Lines, first: Heading) -> Lines:
    """The rows without the lines that count them. A PTS file has one before each scan."""
    is_count = (rows.sizes == 1) & np.char.isdigit(rows.columns(0, 1).lowercase(20))
    counts, places = rows.select(is_count), np.flatnonzero(is_count)
    declared = [int(first.text.strip(b" \t,;")), *parse_integers(counts.columns(0, 1)).tolist()]
    present = np.diff(places, prepend=-1, append=len(is_count)) - 1
    for block, (count, found) in enumerate(zip(declared, present.tolist(), strict=True)):
        if count != found:
            line = counts.line_number(block - 1) if block else first.line
            if count > found:
                raise truncation_error(
                    counted(count, "point"), f"{counted(found, 'row follows', 'rows follow')}", line
                )
            raise FileFormatError(
                f"this line declares {counted(count, 'point')}, but {found:,} follow", line=line
            )
    return rows.select(~is_count)


def _column_spellings(rows: list[list[bytes]]) -> list[set[bool]]:
    """For each column, whether its numbers are written as whole ones. pandas never mixes the two ways."""
    return [
        {cell.lstrip(b"-").isdigit() for cell in cells if is_number(cell)}
        for cells in zip(*rows, strict=True)
    ]


def _check_empty_rows(table: Table, empty: Lines) -> None:
    """Bare separators are a spreadsheet's blank row, but pandas' point that is all NaN."""
    above = table.headings[-1:]
    is_above = bool(above) and split_line(above[0].text, table.separator) == [b""] * table.rows.sizes[0]
    if not (len(empty.sizes) or is_above):
        return
    if _may_be_from_pandas(table):
        cause = "this row of empty cells may be blank or a NaN point; delete it, or write nan in its cells"
        raise FileFormatError(cause, line=above[0].line) if is_above else empty.error(0, cause)


def _may_be_from_pandas(table: Table) -> bool:
    """pandas writes no titles, a label even for a NaN point, and floats for integers beside a NaN."""
    sample = table.sample()
    spellings = _column_spellings(sample)
    has_labels = any(not any(map(is_value, cells)) for cells in zip(*sample, strict=True))
    titles = (split_line(heading.text, table.separator) for heading in table.headings)
    has_title = any(len(row) == len(sample[0]) and sum(map(bool, row)) == 1 for row in titles)
    has_integers = any(True in spelling for spelling in spellings)
    return {False} in spellings and not (has_integers or has_labels or has_title)


def _check_split_decimals(table: Table) -> None:
    """With commas for both purposes, "0,50,1,05,2,00" splits into six whole numbers."""
    if table.separator != b"," or table.rows.sizes[0] < 6 or b"." in table.rows.words.text.data:
        return
    fractions = table.rows.columns(1, 6)[np.arange(5 * len(table.rows.sizes)).reshape(-1, 5)[:, ::2].ravel()]
    padded = (
        (fractions.lengths > 1) & (fractions.lowercase(1) == b"0") & np.char.isdigit(fractions.lowercase(20))
    )
    if padded.any():
        raise fractions.error(
            padded.argmax(),
            f"commas seem to mark decimals as well as to separate values, as before "
            f"{quote(fractions.word(padded.argmax()))}; save the file with decimal points or semicolons",
        )


def _with_numbered_header(table: Table, line: int) -> Table:
    """pandas names the columns of an array 0, 1, 2, which looks like a point."""
    first, *others = table.sample()
    names = [cell for cell in first if is_number(cell)]
    if not others or not are_column_numbers(names):
        return table
    if any(not heading.is_comment and b"x" in heading.text.lower() for heading in table.headings[-2:]):
        return table
    has_index = not first[0] and others[0][0]
    if not has_index:  # Then only the spelling of the other rows can tell.
        spellings = _column_spellings(others)
        has_floats, is_usual = {False} in spellings, table.separator != b" " and names == first
        if {False, True} in spellings or not (is_usual or has_floats):
            return table
        if not (is_usual and has_floats):
            cause = "this row may be a point or the numbers of the columns"
            raise table.rows.error(0, f"{cause}; delete it, or put a header such as x y z above it")
    header = Heading(table.separator.join(first), line)
    return Table(table.rows.select(slice(1, None)), [*table.headings, header], table.separator)
