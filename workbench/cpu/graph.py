"""Edges from faces and adjacency from edges, by counting sorts."""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import array, inline, kernel
from workbench.cpu.threads import in_parallel

_SHORT_ROW = 32  # The most that an insertion sort takes on.


def mesh_edges(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    """See `portable.graph.mesh_edges`. Each vertex gets a row of the higher vertices that it is joined to."""
    corners = array(faces)
    starts, highs = np.zeros(num_verts + 2, np.uint32), np.empty(corners.size, np.uint32)
    _fill_rows(corners, starts, highs)
    for low in np.flatnonzero(np.diff(starts) > _SHORT_ROW):
        highs[starts[low] : starts[low + 1]].sort()
    firsts = np.zeros(num_verts + 1, np.uint32)
    in_parallel(lambda a, b: _drop_repeats(a, b, starts, highs, firsts[1:]), num_verts, 8192)
    np.cumsum(firsts, out=firsts)
    edges, face_edges = np.empty((firsts[-1], 2), np.int64), np.empty(corners.shape, np.int64)
    in_parallel(lambda a, b: _list_edges(a, b, starts, highs, firsts, edges), num_verts, 16384)
    in_parallel(
        lambda a, b: _find_sides(a, b, corners, starts, highs, firsts, face_edges), len(corners), 8192
    )
    return torch.from_numpy(edges), torch.from_numpy(face_edges)


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `portable.graph.adjacency`."""
    pairs = array(edges)
    items, count, _ = pairs.shape
    offsets = np.zeros((items, num_verts + 1), np.int64)
    neighbours, edge_ids = np.zeros((items, 2 * count), np.int32), np.zeros((items, 2 * count), np.int32)
    in_parallel(lambda a, b: _link(a, b, pairs, offsets, neighbours, edge_ids), items, 16384 // max(count, 1))
    return torch.from_numpy(offsets), torch.from_numpy(neighbours), torch.from_numpy(edge_ids)


@inline
def _side(faces: np.ndarray, face: int, side: int, num_verts: int) -> tuple[np.uint64, np.uint64]:
    """A side's lower and higher vertex. They are equal if it is no edge."""
    a, b = np.uint64(faces[face, side]), np.uint64(faces[face, (side + 1) % 3])
    highest = max(np.uint64(faces[face, (side + 2) % 3]), max(a, b))  # Negative indices wrap around.
    return (min(a, b), max(a, b)) if highest < np.uint64(num_verts) else (a, a)


@kernel
def _fill_rows(faces: np.ndarray, starts: np.ndarray, highs: np.ndarray) -> None:
    num_verts, ends, counts = len(starts) - 2, starts[1:], starts[2:]
    for face in range(len(faces)):
        for side in range(3):
            low, high = _side(faces, face, side, num_verts)
            if low != high:
                counts[low] += 1
    for vertex in range(num_verts):
        counts[vertex] += ends[vertex]
    for face in range(len(faces)):
        for side in range(3):
            low, high = _side(faces, face, side, num_verts)
            if low != high:
                highs[ends[low]] = high
                ends[low] += 1


@kernel
def _drop_repeats(start: int, stop: int, starts: np.ndarray, highs: np.ndarray, counts: np.ndarray) -> None:
    """Move each row's distinct values to its front, in order, and count them."""
    for low in range(start, stop):
        row, count = highs[starts[low] : starts[low + 1]], 0
        for i in range(len(row)):
            high, slot = row[i], count
            while slot and row[slot - 1] > high:
                slot -= 1
            if slot == 0 or row[slot - 1] != high:
                for later in range(slot, count + 1):
                    row[later], high = high, row[later]
                count += 1
        counts[low] = count


@kernel
def _list_edges(
    start: int, stop: int, starts: np.ndarray, highs: np.ndarray, firsts: np.ndarray, edges: np.ndarray
) -> None:
    for low in range(start, stop):
        for edge in range(firsts[low], firsts[low + 1]):
            edges[edge, 0], edges[edge, 1] = low, highs[starts[low] + edge - firsts[low]]


@kernel
def _find_sides(
    start: int,
    stop: int,
    faces: np.ndarray,
    starts: np.ndarray,
    highs: np.ndarray,
    firsts: np.ndarray,
    face_edges: np.ndarray,
) -> None:
    nexts, one = firsts[1:], np.uint64(1)
    for face in range(start, stop):
        for side in range(3):
            low, high = _side(faces, face, side, len(nexts))
            face_edges[face, side] = -1
            if low != high:
                slot, size = np.uint64(starts[low]), np.uint64(nexts[low] - firsts[low])
                while size > one:
                    half = size >> one
                    slot, size = slot + half * np.uint64(highs[slot + half] <= high), size - half
                face_edges[face, side] = firsts[low] + slot - starts[low]


@kernel
def _link(
    start: int,
    stop: int,
    edges: np.ndarray,
    offsets: np.ndarray,
    neighbours: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    for item in range(start, stop):
        pairs, ends = edges[item], offsets[item]
        for edge in range(len(pairs)):
            if pairs[edge, 0] != pairs[edge, 1]:
                ends[pairs[edge, 0]] += 1
                ends[pairs[edge, 1]] += 1
        for vertex in range(len(ends) - 1):
            ends[vertex + 1] += ends[vertex]
        # Filling each row from its end leaves the offsets at the rows' starts.
        for edge in range(len(pairs) - 1, -1, -1):
            a, b = pairs[edge, 0], pairs[edge, 1]
            if a != b:
                for vertex, other in ((a, b), (b, a)):
                    ends[vertex] -= 1
                    neighbours[item, ends[vertex]], edge_ids[item, ends[vertex]] = other, edge
