"""The OBJ statements that label the faces after them: objects, groups, materials and smoothing groups."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workbench.io.text import sanitize_name, sanitize_names

# In the order in which they are written
KEYWORDS = {"object": "o", "group": "g", "material": "usemtl", "smoothing_group": "s"}
_SMOOTHING_NUMBER = re.compile(r"[0-9]{1,18}")


class Statements(NamedTuple):
    """All the statements with one keyword: what follows it in each, and how many faces precede each (N,)."""

    names: list[str]
    faces_before: np.ndarray


class Labels(NamedTuple):
    """Face data (F,), and metadata with the names that it refers to."""

    face_data: dict[str, np.ndarray]
    metadata: dict[str, tuple[str, ...]]


def read_labels(
    statements: Mapping[str, Statements], num_faces: int, noted: Mapping[str, tuple[str, ...]]
) -> Labels:
    """The labels that some statements give, by keyword. Names that are `noted` keep their place."""
    labels = Labels({}, {})
    for key, keyword in KEYWORDS.items():
        names, faces_before = statements[keyword]
        if keyword == "s":
            none, values = 0, [_smoothing_group(name) for name in names]
        else:
            known = noted.get(key, ())
            places = {name: place for place, name in enumerate(sanitize_names(known))}
            none, values = -1, [places.setdefault(name, len(places)) if name else -1 for name in names]
            if places:
                labels.metadata[key] = (*known, *list(places)[len(known) :])
        if names:
            run_lengths = np.diff(faces_before, prepend=0, append=num_faces)
            if ((per_face := np.repeat([none, *values], run_lengths)) != none).any():
                labels.face_data[key] = per_face.astype(np.int64)
    return labels


def library_names(statement: str) -> list[str]:
    """The files that follow one `mtllib`. The format allows several, but a name with spaces is commoner."""
    words = statement.split()
    return words if all(word.lower().endswith(".mtl") for word in words) else [statement]


def label_statements(
    face_data: Mapping[str, np.ndarray], metadata: Mapping[str, tuple[str, ...]], num_faces: int
) -> tuple[dict[int, str], Labels]:
    """The text to write before each face that needs some, and the labels that a reader will find in it.

    The text under `num_faces` follows the last face.
    """
    before: dict[int, list[str]] = defaultdict(list)
    read = Labels({}, {})
    new_objects = np.zeros(num_faces, bool)
    for key, keyword in KEYWORDS.items():
        names = [] if keyword == "s" else sanitize_names(metadata.get(key, ()))
        none, limit = (0, 10**18) if keyword == "s" else (-1, len(names))
        values = face_data.get(key)
        if values is not None and _are_labels(values, none, limit):
            values = read.face_data[key] = values.astype(np.int64)
        else:
            values = np.full(num_faces if names else 0, none)
        changes = np.diff(values, prepend=none) != 0
        if keyword == "o" and len(values):
            new_objects = changes
        elif len(values):
            changes |= new_objects & (values != none)  # Blender forgets some labels at each object.

        # Every name is written, and in order, whether or not a face uses it.
        written = 0
        for face, value in zip(np.flatnonzero(changes).tolist(), values[changes].tolist(), strict=True):
            if keyword == "s":
                before[face].append(f"s {value or 'off'}\n")
                continue
            due = names[min(written, value) : value + 1] if value >= 0 else [""]
            before[face] += [f"{keyword} {name}\n" for name in due]
            written = max(written, value + 1)
        before[num_faces] += [f"{keyword} {name}\n" for name in names[written:]]
        if names:
            read.metadata[key] = tuple(names)
    return {face: "".join(lines) for face, lines in before.items()}, read


def library_statements(metadata: Mapping[str, tuple[str, ...]]) -> tuple[str, dict[str, tuple[str, ...]]]:
    """The `mtllib` lines, and the metadata that a reader will find in them."""
    libraries = [sanitize_name(name) for name in metadata.get("mtllib", ())]
    read = tuple(name for library in libraries for name in library_names(library))
    return "".join(f"mtllib {library}\n" for library in libraries), {"mtllib": read} if read else {}


def _smoothing_group(name: str) -> int:
    return int(name) if _SMOOTHING_NUMBER.fullmatch(name) else int(name.lower() == "on")


def _are_labels(values: np.ndarray, none: int, limit: int) -> bool:
    """Whether statements can hold some face data, and would say anything."""
    if values.ndim != 1 or values.dtype.kind not in "iu" or len(values) == 0:
        return False
    return none <= int(values.min()) and none < int(values.max()) < limit
