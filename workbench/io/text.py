"""Text in files: its encoding, its line ends and spacing, and the names of materials, solids and files.

Readers parse UTF-8 bytes. Bytes that do not decode are kept as Python keeps them in file names, and are
written back unchanged, because a material's name must match the one in its library byte for byte.
"""

import codecs
import re
from collections.abc import Iterable

import numpy as np

from workbench.errors import FileFormatError
from workbench.forking import delay_forks
from workbench.io.source import Source

_MAX_QUOTED_BYTES = 40
_ENCODING_ADVICE = 'give wb.load the encoding of the file, such as encoding="cp1252", "cp1251" or "gbk"'
# What editors and word processors put for a space or a minus
_LOOKALIKES = {space.encode(): b" " for space in "\u00a0\u2009\u202f\u3000\ufeff"} | {"\u2212".encode(): b"-"}
# A table for `bytes.translate` that leaves space and newline as the only bytes below "!". Other control
# characters become DEL.
_REPLACEMENTS = dict.fromkeys(range(32), 0x7F) | dict(zip(b"\r\n\t\v\f", b"\n\n   ", strict=True))
_TRANSLATION = bytes(_REPLACEMENTS.get(byte, byte) for byte in range(256))
_TRANSLATION_WITH_TABS = _TRANSLATION[:9] + b"\t" + _TRANSLATION[10:]
# Windows writes NaN as "1.#IND", which is no comment.
COMMENT = re.compile(rb"#(?!(?<=1[.,]#)[IJQRSijqrs])[^\n]*")
# After a name, a "#" starts a comment only if it stands alone, since 3ds Max writes "Material #25".
_COMMENT_AFTER_NAME = re.compile(r"\s#(\s|\Z)")
_UTF16_OR_UTF32_START = re.compile(rb"\0{0,3}([\t-~]\0{1,3}){4}|\xff\xfe\0\0[\t-~]|\0\0\xfe\xff")
_UNENCODABLE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_UNSAFE_IN_NAME = re.compile(
    r"""[\x00-\x1f\x7f-\x9f\u2028\u2029]  # Line ends and other control characters
    | \A\s | \s\Z | \A\Z                  # Readers strip names.
    | \\\Z                                # It would join the next line to this one.
    | (?<!\S)\#(?!\S) | \#(?=\ \w+\ \{)   # A comment, or one of those in json_comments.py
    """,
    re.VERBOSE,
)


def validate_encoding(function: str, encoding: str | None) -> str:
    """The caller's `encoding`, or "utf-8" for None. `function` is named in errors."""
    if encoding is None:
        return "utf-8"
    if not isinstance(encoding, str):
        raise TypeError(f"{function}: encoding must be a str or None, not {encoding!r}.")
    try:
        "x".encode(encoding)
    except (LookupError, ValueError):
        message = f'{function}: encoding must name a text encoding, such as "cp1252", not {encoding!r}.'
        raise ValueError(message) from None
    return encoding


def as_utf8(data: bytes, encoding: str = "utf-8") -> bytes:
    """Text as UTF-8, from the encoding of its byte order mark, or else from `encoding`. Nothing is guessed.

    Bytes that do not decode stay as they are, since they only matter in a name: see `decode_name`.
    """
    codec = codecs.lookup(encoding)
    if codec.name == "utf-8" and data.isascii():  # Most files need no conversion, and so no two copies.
        return data
    with delay_forks():
        import webencodings

    try:
        if codec.name.startswith("utf-32"):  # webencodings would take its mark for that of UTF-16.
            text = data.decode(encoding).removeprefix("\ufeff")
        else:
            text, _ = webencodings.decode(data, webencodings.Encoding(encoding, codec), "surrogateescape")
        return encode_lossless(text)
    except UnicodeError as error:
        raise FileFormatError(f"its text is damaged, or needs another encoding= ({error})") from None


def with_utf8_header(data: bytes, header_end: re.Pattern[bytes], encoding: str) -> bytes:
    """A file with `as_utf8` applied up to the end of its header, since binary data may follow.

    In UTF-16 `header_end` has no match. Such a file is text throughout, and is converted whole.
    """
    size = match.end() if (match := header_end.search(data)) else len(data)
    header = as_utf8(data[:size], encoding)
    return data if header == data[:size] else header + data[size:]


