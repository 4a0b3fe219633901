"""Edges from faces and adjacency from edges, by counting sorts.

An edge has a low end and a high end, by vertex index. A vertex's row lists the high ends of the edges
whose low end it is. All rows lie end to end in `high_ends`.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.jit import as_array, inline, kernel, signed, unsigned
from workbench.cpu.threads import parallel_for, run_concurrently

_SHORT_ROW = 32  # A row this short is sorted in registers.
_SEARCH_WIDTH = 8  # A row this short is searched with one vector comparison.


def mesh_edges(faces: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.mesh_edges`."""
    corners = as_array(faces)
    starts, high_ends = np.zeros(num_verts + 2, np.uint32), np.empty(corners.size + _SHORT_ROW, np.uint32)
    _fill_rows(corners, starts, high_ends)
    for low in np.flatnonzero(np.diff(starts) > _SHORT_ROW):
        high_ends[starts[low] : starts[low + 1]].sort()
    edge_starts = np.zeros(num_verts + 1, np.uint32)
    parallel_for(lambda a, b: _drop_duplicates(a, b, starts, high_ends, edge_starts[1:]), num_verts, 16384)
    np.cumsum(edge_starts, out=edge_starts)
    edges = np.empty((edge_starts[-1], 2), np.int64)
    parallel_for(lambda a, b: _list_edges(a, b, starts, high_ends, edge_starts, edges), num_verts, 16384)
    return torch.from_numpy(edges)


