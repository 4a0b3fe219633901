"""Text files as arrays of words, whatever their encoding, line ends and spacing.

A word is a pair of offsets into the file's bytes. No Python object is made for it, so a reader handles
millions with a few NumPy calls, and any word can still say which line it is on.
"""

import codecs
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import webencodings

from workbench.errors import FileFormatError

# The most bytes of a word that `Words.padded` returns.
MAX_WIDTH = 40
ENCODING_ADVICE = 'give wb.load the encoding of the file, such as encoding="cp1252", "cp1251" or "gbk"'

# What editors and word processors put for a space or a minus.
_LOOKALIKES = {
    **{space.encode(): b" " for space in "\u00a0\u2009\u202f\u3000\ufeff"},
    "\u2212".encode(): b"-",
}
# Control characters become DEL, so that space and newline are the only bytes below "!".
_PLAIN = bytes(
    10 if byte in b"\r\n" else 32 if byte in b"\t\v\f" else 127 if byte < 32 else byte for byte in range(256)
)
_PLAIN_WITH_TABS = _PLAIN[:9] + b"\t" + _PLAIN[10:]
# Windows writes NaN as "1.#IND", which is no comment.
COMMENT = re.compile(rb"#(?!(?<=1[.,]#)[IJQRSijqrs])[^\n]*")
_WIDE_WITHOUT_MARK = re.compile(rb"\0{0,3}([\t-~]\0{1,3}){4}|\xff\xfe\0\0[\t-~]|\0\0\xfe\xff")
_HAS_POINT = re.compile(rb"(?<!\S)[-+]?\d*\.\d+([eE][-+]?\d+)?(?!\S)")
_SURELY_DECIMAL_COMMA = re.compile(rb"(?<!\S)(?![-+]?[1-9]\d{0,2},\d{3}(?!\S))[-+]?\d*,\d")


def checked_encoding(function: str, encoding: str | None) -> str:
    """The name of the encoding that a caller asks for."""
    if encoding is None:
        return "utf-8"
    if not isinstance(encoding, str):
        raise TypeError(f"{function}: encoding must be a str or None, not {encoding!r}.")
    try:
        "x".encode(encoding)
    except (LookupError, ValueError):
        raise ValueError(
            f'{function}: encoding must name a text encoding, such as "cp1252", not {encoding!r}.'
        ) from None
    return encoding


def as_utf8(data: bytes, encoding: str = "utf-8") -> bytes:
    """Text as UTF-8, from the encoding of its byte order mark, or else from `encoding`.

    Bytes that do not decode stay as they are, since they only matter in a name: see `decoded_name`.
    """
    codec = codecs.lookup(encoding)
    try:
        if codec.name.startswith("utf-32"):  # webencodings would take its mark for that of UTF-16.
            text = data.decode(encoding).removeprefix("\ufeff")
        else:
            text, _ = webencodings.decode(data, webencodings.Encoding(encoding, codec), "surrogateescape")
        return text.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise FileFormatError(f"its text is damaged, or needs another encoding= ({error})") from None


def with_utf8_header(data: bytes, end: re.Pattern[bytes], encoding: str) -> bytes:
    """A file with `as_utf8` applied up to the `end` of its header, since binary data may follow.

    UTF-16 has no match for `end`. Such a file is text throughout.
    """
    size = match.end() if (match := end.search(data)) else len(data)
    header = as_utf8(data[:size], encoding)
    return data if header == data[:size] else header + data[size:]


