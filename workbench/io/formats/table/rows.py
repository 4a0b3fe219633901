"""Finds the rows of a text table: where they start, what separates their cells, and which are not points."""

import re
from itertools import islice
from typing import NamedTuple

import numpy as np

from workbench.checks import counted
from workbench.errors import FileFormatError
from workbench.io.formats.table.cells import find_separator, is_number_or_missing, split_cells, split_line
from workbench.io.formats.table.header import COMMENT_MARK, PreambleLine, is_column_numbering
from workbench.io.numbers import is_number, parse_integers
from workbench.io.source import NoGeometryError, truncation_error
from workbench.io.text import blank_out, quote
from workbench.io.words import Lines

_MAX_PREAMBLE_LINES = 1000
_SAMPLE_SIZE = 100
_POINT_COUNT = re.compile(rb"[ \t]*(\d{1,30})[ \t,;]*")
_MARK = COMMENT_MARK.pattern
_COMMENT = re.compile(rb"(?<=\n)" + _MARK + rb"[^\n]*|(?<=[ \t])# [^\n]*")
_COMMENT_OR_QUOTED = re.compile(
    rb"^" + _MARK + rb'[^\n]*|[ \t]# [^\n]*|"(?<![^\s,;|]")(?:[^"]|"")*+"(?![^\s,;|])', re.MULTILINE
)
_SEPARATOR = re.compile(rb"[,;|\t]")
_DITTO_MARKS = re.compile(rb'"[,;|\t\n].*[,;|\t ]"', re.DOTALL)
# Lines whose comment mark may be part of a label. A leading mark with a blank after it never is.
_MARKED_LINE = re.compile(
    rb"^(?:" + _MARK + rb"(?![ \t\n])|(?!" + _MARK + rb")[^\n]*?[ \t]# )[^\n]*", re.MULTILINE
)
_MARKS_TO_UNDERSCORES = bytes.maketrans(b"#%/", b"___")
_MAX_SEARCHED_LINES = 1100


class Table(NamedTuple):
    """The rows, which all have the same number of cells, the lines above them, and the cells' separator."""

    rows: Lines
    preamble: list[PreambleLine]
    separator: bytes

    def sample(self) -> list[list[bytes]]:
        """The cells of evenly spaced rows, including the first and the last."""
        count = len(self.rows.sizes)
        return [self.rows.row(row) for row in np.linspace(0, count - 1, min(count, _SAMPLE_SIZE), dtype=int)]


def find_table(original: bytes, first_row: tuple[int, bytes] | None = None) -> Table:
    """Find the table in a file's text, which must still have its tabs.

    `first_row` gives the line number and the separator of a first row that has too few numbers to be found.
    """
    # Both steps replace characters one for one, so offsets into `original` still give the line numbers.
    text = _mask_marks_in_labels(_join_quoted_lines(original))
    preamble, start, first_line, separator = _split_preamble(text, original, first_row)
    body = b"\n" + text[start:]
    original_body = None if text is original else b"\n" + original[start:]
    if any(mark in body for mark in (b"#", b"%", b"/")):
        body = blank_out(_COMMENT, body)
    rows = split_cells(body, separator, first_line - 1, original_body)
    if separator == b"\t" and np.ptp(rows.sizes):
        spaced = split_cells(body, b" ", first_line - 1, original_body)
        if not np.ptp(spaced.sizes):  # The tabs only align the columns.
            rows, separator = spaced, b" "

    count_lines = [above for above in preamble if _POINT_COUNT.fullmatch(above.text)]
    if count_lines:
        rows = _drop_count_lines(rows, count_lines[-1])
        preamble.remove(count_lines[-1])
    is_empty = np.add.reduceat(rows.words.lengths, rows.first_word) == 0
    width = rows.sizes[0]
    if (is_wrong := (rows.sizes != width) & ~is_empty).any():
        values = counted(rows.sizes[is_wrong.argmax()], "value")
        raise rows.error(
            is_wrong.argmax(), f"this row has {values}, but the first row of numbers has {width}"
        )
    table = Table(rows.select(~is_empty) if is_empty.any() else rows, preamble, separator)
    _check_empty_rows(table, rows.select(is_empty & (rows.sizes == width)))
    _check_decimal_commas(table)
    return _separate_numbered_header(table, first_line)