def face_edges(faces: Tensor, edges: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.face_edges`."""
    corners, pairs = as_array(faces), as_array(edges)
    edge_starts = np.zeros(num_verts + 1, np.uint32)
    high_ends = np.empty(len(pairs) + _SEARCH_WIDTH, np.uint32)
    _index_edges(pairs, edge_starts, high_ends)
    edge_ids = np.empty(corners.shape, np.int64)
    parallel_for(
        lambda a, b: _find_side_edges(a, b, corners, edge_starts, high_ends, edge_ids), len(corners), 8192
    )
    return torch.from_numpy(edge_ids)


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `portable.graph.adjacency`."""
    pairs = as_array(edges)
    items, count, _ = pairs.shape
    offsets = np.zeros((items, num_verts + 1), np.int64)
    neighbors, edge_ids = np.zeros((items, 2 * count), np.int32), np.zeros((items, 2 * count), np.int32)
    grain = 16384 // max(count, 1)
    parallel_for(partial(_count_degrees, pairs, offsets), items, grain)
    fills = [
        partial(_fill_adjacency, pairs, offsets.astype(np.uint32), out, out is edge_ids)
        for out in (neighbors, edge_ids)
    ]
    run_concurrently(
        *[partial(parallel_for, fill, items, grain) for fill in fills], use_threads=count > 50_000
    )
    return torch.from_numpy(offsets), torch.from_numpy(neighbors), torch.from_numpy(edge_ids)


@inline
def _side_ends(faces: np.ndarray, face: int, side: int, num_verts: int) -> tuple[int, int]:
    """The low and high end of a face's side. They are equal if the side is a loop or the face is invalid."""
    a, b = unsigned(faces[face, side]), unsigned(faces[face, (side + 1) % 3])
    highest = max(unsigned(faces[face, (side + 2) % 3]), max(a, b))  # Negative indices wrap around.
    return (min(a, b), max(a, b)) if highest < unsigned(num_verts) else (a, a)


@kernel
def _fill_rows(faces: np.ndarray, starts: np.ndarray, high_ends: np.ndarray) -> None:
    """Fill the rows, unsorted and with duplicates. Row v is then `high_ends[starts[v] : starts[v + 1]]`."""
    num_verts, ends, counts = len(starts) - 2, starts[1:], starts[2:]
    for face in range(len(faces)):
        low, middle, high = _sorted_corners(faces, face)
        if high < unsigned(num_verts):
            counts[low] += (low < middle) + (middle < high)
            counts[middle] += low < middle < high
    for vertex in range(num_verts):
        counts[vertex] += ends[vertex]
    for face in range(len(faces)):
        low, middle, high = _sorted_corners(faces, face)
        if low < high < unsigned(num_verts):
            slot = ends[low]
            high_ends[slot], ends[low] = high, slot + 1
            if low < middle < high:
                high_ends[slot + 1], ends[low] = middle, slot + 2
                high_ends[ends[middle]] = high
                ends[middle] += 1


@inline
def _sorted_corners(faces: np.ndarray, face: int) -> tuple[int, int, int]:
    """A face's corners from low to high, without a branch. Negative indices wrap around."""
    a, b, c = unsigned(faces[face, 0]), unsigned(faces[face, 1]), unsigned(faces[face, 2])
    low, high = min(min(a, b), c), max(max(a, b), c)
    return low, a + b + c - low - high, high


@kernel
def _drop_duplicates(
    start: int, stop: int, starts: np.ndarray, high_ends: np.ndarray, counts: np.ndarray
) -> None:
    """Move each row's distinct values to its front, in order, and count them."""
    for low in range(start, stop):
        first, last = signed(starts[low]), signed(starts[low + 1])
        if last - first <= _SHORT_ROW:
            counts[low] = _sort_unique(high_ends, first, last - first)
            continue
        end = first + 1  # A long row is in order already.
        for slot in range(first + 1, last):
            high_ends[end] = high_ends[slot]
            end += high_ends[slot] != high_ends[end - 1]
        counts[low] = end - first


@intrinsic
def _sort_unique(_: Any, values: Any, start: Any, size: Any) -> Any:
    """`_drop_duplicates` for one short row: take out its minimum until it is empty. Return the count."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (values,) = simd.array_pointers(context, builder, signature, args, 0)
        _, start, size = args
        row = simd.load_vector(builder, values, start, _SHORT_ROW)
        removed = row.type([-1] * _SHORT_ROW)
        in_use = simd.first_lanes(builder, builder.trunc(size, row.type.element), _SHORT_ROW)
        row = builder.select(in_use, row, removed)
        remaining, count = (cgutils.alloca_once_value(builder, value) for value in (row, start.type(0)))
        with cgutils.for_range(builder, size) as loop:
            row = builder.load(remaining)
            smallest = simd.call_llvm(builder, "vector.reduce.umin", row.type.element, row)
            with builder.if_then(builder.icmp_unsigned("==", smallest, smallest.type(-1))):
                loop.do_break()
            simd.store(builder, smallest, values, builder.add(start, loop.index))
            is_smallest = builder.icmp_unsigned("==", row, simd.broadcast(builder, smallest, _SHORT_ROW))
            builder.store(builder.select(is_smallest, removed, row), remaining)
            builder.store(builder.add(loop.index, start.type(1)), count)
        return builder.load(count)

    return types.intp(values, types.intp, types.intp), generate


@kernel
def _list_edges(
    start: int,
    stop: int,
    starts: np.ndarray,
    high_ends: np.ndarray,
    edge_starts: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Write the rows of the vertices `start:stop` into `edges` (E, 2), each from its `edge_starts` on."""
    for low in range(start, stop):
        for edge in range(edge_starts[low], edge_starts[low + 1]):
            edges[edge, 0], edges[edge, 1] = low, high_ends[starts[low] + edge - edge_starts[low]]


@kernel
def _index_edges(edges: np.ndarray, edge_starts: np.ndarray, high_ends: np.ndarray) -> None:
    """Rebuild the rows from the sorted `edges` (E, 2): where each vertex's row starts, and the high ends."""
    edge_stops = edge_starts[1:]
    for edge in range(len(edges)):
        edge_stops[unsigned(edges[edge, 0])], high_ends[edge] = edge + 1, edges[edge, 1]
    for vertex in range(len(edge_stops)):
        edge_stops[vertex] = max(edge_stops[vertex], edge_starts[vertex])


@kernel
def _find_side_edges(
    start: int,
    stop: int,
    faces: np.ndarray,
    edge_starts: np.ndarray,
    high_ends: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    """Write the edge of each side of the faces `start:stop` into `edge_ids` (F, 3), by binary search."""
    edge_stops = edge_starts[1:]
    for face in range(start, stop):
        for side in range(3):
            low, high = _side_ends(faces, face, side, len(edge_stops))
            edge_ids[face, side] = -1
            if low != high:
                slot, size = unsigned(edge_starts[low]), unsigned(edge_stops[low] - edge_starts[low])
                while size > _SEARCH_WIDTH:
                    half = size >> unsigned(1)
                    slot, size = slot + half * unsigned(high_ends[slot + half] <= high), size - half
                edge_ids[face, side] = slot + simd.lowest_bit(_equal_lanes(high_ends, slot, high))


@intrinsic
def _equal_lanes(_: Any, values: Any, start: Any, target: Any) -> Any:
    """The lane mask of the entries of `values[start : start + _SEARCH_WIDTH]` that equal `target`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (values,) = simd.array_pointers(context, builder, signature, args, 0)
        row = simd.load_vector(builder, values, args[1], _SEARCH_WIDTH)
        targets = simd.broadcast(builder, args[2], _SEARCH_WIDTH)
        return simd.lane_mask(builder, builder.icmp_unsigned("==", row, targets))

    return types.int64(values, types.intp, values.dtype), generate


@kernel
def _count_degrees(edges: np.ndarray, offsets: np.ndarray, start: int, stop: int) -> None:
    """Write the running totals of the vertices' degrees into `offsets` (N, V + 1). Loops do not count."""
    for item in range(start, stop):
        pairs, starts, counts = edges[item], offsets[item], offsets[item, 1:]
        for edge in range(len(pairs)):
            a, b = unsigned(pairs[edge, 0]), unsigned(pairs[edge, 1])
            if a != b:
                counts[a] += 1
                counts[b] += 1
        for vertex in range(len(counts)):
            counts[vertex] += starts[vertex]


@kernel
def _fill_adjacency(
    edges: np.ndarray, cursors: np.ndarray, out: np.ndarray, write_edge_ids: bool, start: int, stop: int
) -> None:
    """Write each vertex's neighbors, or the edges to them, into `out` (N, 2 E) from its cursor on."""
    for item in range(start, stop):
        pairs, slots, entries = edges[item], cursors[item], out[item]
        for edge in range(len(pairs)):
            a, b = pairs[edge, 0], pairs[edge, 1]
            if a != b:
                for vertex, other in ((unsigned(a), b), (unsigned(b), a)):
                    entries[slots[vertex]] = edge if write_edge_ids else other
                    slots[vertex] += 1
