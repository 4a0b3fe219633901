"""Splits the lines of a text table into cells, and parses columns of numbers."""

import re

import numpy as np

from workbench.io.numbers import NUMBER_WITH_THOUSANDS, is_number, parse_floats, parse_integers
from workbench.io.text import blank_out
from workbench.io.words import Lines, Text, Words

# A quote opens only at the start of a cell and closes on the same line, so that an inch mark hides no rows.
_QUOTED = re.compile(rb'"(?<![^\s,;|]")(?:[^"\n]|"")*+"')
_SPREADSHEET_ERRORS = [b"#n/a", b"#num!", b"#div/0!", b"#value!", b"#ref!"]
_MISSING_VALUES = [b"", b"na", b"n/a", b"<na>", b"null", b"none", *_SPREADSHEET_ERRORS]


def split_cells(data: bytes, separator: bytes, first_line: int = 1, original: bytes | None = None) -> Lines:
    """The cells of each line that is not blank, without the quotes and blanks around them.

    A space as `separator` stands for any run of blanks. Any other separator can leave a cell empty.
    `first_line` and `original` number the lines for errors, as in `Text`.
    """
    if separator == b" ":
        data = _QUOTED.sub(lambda match: match[0].replace(b" ", b"_"), data.replace(b"\t", b" "))
        data = data.replace(b'""', b"NA").replace(b'"', b" ")
        return Text(data, original=original, first_line=first_line).lines()
    data += b"\n"
    unquoted = np.frombuffer(blank_out(_QUOTED, data), np.uint8)
    ends = np.flatnonzero((unquoted == ord(separator)) | (unquoted == ord("\n")))
    ends_row = unquoted[ends] == ord("\n")
    if any(blank in data for blank in {b" ", b"\t", b'"'} - {separator}):
        chars = np.frombuffer(data.replace(b"\t", b" ").replace(b'"', b" "), np.uint8).copy()
        chars[ends[~ends_row]] = ord(" ")
        cells = _trim_cells(Text(chars.tobytes(), original=original, first_line=first_line), ends)
    else:
        text = Text(data.replace(separator, b" "), original=original, first_line=first_line)
        cells = Words(text, np.append(0, ends[:-1] + 1), ends)
    last_cells = np.flatnonzero(ends_row)
    sizes = np.diff(last_cells, prepend=-1)
    return Lines(cells, last_cells + 1 - sizes, sizes).select((sizes > 1) | (cells[last_cells].lengths > 0))


def _trim_cells(text: Text, ends: np.ndarray) -> Words:
    """The cells that end at these offsets, each from the first of its words to the last."""
    words = text.words()
    after = words.starts.searchsorted(ends)
    first = np.append(0, after[:-1])
    filled = first < after
    starts = ends.copy()
    starts[filled], ends[filled] = words.starts[first[filled]], words.ends[after[filled] - 1]
    return Words(text, starts, ends)


def split_line(line: bytes, separator: bytes) -> list[bytes]:
    cells = split_cells(line, separator)
    return cells.row(0) if len(cells.sizes) else []


def is_number_or_missing(cell: bytes) -> bool:
    return is_number(cell) or cell.lower() in _MISSING_VALUES


def find_separator(line: bytes) -> bytes | None:
    """The separator that makes this line a row of numbers, or None. Commas, maybe decimal, are tried last."""
    for separator in (b";", b"|", b"\t", b" ", b","):
        if separator not in line and separator != b" ":
            continue
        cells = split_line(line, separator)
        if len(cells) >= 3 and not any(cells):
            return None
        if separator in b" \t" and any(cell.startswith(b",") or cell.endswith(b",") for cell in cells):
            continue
        # Numbers with thousands separators are not read, but they make a row data rather than a title.
        num_values = sum(
            bool(cell and (is_number_or_missing(cell) or NUMBER_WITH_THOUSANDS.fullmatch(cell)))
            for cell in cells
        )
        if num_values >= 3 or (num_values and num_values + cells.count(b"") == len(cells) >= 3):
            return separator
    return None


def parse_column(cells: Words) -> np.ndarray:
    """A column (N,) as int64 if it is all in digits, and else as float64 with NaN for missing values."""
    lengths = cells.lengths
    if lengths.min() > 0 and lengths.max() < 20 and b"." not in cells.word(0):
        chars = cells.padded_bytes(int(lengths.max()))
        if ((chars - ord("0") <= 9) | (chars == 0) | (chars == ord("-"))).all():
            return parse_integers(cells)
    # Most cells end in a digit, and only the others need comparing with the words for a missing value.
    is_present = (lengths > 0) & (cells.text.chars[cells.ends - 1] - ord("0") <= 9)
    is_present[~is_present] = ~np.isin(cells[~is_present].lowercase(8), _MISSING_VALUES)
    if is_present.all():
        return parse_floats(cells)
    values = np.full(len(cells), np.nan)
    values[is_present] = parse_floats(cells[is_present])
    return values