def _split_preamble(
    text: bytes, original: bytes, first_row: tuple[int, bytes] | None
) -> tuple[list[PreambleLine], int, int, bytes]:
    """The lines above the first row of numbers, then that row's offset, line number and separator."""
    preamble: list[PreambleLine] = []
    number, offset, num_tried = 1, 0, 0
    for match in re.finditer(rb"[^\n]+", text):
        number, offset = number + original.count(b"\n", offset, match.start()), match.start()
        line = PreambleLine(match[0], number)
        if not line.text.strip(b" "):
            continue
        if first_row and number == first_row[0]:
            return preamble[-_MAX_PREAMBLE_LINES:], offset, *first_row
        if not line.is_comment:
            # "0,,," is not a count. It is pandas' index before a point that is NaN.
            is_count = _POINT_COUNT.fullmatch(line.text) and not line.text.startswith(b"0,")
            if not is_count and (separator := find_separator(blank_out(_COMMENT, line.text))):
                return preamble[-_MAX_PREAMBLE_LINES:], offset, number, separator
            num_tried += 1
            if num_tried > _MAX_PREAMBLE_LINES:
                break
        preamble.append(line)
    cause = "found no row of three or more numbers, which a point needs for x, y and z"
    numeric = [line for line in preamble if re.match(rb"[ \t]*[-+.]?\d", line.text)]
    if numeric:
        raise NoGeometryError(f"{cause}; this row is {quote(numeric[0].text)}", line=numeric[0].number)
    raise NoGeometryError(cause)


def _drop_count_lines(rows: Lines, first: PreambleLine) -> Lines:
    """Check and remove the lines that count the points. A PTS file has one before each scan."""
    is_count = (rows.sizes == 1) & np.char.isdigit(rows.columns(0, 1).lowercase(20))
    count_lines = rows.select(is_count)
    declared = [int(first.text.strip(b" \t,;")), *parse_integers(count_lines.columns(0, 1)).tolist()]
    actual = np.diff(np.flatnonzero(is_count), prepend=-1, append=len(is_count)) - 1
    for scan, (count, found) in enumerate(zip(declared, actual.tolist(), strict=True)):
        if count != found:
            line = count_lines.line_number(scan - 1) if scan else first.number
            points = counted(count, "point")
            if count > found:
                raise truncation_error(points, counted(found, "row follows", "rows follow"), line)
            raise FileFormatError(f"this line declares {points}, but {found:,} follow", line=line)
    return rows.select(~is_count)


def _number_styles(rows: list[list[bytes]]) -> list[set[str]]:
    """For each column, how its numbers are written: as "int", as "float" or both. pandas never mixes them."""
    return [
        {"int" if cell.lstrip(b"-").isdigit() else "float" for cell in column if is_number(cell)}
        for column in zip(*rows, strict=True)
    ]


def _check_empty_rows(table: Table, empty: Lines) -> None:
    """Refuse a row of only separators if it may be pandas' NaN point, and not a spreadsheet's blank row."""
    above = table.preamble[-1:]
    is_above = bool(above) and split_line(above[0].text, table.separator) == [b""] * table.rows.sizes[0]
    if not (len(empty.sizes) or is_above):
        return
    if _may_be_from_pandas(table):
        cause = "this row of empty cells may be blank or a NaN point; delete it, or write nan in its cells"
        raise FileFormatError(cause, line=above[0].number) if is_above else empty.error(0, cause)


def _may_be_from_pandas(table: Table) -> bool:
    """pandas writes no titles, keeps the label of a NaN point, and writes integers beside a NaN as floats."""
    sample = table.sample()
    styles = _number_styles(sample)
    has_labels = any(not any(map(is_number_or_missing, cells)) for cells in zip(*sample, strict=True))
    titles = (split_line(line.text, table.separator) for line in table.preamble)
    has_title = any(len(row) == len(sample[0]) and sum(map(bool, row)) == 1 for row in titles)
    has_integers = any("int" in style for style in styles)
    return {"float"} in styles and not (has_integers or has_labels or has_title)


def _check_decimal_commas(table: Table) -> None:
    """Refuse commas that both separate and mark decimals: "0,50,1,05,2,00" splits into six integers."""
    if table.separator != b"," or table.rows.sizes[0] < 6 or b"." in table.rows.words.text.data:
        return
    fractions = table.rows.words[(table.rows.first_word[:, None] + [1, 3, 5]).ravel()]
    has_leading_zero = (fractions.lengths > 1) & (fractions.lowercase(1) == b"0")
    if len(found := np.flatnonzero(has_leading_zero & np.char.isdigit(fractions.lowercase(20)))):
        example = quote(fractions.word(found[0]))
        cause = f"commas seem to mark decimals as well as to separate values, as before {example}"
        raise fractions.error(found[0], f"{cause}; save the file with decimal points or semicolons")


