"""Text split into arrays of words and lines.

A word is a pair of offsets into the file's bytes. No Python object is made for it, so a reader handles
millions with a few NumPy calls, and an error can still give the line of any word.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import FileFormatError

MAX_WORD_BYTES = 40  # The most bytes of a word that `Words.padded_bytes` returns
MAX_INT64_DIGITS = 18  # Any integer this long fits in int64.
_NUMBER_WITH_POINT = re.compile(rb"(?<!\S)[-+]?\d*\.\d+([eE][-+]?\d+)?(?!\S)")
_UNAMBIGUOUS_DECIMAL_COMMA = re.compile(rb"(?<!\S)(?![-+]?[1-9]\d{0,2},\d{3}(?!\S))[-+]?\d*,\d")


class Text:
    """The result of `normalize_text`, ready to be split.

    Args:
        original: `data` before comments were blanked or lines joined, of equal length. It numbers the lines.
        first_line: The number of its first line in the file.
    """

    def __init__(self, data: bytes, *, original: bytes | None = None, first_line: int = 1) -> None:
        self.data = data
        self.chars = np.frombuffer(data + b" " * MAX_WORD_BYTES, np.uint8)
        self._original = data if original is None else original
        self._first_line = first_line

    def line_at(self, offset: int) -> int:
        return self._first_line + self._original.count(b"\n", 0, offset)

    def words(self) -> "Words":
        edges = np.flatnonzero(np.diff(self.chars > ord(" "), prepend=False))
        return Words(self, edges[0::2].copy(), edges[1::2].copy())

    def lines(self) -> "Lines":
        """The lines that are not blank."""
        words = self.words()
        after_newlines = words.starts.searchsorted(np.flatnonzero(self.chars == ord("\n")))
        bounds = np.concatenate([[0], after_newlines, [len(words)]])
        sizes = np.diff(bounds)
        return Lines(words, bounds[:-1][sizes > 0], sizes[sizes > 0])

    @cached_property
    def comma_ambiguity(self) -> str | None:
        """Why a comma inside a number may separate thousands, or None if it must mark decimals."""
        if b"." in self.data and _NUMBER_WITH_POINT.search(self.data):
            return "other numbers have a decimal point"
        if not _UNAMBIGUOUS_DECIMAL_COMMA.search(self.data):
            return "every comma has three digits after it"
        return None

    @cached_property
    def windows(self) -> np.ndarray:
        """A view (len(data) + 1, MAX_WORD_BYTES) of the bytes from each offset on."""
        return np.lib.stride_tricks.sliding_window_view(self.chars, MAX_WORD_BYTES)


@dataclass(frozen=True)
class Words:
    """N words of a text, as the byte offsets (N,) of their starts and ends. They index like an array."""

    text: Text
    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> "Words":
        return Words(self.text, self.starts[index], self.ends[index])

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def word(self, index: Any) -> bytes:
        return self.text.data[self.starts[index] : self.ends[index]]

    def error(self, index: Any, cause: str) -> FileFormatError:
        """An error on the line of one of the words."""
        return FileFormatError(cause, line=self.text.line_at(self.starts[index]))

    def padded_bytes(self, width: int) -> np.ndarray:
        """The first `width` bytes (N, width) of each word, with zeros past its end."""
        chars = self.text.windows[self.starts, :width]
        chars *= np.arange(width, dtype=np.uint8) < self.lengths.clip(max=width).astype(np.uint8)[:, None]
        return chars

    def lowercase(self, width: int) -> np.ndarray:
        """The first `width` bytes of each word in lower case, as strings (N,) to compare keywords with."""
        chars = self.padded_bytes(width)
        chars[(chars >= ord("A")) & (chars <= ord("Z"))] += ord("a") - ord("A")
        return chars.view(f"S{width}")[:, 0]

    def partition(self, separator: bytes) -> tuple["Words", "Words"]:
        """Each word before and after its first one-byte `separator`, as `bytes.partition` splits it."""
        splits = self.ends
        if separator in self.text.data:
            offsets = np.append(np.flatnonzero(self.text.chars == separator[0]), len(self.text.data))
            splits = np.minimum(offsets[offsets.searchsorted(self.starts)], self.ends)
        after = Words(self.text, np.minimum(splits + 1, self.ends), self.ends)
        return Words(self.text, self.starts, splits), after


class Lines(NamedTuple):
    """N lines of a text."""

    words: Words
    first_word: np.ndarray  # (N,) The index in `words` at which each line starts
    sizes: np.ndarray  # (N,) The number of words on each line

    def select(self, index: Any) -> "Lines":
        return Lines(self.words, self.first_word[index], self.sizes[index])

    def columns(self, start: int, stop: int) -> Words:
        """Words `start` to `stop` of each line, line by line. Every line must have that many."""
        return self.words[(self.first_word[:, None] + np.arange(start, stop)).ravel()]

    def column(self, index: int) -> Words:
        """One word of each line. For consecutive lines of equal size, no offsets are copied."""
        first, width = self.first_word[0], self.sizes[0]
        if (np.diff(self.first_word) == width).all():
            return self.words[first + index : self.first_word[-1] + index + 1 : width]
        return self.columns(index, index + 1)

    def row(self, index: Any) -> list[bytes]:
        """The words of one line."""
        first = self.first_word[index]
        return [self.words.word(word) for word in range(first, first + self.sizes[index])]

    def line_number(self, index: Any) -> int:
        return self.words.text.line_at(self.words.starts[self.first_word[index]])

    def error(self, index: Any, cause: str) -> FileFormatError:
        return FileFormatError(cause, line=self.line_number(index))


def find_row_ends(
    words: Words, start: int, num_rows: int, is_list: Sequence[bool], line_ends: np.ndarray | None = None
) -> np.ndarray | None:
    """The index after the last word of each row from word `start` on, wherever the lines break.

    PLY and OFF let rows wrap over lines. Their readers try one row a line first, which is faster and gives
    better errors. Returns fewer rows if the words run out, and None if the length of a list is no number.

    Args:
        is_list: For each field of a row, whether it is a length and then that many values, or one value.
        line_ends: Where each word's line ends (len(words),), if a row also takes the rest of its last line.
    """
    if not any(is_list) and line_ends is None:
        num_complete = min(num_rows, max(len(words) - start, 0) // len(is_list))
        return start + len(is_list) * np.arange(1, num_complete + 1)
    ends: list[int] = []
    cursor, num_words = start, len(words)
    while len(ends) < num_rows:
        for has_length in is_list:
            if has_length and cursor < num_words:
                if not (length := words.word(cursor)).isdigit() or len(length) > MAX_INT64_DIGITS:
                    return None
                cursor += int(length)
            cursor += 1
        if cursor > num_words:
            break
        if line_ends is not None:
            cursor = line_ends.item(cursor - 1)
        ends.append(cursor)
    return np.array(ends, np.int64)


def regroup_lines(lines: Lines, start: int, row_ends: list[np.ndarray]) -> Lines | None:
    """Rows as if each had its own line, from `find_row_ends` for each section of a file, such as its faces.

    Returns None unless the rows take up all the words from `start` on, and do wrap over lines.
    """
    bounds = np.concatenate([[start], *row_ends])
    if len(bounds) < 2 or bounds[-1] != len(lines.words):
        return None
    rows = Lines(lines.words, bounds[:-1], np.diff(bounds))
    return None if _has_one_row_per_line(lines.select(lines.first_word >= start), rows) else rows


def _has_one_row_per_line(lines: Lines, rows: Lines) -> bool:
    """Whether each line is a whole vertex like the first row, or after those a whole face like the last row.

    Then no row wraps, and the header's counts are wrong, even if they add up to the number of values.
    """
    faces = lines.select(np.logical_or.accumulate(lines.sizes != rows.sizes[0]))
    last_size = rows.row(-1)[0]
    if len(faces.sizes) == 0 or not last_size.isdigit() or len(last_size) > MAX_INT64_DIGITS:
        return False
    num_corners = faces.sizes - (rows.sizes[-1] - int(last_size))
    declared = faces.columns(0, 1).lowercase(MAX_INT64_DIGITS)
    return bool((num_corners >= 3).all() and (declared == num_corners.astype(declared.dtype)).all())
