"""The characters that only look as if they ended a table's row: line breaks and comment marks in cells.

They are replaced byte for byte, so that every offset stays as it is.
"""

import re
from itertools import islice

import numpy as np

from workbench.io.formats.table.cells import is_value, row_separator, split_cells
from workbench.io.formats.table.header import COMMENT_MARK
from workbench.io.numbers import is_number

_MARK = COMMENT_MARK.pattern
COMMENT = re.compile(rb"(?<=\n)" + _MARK + rb"[^\n]*|(?<=[ \t])# [^\n]*")
_COMMENT_OR_QUOTED = re.compile(
    rb"^" + _MARK + rb'[^\n]*|[ \t]# [^\n]*|"(?<![^\s,;|]")(?:[^"]|"")*+"(?![^\s,;|])', re.MULTILINE
)
_SEPARATOR = re.compile(rb"[,;|\t]")
_DITTO_MARKS = re.compile(rb'"[,;|\t\n].*[,;|\t ]"', re.DOTALL)
# A mark with a blank after it starts a comment wherever a line starts with it.
_MARKED_LINE = re.compile(
    rb"^(?:" + _MARK + rb"(?![ \t\n])|(?!" + _MARK + rb")[^\n]*?[ \t]# )[^\n]*", re.MULTILINE
)
_UNMARKED = bytes.maketrans(b"#%/", b"___")
_SEARCHED_LINES = 1100
_SAMPLE_SIZE = 100


def with_quoted_lines_joined(text: bytes) -> bytes:
    """The text with spaces for the line breaks in quoted cells."""
    if b'"' not in text:
        return text
    chars = np.frombuffer(text, np.uint8)
    quotes_before = np.flatnonzero(chars == ord('"')).searchsorted(np.flatnonzero(chars == ord("\n")))
    return _COMMENT_OR_QUOTED.sub(_joined, text) if (quotes_before % 2).any() else text


def _joined(match: re.Match[bytes]) -> bytes:
    if b"\n" not in match[0]:
        return match[0]
    text, (start, end) = match.string, match.span()
    before = text[text.rfind(b"\n", 0, start) + 1 : start].rstrip(b" ")
    line_end = text.find(b"\n", end)
    after = text[end : line_end if line_end >= 0 else None].lstrip(b" ")
    # Where more than blanks separate the cells, a quote inside one opens and closes nothing.
    if _SEPARATOR.search(before + after) and _SEPARATOR.sub(b"", before[-1:] + after[:1]):
        return match[0]
    # Quotes that are cells of their own, in rows of numbers, say "as above".
    if _DITTO_MARKS.fullmatch(match[0]) and row_separator(match[0].rpartition(b"\n")[2]):
        return match[0]
    return match[0].replace(b"\n", b" ")


def with_labels_unmarked(text: bytes) -> bytes:
    """The text without the comment marks that are part of a label, as in the row "#2,1,0,0".

    Such a line has the cells of the other rows, with numbers where they have numbers. In a table that starts
    with numbers, "#1,0,0" is a point that was commented out.
    """
    if not (b"#" in text or b"%" in text or b"//" in text) or not (model := _model_rows(text)):
        return text
    separator, rows = model
    has_labels = not all(is_value(row[0]) for row in rows)
    if not has_labels and b" # " not in text and b"\t# " not in text:
        return text
    lines = [line for line in _marked_lines(text, has_labels) if line[0].strip(b' \t"')]
    if not lines:
        return text
    width = len(rows[0])
    numeric = [index for index in range(has_labels, width) if is_number(rows[0][index])][:3]
    whole = split_cells(b"\n".join(line[0] for line in lines), separator)
    unmarked = bytearray(text)
    for index in np.flatnonzero(whole.sizes == width):
        line, row = lines[index], whole.row(index)
        cells = [row[column] for column in numeric]
        if all(map(is_value, cells)) and any(cells):
            unmarked[line.start() : line.end()] = _unmarked(line[0], separator)
    return bytes(unmarked)


def _marked_lines(text: bytes, has_labels: bool) -> list[re.Match[bytes]]:
    return [line for line in _MARKED_LINE.finditer(text) if has_labels or not COMMENT_MARK.match(line[0])]


def _unmarked(line: bytes, separator: bytes) -> bytes:
    if mark := COMMENT_MARK.match(line):
        return mark[0].translate(_UNMARKED) + line[mark.end() :]
    # A comment that takes no cell with it is harmless, and may follow a number.
    takes_cells = separator == b" " or separator in line.partition(b"# ")[2]
    return line.replace(b"# ", b"_ ") if takes_cells else line


def _model_rows(text: bytes) -> tuple[bytes, list[list[bytes]]] | None:
    """The separator, and the first rows that have no mark; or, if all under a header have one, those."""
    lines = [match[0] for match in islice(re.finditer(rb"[^\n]+", text), _SEARCHED_LINES)]
    plain = [COMMENT.sub(b"", line) for line in lines if not COMMENT_MARK.match(line)]
    marked = [line for line in lines if _MARKED_LINE.match(line)] if plain else []
    for candidates in (plain, marked):
        for index, line in enumerate(candidates):
            if separator := row_separator(line):
                rows = split_cells(b"\n".join(candidates[index : index + _SAMPLE_SIZE]), separator)
                return separator, [rows.row(row) for row in np.flatnonzero(rows.sizes == rows.sizes[0])]
    return None
