"""Numbers in text: parsing the spellings that programs and locales give them, and formatting rows.

Words are converted a block at a time: short ones by arithmetic, other ordinary spellings by NumPy, and
Python only sees what is left.
"""

import contextlib
import math
import re

import numpy as np

from workbench.io.text import quote
from workbench.io.words import MAX_INT64_DIGITS, MAX_WORD_BYTES, Words

BLOCK_SIZE = 1 << 14  # Small enough to stay in cache, and for an interrupt to get through between blocks
_EXACT_DIGITS = 15  # Any integer this long is exact in float64.
_POWERS_OF_TEN = np.array([10**power for power in range(_EXACT_DIGITS + 1)], np.float64)

# A number with separators between its thousands, such as "1,234,567.8"
NUMBER_WITH_THOUSANDS = re.compile(rb"[-+]?\d{1,3}([ ,.']\d{3})+([.,]\d+)?")
_LONG_INTEGER = re.compile(rb"[-+]?\d{1,19}")
_DECIMAL = re.compile(rb"[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)([ed][-+]?\d+)?")
_INFINITY = re.compile(rb"[-+]?(inf|infinity|1[.,]#inf0*(e\+0+)?|\xe2\x88\x9e)")
# Windows rounds its "1.#IND" and "1.#QNAN" like digits, which gives "1.#IO", "1.#J", "1.#QO" and "1.#R".
_NAN = re.compile(rb"[-+]?([qs]?nan[qs]?(\(\w*\))?|1[.,]#(ind|io|j|[qs]nan|[qs]nb|[qs]o|r)0*(e\+0+)?)")


def parse_floats(words: Words) -> np.ndarray:
    """The words (N,) as correctly rounded float64."""
    values = np.empty(len(words))
    for start in range(0, len(words), BLOCK_SIZE):
        values[start : start + BLOCK_SIZE] = _parse_float_block(words[start : start + BLOCK_SIZE])
    return values


def parse_integers(words: Words) -> np.ndarray:
    """The words (N,) as int64. Whole numbers may be written as floats: "3.0", "3e2"."""
    values = np.empty(len(words), np.int64)
    for start in range(0, len(words), BLOCK_SIZE):
        values[start : start + BLOCK_SIZE] = _parse_integer_block(words[start : start + BLOCK_SIZE])
    return values


def parse_typed_column(words: Words, dtype: np.dtype, name: str) -> np.ndarray:
    """The words (N,) of a column that is declared as `dtype`. Floats are float64, to keep every digit."""
    if dtype.kind == "f":
        return parse_floats(words)
    values = parse_integers(words)
    converted = values.astype(dtype)
    if dtype.kind != "b" and (is_wrong := converted != values).any():
        value = quote(words.word(is_wrong.argmax()))
        raise words.error(is_wrong.argmax(), f"{value} does not fit {name!r}, which is {dtype}")
    return converted


def is_number(word: bytes) -> bool:
    """Whether a word is a number, infinity or NaN in any spelling that `parse_floats` knows."""
    word = word.lower()
    return any(pattern.fullmatch(word) for pattern in (_DECIMAL, _INFINITY, _NAN))


def format_rows(pattern: str, table: np.ndarray) -> list[bytes]:
    """Chunks of text with a line for each row of a table (N, C), from a %-pattern with C fields."""
    blocks = (table[start : start + BLOCK_SIZE] for start in range(0, len(table), BLOCK_SIZE))
    return [((pattern + "\n") * len(block) % tuple(block.ravel().tolist())).encode() for block in blocks]


def _parse_float_block(words: Words) -> np.ndarray:
    if np.median(words.lengths[:32]) > _EXACT_DIGITS + 2:  # Most are too long for the arithmetic.
        return _parse_general_floats(words)
    values, is_short = _parse_short_floats(words)
    if not is_short.all():
        values[~is_short] = _parse_general_floats(words[~is_short])
    return values


