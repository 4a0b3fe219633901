"""The comments of a PLY header as metadata: the names of textures, and free text such as a license."""

import re
from collections.abc import Iterable

from workbench.io.json_comments import Metadata, metadata_comments, parse_metadata
from workbench.io.text import decode_lossless, encode_lossless

_PREFIXES = {"texture_file": "comment TextureFile", "comment": "comment", "obj_info": "obj_info"}
_COMMENT = re.compile(
    rb"""\s*(?:
        (?P<layout>comment\s+(?:vertex|face)_data\s+\{"name":)
        | (?P<metadata>comment\s+metadata\s+\{"name":)
        | (?P<texture_file>comment\s+TextureFile\s)
        | (?P<comment>comment\s)
        | (?P<obj_info>obj_info\s)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# Other programs would take these for the end of a line or of the header.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]|end_header", re.IGNORECASE)
_MAX_LINE_BYTES = 1000  # Open3D refuses longer lines.


def read_comments(lines: Iterable[bytes]) -> dict[str, tuple[str, ...]]:
    """The metadata in the lines of a header."""
    texts: dict[str, list[str]] = {}
    json_comments = []
    for number, line in enumerate(lines, 1):
        if not (match := _COMMENT.match(line)) or match.lastgroup == "layout":
            continue
        if match.lastgroup == "metadata":
            json_comments.append((line, number))
        elif text := decode_lossless(line[match.end() :].strip()):
            texts.setdefault(str(match.lastgroup), []).append(text)
    return {key: tuple(values) for key, values in texts.items()} | parse_metadata(json_comments)


def comment_lines(metadata: Metadata) -> list[str]:
    """Plain comments where other programs expect them, and JSON comments for the rest."""
    lines = []
    for key, prefix in _PREFIXES.items():
        for line in (f"{prefix} {text}" for text in metadata.get(key, ())):
            if _UNSAFE.search(line) or len(line.encode()) > _MAX_LINE_BYTES:
                continue
            if (match := _COMMENT.match(line.encode())) and match.lastgroup == key:
                lines.append(line)
    read_back = read_comments(map(encode_lossless, lines))
    return lines + [f"comment {comment}" for comment in metadata_comments(metadata, read_back)]
