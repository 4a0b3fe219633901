"""The comments of a PLY header as metadata: the names of textures, and free text such as a license."""

import re
from collections.abc import Iterable, Mapping

from workbench.io.metadata import metadata_notes, read_metadata
from workbench.io.text import decode_lossless, encode_lossless

_OPENINGS = {"texture_file": "comment TextureFile", "comment": "comment", "obj_info": "obj_info"}
_COMMENT = re.compile(
    rb"""\s*(?:
        (?P<data>comment\s+(?:vertex|face)_data\s+\{"name":)
        | (?P<metadata>comment\s+metadata\s+\{"name":)
        | (?P<texture_file>comment\s+TextureFile\s)
        | (?P<comment>comment\s)
        | (?P<obj_info>obj_info\s)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# Other programs would take these for the end of a line or of the header.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|end_header", re.IGNORECASE)
_LONGEST_LINE = 1000  # Bytes; Open3D refuses longer ones.


def read_comments(lines: Iterable[bytes]) -> dict[str, tuple[str, ...]]:
    """The metadata in the lines of a header."""
    texts: dict[str, list[str]] = {}
    notes = []
    for number, line in enumerate(lines, 1):
        if not (match := _COMMENT.match(line)) or match.lastgroup == "data":
            continue
        if match.lastgroup == "metadata":
            notes.append((line, number))
        elif text := decode_lossless(line[match.end() :].strip()):
            texts.setdefault(str(match.lastgroup), []).append(text)
    return {key: tuple(values) for key, values in texts.items()} | read_metadata(notes)


def comment_lines(metadata: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Plain comments where other programs expect them, and notes for the rest."""
    lines = []
    for key, opening in _OPENINGS.items():
        for text in metadata.get(key, ()):
            line = f"{opening} {text}"
            if not _UNSAFE.search(line) and len(encode_lossless(line)) <= _LONGEST_LINE and _key(line) == key:
                lines.append(line)
    read = read_comments(map(encode_lossless, lines))
    return lines + [f"comment {note}" for note in metadata_notes(metadata, read)]


def _key(line: str) -> str | None:
    return match.lastgroup if (match := _COMMENT.match(encode_lossless(line))) else None
