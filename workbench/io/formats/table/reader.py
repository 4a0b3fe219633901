"""The reader of point clouds in text tables: XYZ, CSV, TXT, PTS and their like."""

import re

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnChoice
from workbench.io.columns import guess_vertex_data, require_position_columns, vertex_data_from_names
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.table.cells import is_number_or_missing, parse_column, split_line
from workbench.io.formats.table.header import Header, PreambleLine, candidate_headers, find_header
from workbench.io.formats.table.rows import Table, find_table
from workbench.io.numbers import is_number
from workbench.io.precision import needs_float64
from workbench.io.source import NoGeometryError, Source
from workbench.io.text import decode_name, normalize_text, quote
from workbench.io.words import Words

_MAX_COLUMNS = 4096
_MAX_TOTAL_ROWS = 5  # How many of the last rows may hold sums or means
_TOTAL_LABEL = re.compile(rb"((grand.|sub)?totals?|sum|summe|gesamt|mean|average|avg):?", re.IGNORECASE)
# The start of a number, even a damaged one, but not of a date or a time.
_NUMBER_START = re.compile(rb"(?!\d+([-/.])\d+\1\d|\d+:\d\d)[-+]?[.,]?\d")


def read_table(source: Source) -> Contents:
    """A point for each row. The other columns become vertex data, unless they hold text."""
    text = normalize_text(source.data, source.encoding, keep_tabs=True)
    table = find_table(text)
    header = _resolve_header(table, source.columns)
    if first_row := _missed_first_row(table, header):
        table = find_table(text, (first_row.number, table.separator))
        header = _resolve_header(table, source.columns)
    cells = _columns(table)
    samples = [[cell for cell in column if cell] for column in zip(*table.sample(), strict=True)]
    # Under a header, a column without a name is an index.
    used = [index for index, name in enumerate(header.names) if name] if header else _used_columns(table)
    positions = (header and header.positions) or _first_numeric_columns(table, used, samples)
    _check_preamble(table, header, positions)
    _check_totals(table, positions)
    if header is None and positions[0] != used[0]:
        _check_tags(cells[used[0]], source.suffix)

    coordinates = [parse_column(cells[index]) for index in positions]
    others = {
        index: values
        for index in used
        if index not in positions and (values := _parse_data_column(cells[index], samples[index])) is not None
    }
    if header and header.positions:
        by_name = {_data_name(header, index): values for index, values in others.items()}
        vertex_data = vertex_data_from_names(by_name)
    else:
        if len(table.rows.sizes) == 1 and len(others) > 9:
            raise table.rows.error(0, f"the only row has {len(cells):,} values; save the points one to a row")
        advice = "add a header line that names them, or pass their names, as in {example}"
        vertex_data = guess_vertex_data([*coordinates, *others.values()], advice, suffix=source.suffix)
    return Contents(np.stack(coordinates, 1, dtype=np.float64), no_faces(), vertex_data)


def _columns(table: Table) -> list[Words]:
    width = table.rows.sizes[0]
    if width > _MAX_COLUMNS:
        raise table.rows.error(0, f"this row has {width:,} values; save the points one to a row")
    return [table.rows.column(index) for index in range(width)]


def _filled_columns(table: Table) -> list[bool]:
    return [bool(column.lengths.any()) for column in _columns(table)]


def _resolve_header(table: Table, choice: ColumnChoice | None) -> Header | None:
    if choice is not None:
        return _header_from_choice(table, choice)
    is_filled = _filled_columns(table)
    first = [table.rows.row(row)[0] for row in range(min(len(table.rows.sizes), 10))]
    has_row_numbers = any(first == [b"%d" % (start + row) for row in range(len(first))] for start in (0, 1))
    return find_header(table.preamble, table.separator, is_filled, has_row_numbers and len(first) > 1)


def _header_from_choice(table: Table, choice: ColumnChoice) -> Header:
    """A header with the names from `columns=`, and the line number of the file's own header, or else 0."""
    is_filled = _filled_columns(table)
    comments = {line.number for line in table.preamble if line.is_comment}
    headers = candidate_headers(table.preamble, table.separator, is_filled)
    file_header = next((header for header in headers if choice.referenced_names <= set(header.names)), None)
    file_header = file_header or next((header for header in headers if header.line not in comments), None)
    # Empty outer columns need no names. Indices do count them, unless they come from tabs used to align.
    covers_all = len(choice.names) == len(is_filled) or (choice.mapping and table.separator != b"\t")
    used = list(range(len(is_filled))) if covers_all else _used_columns(table)
    given = choice.column_names(len(used), file_header and [file_header.names[index] for index in used])
    by_column = dict(zip(used, given, strict=True))
    names = [by_column.get(index, "") for index in range(len(is_filled))]
    return Header(names, require_position_columns(names), file_header.line if file_header else 0)


