"""Edges from faces and adjacency from edges, by counting sorts."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.jit import array, inline, kernel, signed, unsigned
from workbench.cpu.threads import in_parallel, side_by_side

_SHORT_ROW = 32  # A row this short is sorted in registers.
_FEW = 8  # A row this short is searched all at once.


def mesh_edges(faces: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.mesh_edges`. Each vertex gets a row of the higher vertices that it is joined to."""
    corners = array(faces)
    starts, highs = np.zeros(num_verts + 2, np.uint32), np.empty(corners.size + _SHORT_ROW, np.uint32)
    _fill_rows(corners, starts, highs)
    for low in np.flatnonzero(np.diff(starts) > _SHORT_ROW):
        highs[starts[low] : starts[low + 1]].sort()
    firsts = np.zeros(num_verts + 1, np.uint32)
    in_parallel(lambda a, b: _drop_repeats(a, b, starts, highs, firsts[1:]), num_verts, 16384)
    np.cumsum(firsts, out=firsts)
    edges = np.empty((firsts[-1], 2), np.int64)
    in_parallel(lambda a, b: _list_edges(a, b, starts, highs, firsts, edges), num_verts, 16384)
    return torch.from_numpy(edges)


def face_edges(faces: Tensor, edges: Tensor, num_verts: int) -> Tensor:
    """See `portable.graph.face_edges`."""
    corners, pairs = array(faces), array(edges)
    firsts, highs = np.zeros(num_verts + 1, np.uint32), np.empty(len(pairs) + _FEW, np.uint32)
    _index_edges(pairs, firsts, highs)
    numbers = np.empty(corners.shape, np.int64)
    in_parallel(lambda a, b: _find_sides(a, b, corners, firsts, highs, numbers), len(corners), 8192)
    return torch.from_numpy(numbers)


def adjacency(edges: Tensor, num_verts: int) -> tuple[Tensor, Tensor, Tensor]:
    """See `portable.graph.adjacency`."""
    pairs = array(edges)
    items, count, _ = pairs.shape
    offsets = np.zeros((items, num_verts + 1), np.int64)
    neighbors, edge_ids = np.zeros((items, 2 * count), np.int32), np.zeros((items, 2 * count), np.int32)
    grain = 16384 // max(count, 1)
    in_parallel(partial(_count_ends, pairs, offsets), items, grain)
    fills = [
        partial(_link, pairs, offsets.astype(np.uint32), out, out is edge_ids)
        for out in (neighbors, edge_ids)
    ]
    side_by_side(*[partial(in_parallel, fill, items, grain) for fill in fills], worthwhile=count > 50_000)
    return torch.from_numpy(offsets), torch.from_numpy(neighbors), torch.from_numpy(edge_ids)


@inline
def _side(faces: np.ndarray, face: int, side: int, num_verts: int) -> tuple[int, int]:
    """A side's lower and higher vertex. They are equal if it is no edge."""
    a, b = unsigned(faces[face, side]), unsigned(faces[face, (side + 1) % 3])
    highest = max(unsigned(faces[face, (side + 2) % 3]), max(a, b))  # Negative indices wrap around.
    return (min(a, b), max(a, b)) if highest < unsigned(num_verts) else (a, a)


@kernel
def _fill_rows(faces: np.ndarray, starts: np.ndarray, highs: np.ndarray) -> None:
    num_verts, ends, counts = len(starts) - 2, starts[1:], starts[2:]
    for face in range(len(faces)):
        low, middle, high = _in_order(faces, face)
        if high < unsigned(num_verts):
            counts[low] += (low < middle) + (middle < high)
            counts[middle] += low < middle < high
    for vertex in range(num_verts):
        counts[vertex] += ends[vertex]
    for face in range(len(faces)):
        low, middle, high = _in_order(faces, face)
        if low < high < unsigned(num_verts):
            slot = ends[low]
            highs[slot], ends[low] = high, slot + 1
            if low < middle < high:
                highs[slot + 1], ends[low] = middle, slot + 2
                highs[ends[middle]] = high
                ends[middle] += 1


@inline
def _in_order(faces: np.ndarray, face: int) -> tuple[int, int, int]:
    """A face's corners from low to high, without a branch. Negative indices wrap around."""
    a, b, c = unsigned(faces[face, 0]), unsigned(faces[face, 1]), unsigned(faces[face, 2])
    low, high = min(min(a, b), c), max(max(a, b), c)
    return low, a + b + c - low - high, high


