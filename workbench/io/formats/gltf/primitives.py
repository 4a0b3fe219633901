"""Splits a mesh into glTF's primitives, which have data only on vertices and one label of each kind."""

from typing import NamedTuple

import numpy as np

from workbench.io.contents import Contents
from workbench.io.scene_parts import take_vertices

# Each primitive costs a viewer a draw call, and many readers copy the vertices that primitives share.
_EXTRA_PRIMITIVES_ALLOWED = 64
_MAX_COPIES_PER_VERTEX, _EXTRA_VERTICES_ALLOWED = 16, 1 << 20


class Primitive(NamedTuple):
    """Consecutive faces with the same labels, and the range of vertices that is written for them."""

    face_slice: slice
    vertex_range: tuple[int, int]
    labels: dict[str, int]


def split_corners(contents: Contents, corner_data: dict[str, np.ndarray]) -> Contents:
    """Turn data of the corners (F, 3, C) into vertex data.

    A vertex keeps its index and takes the values of its first corner. For each other value that its corners
    have, a copy follows after the last vertex.
    """
    if not corner_data:
        return contents
    corners, num_verts = contents.faces.ravel(), len(contents.verts)
    values = {name: x.reshape(len(corners), -1).astype(np.float32) for name, x in corner_data.items()}
    bits = (np.hstack(list(values.values())) + np.float32(0)).view(np.uint32)  # Adding 0 turns -0 into 0.
    first_corner = np.full(num_verts, len(corners) - 1)  # For a vertex that no face uses, any value will do.
    np.minimum.at(first_corner, corners, np.arange(len(corners)))

    differing_corners = np.flatnonzero((bits != bits[first_corner[corners]]).any(1))
    keys = np.column_stack([corners[differing_corners].astype(np.uint32), bits[differing_corners]])
    rows = keys.view(f"V{4 * keys.shape[1]}").ravel()
    _, first, copy_index = np.unique(rows, return_index=True, return_inverse=True)
    faces = corners.copy()
    copy_ranks = first.argsort().argsort()  # The copies come in order of first use.
    faces[differing_corners] = num_verts + copy_ranks[copy_index]
    new_corners = differing_corners[np.sort(first)]

    split = take_vertices(contents, np.append(np.arange(num_verts), corners[new_corners]))
    corner_values = {name: x[np.append(first_corner, new_corners)] for name, x in values.items()}
    return split._replace(faces=faces.reshape(-1, 3), vertex_data=split.vertex_data | corner_values)


def split_primitives(
    contents: Contents, labels: dict[str, np.ndarray]
) -> tuple[Contents, list[Primitive], list[str]]:
    """The mesh as it will be written, its primitives, and a phrase for each renumbering that was needed."""
    if not labels:
        return contents, [Primitive(slice(None), (0, len(contents.verts)), {})], []
    label_rows, changes = np.column_stack(list(labels.values())), []
    starts = _run_starts(label_rows)
    _, combination = np.unique(label_rows[starts], axis=0, return_inverse=True)
    if len(starts) > 2 * (combination.max() + 1) + _EXTRA_PRIMITIVES_ALLOWED:
        order = np.lexsort(label_rows.T[::-1])
        contents, label_rows = contents._replace(faces=contents.faces[order]), label_rows[order]
        starts = _run_starts(label_rows)
        changes.append(f"sorts the faces by {' and '.join(labels)}")
    stops = np.append(starts[1:], len(label_rows))

    ranges = _vertex_ranges(contents, starts)
    if np.diff(ranges).sum() > _MAX_COPIES_PER_VERTEX * len(contents.verts) + _EXTRA_VERTICES_ALLOWED:
        contents = _unshare_vertices(contents, stops - starts)
        ranges = _vertex_ranges(contents, starts)
        changes.append(f"renumbers the vertices, so that each of the {len(starts):,} parts has its own")
    primitives = [
        Primitive(
            slice(start, stop), tuple(verts), dict(zip(labels, label_rows[start].tolist(), strict=True))
        )
        for start, stop, verts in zip(starts, stops, ranges.tolist(), strict=True)
    ]
    return contents, primitives, changes


def _run_starts(label_rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, (label_rows[1:] != label_rows[:-1]).any(1)))


def _vertex_ranges(contents: Contents, starts: np.ndarray) -> np.ndarray:
    """For each run of faces, the start and end (N, 2) of its vertices.

    The list of vertices is cut only where all earlier runs lie before the cut and all later ones after it.
    The pieces in their order are then the whole list.
    """
    corners = contents.faces.ravel()
    highest = np.maximum.accumulate(np.maximum.reduceat(corners, 3 * starts))
    lowest = np.minimum.accumulate(np.minimum.reduceat(corners, 3 * starts)[::-1])[::-1]
    is_cut = highest[:-1] < lowest[1:]
    bounds = np.concatenate([[0], lowest[1:][is_cut], [len(contents.verts)]])
    piece = np.append(0, is_cut.cumsum())
    return np.column_stack([bounds[piece], bounds[piece + 1]])


def _unshare_vertices(contents: Contents, run_lengths: np.ndarray) -> Contents:
    """Give each run of faces its own copies of its vertices. Unused vertices come last."""
    corners, num_verts = contents.faces.ravel(), len(contents.verts)
    runs = np.arange(len(run_lengths)).repeat(3 * run_lengths)
    keys, faces = np.unique(runs * num_verts + corners, return_inverse=True)
    unused = np.flatnonzero(np.bincount(corners, minlength=num_verts) == 0)
    return take_vertices(contents, np.append(keys % num_verts, unused))._replace(faces=faces.reshape(-1, 3))
