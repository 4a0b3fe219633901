"""A query's shortlist: the k closest (distance, index) pairs that a search has seen so far.

It is stored in two arrays, `dists` and `ids`. Slot 0 holds the bound: a candidate enters only if it is closer
than that pair. There are two layouts, and both avoid branches on comparisons, which are unpredictable.

- For a small k the pairs are kept in descending order, and start as placeholders at the search's limit.
- For a large k the candidates are appended unsorted after a header. Whenever there are 2 k of them, they are
  cut back to the closest k.

Kernels take `large_k`, which is k or None. numba drops the branch for the other layout when it compiles.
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

NO_INDEX = 0xFFFFFFFF  # The index of a placeholder, which loses every tie.

_MAX_SMALL_K = 128
_WIDTH = 8  # A small-k list is padded to whole vectors with the distance -1, which nothing displaces.

# The header of a large-k list, in `ids`.
_END = 1  # The slot that says where the pairs end.
_STACK = 2  # The first slot of the stack of `_partial_sort`.
_HEADER = 72  # The header's size, and so the slot of the first pair.


class SearchJob(NamedTuple):
    """A neighbor search's arguments and results, with the N items of the batch packed into the rows."""

    query: np.ndarray  # (Q, D)
    offsets: np.ndarray  # (N + 1,) where each item's queries start.
    first_indices: np.ndarray  # (N,) the index that the results give to each item's first point.
    cityblock: bool  # Whether distances are city-block, and not squared Euclidean.
    limit: float  # The largest distance allowed.
    dists: np.ndarray  # (Q, k)
    idx: np.ndarray  # (Q, k)


def large_k_argument(k: int) -> int | None:
    """A kernel's `large_k` argument."""
    return k if k > _MAX_SMALL_K else None


