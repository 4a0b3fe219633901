"""The names of a table's columns, and which of them are x, y and z."""

import re
from typing import NamedTuple

from workbench.errors import FileFormatError
from workbench.io.columns import find_position_columns
from workbench.io.formats.table.cells import split_line
from workbench.io.numbers import is_number
from workbench.io.source import NoGeometryError
from workbench.io.text import quote

COMMENT_MARK = re.compile(rb"[ \t]*(//|%|#(?!N/A|NUM!|DIV/0!|VALUE!|REF!))")
_PREFACE = re.compile(rb"^[ \t]*[#/%]+[ \t]*([A-Za-z ]+: )?")  # As in "# columns: x y z"
_UNIT = re.compile(rb" *[(\[][^\d()\[\],;\t][^()\[\],;\t]*[)\]]")
_SERIAL_NAME = re.compile(r"[a-z_.: ]*\d+")  # MATLAB's Var1, R's V1, pandas' 0
_COUNTER_NAME = re.compile(r"(global_)?(epoch|step|iter|iteration|frame|id|idx|index)s?")


class Heading(NamedTuple):
    """A line above the data, and its number."""

    text: bytes
    line: int

    @property
    def is_comment(self) -> bool:
        return COMMENT_MARK.match(self.text) is not None


class Header(NamedTuple):
    """A name for each column, and the columns of x, y and z if the names say."""

    names: list[str]
    positions: list[int] | None
    line: int


def find_header(
    headings: list[Heading], separator: bytes, filled: list[bool], is_numbered: bool
) -> Header | None:
    """The line that names the columns. Titles may be above it, and units below.

    Args:
        filled: For each column of the data, whether anything is in it.
        is_numbered: Whether the first column counts the rows.
    """
    unnamed = None
    for heading in reversed(headings):
        # numpy.savetxt writes a header as it is given, whatever separates the data.
        readings = [
            _names(heading.text, mark) for mark in dict.fromkeys([separator, b",", b";", b"\t", b" "])
        ]
        # R has no name at all for its row numbers, and between blanks pandas' empty one cannot be seen.
        is_indented = separator == b" " and re.match(rb" [^ ]+ [^ ]", heading.text) and len(filled) > 3
        if is_numbered and not heading.is_comment and (len(readings[0]) == len(filled) - 1 or is_indented):
            readings = [["", *readings[0]]]
        for names in readings:
            if (aligned := _aligned(names, filled)) and (
                positions := find_position_columns(aligned, heading.line)
            ):
                return Header(aligned, positions, heading.line)
        for names in readings:
            _check_partial(names, heading, filled)
        aligned = _aligned(readings[0], filled)
        is_heading = not heading.is_comment and _may_be_names(readings[0])
        if unnamed is None and aligned and is_heading and sum(map(bool, aligned)) >= 3:
            unnamed = Header(aligned, None, heading.line)
    if unnamed is not None:
        names = [name.lower() for name in unnamed.names if name]
        is_log = any(map(_COUNTER_NAME.fullmatch, names))
        if is_log or (len(names) > 3 and not all(map(_SERIAL_NAME.fullmatch, names))):
            raise NoGeometryError(_no_positions(unnamed.names), line=unnamed.line)
    return unnamed


def possible_headers(headings: list[Heading], separator: bytes, filled: list[bool]) -> list[Header]:
    """Every line with a name for each column, whatever the names are. The likeliest is first."""
    return [
        Header(aligned, None, heading.line)
        for heading in sorted(headings, key=lambda heading: (heading.is_comment, heading.line))
        for mark in dict.fromkeys([separator, b",", b";", b"\t", b" "])
        if (aligned := _aligned(_names(heading.text, mark), filled)) and _may_be_names(aligned)
        if sum(map(bool, aligned)) >= 3
    ]


def _may_be_names(names: list[str]) -> bool:
    digits = [name.encode() for name in names if name.isdigit()]
    return not digits or are_column_numbers(digits)


def are_column_numbers(cells: list[bytes]) -> bool:
    return len(cells) >= 3 and cells == [b"%d" % number for number in range(len(cells))]


def _names(text: bytes, separator: bytes) -> list[str]:
    cells = split_line(_UNIT.sub(b"", _PREFACE.sub(b"", text)), separator)
    # pandas has no name for its index, and makes one up when it reads that back.
    return [re.sub(r"^Unnamed: \d+$", "", cell.decode(errors="surrogateescape")) for cell in cells]


def _aligned(names: list[str], filled: list[bool]) -> list[str] | None:
    if not names or any(is_number(name.encode(errors="replace")) and not name.isdigit() for name in names):
        return None
    if len(names) == len(filled):
        return names
    given = [name for name in names if name]
    if len(given) != sum(filled) or (not names[0] and filled[0]):
        return None
    return [given.pop(0) if is_filled else "" for is_filled in filled]


def _check_partial(names: list[str], heading: Heading, filled: list[bool]) -> None:
    """Refuse a line that names x and y, but could not be used. Prose about them is only a title."""
    lowered = [name.lower() for name in names if name]
    if not {"x", "y"} <= set(lowered):
        return
    if _aligned(names, filled):
        raise FileFormatError(_no_positions(names), line=heading.line)
    if lowered.index("x") <= 1 and not (heading.is_comment and lowered[:3] == ["x", "y", "z"]):
        cause = f"this line names {len(names)} columns, but the rows have {len(filled)}"
        raise FileFormatError(cause, line=heading.line)


def _no_positions(names: list[str]) -> str:
    listed = ", ".join(quote(name.encode(errors="surrogateescape")) for name in names[:12])
    return f"cannot tell the positions among the columns {listed}; name them x, y and z, or pass columns="
