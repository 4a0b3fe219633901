"""The k best (distance, index) pairs seen so far. Slot 0 holds the pair that a newcomer has to beat.

A short list is kept in descending order, and starts full of placeholders at the search's bound. A long one
collects newcomers unsorted behind a header, and is cut back to the best k whenever it has doubled. Both avoid
branching on comparisons, which are coin tosses. Kernels take `long`, k or None, and so compile only one kind.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from workbench.cpu import simd
from workbench.cpu.distances import BLOCK
from workbench.cpu.jit import inline, signed, unsigned

NOBODY = 0xFFFFFFFF  # A placeholder's index, which loses every tie.

_LONGEST_SORTED = 128
_WIDTH = 8  # A short list is padded to whole vectors with -1, which nothing displaces.
_END, _STACK, _HEADER = 1, 2, 72  # A long list's header: where its pairs end, and the sort's stack.


class Job(NamedTuple):
    """A search's arguments and results, with the batch flattened into the rows."""

    query: np.ndarray
    cityblock: bool
    limit: float
    dists: np.ndarray
    idx: np.ndarray


def long_k(k: int) -> int | None:
    return k if k > _LONGEST_SORTED else None


def allocate(k: int, dtype: np.dtype, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances and indices for `count` lists."""
    size = _HEADER + 2 * k + 2 * BLOCK if long_k(k) else -(-k // _WIDTH) * _WIDTH
    return np.full((count, size), -1, dtype), np.zeros((count, size), np.uint32)


@inline
def reset(dists: np.ndarray, ids: np.ndarray, k: int, long: int | None, bound: float) -> None:
    for i in range(k if long is None else 1):
        dists[i], ids[i] = bound, NOBODY
    if long is not None:
        ids[_END] = _HEADER


@inline
def beats(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (index < other_index))


@inline
def offer(
    dists: np.ndarray, ids: np.ndarray, long: int | None, lanes: int, block: np.ndarray, block_ids: np.ndarray
) -> None:
    """Offer the distances in `block` whose bit is set in `lanes`."""
    if long is None:
        while lanes:
            lane = simd.lowest_bit(lanes)
            lanes &= lanes - 1
            _insert(dists, ids, len(dists) // _WIDTH, block[lane], block_ids[lane])
    if long is not None:
        end = unsigned(ids[_END])
        while lanes:
            lane = simd.lowest_bit(lanes)
            lanes &= lanes - 1
            dists[end], ids[end] = block[lane], block_ids[lane]
            end += unsigned(beats(block[lane], block_ids[lane], dists[0], ids[0]))
        ids[_END] = end
        if end >= _HEADER + 2 * long:
            last = _HEADER + long - 1
            _settle(dists, ids, last, last + 1)
            dists[0], ids[0], ids[_END] = dists[last], ids[last], last + 1


@inline
def write_out(
    dists: np.ndarray, ids: np.ndarray, k: int, long: int | None, out_dists: np.ndarray, out_idx: np.ndarray
) -> None:
    """Empty the list into a result row, nearest first, and pad the row with inf and -1."""
    if long is not None:
        k = min(k, signed(ids[_END]) - _HEADER)
        _settle(dists, ids, _HEADER, _HEADER + k)
    for i in range(k):
        slot = unsigned(k - 1 - i if long is None else _HEADER + i)
        found = ids[slot] != NOBODY
        out_dists[i] = dists[slot] if found else np.inf
        out_idx[i] = signed(ids[slot]) if found else -1
    for i in range(k, len(out_idx)):
        out_dists[i], out_idx[i] = np.inf, -1


@intrinsic
def _insert(_: Any, dists: Any, ids: Any, vectors: Any, distance: Any, index: Any) -> Any:
    """Insert into a short list: every slot that the pair beats takes the pair, or its better neighbor."""
    signature = types.void(dists, ids, types.intp, dists.dtype, types.uint32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dists, ids = simd.data(context, builder, signature, args, 0, 1)
        vectors, distance, index = args[2], *(simd.spread(builder, arg, _WIDTH) for arg in args[3:])
        nothing = simd.spread(builder, args[3].type(-1), _WIDTH), index.type(None), index.type(None)
        carried = [cgutils.alloca_once_value(builder, vector) for vector in nothing]
        with cgutils.for_range(builder, vectors) as loop:
            number = builder.sub(builder.sub(vectors, loop.index), vectors.type(1))
            start = builder.mul(number, vectors.type(_WIDTH))
            own_dists, own_ids = (simd.load(builder, array, start, _WIDTH) for array in (dists, ids))
            beaten = simd.beats(builder, distance, index, own_dists, own_ids)
            neighbors = []
            for own, slot in zip(
                (own_dists, own_ids, builder.sext(beaten, index.type)), carried, strict=True
            ):
                neighbors.append(simd.shuffle(builder, own, builder.load(slot), [*range(1, _WIDTH + 1)]))
                builder.store(own, slot)
            next_dists, next_ids, next_beaten = neighbors
            shifts = builder.icmp_signed("<", next_beaten, ir.Constant(index.type, None))
            # In the other order, LLVM would make this a masked store, which stalls the next insertion.
            new_dists = simd.larger(builder, next_dists, simd.smaller(builder, own_dists, distance))
            simd.store(builder, new_dists, dists, start)
            simd.store(
                builder, builder.select(shifts, next_ids, builder.select(beaten, index, own_ids)), ids, start
            )

    return signature, generate


@inline
def _settle(dists: np.ndarray, ids: np.ndarray, first: int, last: int) -> None:
    """Quicksort a long list, but only until the slots from `first` up to `last` hold the right pairs."""
    ids[_STACK], ids[_STACK + 1], top, seed = _HEADER, ids[_END], _STACK + 2, 1
    while top > _STACK:
        top -= 2
        low, high = signed(ids[top]), signed(ids[top + 1])
        while low < last and high > first:
            if high - low <= BLOCK:
                _sort_few(dists, ids, low, high - low)
                break
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF  # Random pivots, as points often come in order.
            middle = _partition(dists, ids, low, high, low + (seed * (high - low) >> 31))
            # The longer side waits, which keeps the stack within its 32 levels.
            if middle - low < high - middle:
                ids[top], ids[top + 1], high = middle + 1, high, middle
            else:
                ids[top], ids[top + 1], low = low, middle, middle + 1
            top += 2


@intrinsic
def _sort_few(_: Any, dists: Any, ids: Any, low: Any, count: Any) -> Any:
    """Sort up to BLOCK pairs: each goes to the slot that counts the pairs that beat it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays, (low, count) = simd.data(context, builder, signature, args, 0, 1), args[2:]
        pairs = [simd.load(builder, array, low, BLOCK) for array in arrays]
        copies = [cgutils.alloca_once_value(builder, vector) for vector in pairs]
        inside = builder.sub(builder.shl(count.type(1), count), count.type(1))
        with cgutils.for_range(builder, count) as loop:
            own = [
                builder.load(builder.gep(builder.bitcast(copy, array.type), [loop.index]))
                for copy, array in zip(copies, arrays, strict=True)
            ]
            ahead = simd.beats(builder, *pairs, *(simd.spread(builder, value, BLOCK) for value in own))
            slot = builder.add(low, builder.ctpop(builder.and_(simd.bits(builder, ahead), inside)))
            for value, array in zip(own, arrays, strict=True):
                builder.store(value, builder.gep(array, [slot]))

    return types.void(dists, ids, types.intp, types.intp), generate


@inline
def _partition(dists: np.ndarray, ids: np.ndarray, low: int, high: int, pivot: int) -> int:
    """Move the pairs that beat the one at `pivot` in front of it, and return its new slot."""
    distance, index, middle = dists[pivot], ids[pivot], unsigned(low)
    dists[pivot], ids[pivot] = dists[high - 1], ids[high - 1]
    for slot in range(unsigned(low), unsigned(high - 1)):
        own_distance, own_index = dists[slot], ids[slot]
        dists[slot], ids[slot] = dists[middle], ids[middle]
        dists[middle], ids[middle] = own_distance, own_index
        middle += unsigned(beats(own_distance, own_index, distance, index))
    dists[high - 1], ids[high - 1] = dists[middle], ids[middle]
    dists[middle], ids[middle] = distance, index
    return signed(middle)