def allocate(k: int, large_k: int | None, dtype: np.dtype, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The arrays `dists` and `ids` (count, slots) of `count` shortlists."""
    size = _HEADER + 2 * k + 2 * BLOCK if large_k else -(-k // _WIDTH) * _WIDTH
    return np.full((count, size), -1, dtype), np.zeros((count, size), np.uint32)


@inline
def reset(dists: np.ndarray, ids: np.ndarray, k: int, large_k: int | None, bound: float) -> None:
    """Empty the list, so that it admits any candidate within the distance `bound`."""
    for i in range(k if large_k is None else 1):
        dists[i], ids[i] = bound, NO_INDEX
    if large_k is not None:
        ids[_END] = _HEADER


@inline
def is_closer(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (index < other_index))


@inline
def add_candidates(
    dists: np.ndarray,
    ids: np.ndarray,
    large_k: int | None,
    lanes: int,
    block: np.ndarray,
    block_ids: np.ndarray,
) -> None:
    """Add the distances `block`, with the indices `block_ids`, whose bits are set in the mask `lanes`."""
    if large_k is None:
        while lanes:
            lane = simd.lowest_bit(lanes)
            lanes &= lanes - 1
            _insert_sorted(dists, ids, len(dists) // _WIDTH, block[lane], block_ids[lane])
    if large_k is not None:
        end = unsigned(ids[_END])
        while lanes:
            lane = simd.lowest_bit(lanes)
            lanes &= lanes - 1
            dists[end], ids[end] = block[lane], block_ids[lane]
            end += unsigned(is_closer(block[lane], block_ids[lane], dists[0], ids[0]))
        ids[_END] = end
        if end >= _HEADER + 2 * large_k:
            last = _HEADER + large_k - 1
            _partial_sort(dists, ids, last, last + 1)
            dists[0], ids[0], ids[_END] = dists[last], ids[last], last + 1


@inline
def write_result(
    dists: np.ndarray,
    ids: np.ndarray,
    k: int,
    large_k: int | None,
    out_dists: np.ndarray,
    out_idx: np.ndarray,
    first_index: int,
) -> None:
    """Empty the list into a result row, nearest first, and pad the row with inf and -1."""
    if large_k is not None:
        k = min(k, signed(ids[_END]) - _HEADER)
        _partial_sort(dists, ids, _HEADER, _HEADER + k)
    for i in range(k):
        slot = unsigned(k - 1 - i if large_k is None else _HEADER + i)
        found = ids[slot] != NO_INDEX
        out_dists[i] = dists[slot] if found else np.inf
        out_idx[i] = first_index + signed(ids[slot]) if found else -1
    for i in range(k, len(out_idx)):
        out_dists[i], out_idx[i] = np.inf, -1


@intrinsic
def _insert_sorted(_: Any, dists: Any, ids: Any, num_vectors: Any, distance: Any, index: Any) -> Any:
    """Insert a pair into a small-k list.

    Every slot whose pair is farther takes the next slot's pair if that is farther too, and else the new pair.
    """
    signature = types.void(dists, ids, types.intp, dists.dtype, types.uint32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dists, ids = simd.array_pointers(context, builder, signature, args, 0, 1)
        num_vectors = args[2]
        distance, index = (simd.broadcast(builder, arg, _WIDTH) for arg in args[3:])
        # The loop runs backward, and carries the distances, indices and flags of the following vector.
        past_the_end = simd.broadcast(builder, args[3].type(-1), _WIDTH), index.type(None), index.type(None)
        following = [cgutils.alloca_once_value(builder, vector) for vector in past_the_end]
        with cgutils.for_range(builder, num_vectors) as loop:
            vector_number = builder.sub(builder.sub(num_vectors, loop.index), num_vectors.type(1))
            start = builder.mul(vector_number, num_vectors.type(_WIDTH))
            old_dists, old_ids = (simd.load_vector(builder, array, start, _WIDTH) for array in (dists, ids))
            is_farther = simd.is_closer(builder, distance, index, old_dists, old_ids)
            current = old_dists, old_ids, builder.sext(is_farther, index.type)
            shifted = []
            for vector, variable in zip(current, following, strict=True):
                shifted.append(simd.shuffle(builder, vector, builder.load(variable), [*range(1, _WIDTH + 1)]))
                builder.store(vector, variable)
            next_dists, next_ids, next_is_farther = shifted
            takes_next = builder.icmp_signed("<", next_is_farther, ir.Constant(index.type, None))
            # In the other order, LLVM would make this a masked store, which stalls the next insertion.
            new_dists = simd.maximum(builder, next_dists, simd.minimum(builder, old_dists, distance))
            simd.store_vector(builder, new_dists, dists, start)
            new_ids = builder.select(takes_next, next_ids, builder.select(is_farther, index, old_ids))
            simd.store_vector(builder, new_ids, ids, start)

    return signature, generate


@inline
def _partial_sort(dists: np.ndarray, ids: np.ndarray, first: int, last: int) -> None:
    """Quicksort a large-k list, but only until the slots `first:last` hold their final pairs."""
    ids[_STACK], ids[_STACK + 1], top, seed = _HEADER, ids[_END], _STACK + 2, 1
    while top > _STACK:
        top -= 2
        low, high = signed(ids[top]), signed(ids[top + 1])
        while low < last and high > first:
            if high - low <= BLOCK:
                _sort_block(dists, ids, low, high - low)
                break
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF  # Random pivots, as points often come in order.
            middle = _partition(dists, ids, low, high, low + (seed * (high - low) >> 31))
            # The longer side is pushed, which keeps the stack within its 32 levels.
            if middle - low < high - middle:
                ids[top], ids[top + 1], high = middle + 1, high, middle
            else:
                ids[top], ids[top + 1], low = low, middle, middle + 1
            top += 2


@intrinsic
def _sort_block(_: Any, dists: Any, ids: Any, low: Any, count: Any) -> Any:
    """Sort `count` <= BLOCK pairs from the slot `low` on. A pair's rank is the number of closer pairs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = simd.array_pointers(context, builder, signature, args, 0, 1)
        low, count = args[2:]
        pairs = [simd.load_vector(builder, array, low, BLOCK) for array in arrays]
        copies = [simd.stack_copy(builder, vector) for vector in pairs]
        in_use = builder.sub(builder.shl(count.type(1), count), count.type(1))
        with cgutils.for_range(builder, count) as loop:
            pair = [simd.load(builder, copy, loop.index) for copy in copies]
            closer = simd.is_closer(builder, *pairs, *(simd.broadcast(builder, part, BLOCK) for part in pair))
            rank = builder.ctpop(builder.and_(simd.lane_mask(builder, closer), in_use))
            slot = builder.add(low, rank)
            for part, array in zip(pair, arrays, strict=True):
                simd.store(builder, part, array, slot)

    return types.void(dists, ids, types.intp, types.intp), generate


@inline
def _partition(dists: np.ndarray, ids: np.ndarray, low: int, high: int, pivot: int) -> int:
    """Move the pairs in `low:high` that are closer than `pivot`'s in front of it. Return its new slot."""
    distance, index, middle = dists[pivot], ids[pivot], unsigned(low)
    dists[pivot], ids[pivot] = dists[high - 1], ids[high - 1]
    for slot in range(unsigned(low), unsigned(high - 1)):
        slot_distance, slot_index = dists[slot], ids[slot]
        dists[slot], ids[slot] = dists[middle], ids[middle]
        dists[middle], ids[middle] = slot_distance, slot_index
        middle += unsigned(is_closer(slot_distance, slot_index, distance, index))
    dists[high - 1], ids[high - 1] = dists[middle], ids[middle]
    dists[middle], ids[middle] = distance, index
    return signed(middle)
