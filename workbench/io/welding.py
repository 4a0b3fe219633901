"""Merging vertices that are at exactly the same position."""

import numpy as np

from workbench.io.contents import Contents

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads any bit upwards


def welded(contents: Contents) -> Contents:
    """Keep the first vertex at each position, in order and with its data.

    Non-finite vertices have no position, so each is kept. Indices that were out of range stay so.
    """
    verts, faces, vertex_data = contents
    first_copy = _first_copies(verts)
    kept = first_copy == np.arange(len(verts))
    if len(verts):
        renumbered = (kept.cumsum() - 1)[first_copy].take(faces, mode="clip")
        faces = np.where((faces >= 0) & (faces < len(verts)), renumbered, faces)
    return Contents(verts[kept], faces, {name: values[kept] for name, values in vertex_data.items()})


def _first_copies(verts: np.ndarray) -> np.ndarray:
    """For each vertex (V,), the first one at its position.

    One sort of integers, each a position's hash above its index, is many times faster than a sort by three
    coordinates. That is left for the few vertices whose hash belongs to another position.
    """
    indices = np.arange(len(verts))
    keys = np.zeros(len(verts), np.uint64)
    for coordinate in verts.T:
        keys ^= (coordinate.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
        keys ^= keys >> 32
        keys *= _MIXER
    shift = len(verts).bit_length()
    keys = np.sort(keys >> shift << shift | indices.view(np.uint64))
    order, hashes = (keys & (1 << shift) - 1).view(np.int64), keys >> shift
    first_copy = np.empty_like(indices)
    first_copy[order] = _run_heads(order, hashes[1:] != hashes[:-1])

    finite = np.isfinite(verts).all(1)
    order = np.flatnonzero((verts.take(first_copy, axis=0) != verts).any(1) & finite)
    order = order[np.lexsort(verts[order].T)]
    first_copy[order] = _run_heads(order, (verts[order[1:]] != verts[order[:-1]]).any(1))
    return np.where(finite, first_copy, indices)


def _run_heads(values: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """For each of the values (N,), the first of its run. `breaks` (N - 1,) says where a new run follows."""
    is_head = np.append(True, breaks)[: len(values)]
    return values[is_head][is_head.cumsum() - 1]