@kernel
def _drop_repeats(start: int, stop: int, starts: np.ndarray, highs: np.ndarray, counts: np.ndarray) -> None:
    """Move each row's distinct values to its front, in order, and count them."""
    for low in range(start, stop):
        first, last = signed(starts[low]), signed(starts[low + 1])
        if last - first <= _SHORT_ROW:
            counts[low] = _sort_distinct(highs, first, last - first)
            continue
        end = first + 1  # A long row is in order already.
        for slot in range(first + 1, last):
            highs[end] = highs[slot]
            end += highs[slot] != highs[end - 1]
        counts[low] = end - first


@intrinsic
def _sort_distinct(_: Any, values: Any, start: Any, size: Any) -> Any:
    """`_drop_repeats` for one short row, which gives up its least value until it is empty."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (values,), (_, start, size) = simd.data(context, builder, signature, args, 0), args
        row = simd.load(builder, values, start, _SHORT_ROW)
        gone = row.type([-1] * _SHORT_ROW)
        row = builder.select(
            simd.first_lanes(builder, builder.trunc(size, row.type.element), _SHORT_ROW), row, gone
        )
        rest, count = (cgutils.alloca_once_value(builder, value) for value in (row, start.type(0)))
        with cgutils.for_range(builder, size) as loop:
            row = builder.load(rest)
            least = simd.call(builder, "vector.reduce.umin", row.type.element, row)
            with builder.if_then(builder.icmp_unsigned("==", least, least.type(-1))):
                loop.do_break()
            builder.store(least, builder.gep(values, [builder.add(start, loop.index)]))
            taken = builder.icmp_unsigned("==", row, simd.spread(builder, least, _SHORT_ROW))
            builder.store(builder.select(taken, gone, row), rest)
            builder.store(builder.add(loop.index, start.type(1)), count)
        return builder.load(count)

    return types.intp(values, types.intp, types.intp), generate


@kernel
def _list_edges(
    start: int, stop: int, starts: np.ndarray, highs: np.ndarray, firsts: np.ndarray, edges: np.ndarray
) -> None:
    for low in range(start, stop):
        for edge in range(firsts[low], firsts[low + 1]):
            edges[edge, 0], edges[edge, 1] = low, highs[starts[low] + edge - firsts[low]]


@kernel
def _index_edges(edges: np.ndarray, firsts: np.ndarray, highs: np.ndarray) -> None:
    """Each vertex's first edge as the lower end, and each edge's higher end."""
    nexts = firsts[1:]
    for edge in range(len(edges)):
        nexts[unsigned(edges[edge, 0])], highs[edge] = edge + 1, edges[edge, 1]
    for vertex in range(len(nexts)):
        nexts[vertex] = max(nexts[vertex], firsts[vertex])


@kernel
def _find_sides(
    start: int, stop: int, faces: np.ndarray, firsts: np.ndarray, highs: np.ndarray, numbers: np.ndarray
) -> None:
    nexts = firsts[1:]
    for face in range(start, stop):
        for side in range(3):
            low, high = _side(faces, face, side, len(nexts))
            numbers[face, side] = -1
            if low != high:
                slot, size = unsigned(firsts[low]), unsigned(nexts[low] - firsts[low])
                while size > _FEW:
                    half = size >> unsigned(1)
                    slot, size = slot + half * unsigned(highs[slot + half] <= high), size - half
                numbers[face, side] = slot + simd.lowest_bit(_matches(highs, slot, high))


@intrinsic
def _matches(_: Any, values: Any, start: Any, query_mask: Any) -> Any:
    """A bit for each of the next few `values` that is the `query_mask` one."""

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
            a, b = unsigned(pairs[edge, 0]), unsigned(pairs[edge, 1])
            if a != b:
                counts[a] += 1
                counts[b] += 1
        for vertex in range(len(counts)):
            counts[vertex] += starts[vertex]


@kernel
def _link(
    edges: np.ndarray, cursors: np.ndarray, out: np.ndarray, numbers: bool, start: int, stop: int
) -> None:
    """Fill each vertex's row with its neighbors, or with the `numbers` of the edges to them."""
    for item in range(start, stop):
        pairs, slots, rows = edges[item], cursors[item], out[item]
        for edge in range(len(pairs)):
            a, b = pairs[edge, 0], pairs[edge, 1]
            if a != b:
                for vertex, other in ((unsigned(a), b), (unsigned(b), a)):
                    rows[slots[vertex]] = edge if numbers else other
                    slots[vertex] += 1
