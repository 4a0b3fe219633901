"""The reader of point clouds in text tables: XYZ, CSV, TXT, PTS and their like."""

import re

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.cells import cell_values, is_value, split_line
from workbench.io.columns import unnamed_data
from workbench.io.contents import Contents, no_faces
from workbench.io.numerals import is_number
from workbench.io.precision import float32_distorts
from workbench.io.properties import grouped
from workbench.io.source import NoGeometryError, Source
from workbench.io.table_header import Header, find_header
from workbench.io.table_rows import Table, find_table
from workbench.io.text import Words, plain_text, quoted

_MOST_COLUMNS = 4096
# How a number starts, damaged or not. Dates and times start like that too.
_NUMBER_START = re.compile(rb"(?!\d+([-/.])\d+\1\d|\d+:\d\d)[-+]?[.,]?\d")


def read_table(source: Source) -> Contents:
    """A point for each row. The other columns become vertex data, unless they hold text."""
    table = find_table(plain_text(source.data, source.encoding, keep_tabs=True))
    width = table.rows.sizes[0]
    if width > _MOST_COLUMNS:
        raise table.rows.error(0, f"this row has {width:,} values; save the points one to a row")
    cells = [table.rows.column(index) for index in range(width)]
    filled = [bool(column.lengths.any()) for column in cells]
    samples = [[cell for cell in column if cell] for column in zip(*table.sample(), strict=True)]
    first = [cells[0].word(row) for row in range(min(len(cells[0]), 10))]
    is_numbered = any(first == [b"%d" % (start + row) for row in range(len(first))] for start in (0, 1))
    header = find_header(table.headings, table.separator, filled, is_numbered and len(first) > 1)
    # Under a header, a column without a name is an index.
    used = [index for index, name in enumerate(header.names) if name] if header else _unpadded(table, filled)
    positions = header.positions if header and header.positions else _first_numbers(table, used, samples)
    _check_titles(table, header, positions)

    coordinates = [cell_values(cells[index]) for index in positions]
    others = {
        index: values
        for index in used
        if index not in positions and (values := _data(cells[index], samples[index])) is not None
    }
    if header and header.positions:
        names = [
            name if header.names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(header.names)
        ]
        vertex_data = grouped({names[index]: values for index, values in others.items()})
        for name in vertex_data.keys() & {"normals", "uv"}:
            vertex_data[name] = vertex_data[name].astype(np.float32)
    else:
        if len(table.rows.sizes) == 1 and len(others) > 9:
            raise table.rows.error(0, f"the only row has {width:,} values; save the points one to a row")
        advice = "add a header line that names them, such as 'id x y z' or 'x y z intensity'"
        vertex_data = unnamed_data([*coordinates, *others.values()], advice, suffix=source.suffix)
    return Contents(np.stack(coordinates, 1, dtype=np.float64), no_faces(), vertex_data)


def _unpadded(table: Table, filled: list[bool]) -> list[int]:
    """The columns that are not just margins, or tabs that line the others up. An empty one may be all NaN."""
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
        raise NoGeometryError(cause, line=table.rows.line(0))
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
        if starts_with_fraction or (sum(numeric) >= 2 and (numeric[0] or len(row) == table.rows.sizes[0])):
            cause = f"{quoted(heading.text)} is not a row of three numbers; if it is a title, start it with #"
            raise FileFormatError(cause, line=heading.line)


def _data(cells: Words, sample: list[bytes]) -> np.ndarray | None:
    """A column's values (N,), or None if it holds text."""
    if sample and {cell.lower() for cell in sample} <= {b"true", b"false"}:
        words = cells.lowered(6)
        return words == b"true" if np.isin(words, [b"true", b"false"]).all() else None
    if 2 * sum(map(is_value, sample)) < len(sample):
        return None
    values = cell_values(cells)
    if values.dtype.kind != "f":
        return values
    rounded = values.astype(np.float32)
    is_coarse = float32_distorts(values[:, None]) or (np.isinf(rounded) & np.isfinite(values)).any()
    return values if is_coarse else rounded
