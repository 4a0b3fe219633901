"""The faces of a mesh that intersect each other, found by `near_faces` and then by `crowded_faces`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.crowded_faces import crowd_search
from workbench.cpu.face_tree import Faces, measure_faces
from workbench.cpu.jit import as_array, as_flat_mask
from workbench.cpu.near_faces import Found, Search, near_search
from workbench.cpu.threads import parallel_for

_MAX_EXPONENT = 100  # Meshes of a larger or a smaller scale are rescaled, so that few calls are close.
_PAIRS_PER_RANGE = 1 << 20  # A range of the work that finds more runs again.
_NUM_PROBES = 16


def intersecting_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Tensor:
    """Mask (N, F) of the faces that intersect another face of their own mesh.

    Args:
        verts: (N, V, 3).
        faces: (F, 3).
        valid: (N, F) the faces to test, which must be finite and in range; None for all.
        offsets: (S + 1,) where the faces of each of S packed meshes start.
    """
    measured = _flatten(verts, faces, valid, offsets)
    found = Found(np.zeros(len(measured.corners), np.bool_), np.empty(0, np.int64), np.zeros(1, np.int64))
    for search in _searches(measured):
        parallel_for(partial(search.run, found=found), search.size, search.grain)
    return torch.from_numpy(found.is_hit).view(len(verts), len(faces))


def intersecting_pairs(
    verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, check_count: Callable[[int], None]
) -> Tensor:
    """The sorted pairs (n, 2) of `intersecting_faces`, with the N F faces numbered in a row.

    `check_count` is told how many pairs to expect as the search goes on, and may raise.
    """
    measured = _flatten(verts, faces, valid, offsets)
    is_hit, parts, total = np.zeros(len(measured.corners), np.bool_), [np.empty(0, np.int64)], 0

    def run(search: Search, start: int, stop: int, capacity: int) -> Found:
        found = Found(is_hit, np.empty(capacity, np.int64), np.zeros(1, np.int64))
        search.run(start, stop, found)
        return found

    def collect(search: Search, start: int, stop: int) -> None:
        nonlocal total
        found = run(search, start, stop, _PAIRS_PER_RANGE)
        count = int(found.num_pairs[0])
        total += count
        check_count(total)
        if count > _PAIRS_PER_RANGE:
            found = run(search, start, stop, count)
        parts.append(found.pairs[:count].copy())

    for search in _searches(measured):
        if search.size > _NUM_PROBES * search.grain:
            # A few rows predict a hopeless total. The fullest are left out, since they may be exceptions.
            rows = range(search.size // (2 * _NUM_PROBES), search.size, search.size // _NUM_PROBES)
            counts = sorted(int(run(search, row, row + 1, 1).num_pairs[0]) for row in rows)
            check_count(total + sum(counts[: -_NUM_PROBES // 4]) * search.size // len(counts))
        parallel_for(partial(collect, search), search.size, search.grain)
    keys = np.concatenate(parts)
    parts.clear()
    keys.sort()
    pairs = np.empty((len(keys), 2), np.int64)
    np.divmod(keys, len(is_hit), out=(pairs[:, 0], pairs[:, 1]))
    return torch.from_numpy(pairs)


def _flatten(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor) -> Faces:
    points, corners = as_array(verts.double()).reshape(-1, 3), as_array(faces)
    items = np.arange(len(verts))[:, None]
    if len(verts) > 1:
        corners = (corners + items[..., None] * verts.shape[1]).reshape(-1, 3)
    starts = np.append(items * len(faces) + as_array(offsets)[:-1], len(corners))
    if verts.dtype == torch.float64:
        points = _rescaled(points)
    return measure_faces(points, corners, starts, as_flat_mask(valid))


def _rescaled(points: np.ndarray) -> np.ndarray:
    """The points times a power of two that makes most of them moderate, if that rounds none."""
    sample = np.abs(points[:: len(points) // 256 + 1]).max(1)
    sample = np.sort(sample[(sample > 0) & (sample < np.inf)])
    exponent = int(np.frexp(sample[len(sample) // 2])[1]) if len(sample) else 0
    if abs(exponent) <= _MAX_EXPONENT:
        return points
    with np.errstate(over="ignore", under="ignore"):
        scaled = np.ldexp(points, -exponent)
        return scaled if np.array_equal(np.ldexp(scaled, exponent), points, equal_nan=True) else points


def _searches(faces: Faces) -> list[Search]:
    """Searches that together find each pair once."""
    search, crowded = near_search(faces)
    return [search, crowd_search(faces, crowded)] if len(crowded) else [search]