def _data_name(header: Header, index: int) -> str:
    name = decode_name(header.names[index].encode(errors="surrogateescape"), header.line)
    return name if header.names.count(name) == 1 else f"{name}_{index}"


def _missed_first_row(table: Table, header: Header | None) -> PreambleLine | None:
    """The first line below the header that is a point with missing coordinates, such as "A,1,,"."""
    if header is None or header.positions is None or header.line == 0:
        return None
    for line in table.preamble:
        row = split_line(line.text, table.separator) if line.number > header.line else []
        is_row = len(row) == len(header.names) and any(row) and not line.is_comment
        if is_row and all(is_number_or_missing(row[index]) for index in header.positions):
            return line
    return None


def _check_totals(table: Table, positions: list[int]) -> None:
    """Refuse a spreadsheet's row of sums or means below the points."""
    count = len(table.rows.sizes)
    for row in range(max(count - _MAX_TOTAL_ROWS, 2), count):
        for label in table.rows.row(row)[: min(positions)]:
            if _TOTAL_LABEL.fullmatch(label) and not any(map(_TOTAL_LABEL.fullmatch, table.rows.row(0))):
                cause = f"the row {quote(label)} seems to sum up the others; delete or rename it"
                raise table.rows.error(row, cause)


def _check_tags(tags: Words, suffix: str) -> None:
    """Refuse rows that start with differing words. Only `v` rows are points in OBJ, and `p` in some PTS."""
    lowered = tags.lowercase(16)
    differs = lowered != lowered[0]
    keywords = tags.padded_bytes(3).view("S3")[:, 0]
    is_obj = (keywords == b"v").any() and np.isin(keywords, [b"f", b"vn", b"vt"]).any()
    if differs.any() and (suffix == ".pts" or is_obj):
        found = f"{quote(tags.word(0))} and {quote(tags.word(differs.argmax()))}"
        cause = f"the rows start with differing tags, {found}, so not all may be points"
        raise tags.error(differs.argmax(), f'{cause}; if they are, skip the tags with columns="_ x y z ..."')


def _used_columns(table: Table) -> list[int]:
    """The indices of the columns, but for empty ones at the edges or from tabs that only align the text."""
    is_filled = _filled_columns(table)
    used = np.flatnonzero(is_filled).tolist()
    if len(used) < 3:
        return list(range(len(is_filled)))
    return used if table.separator == b"\t" else list(range(used[0], used[-1] + 1))


def _first_numeric_columns(table: Table, used: list[int], samples: list[list[bytes]]) -> list[int]:
    """The first three columns after any labels."""
    is_numeric = [
        not cells or any(is_number_or_missing(cell) or _NUMBER_START.match(cell) for cell in cells)
        for cells in (samples[index] for index in used)
    ]
    if not any(all(is_numeric[start : start + 3]) for start in range(len(used) - 2)):
        cause = "the table has no three columns of numbers side by side, which it needs for x, y and z"
        raise NoGeometryError(cause, line=table.rows.line_number(0))
    start = is_numeric.index(True)
    return used[start : start + 3]


def _check_preamble(table: Table, header: Header | None, positions: list[int]) -> None:
    """Refuse a line above the data that may be a damaged point, since skipping it would renumber the rest."""
    for line in table.preamble:
        if line.is_comment or (header and line.number <= header.line):
            continue
        row = split_line(line.text, table.separator)
        cells = [row[index] for index in positions if index < len(row)]
        is_numeric = [bool(is_number(cell) or _NUMBER_START.match(cell)) for cell in cells]
        starts_with_fraction = bool(cells) and is_number(cells[0]) and not cells[0].isdigit()
        is_whole_row = len(row) == table.rows.sizes[0]
        is_labeled_row = is_whole_row and positions[0] > 0
        has_gaps = is_labeled_row and any(is_numeric) and all(map(is_number_or_missing, cells))
        if starts_with_fraction or has_gaps or (sum(is_numeric) >= 2 and (is_numeric[0] or is_whole_row)):
            cause = f"{quote(line.text)} is not a row of three numbers; if it is a title, start it with #"
            raise FileFormatError(cause, line=line.number)


def _parse_data_column(cells: Words, sample: list[bytes]) -> np.ndarray | None:
    """A column's values (N,), or None if most of the cells in its `sample` hold text."""
    if sample and {cell.lower() for cell in sample} <= {b"true", b"false"}:
        words = cells.lowercase(6)
        return words == b"true" if np.isin(words, [b"true", b"false"]).all() else None
    if 2 * sum(map(is_number_or_missing, sample)) < len(sample):
        return None
    values = parse_column(cells)
    if values.dtype.kind != "f":
        return values
    rounded = values.astype(np.float32)
    keeps_float64 = needs_float64(values[:, None]) or (np.isinf(rounded) & np.isfinite(values)).any()
    return values if keeps_float64 else rounded