def _separate_numbered_header(table: Table, first_line: int) -> Table:
    """Move a first row "0,1,2" to the preamble if it is pandas' column names, and not a point."""
    first, *others = table.sample()
    names = [cell for cell in first if is_number(cell)]
    if not others or not is_column_numbering(names):
        return table
    if any(not line.is_comment and b"x" in line.text.lower() for line in table.preamble[-2:]):
        return table
    has_index = not first[0] and others[0][0]
    if not has_index:  # Then only the way in which the other rows write their numbers can tell.
        styles = _number_styles(others)
        has_floats = {"float"} in styles
        has_pandas_layout = table.separator != b" " and names == first
        if {"int", "float"} in styles or not (has_pandas_layout or has_floats):
            return table
        if not (has_pandas_layout and has_floats):
            cause = "this row may be a point or the numbers of the columns"
            raise table.rows.error(0, f"{cause}; delete it, or put a header such as x y z above it")
    header = PreambleLine(table.separator.join(first), first_line)
    return Table(table.rows.select(slice(1, None)), [*table.preamble, header], table.separator)


def _join_quoted_lines(text: bytes) -> bytes:
    """Replace the line breaks inside quoted cells with spaces."""
    if b'"' not in text:
        return text
    chars = np.frombuffer(text, np.uint8)
    quotes_before = np.flatnonzero(chars == ord('"')).searchsorted(np.flatnonzero(chars == ord("\n")))
    return _COMMENT_OR_QUOTED.sub(_join_if_quoted_cell, text) if (quotes_before % 2).any() else text


def _join_if_quoted_cell(match: re.Match[bytes]) -> bytes:
    if b"\n" not in match[0]:
        return match[0]
    text, (start, end) = match.string, match.span()
    before = text[text.rfind(b"\n", 0, start) + 1 : start].rstrip(b" ")
    line_end = text.find(b"\n", end)
    after = text[end : line_end if line_end >= 0 else None].lstrip(b" ")
    # Where more than blanks separate the cells, a quote inside one opens and closes nothing.
    if _SEPARATOR.search(before + after) and _SEPARATOR.sub(b"", before[-1:] + after[:1]):
        return match[0]
    # In rows of numbers, a quote that is a whole cell is a ditto mark, which means "as above".
    if _DITTO_MARKS.fullmatch(match[0]) and find_separator(match[0].rpartition(b"\n")[2]):
        return match[0]
    return match[0].replace(b"\n", b" ")


def _mask_marks_in_labels(text: bytes) -> bytes:
    """Replace comment marks that are part of a label, as in the row "#2,1,0,0", with underscores.

    Such a line has as many cells as the other rows, with numbers where they have numbers. In a table without
    labels, "#1,0,0" is a point that was commented out.
    """
    if not (b"#" in text or b"%" in text or b"//" in text) or not (reference := _reference_rows(text)):
        return text
    separator, rows = reference
    has_labels = not all(is_number_or_missing(row[0]) for row in rows)
    if not has_labels and b" # " not in text and b"\t# " not in text:
        return text
    marked = (line for line in _MARKED_LINE.finditer(text) if line[0].strip(b' \t"'))
    lines = [line for line in marked if has_labels or not COMMENT_MARK.match(line[0])]
    if not lines:
        return text
    width = len(rows[0])
    numeric_columns = [index for index in range(int(has_labels), width) if is_number(rows[0][index])][:3]
    marked_rows = split_cells(b"\n".join(line[0] for line in lines), separator)
    masked = bytearray(text)
    for index in np.flatnonzero(marked_rows.sizes == width):
        line, row = lines[index], marked_rows.row(index)
        cells = [row[column] for column in numeric_columns]
        if all(map(is_number_or_missing, cells)) and any(cells):
            masked[line.start() : line.end()] = _mask_marks(line[0], separator)
    return bytes(masked)


def _mask_marks(line: bytes, separator: bytes) -> bytes:
    if mark := COMMENT_MARK.match(line):
        return mark[0].translate(_MARKS_TO_UNDERSCORES) + line[mark.end() :]
    # A trailing comment that hides no cell stays a comment, since it may follow a number.
    hides_cells = separator == b" " or separator in line.partition(b"# ")[2]
    return line.replace(b"# ", b"_ ") if hides_cells else line


def _reference_rows(text: bytes) -> tuple[bytes, list[list[bytes]]] | None:
    """The separator and the first rows without comment marks, or those with marks if all rows have one."""
    lines = [match[0] for match in islice(re.finditer(rb"[^\n]+", text), _MAX_SEARCHED_LINES)]
    plain = [_COMMENT.sub(b"", line) for line in lines if not COMMENT_MARK.match(line)]
    marked = [line for line in lines if _MARKED_LINE.match(line)] if plain else []
    for candidates in (plain, marked):
        for index, line in enumerate(candidates):
            if separator := find_separator(line):
                rows = split_cells(b"\n".join(candidates[index : index + _SAMPLE_SIZE]), separator)
                return separator, [rows.row(row) for row in np.flatnonzero(rows.sizes == rows.sizes[0])]
    return None