def normalize_text(data: bytes, encoding: str = "utf-8", *, keep_tabs: bool = False) -> bytes:
    """The text `as_utf8`, with newline as the only line end and space as the only other white space."""
    data = as_utf8(data, encoding)
    if data.endswith((b"\x1a", b"\0")):  # DOS's end-of-file mark, or a C string's
        data = data[:-1]
    if not data.isascii():
        for lookalike, replacement in _LOOKALIKES.items():
            data = data.replace(lookalike, replacement)
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
    return data.translate(_TRANSLATION_WITH_TABS if keep_tabs else _TRANSLATION)


def decode_lossless(text: bytes) -> str:
    """Decode UTF-8 so that `encode_lossless` gives the same bytes back, even invalid ones."""
    return text.decode(errors="surrogateescape")


def encode_lossless(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode_name(name: bytes, line: int | None = None) -> str:
    """A name that the mesh will keep, such as that of a column. Raises if it is not valid UTF-8."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        cause = f"the name {quote(name)} does not decode; {_ENCODING_ADVICE}"
        raise FileFormatError(cause, line=line) from None


def encoding_hint(data: bytes, cause: str) -> str:
    """What to add to the cause of an error if the file may only have been read in the wrong encoding."""
    if "encoding=" in cause:
        return ""
    if _UTF16_OR_UTF32_START.match(data):
        return '; if it is UTF-16 or UTF-32 without a byte order mark, pass that, as in encoding="utf-16-le"'
    return f"; if it is text, {_ENCODING_ADVICE}" if "\ufffd" in cause else ""


def quote(text: bytes) -> str:
    """A piece of a file, shortened and in quotes, for an error message."""
    ellipsis = "..." if len(text) > _MAX_QUOTED_BYTES else ""
    return repr(text[:_MAX_QUOTED_BYTES].decode(errors="replace") + ellipsis)


def blank_out(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    """The text with spaces in place of every match, so that no offset changes."""
    return pattern.sub(lambda match: b" " * len(match[0]), text)


def line_end(text: bytes, offset: int) -> int:
    """The offset at which the line that contains `offset` ends."""
    end = text.find(b"\n", offset)
    return len(text) if end < 0 else end


def names_after_keywords(source: Source, text: bytes, starts: np.ndarray) -> list[str]:
    """The name after each of the keywords that begin at the offsets `starts` of a file's normalized text."""
    if len(starts) == 0:
        return []
    if source.data.isascii():
        lines = [text[start : line_end(text, start)] for start in starts.tolist()]
    else:  # Normalizing has replaced the wide spaces and minus signs that a name may contain.
        rows = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")).searchsorted(starts)
        original_lines = as_utf8(source.data, source.encoding).replace(b"\r\r\n", b"\n").splitlines()
        lines = [original_lines[row] for row in rows.tolist()]
    return [name_after_keyword(line) for line in lines]


def name_after_keyword(line: bytes) -> str:
    """The rest of a line after its keyword, such as "left door" for "g left door"."""
    statement = _COMMENT_AFTER_NAME.split(decode_lossless(line), maxsplit=1)[0]
    return "".join(statement.split(maxsplit=1)[1:]).strip()


def sanitize_name(name: str) -> str:
    """The name with "_" for whatever would not be read back as part of it."""
    return _UNSAFE_IN_NAME.sub("_", decode_lossless(encode_lossless(_UNENCODABLE_SURROGATE.sub("_", name))))


def sanitize_names(names: Iterable[str]) -> list[str]:
    """`sanitize_name` of each, with "_2", "_3" and so on appended where results would be the same."""
    results = [sanitize_name(name) for name in names]
    taken, counts = set(results), dict.fromkeys(results, 0)
    for index, name in enumerate(results):
        counts[name] += 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in taken:
                counts[name] += 1
            results[index] = f"{name}_{counts[name]}"
            taken.add(results[index])
    return results
