"""Rows that do not keep to one line each. In PLY and OFF a line break is only white space.

Readers try a line for each row first: it is faster, and if a file is damaged it tells which line is.
"""

from collections.abc import Sequence

import numpy as np

from workbench.io.text import Lines, Words

_LONGEST_LENGTH = 18  # Digits


def row_ends(
    words: Words, start: int, rows: int, is_list: Sequence[bool], line_ends: np.ndarray | None = None
) -> np.ndarray | None:
    """Where each of the rows from word `start` on ends; for fewer rows if the words run out.

    None if what should be the length of a list is not one.

    Args:
        is_list: For each field of a row, whether it is a length and then that many values, or one value.
        line_ends: Where each word's line ends (len(words),), if a row also takes the rest of its last line.
    """
    if not any(is_list) and line_ends is None:
        complete = min(rows, max(len(words) - start, 0) // len(is_list))
        return start + len(is_list) * np.arange(1, complete + 1)
    ends: list[int] = []
    cursor, count = start, len(words)
    while len(ends) < rows:
        for has_length in is_list:
            if has_length and cursor < count:
                if not (length := words.word(cursor)).isdigit() or len(length) > _LONGEST_LENGTH:
                    return None
                cursor += int(length)
            cursor += 1
        if cursor > count:
            break
        if line_ends is not None:
            cursor = line_ends.item(cursor - 1)
        ends.append(cursor)
    return np.array(ends, np.int64)


def as_lines(lines: Lines, start: int, sections: list[np.ndarray]) -> Lines | None:
    """Rows as if each had its own line, from the `row_ends` of each section of a file, such as its faces.

    None unless they take up all the words from `start` on, and the file does look wrapped.
    """
    bounds = np.concatenate([[start], *sections])
    if len(bounds) < 2 or bounds[-1] != len(lines.words):
        return None
    rows = Lines(lines.words, bounds[:-1], np.diff(bounds))
    if _has_a_line_for_each_row(lines.select(lines.firsts >= start), rows):
        return None
    return rows


def _has_a_line_for_each_row(lines: Lines, rows: Lines) -> bool:
    """Whether the lines are vertices like the first row, and then faces like the last.

    Then the counts in the header are wrong, even if they happen to add up to the number of values.
    """
    faces = lines.select(np.logical_or.accumulate(lines.sizes != rows.sizes[0]))
    if len(faces.sizes) == 0 or not (last := rows.row(-1)[0]).isdigit() or len(last) > _LONGEST_LENGTH:
        return False
    corners = faces.sizes - (rows.sizes[-1] - int(last))
    declared = faces.columns(0, 1).lowered(_LONGEST_LENGTH)
    return bool((corners >= 3).all() and (declared == corners.astype(declared.dtype)).all())
