"""The OBJ statements that label the faces after them: objects, groups, materials and smoothing groups."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workbench.io.json_comments import Metadata
from workbench.io.text import sanitize_name, sanitize_names

# The keyword for each kind of label, in the order in which they are written
LABEL_KEYWORDS = {"object": "o", "group": "g", "material": "usemtl", "smoothing_group": "s"}


class Statements(NamedTuple):
    """All N statements with one keyword: the name in each, and how many faces precede each (N,)."""

    names: list[str]
    faces_before: np.ndarray


class Labels(NamedTuple):
    """Face data (F,), and metadata with the names that it indexes."""

    face_data: dict[str, np.ndarray]
    metadata: dict[str, tuple[str, ...]]


def read_labels(statements: Mapping[str, Statements], num_faces: int, metadata: Metadata) -> Labels:
    """The labels from the statements of each keyword. Names that `metadata` lists keep their index."""
    labels = Labels({}, {})
    for key, keyword in LABEL_KEYWORDS.items():
        names, faces_before = statements[keyword]
        if keyword == "s":
            no_label = 0
            values = [_parse_smoothing_group(name) for name in names]
        else:
            known = metadata.get(key, ())
            indices = {name: index for index, name in enumerate(sanitize_names(known))}
            no_label = -1
            values = [indices.setdefault(name, len(indices)) if name else -1 for name in names]
            if indices:
                labels.metadata[key] = (*known, *list(indices)[len(known) :])
        if names:
            run_lengths = np.diff(faces_before, prepend=0, append=num_faces)
            if ((per_face := np.repeat([no_label, *values], run_lengths)) != no_label).any():
                labels.face_data[key] = per_face.astype(np.int64)
    return labels


def _parse_smoothing_group(name: str) -> int:
    return int(name) if re.fullmatch("[0-9]{1,18}", name) else int(name.lower() == "on")


def library_names(statement: str) -> list[str]:
    """The files that follow one `mtllib`. The format allows several, but a name with spaces is commoner."""
    words = statement.split()
    return words if all(word.lower().endswith(".mtl") for word in words) else [statement]


def label_statements(
    face_data: Mapping[str, np.ndarray], metadata: Metadata, num_faces: int
) -> tuple[dict[int, str], Labels]:
    """The text to write before each face that needs some, and the labels that it would be read back as.

    The text under the index `num_faces` follows the last face.
    """
    lines_before: dict[int, list[str]] = defaultdict(list)
    read_back = Labels({}, {})
    starts_object = np.zeros(num_faces, bool)
    for key, keyword in LABEL_KEYWORDS.items():
        names = [] if keyword == "s" else sanitize_names(metadata.get(key, ()))
        no_label, limit = (0, 10**18) if keyword == "s" else (-1, len(names))
        values = face_data.get(key)
        if values is not None and _is_label_array(values, no_label, limit):
            values = read_back.face_data[key] = values.astype(np.int64)
        else:
            values = np.full(num_faces if names else 0, no_label)
        changes = np.diff(values, prepend=no_label) != 0
        if keyword == "o" and len(values):
            starts_object = changes
        elif len(values):
            changes |= starts_object & (values != no_label)  # Blender forgets some labels at each object.

        # Every name is written, and in order, whether or not a face uses it.
        num_written = 0
        for face, value in zip(np.flatnonzero(changes).tolist(), values[changes].tolist(), strict=True):
            if keyword == "s":
                lines_before[face].append(f"s {value or 'off'}\n")
                continue
            next_names = names[min(num_written, value) : value + 1] if value >= 0 else [""]
            lines_before[face] += [f"{keyword} {name}\n" for name in next_names]
            num_written = max(num_written, value + 1)
        lines_before[num_faces] += [f"{keyword} {name}\n" for name in names[num_written:]]
        if names:
            read_back.metadata[key] = tuple(names)
    return {face: "".join(lines) for face, lines in lines_before.items()}, read_back


def _is_label_array(values: np.ndarray, no_label: int, limit: int) -> bool:
    """Whether the values are integers (F,) from `no_label` to below `limit`, and some face has a label."""
    if values.ndim != 1 or values.dtype.kind not in "iu" or len(values) == 0:
        return False
    return no_label <= int(values.min()) and no_label < int(values.max()) < limit


def library_statements(metadata: Metadata) -> tuple[str, dict[str, tuple[str, ...]]]:
    """The `mtllib` lines, and the metadata that they would be read back as."""
    libraries = [sanitize_name(name) for name in metadata.get("mtllib", ())]
    names = tuple(name for library in libraries for name in library_names(library))
    return "".join(f"mtllib {library}\n" for library in libraries), {"mtllib": names} if names else {}
