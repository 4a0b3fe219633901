"""Edges from faces and adjacency from edges, by counting sorts."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.jit import array, inline, kernel
from workbench.cpu.threads import in_parallel, side_by_side

_SHORT_ROW = 32  # The most that an insertion sort takes on.
_FEW = 8  # A row this short is searched all at once.


def mesh_edges(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    """See `portable.graph.mesh_edges`. Each vertex gets a row of the higher vertices that it is joined to."""
    corners = array(faces)
    starts, highs = np.zeros(num_verts + 2, np.uint32), np.empty(corners.size + _FEW, np.uint32)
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
    grain = 16384 // max(count, 1)
    in_parallel(partial(_count_ends, pairs, offsets), items, grain)
    fills = [
        partial(_link, pairs, offsets.astype(np.uint32), out, out is edge_ids)
        for out in (neighbours, edge_ids)
    ]
    side_by_side(*[partial(in_parallel, fill, items, grain) for fill in fills], worthwhile=count > 50_000)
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
    nexts = firsts[1:]
    for face in range(start, stop):
        for side in range(3):
            low, high = _side(faces, face, side, len(nexts))
            face_edges[face, side] = -1
            if low != high:
                slot, size = np.uint64(starts[low]), np.uint64(nexts[low] - firsts[low])
                while size > _FEW:
                    half = size >> np.uint64(1)
                    slot, size = slot + half * np.uint64(highs[slot + half] <= high), size - half
                face_edges[face, side] = (
                    firsts[low] + slot - starts[low] + simd.lowest_bit(_matches(highs, slot, high))
                )


@intrinsic
def _matches(_: Any, values: Any, start: Any, wanted: Any) -> Any:
    """A bit for each of the next few `values` that is the `wanted` one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (values,) = simd.data(context, builder, signature, args, 0)
        row = simd.load(builder, values, args[1], _FEW)
        return simd.bits(builder, builder.icmp_unsigned("==", row, simd.spread(builder, args[2], _FEW)))

    return types.int64(values, types.intp, values.dtype), generate


@kernel
def _count_ends(edges: np.ndarray, offsets: np.ndarray, start: int, stop: int) -> None:
    for item in range(start, stop):
        pairs, starts, counts = edges[item], offsets[item], offsets[item, 1:]
        for edge in range(len(pairs)):
            a, b = np.uint64(pairs[edge, 0]), np.uint64(pairs[edge, 1])
            if a != b:
                counts[a] += 1
                counts[b] += 1
        for vertex in range(len(counts)):
            counts[vertex] += starts[vertex]


@kernel
def _link(
    edges: np.ndarray, cursors: np.ndarray, out: np.ndarray, numbers: bool, start: int, stop: int
) -> None:
    """Fill each vertex's row with its neighbours, or with the `numbers` of the edges to them."""
    for item in range(start, stop):
        pairs, slots, rows = edges[item], cursors[item], out[item]
        for edge in range(len(pairs)):
            a, b = pairs[edge, 0], pairs[edge, 1]
            if a != b:
                for vertex, other in ((np.uint64(a), b), (np.uint64(b), a)):
                    rows[slots[vertex]] = edge if numbers else other
                    slots[vertex] += 1
