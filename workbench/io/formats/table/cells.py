"""The cells of a text table, whatever separates and quotes them."""

import re

import numpy as np

from workbench.io.numbers import THOUSANDS, is_number, parse_floats, parse_integers
from workbench.io.text import blank_out
from workbench.io.words import Lines, Text, Words

# Only at the start of a cell, and within a line: an inch mark must not swallow the rows after it.
_QUOTED = re.compile(rb'"(?<![^\s,;|]")(?:[^"\n]|"")*+"')
# What pandas, R and spreadsheets write for a value that is not there
_MISSING = [
    b"",
    b"na",
    b"n/a",
    b"<na>",
    b"null",
    b"none",
    b"#n/a",
    b"#num!",
    b"#div/0!",
    b"#value!",
    b"#ref!",
]


def split_cells(data: bytes, separator: bytes, first_line: int = 1, original: bytes | None = None) -> Lines:
    """The cells of each line that is not blank, without the quotes and blanks around them.

    A space as `separator` stands for any run of blanks. Any other can leave a cell empty. Lines are numbered
    as `Text` does it.
    """
    if separator == b" ":
        data = _QUOTED.sub(lambda match: match[0].replace(b" ", b"_"), data.replace(b"\t", b" "))
        return Text(
            data.replace(b'""', b"NA").replace(b'"', b" "), original=original, first_line=first_line
        ).lines()
    data += b"\n"
    unquoted = np.frombuffer(blank_out(_QUOTED, data), np.uint8)
    ends = np.flatnonzero((unquoted == ord(separator)) | (unquoted == ord("\n")))
    is_last = unquoted[ends] == ord("\n")
    if any(blank in data for blank in {b" ", b"\t", b'"'} - {separator}):
        chars = np.frombuffer(data.replace(b"\t", b" ").replace(b'"', b" "), np.uint8).copy()
        chars[ends[~is_last]] = ord(" ")
        cells = _trimmed(Text(chars.tobytes(), original=original, first_line=first_line), ends)
    else:
        text = Text(data.replace(separator, b" "), original=original, first_line=first_line)
        cells = Words(text, np.append(0, ends[:-1] + 1), ends)
    lasts = np.flatnonzero(is_last)
    sizes = np.diff(lasts, prepend=-1)
    return Lines(cells, lasts + 1 - sizes, sizes).select((sizes > 1) | (cells[lasts].lengths > 0))


def _trimmed(text: Text, ends: np.ndarray) -> Words:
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


def is_value(cell: bytes) -> bool:
    """Whether a cell holds a number, or says that one is missing."""
    return is_number(cell) or cell.lower() in _MISSING


def row_separator(line: bytes) -> bytes | None:
    """What makes a row of numbers of this line, if anything does. Blanks go first: commas may be decimal."""
    for separator in (b";", b"|", b"\t", b" ", b","):
        if separator not in line and separator != b" ":
            continue
        cells = split_line(line, separator)
        if len(cells) >= 3 and not any(cells):
            return None
        if separator in b" \t" and any(cell.startswith(b",") or cell.endswith(b",") for cell in cells):
            continue
        # Numbers with thousands separators are not read, but they make a row data rather than a title.
        values = sum(bool(cell and (is_value(cell) or THOUSANDS.fullmatch(cell))) for cell in cells)
        if values >= 3 or (values and values + cells.count(b"") == len(cells) >= 3):
            return separator
    return None


def cell_values(cells: Words) -> np.ndarray:
    """A column (N,) as int64 if it is all in digits, and else as float64 with NaN for missing values."""
    lengths = cells.lengths
    if lengths.min() > 0 and lengths.max() < 20 and b"." not in cells.word(0):
        chars = cells.padded_bytes(int(lengths.max()))
        if ((chars - ord("0") <= 9) | (chars == 0) | (chars == ord("-"))).all():
            return parse_integers(cells)
    present = (lengths > 0) & (cells.text.chars[cells.ends - 1] - ord("0") <= 9)  # What ends in a digit
    present[~present] = ~np.isin(cells[~present].lowercase(8), _MISSING)
    if present.all():
        return parse_floats(cells)
    values = np.full(len(cells), np.nan)
    values[present] = parse_floats(cells[present])
    return values