def decoded_name(name: bytes, line: int | None = None) -> str:
    """A piece of `plain_text` that the mesh will keep, such as the name of a column or a material."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise FileFormatError(
            f"the name {quoted(name)} does not decode; {ENCODING_ADVICE}", line=line
        ) from None


def encoding_hint(data: bytes, cause: str) -> str:
    """What to add to the cause of an error if the file may only have been read in the wrong encoding."""
    if "encoding=" in cause:
        return ""
    if _WIDE_WITHOUT_MARK.match(data):
        return '; if it is UTF-16 or UTF-32 without a byte order mark, pass that, as in encoding="utf-16-le"'
    return f"; if it is text, {ENCODING_ADVICE}" if "\ufffd" in cause else ""


def plain_text(data: bytes, encoding: str = "utf-8", *, keep_tabs: bool = False) -> bytes:
    """The same lines `as_utf8`, with newline as the only line end and space as the only blank."""
    data = as_utf8(data, encoding)
    if data.endswith((b"\x1a", b"\0")):  # DOS's end-of-file mark, or a C string's
        data = data[:-1]
    if not data.isascii():
        for lookalike, plain in _LOOKALIKES.items():
            data = data.replace(lookalike, plain)
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
    return data.translate(_PLAIN_WITH_TABS if keep_tabs else _PLAIN)


def blanked(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    """The text with spaces in place of every match, so that no offset changes."""
    return pattern.sub(lambda match: b" " * len(match[0]), text)


def quoted(word: bytes) -> str:
    """A piece of a file, fit for an error message."""
    return repr(word[:MAX_WIDTH].decode(errors="replace") + ("..." if len(word) > MAX_WIDTH else ""))


class Text:
    """The words of some `plain_text`, by line.

    Args:
        data: The text to split.
        original: What `data` was before comments were blanked or lines joined, byte for byte as long.
            Lines are numbered by it.
        first_line: The number of its first line in the file.
    """

    def __init__(self, data: bytes, *, original: bytes | None = None, first_line: int = 1) -> None:
        self.data = data
        self.chars = np.frombuffer(data + b" " * MAX_WIDTH, np.uint8)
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
    def comma_doubt(self) -> str | None:
        """Why a comma inside one of the numbers cannot be taken for a decimal mark, if it cannot."""
        if b"." in self.data and _HAS_POINT.search(self.data):
            return "other numbers have a decimal point"
        return None if _SURELY_DECIMAL_COMMA.search(self.data) else "every comma has three digits after it"

    @cached_property
    def windows(self) -> np.ndarray:
        """A view (len(data) + 1, MAX_WIDTH) of the bytes from each offset on."""
        return np.lib.stride_tricks.sliding_window_view(self.chars, MAX_WIDTH)


@dataclass(frozen=True)
class Words:
    """Some words (N,) of a text, which index like an array."""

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

    def padded(self, width: int) -> np.ndarray:
        """The first `width` bytes (N, width) of each word, with zeros past its end."""
        chars = self.text.windows[self.starts, :width]
        chars *= np.arange(width, dtype=np.uint8) < self.lengths.clip(max=width).astype(np.uint8)[:, None]
        return chars

    def lowered(self, width: int) -> np.ndarray:
        """The first `width` bytes of each word in lower case, as strings (N,) to compare keywords with."""
        chars = self.padded(width)
        chars[(chars >= ord("A")) & (chars <= ord("Z"))] += ord("a") - ord("A")
        return chars.view(f"S{width}")[:, 0]

    def partition(self, separator: bytes) -> tuple["Words", "Words"]:
        """Each word before and after its first `separator`, a single byte; the whole and nothing if none."""
        cuts = self.ends
        if separator in self.text.data:
            found = np.append(np.flatnonzero(self.text.chars == separator[0]), len(self.text.data))
            cuts = np.minimum(found[found.searchsorted(self.starts)], self.ends)
        return Words(self.text, self.starts, cuts), Words(
            self.text, np.minimum(cuts + 1, self.ends), self.ends
        )


class Lines(NamedTuple):
    """Some lines (N,) of a text: the index in `words` of each one's first word, and its number of words."""

    words: Words
    firsts: np.ndarray
    sizes: np.ndarray

    def select(self, index: Any) -> "Lines":
        return Lines(self.words, self.firsts[index], self.sizes[index])

    def columns(self, start: int, stop: int) -> Words:
        """Words `start` to `stop` of each line, line by line. Every line must have that many."""
        return self.words[(self.firsts[:, None] + np.arange(start, stop)).ravel()]

    def column(self, index: int) -> Words:
        """One word of each line. Where the lines are alike and none is left out, no offsets are copied."""
        first, width = self.firsts[0], self.sizes[0]
        if (np.diff(self.firsts) == width).all():
            return self.words[first + index : self.firsts[-1] + index + 1 : width]
        return self.columns(index, index + 1)

    def row(self, index: Any) -> list[bytes]:
        """The words of one line."""
        first = self.firsts[index]
        return [self.words.word(word) for word in range(first, first + self.sizes[index])]

    def line(self, index: Any) -> int:
        """The number in the file of one line."""
        return self.words.text.line_at(self.words.starts[self.firsts[index]])

    def error(self, index: Any, cause: str) -> FileFormatError:
        return FileFormatError(cause, line=self.line(index))
