"""Names that run to the end of a line, such as those of materials, solids and files.

A material's name must match the one in its library byte for byte, in whatever encoding. So bytes that do not
decode are kept as Python keeps them in file names, and are written back as they were.
"""

import re
from collections.abc import Iterable

import numpy as np

from workbench.io.source import Source
from workbench.io.text import as_utf8

# A "#" starts a comment only if it stands alone, since 3ds Max writes "Material #25".
_COMMENT = re.compile(r"\s#(\s|\Z)")
_FOREIGN_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_UNSAFE = re.compile(
    r"""[\x00-\x1f\x7f-\x9f\u2028\u2029]  # Line ends and other control characters
    | \A\s | \s\Z | \A\Z                  # Readers strip names.
    | \\\Z                                # It would join the next line to this one.
    | (?<!\S)\#(?!\S) | \#(?=\ \w+\ \{)   # A comment, or one of our notes
    """,
    re.VERBOSE,
)


def read_names(source: Source, text: bytes, starts: np.ndarray) -> list[str]:
    """What follows each of the keywords that begin at the offsets `starts` of a file's `plain_text`."""
    if len(starts) == 0:
        return []
    if source.data.isascii():
        lines = [text[start : line_end(text, start)] for start in starts.tolist()]
    else:  # Plain text has ASCII in place of wide spaces and minus signs.
        rows = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")).searchsorted(starts)
        written = as_utf8(source.data, source.encoding).replace(b"\r\r\n", b"\n").splitlines()
        lines = [written[row] for row in rows.tolist()]
    return [read_name(line) for line in lines]


def read_name(line: bytes) -> str:
    """What follows the keyword of a line."""
    statement = _COMMENT.split(decoded(line), maxsplit=1)[0]
    return "".join(statement.split(maxsplit=1)[1:]).strip()


def line_end(text: bytes, offset: int) -> int:
    end = text.find(b"\n", offset)
    return len(text) if end < 0 else end


def spelled(name: str) -> str:
    """The name with "_" for whatever would not be read back as part of it."""
    return _UNSAFE.sub("_", decoded(encoded(_FOREIGN_SURROGATE.sub("_", name))))


def spelled_apart(names: Iterable[str]) -> list[str]:
    """`spelled` names, numbered where they would be the same."""
    spellings = [spelled(name) for name in names]
    taken, copies = set(spellings), dict.fromkeys(spellings, 0)
    for index, spelling in enumerate(spellings):
        copies[spelling] += 1
        if copies[spelling] > 1:
            while f"{spelling}_{copies[spelling]}" in taken:
                copies[spelling] += 1
            spellings[index] = f"{spelling}_{copies[spelling]}"
            taken.add(spellings[index])
    return spellings


def decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