def _parse_short_floats(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """The values of words such as "-12.345", and a mask of the words that have this form.

    Their digits and their power of ten are both exact in float64, so one division rounds correctly.
    """
    chars = words.text.chars
    is_negative = chars[words.starts] == ord("-")
    starts = words.starts + is_negative
    lengths = (words.ends - starts).clip(0, _EXACT_DIGITS + 2).astype(np.uint8)
    values = np.zeros(len(words))
    num_digits, num_points, num_decimals = np.zeros((3, len(words)), np.uint8)
    for place in range(min(lengths.max(), _EXACT_DIGITS + 1)):
        char = chars[place:].take(starts) * (lengths > place)
        num_points += char == ord(".")
        char -= ord("0")
        is_digit = (char <= 9).view(np.uint8)
        num_digits += is_digit
        num_decimals += is_digit & num_points
        values *= 1 + 9 * is_digit  # Arithmetic on the mask is much faster than indexing with it.
        values += char * is_digit
    values /= _POWERS_OF_TEN.take(num_decimals, mode="clip")
    is_decimal = (num_digits + num_points == lengths) & (num_points <= 1) & (num_digits > 0)
    signs = 0.5 - is_negative
    return np.copysign(values, signs), is_decimal & (num_digits <= _EXACT_DIGITS)


def _parse_general_floats(words: Words) -> np.ndarray:
    """Parse with NumPy, after turning decimal commas into points, or else one word at a time."""
    width = int(words.lengths.max())
    chars = words.padded_bytes(min(max(width, 1), MAX_WORD_BYTES))
    commas = (chars[:, :-1] == ord(",")) & (chars[:, 1:] - ord("0") <= 9)  # Those before a digit
    chars[:, :-1][commas] = ord(".")
    values = None
    # NumPy follows Python in reading "1_0" as 10.
    if width <= MAX_WORD_BYTES and not (chars == ord("_")).any():
        with contextlib.suppress(ValueError):
            values = chars.view(f"S{chars.shape[1]}")[:, 0].astype(np.float64)
    if values is None:
        values = np.array([_parse_one_float(words, index) for index in range(len(words))])
    if commas.any() and (reason := words.text.comma_ambiguity):
        index = commas.any(1).argmax()
        cause = f"the comma in {quote(words.word(index))} may mark decimals or thousands, since {reason}"
        raise words.error(index, f"{cause}; write all numbers with a decimal point and no other separator")
    return values


def _parse_one_float(words: Words, index: int) -> float:
    word = words.word(index).lower()
    if _DECIMAL.fullmatch(word):
        return float(word.replace(b",", b".").replace(b"d", b"e"))
    if _INFINITY.fullmatch(word):
        return -math.inf if word.startswith(b"-") else math.inf
    if _NAN.fullmatch(word):
        return math.nan
    cause = f"{quote(words.word(index))} is not a number" if word else "a number is missing"
    advice = "; write it without thousands separators" if NUMBER_WITH_THOUSANDS.fullmatch(word) else ""
    raise words.error(index, cause + advice)


def _parse_integer_block(words: Words) -> np.ndarray:
    """Add up the digits of all words together, one decimal place at a time."""
    chars = words.text.chars
    is_negative = chars[words.starts] == ord("-")
    lengths = words.lengths - is_negative
    values = np.zeros(len(words), np.int64)
    is_unusual = (lengths < 1) | (lengths > MAX_INT64_DIGITS)
    for place in range(min(lengths.max(), MAX_INT64_DIGITS), 0, -1):
        digits = (chars.take(words.ends - place, mode="clip") - ord("0")) * (lengths >= place)
        is_unusual |= digits > 9
        values *= 10
        values += digits
    np.negative(values, out=values, where=is_negative)
    if is_unusual.any():
        values[is_unusual] = _parse_integers_as_floats(words[is_unusual])
    return values


def _parse_integers_as_floats(words: Words) -> np.ndarray:
    values = _parse_float_block(words)
    if (is_wrong := values != values.round()).any():
        raise words.error(is_wrong.argmax(), f"{quote(words.word(is_wrong.argmax()))} is not a whole number")
    whole = values.astype(np.int64)
    for index in np.flatnonzero(abs(values) >= 2**53):  # Where float64 no longer holds every digit
        word = words.word(index)
        if not _LONG_INTEGER.fullmatch(word) or not -(2**63) <= int(word) < 2**63:
            raise words.error(index, f"{quote(word)} is too large")
        whole[index] = int(word)
    return whole
