"""Finds the line that names a table's columns, among the lines above its first row of numbers."""

import re
from typing import NamedTuple

from workbench.errors import FileFormatError
from workbench.io.columns import find_position_columns
from workbench.io.formats.table.cells import split_line
from workbench.io.numbers import is_number
from workbench.io.source import NoGeometryError
from workbench.io.text import quote

COMMENT_MARK = re.compile(rb"[ \t]*(//|%|#(?!N/A|NUM!|DIV/0!|VALUE!|REF!))")
_COMMENT_PREFIX = re.compile(rb"^[ \t]*[#/%]+[ \t]*([A-Za-z ]+: )?")  # As in "# columns: x y z"
_UNIT = re.compile(rb" *[(\[][^\d()\[\],;\t][^()\[\],;\t]*[)\]]")
_AUTOMATIC_NAME = re.compile(r"[a-z_.: ]*\d+")  # MATLAB's Var1, R's V1, pandas' 0
_COUNTER_NAME = re.compile(r"(global_)?(epoch|step|iter|iteration|frame|id|idx|index)s?")


class PreambleLine(NamedTuple):
    """A line above the first row of numbers, such as a title, the header or a row of units."""

    text: bytes
    number: int

    @property
    def is_comment(self) -> bool:
        return COMMENT_MARK.match(self.text) is not None


class Header(NamedTuple):
    """A name for each column, the indices of x, y and z if the names give them, and the line's number."""

    names: list[str]
    positions: list[int] | None
    line: int


def find_header(
    preamble: list[PreambleLine], separator: bytes, is_filled: list[bool], has_row_numbers: bool
) -> Header | None:
    """The line that names the columns, or None. Titles may be above it, and units below.

    A line that names x, y and z is preferred. `is_filled` says for each column whether any row has a value in
    it, and `has_row_numbers` whether the first column counts the rows.
    """
    fallback = None
    for line in reversed(preamble):
        splits = _split_all_ways(line.text, separator)
        # R has no name at all for its row numbers, and between blanks pandas' empty one cannot be seen.
        is_indented = separator == b" " and re.match(rb" [^ ]+ [^ ]", line.text) and len(is_filled) > 3
        if has_row_numbers and not line.is_comment and (len(splits[0]) == len(is_filled) - 1 or is_indented):
            splits = [["", *splits[0]]]
        for names in splits:
            aligned = _align_names(names, is_filled)
            if aligned and (positions := find_position_columns(aligned, line.number)):
                return Header(aligned, positions, line.number)
        for names in splits:
            _check_unusable_header(names, line, is_filled)
        aligned = _align_names(splits[0], is_filled)
        is_candidate = not line.is_comment and _may_be_names(splits[0])
        if fallback is None and aligned and is_candidate and sum(map(bool, aligned)) >= 3:
            fallback = Header(aligned, None, line.number)
    if fallback is not None:
        names = [name.lower() for name in fallback.names if name]
        is_log = any(map(_COUNTER_NAME.fullmatch, names))
        if is_log or (len(names) > 3 and not all(map(_AUTOMATIC_NAME.fullmatch, names))):
            raise NoGeometryError(_no_positions_message(fallback.names), line=fallback.line)
    return fallback


def candidate_headers(preamble: list[PreambleLine], separator: bytes, is_filled: list[bool]) -> list[Header]:
    """Every line with a name for each column, whatever the names are. The likeliest is first."""
    return [
        Header(aligned, None, line.number)
        for line in sorted(preamble, key=lambda line: (line.is_comment, line.number))
        for names in _split_all_ways(line.text, separator)
        if (aligned := _align_names(names, is_filled)) and _may_be_names(aligned)
        if sum(map(bool, aligned)) >= 3
    ]


def _may_be_names(names: list[str]) -> bool:
    digits = [name.encode() for name in names if name.isdigit()]
    return not digits or is_column_numbering(digits)


def is_column_numbering(cells: list[bytes]) -> bool:
    return len(cells) >= 3 and cells == [b"%d" % number for number in range(len(cells))]


def _split_all_ways(text: bytes, separator: bytes) -> list[list[str]]:
    """The names by each separator, the table's own first. np.savetxt's header need not use that one."""
    return [_split_names(text, each) for each in dict.fromkeys([separator, b",", b";", b"\t", b" "])]


def _split_names(text: bytes, separator: bytes) -> list[str]:
    cells = split_line(_UNIT.sub(b"", _COMMENT_PREFIX.sub(b"", text)), separator)
    # pandas has no name for its index, and makes one up when it reads that back.
    return [re.sub(r"^Unnamed: \d+$", "", cell.decode(errors="surrogateescape")) for cell in cells]


def _align_names(names: list[str], is_filled: list[bool]) -> list[str] | None:
    """One name for each column, with "" for columns that are empty. None if the names do not fit."""
    if not names or any(is_number(name.encode(errors="replace")) and not name.isdigit() for name in names):
        return None
    if len(names) == len(is_filled):
        return names
    given = [name for name in names if name]
    if len(given) != sum(is_filled) or (not names[0] and is_filled[0]):
        return None
    return [given.pop(0) if has_values else "" for has_values in is_filled]


def _check_unusable_header(names: list[str], line: PreambleLine, is_filled: list[bool]) -> None:
    """Refuse a line that names x and y but gave no header. A sentence that mentions them is only a title."""
    lowered = [name.lower() for name in names if name]
    if not {"x", "y"} <= set(lowered):
        return
    if _align_names(names, is_filled):
        raise FileFormatError(_no_positions_message(names), line=line.number)
    if lowered.index("x") <= 1 and not (line.is_comment and lowered[:3] == ["x", "y", "z"]):
        cause = f"this line names {len(names)} columns, but the rows have {len(is_filled)}"
        raise FileFormatError(cause, line=line.number)


def _no_positions_message(names: list[str]) -> str:
    listed = ", ".join(quote(name.encode(errors="surrogateescape")) for name in names[:12])
    return f"cannot tell the positions among the columns {listed}; name them x, y and z, or pass columns="
