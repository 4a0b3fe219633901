"""The reader of point clouds in text tables: XYZ, CSV, TXT, PTS and their like."""

import re

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.column_choice import ColumnChoice
from workbench.io.columns import guess_vertex_data, require_position_columns, vertex_data_from_names
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.table.cells import cell_values, is_value, split_line
from workbench.io.formats.table.header import Header, Heading, find_header, possible_headers
from workbench.io.formats.table.rows import Table, find_table
from workbench.io.numbers import is_number
from workbench.io.precision import needs_float64
from workbench.io.source import NoGeometryError, Source
from workbench.io.text import decode_name, normalize_text, quote
from workbench.io.words import Words

_MOST_COLUMNS = 4096
_LAST_ROWS = 5
_TOTAL = re.compile(rb"((grand.|sub)?totals?|sum|summe|gesamt|mean|average|avg):?", re.IGNORECASE)
# How a number starts, damaged or not. Dates and times start like that too.
_NUMBER_START = re.compile(rb"(?!\d+([-/.])\d+\1\d|\d+:\d\d)[-+]?[.,]?\d")


def read_table(source: Source) -> Contents:
    """A point for each row. The other columns become vertex data, unless they hold text."""
    text = normalize_text(source.data, source.encoding, keep_tabs=True)
    table = find_table(text)
    header = _header(table, source.columns)
    if first_row := _row_among_titles(table, header):
        table = find_table(text, (first_row.line, table.separator))
        header = _header(table, source.columns)
    cells = _columns(table)
    samples = [[cell for cell in column if cell] for column in zip(*table.sample(), strict=True)]
    # Under a header, a column without a name is an index.
    used = [index for index, name in enumerate(header.names) if name] if header else _unpadded(table)
    positions = header.positions if header and header.positions else _first_numbers(table, used, samples)
    _check_titles(table, header, positions)
    _check_totals(table, positions)
    if header is None and positions[0] != used[0]:
        _check_tags(cells[used[0]], source.suffix)

    coordinates = [cell_values(cells[index]) for index in positions]
    others = {
        index: values
        for index in used
        if index not in positions and (values := _data(cells[index], samples[index])) is not None
    }
    if header and header.positions:
        vertex_data = vertex_data_from_names(
            {_key(header, index): values for index, values in others.items()}
        )
    else:
        if len(table.rows.sizes) == 1 and len(others) > 9:
            raise table.rows.error(0, f"the only row has {len(cells):,} values; save the points one to a row")
        advice = "add a header line that names them, or pass their names, as in {example}"
        vertex_data = guess_vertex_data([*coordinates, *others.values()], advice, suffix=source.suffix)
    return Contents(np.stack(coordinates, 1, dtype=np.float64), no_faces(), vertex_data)


def _columns(table: Table) -> list[Words]:
    width = table.rows.sizes[0]
    if width > _MOST_COLUMNS:
        raise table.rows.error(0, f"this row has {width:,} values; save the points one to a row")
    return [table.rows.column(index) for index in range(width)]


def _filled(table: Table) -> list[bool]:
    return [bool(column.lengths.any()) for column in _columns(table)]


def _header(table: Table, choice: ColumnChoice | None) -> Header | None:
    if choice is not None:
        return _chosen_header(table, choice)
    filled = _filled(table)
    first = [table.rows.row(row)[0] for row in range(min(len(table.rows.sizes), 10))]
    is_numbered = any(first == [b"%d" % (start + row) for row in range(len(first))] for start in (0, 1))
    return find_header(table.headings, table.separator, filled, is_numbered and len(first) > 1)


def _chosen_header(table: Table, choice: ColumnChoice) -> Header:
    """The caller's names, on the line of the file's own header if it has one."""
    filled = _filled(table)
    comments = {heading.line for heading in table.headings if heading.is_comment}
    headers = possible_headers(table.headings, table.separator, filled)
    own = next((header for header in headers if choice.referenced_names <= set(header.names)), None)
    own = own or next((header for header in headers if header.line not in comments), None)
    # Empty margins need no names. Indices do count them, unless they are only tabs that line columns up.
    counts_margins = len(choice.names) == len(filled) or (choice.mapping and table.separator != b"\t")
    used = list(range(len(filled))) if counts_margins else _unpadded(table)
    given = choice.column_names(len(used), own and [own.names[index] for index in used])
    by_column = dict(zip(used, given, strict=True))
    names = [by_column.get(index, "") for index in range(len(filled))]
    return Header(names, require_position_columns(names), own.line if own else 0)


