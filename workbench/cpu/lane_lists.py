"""The closest pairs of a packet's queries, kept side by side: one query in each lane of a vector.

Queries that are close together want the same points. So each point is offered to a whole group of lanes at
once, through a sorting network. That takes no branch, and its steps do not wait for each other.

A pair of a float32 distance and an index is stored as one float64 word that compares as the pair does, so
that a step is a minimum and a maximum. A float64 distance would take two words, and then a `shortlist` wins.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.distances import BLOCK, sum_over_axes
from workbench.cpu.jit import inline, signed, unsigned
from workbench.cpu.shortlist import NO_INDEX

_GROUP = 8  # The lanes that take a candidate together. More would have fewer candidates in common.
_RUN = 4  # The candidates that are merged into a list at once.
_SORT_RUN = ((0, 1), (2, 3), (0, 2), (1, 3), (1, 2))
_MERGE_RUNS = ((0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6))  # Batcher's network.
_KEY_OFFSET = 1 << 20  # Added to a float32's bits, so that no word is a subnormal number.

_WORDS = ir.VectorType(ir.DoubleType(), _GROUP)
_BITS = ir.VectorType(ir.IntType(64), _GROUP)
_INDICES = ir.VectorType(cgutils.int32_t, _GROUP)
_FLOATS = ir.VectorType(ir.FloatType(), _GROUP)


class LaneLists(NamedTuple):
    """Scratch space for the lists of one packet.

    Attributes:
        pairs: (groups, slots, _GROUP) each lane's pairs, closest first.
        candidates: (BLOCK + _RUN, _GROUP) the points of one leaf that some lane of a group may take.
        offered: (groups,) how many runs each group has been offered. Later runs of its lists are empty.
        dists: (slots, _GROUP) a group's distances, on their way to the result.
        idx: (slots, _GROUP) their indices.
    """

    pairs: np.ndarray
    candidates: np.ndarray
    offered: np.ndarray
    dists: np.ndarray
    idx: np.ndarray


def allocate(k: int) -> LaneLists:
    slots, groups = -(-k // _RUN) * _RUN, BLOCK // _GROUP
    rows = simd.aligned_empty((groups * slots + BLOCK + _RUN, _GROUP), np.dtype(np.float64))
    pairs = rows[BLOCK + _RUN :].reshape(groups, slots, _GROUP)
    results = np.empty((slots, _GROUP), np.float32), np.empty((slots, _GROUP), np.int64)
    return LaneLists(pairs, rows[: BLOCK + _RUN], np.empty(groups, np.int64), *results)


@inline
def reset(lists: LaneLists, limit: float) -> None:
    """Empty the lists, so that they admit any candidate within the distance `limit`."""
    _fill(lists.pairs, lists.pairs.shape[0] * lists.pairs.shape[1], limit, NO_INDEX)
    for group in range(BLOCK // _GROUP):
        lists.offered[group] = 0


@inline
def add_leaf(
    lists: LaneLists,
    k: int,
    lanes: int,
    leaf: tuple[np.ndarray, np.ndarray, int],
    packet: tuple[np.ndarray, np.ndarray, np.ndarray],
    dims: int,
    cityblock: bool,
) -> None:
    """Offer a leaf's points to the queries in the mask `lanes`, and update their bounds.

    Args:
        leaf: Its coordinates axis by axis, its points' indices, and their number.
        packet: The queries' coordinates (D, BLOCK), and the distance and index (BLOCK,) of their k-th pairs.
    """
    (coords, ids, size), (columns, bounds, bound_ids) = leaf, packet
    while lanes:
        group = signed(simd.lowest_bit(lanes)) // _GROUP
        first, pairs = group * _GROUP, lists.pairs[unsigned(group)]
        members = lanes >> first & (1 << _GROUP) - 1
        lanes ^= members << first
        queries = columns[0, first:], bounds[first:], members
        count = _collect(lists.candidates, coords, ids, size, *queries, dims, cityblock)
        new_runs = (count + _RUN - 1) // _RUN
        lists.offered[group] += new_runs
        _merge(pairs, min(len(pairs) // _RUN, lists.offered[group]), lists.candidates, new_runs)
        _unpack_bounds(pairs[k - 1], bounds[first:], bound_ids[first:])


@inline
def write_results(
    lists: LaneLists, k: int, rows: np.ndarray, dists: np.ndarray, idx: np.ndarray, first_index: int
) -> None:
    """Write each lane's list into its row of `dists` and `idx`, padded with inf and -1."""
    for first in range(0, len(rows), _GROUP):
        _unpack_results(lists.pairs[first // _GROUP], k, lists.dists, lists.idx, first_index)
        for lane in range(unsigned(min(_GROUP, len(rows) - first))):
            row = rows[first + signed(lane)]
            for slot in range(unsigned(k)):
                dists[row, slot], idx[row, slot] = lists.dists[slot, lane], lists.idx[slot, lane]
            for slot in range(unsigned(k), unsigned(idx.shape[1])):
                dists[row, slot], idx[row, slot] = np.inf, -1


@intrinsic
def _fill(_: Any, pairs: Any, count: Any, distance: Any, index: Any) -> Any:
    """Set every lane of `count` slots to one pair."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (pairs,) = simd.array_pointers(context, builder, signature, args, 0)
        words = _pack(builder, simd.broadcast(builder, args[2], _GROUP), args[3])
        with cgutils.for_range(builder, args[1]) as loop:
            _store(builder, words, pairs, loop.index)

    return types.void(pairs, types.intp, distance, types.uint32), generate


@intrinsic
def _collect(
    _: Any,
    candidates: Any,
    coords: Any,
    ids: Any,
    size: Any,
    columns: Any,
    bounds: Any,
    members: Any,
    dims: Any,
    cityblock: Any,
) -> Any:
    """List the points of a leaf that are within the bound of any lane in `members`, and return their number.

    Other lanes get pairs that enter no list, and so does the rest of the last run.
    """
    integer = types.intp
    signature = integer(candidates, coords, ids, integer, columns, bounds, integer, integer, types.boolean)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        candidates, coords, ids, columns, bounds = simd.array_pointers(
            context, builder, signature, args, 0, 1, 2, 4, 5
        )
        _, _, _, size, _, _, members, dims, cityblock = args
        is_member = builder.bitcast(
            builder.trunc(members, ir.IntType(_GROUP)), ir.VectorType(ir.IntType(1), _GROUP)
        )
        limits = simd.load_vector(builder, bounds, size.type(0), _GROUP)
        limits = builder.select(is_member, limits, limits.type([-1.0] * _GROUP))
        never = _WORDS([np.inf] * _GROUP)
        count = cgutils.alloca_once_value(builder, size.type(0))
        with cgutils.for_range(builder, size) as loop:
            dists = _distances(builder, coords, loop.index, size, columns, _GROUP, dims, cityblock)
            is_near = builder.fcmp_ordered("<=", dists, limits)
            words = _pack(builder, dists, simd.load(builder, ids, loop.index))
            _store(builder, builder.select(is_near, words, never), candidates, builder.load(count))
            is_taken = builder.icmp_unsigned("!=", simd.lane_mask(builder, is_near), size.type(0))
            builder.store(builder.add(builder.load(count), builder.zext(is_taken, size.type)), count)
        for extra in range(_RUN - 1):
            _store(builder, never, candidates, builder.add(builder.load(count), size.type(extra)))
        return builder.load(count)

    return signature, generate


@intrinsic
def _merge(_: Any, pairs: Any, num_runs: Any, candidates: Any, num_new_runs: Any) -> Any:
    """Merge runs of `candidates` into the first runs of a group's `pairs`.

    A sorted run is merged with each run of the list in turn. The closer half stays, and the other moves on.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs, candidates = simd.array_pointers(context, builder, signature, args, 0, 2)

        def slots(run: Any) -> list[Any]:
            return [builder.add(builder.mul(run, run.type(_RUN)), run.type(i)) for i in range(_RUN)]

        with cgutils.for_range(builder, args[3]) as outer:
            run = _sort(builder, [_load(builder, candidates, slot) for slot in slots(outer.index)], _SORT_RUN)
            moving = [cgutils.alloca_once_value(builder, words) for words in run]
            with cgutils.for_range(builder, args[1]) as inner:
                own = slots(inner.index)
                both = [*(_load(builder, pairs, slot) for slot in own), *map(builder.load, moving)]
                both = _sort(builder, both, _MERGE_RUNS)
                for i in range(_RUN):
                    _store(builder, both[i], pairs, own[i])
                    builder.store(both[_RUN + i], moving[i])

    return types.void(pairs, types.intp, candidates, types.intp), generate


@intrinsic
def _unpack_bounds(_: Any, pairs: Any, dists: Any, ids: Any) -> Any:
    """Write the first slot of `pairs` into `dists` and `ids`, both (_GROUP,)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs, *arrays = simd.array_pointers(context, builder, signature, args, 0, 1, 2)
        zero = cgutils.intp_t(0)
        for vector, array in zip(_unpack(builder, pairs, zero), arrays, strict=True):
            simd.store_vector(builder, vector, array, zero)

    return types.void(pairs, dists, ids), generate


@intrinsic
def _unpack_results(_: Any, pairs: Any, count: Any, dists: Any, idx: Any, first_index: Any) -> Any:
    """Write the first `count` slots of `pairs` into `dists` and `idx` (count, _GROUP), as results."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs, dists, idx = simd.array_pointers(context, builder, signature, args, 0, 2, 3)
        with cgutils.for_range(builder, args[1]) as loop:
            values, ids = _unpack(builder, pairs, loop.index)
            is_found = builder.icmp_unsigned("!=", ids, _INDICES([NO_INDEX] * _GROUP))
            indices = builder.add(builder.zext(ids, _BITS), simd.broadcast(builder, args[4], _GROUP))
            start = builder.mul(loop.index, loop.index.type(_GROUP))
            for vector, missing, array in (values, np.inf, dists), (indices, -1, idx):
                padded = builder.select(is_found, vector, vector.type([missing] * _GROUP))
                simd.store_vector(builder, padded, array, start)

    return types.void(pairs, types.intp, dists, idx, types.int64), generate


@intrinsic
def keep_nearest(
    _: Any,
    coords: Any,
    ids: Any,
    size: Any,
    columns: Any,
    bounds: Any,
    bound_ids: Any,
    dims: Any,
    cityblock: Any,
) -> Any:
    """For k = 1, where a lane's bound is its whole list: offer a leaf's points to all BLOCK lanes."""
    signature = types.void(coords, ids, types.intp, columns, bounds, bound_ids, types.intp, types.boolean)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        coords, ids, columns, *arrays = simd.array_pointers(context, builder, signature, args, 0, 1, 3, 4, 5)
        _, _, size, _, _, _, dims, cityblock = args
        best = [
            cgutils.alloca_once_value(builder, simd.load_vector(builder, x, size.type(0), BLOCK))
            for x in arrays
        ]
        with cgutils.for_range(builder, size) as loop:
            dists = _distances(builder, coords, loop.index, size, columns, BLOCK, dims, cityblock)
            index = simd.broadcast(builder, simd.load(builder, ids, loop.index), BLOCK)
            old_dists, old_ids = map(builder.load, best)
            is_closer = simd.is_closer(builder, dists, index, old_dists, old_ids)
            builder.store(simd.minimum(builder, dists, old_dists), best[0])
            builder.store(builder.select(is_closer, index, old_ids), best[1])
        for variable, array in zip(best, arrays, strict=True):
            simd.store_vector(builder, builder.load(variable), array, size.type(0))

    return signature, generate


def _distances(
    builder: Any, coords: Any, point: Any, size: Any, columns: Any, width: int, dims: Any, cityblock: Any
) -> Any:
    """Emit the distances from one point of a leaf to the first `width` queries in `columns` (D, BLOCK)."""

    def difference_along(axis: Any) -> Any:
        own = simd.load(builder, coords, builder.add(builder.mul(axis, size), point))
        queries = simd.load_vector(builder, columns, builder.mul(axis, axis.type(BLOCK)), width)
        return builder.fsub(queries, simd.broadcast(builder, own, width))

    return sum_over_axes(
        builder, difference_along, ir.VectorType(coords.element_type, width), dims, cityblock
    )


def _pack(builder: Any, dists: Any, index: Any) -> Any:
    """Emit the words for _GROUP distances and one index."""
    low = builder.add(builder.zext(index, _BITS.element), _BITS.element(_KEY_OFFSET << 32))
    high = builder.shl(builder.zext(builder.bitcast(dists, _INDICES), _BITS), _BITS([32] * _GROUP))
    return builder.bitcast(builder.add(high, simd.broadcast(builder, low, _GROUP)), _WORDS)


def _unpack(builder: Any, array: simd.Pointer, slot: Any) -> tuple[Any, Any]:
    """Emit the distances and the indices in one slot."""
    bits = builder.bitcast(_load(builder, array, slot), _BITS)
    high = builder.trunc(builder.lshr(bits, _BITS([32] * _GROUP)), _INDICES)
    dists = builder.bitcast(builder.sub(high, _INDICES([_KEY_OFFSET] * _GROUP)), _FLOATS)
    return dists, builder.trunc(bits, _INDICES)


def _sort(builder: Any, words: list[Any], network: tuple[tuple[int, int], ...]) -> list[Any]:
    """Emit a network, each of whose steps puts two vectors of words in order."""
    for i, j in network:
        both = words[i], words[j]
        words[i], words[j] = (simd.call_llvm(builder, name, _WORDS, *both) for name in ("minnum", "maxnum"))
    return words


def _load(builder: Any, array: simd.Pointer, slot: Any) -> Any:
    return simd.load_vector(builder, array, builder.mul(slot, slot.type(_GROUP)), _GROUP)


def _store(builder: Any, words: Any, array: simd.Pointer, slot: Any) -> None:
    simd.store_vector(builder, words, array, builder.mul(slot, slot.type(_GROUP)))