def _key(header: Header, index: int) -> str:
    name = decode_name(header.names[index].encode(errors="surrogateescape"), header.line)
    return name if header.names.count(name) == 1 else f"{name}_{index}"


def _row_among_titles(table: Table, header: Header | None) -> Heading | None:
    """The first line under the header that is a point with missing coordinates, such as "A,1,,"."""
    if header is None or header.positions is None or header.line == 0:
        return None
    for heading in table.headings:
        row = split_line(heading.text, table.separator) if heading.line > header.line else []
        is_row = len(row) == len(header.names) and any(row) and not heading.is_comment
        if is_row and all(is_value(row[index]) for index in header.positions):
            return heading
    return None


def _check_totals(table: Table, positions: list[int]) -> None:
    """Refuse a spreadsheet's row of sums or means below the points."""
    count = len(table.rows.sizes)
    for row in range(max(count - _LAST_ROWS, 2), count):
        for label in table.rows.row(row)[: min(positions)]:
            if _TOTAL.fullmatch(label) and not any(map(_TOTAL.fullmatch, table.rows.row(0))):
                cause = f"the row {quote(label)} seems to sum up the others; delete or rename it"
                raise table.rows.error(row, cause)


def _check_tags(tags: Words, suffix: str) -> None:
    """Refuse rows of several kinds. In some PTS files only the `p` rows are points, and in OBJ only `v`."""
    kinds = tags.lowercase(16)
    differs = kinds != kinds[0]
    words = tags.padded_bytes(3).view("S3")[:, 0]
    is_obj = (words == b"v").any() and np.isin(words, [b"f", b"vn", b"vt"]).any()
    if differs.any() and (suffix == ".pts" or is_obj):
        found = f"{quote(tags.word(0))} and {quote(tags.word(differs.argmax()))}"
        raise tags.error(
            differs.argmax(),
            f"the rows start with differing tags, {found}, so not all may be points; "
            'if they are, skip the tags with columns="_ x y z ..."',
        )


def _unpadded(table: Table) -> list[int]:
    """The columns that are not just margins, or tabs that line the others up. An empty one may be all NaN."""
    filled = _filled(table)
    used = np.flatnonzero(filled).tolist()
    if len(used) < 3:
        return list(range(len(filled)))
    return used if table.separator == b"\t" else list(range(used[0], used[-1] + 1))


def _first_numbers(table: Table, used: list[int], samples: list[list[bytes]]) -> list[int]:
    """The first three columns after any labels."""
    numeric = [
        not cells or any(is_value(cell) or _NUMBER_START.match(cell) for cell in cells)
        for cells in (samples[index] for index in used)
    ]
    if not any(all(numeric[start : start + 3]) for start in range(len(used) - 2)):
        cause = "the table has no three columns of numbers side by side, which it needs for x, y and z"
        raise NoGeometryError(cause, line=table.rows.line_number(0))
    start = numeric.index(True)
    return used[start : start + 3]


def _check_titles(table: Table, header: Header | None, positions: list[int]) -> None:
    """Refuse a line above the data that may be a damaged point, since skipping it would renumber the rest."""
    for heading in table.headings:
        if heading.is_comment or (header and heading.line <= header.line):
            continue
        row = split_line(heading.text, table.separator)
        cells = [row[index] for index in positions if index < len(row)]
        numeric = [bool(is_number(cell) or _NUMBER_START.match(cell)) for cell in cells]
        starts_with_fraction = bool(cells) and is_number(cells[0]) and not cells[0].isdigit()
        is_whole_row = len(row) == table.rows.sizes[0]
        has_gaps = is_whole_row and positions[0] > 0 and any(numeric) and all(map(is_value, cells))
        if starts_with_fraction or has_gaps or (sum(numeric) >= 2 and (numeric[0] or is_whole_row)):
            cause = f"{quote(heading.text)} is not a row of three numbers; if it is a title, start it with #"
            raise FileFormatError(cause, line=heading.line)


def _data(cells: Words, sample: list[bytes]) -> np.ndarray | None:
    """A column's values (N,), or None if it holds text."""
    if sample and {cell.lower() for cell in sample} <= {b"true", b"false"}:
        words = cells.lowercase(6)
        return words == b"true" if np.isin(words, [b"true", b"false"]).all() else None
    if 2 * sum(map(is_value, sample)) < len(sample):
        return None
    values = cell_values(cells)
    if values.dtype.kind != "f":
        return values
    rounded = values.astype(np.float32)
    is_coarse = needs_float64(values[:, None]) or (np.isinf(rounded) & np.isfinite(values)).any()
    return values if is_coarse else rounded
