"""The k best candidates of a query so far, kept sorted in the registers of one warp.

A candidate is a key (its distance's bits) and an int32 id, and the lower pair is the better. A list is the
tuple (worst key, worst id, keys, ids). The first two are [ROWS, 1]. The others are tuples of DEPTH tensors
[ROWS, LANES], with slot `DEPTH * lane + i` in the i-th, so that shifting every entry takes one shuffle.

Only the last k slots are used, which puts the worst entry in a fixed place. An empty slot holds the distance
limit as its key, and NO_INDEX as its id.
"""

import triton
import triton.language as tl

LANES = tl.constexpr(32)
NO_INDEX = tl.constexpr(2**31 - 1)

_DEPTHS = (1, 4, 16, 32)
MAX_K = _DEPTHS[-1] * LANES.value

_UNUSED_KEY = tl.constexpr(-2)  # For the slots before the last k. No candidate can displace it.
_MAX_INSERTIONS = tl.constexpr(10)  # Sorting and merging 32 candidates costs about this many insertions.


def depth_for(k: int) -> int:
    """The number of slots in each lane (`DEPTH`) that a list of k entries takes."""
    return next(depth for depth in _DEPTHS if depth * LANES.value >= k)


def min_k_with_same_depth(k: int) -> int:
    """The smallest k that has the same depth as this one, and so runs the same binary."""
    return 1 + max(depth * LANES.value for depth in (0, *_DEPTHS) if depth * LANES.value < k)


@triton.jit
def empty(
    is_active: tl.tensor, limit: tl.tensor, k: tl.tensor, dists: tl.tensor, DEPTH: tl.constexpr
) -> tl.tuple:
    """Empty lists for distances of the type that `dists` points to. An inactive row accepts nothing."""
    key_type: tl.constexpr = tl.int32 if dists.dtype.element_ty == tl.float32 else tl.int64
    worst = tl.where(is_active, limit, -1).to(key_type)
    keys: tl.tuple = ()
    ids: tl.tuple = ()
    for i in tl.static_range(DEPTH):
        keys += (tl.where(_first_columns(k, DEPTH) < -i, _UNUSED_KEY, worst),)
        ids += (tl.full(keys[i].shape, NO_INDEX, tl.int32),)
    return worst, tl.full(worst.shape, NO_INDEX, tl.int32), keys, ids


@triton.jit
def _first_columns(k: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """For each lane, the output column of its first slot. It is negative for the unused slots."""
    return ((tl.arange(0, LANES)[None, :].to(tl.int64) - LANES) * DEPTH + k).to(tl.int32)


@triton.jit
def precedes(key: tl.tensor, index: tl.tensor, other_key: tl.tensor, other_index: tl.tensor) -> tl.tensor:
    return (key < other_key) | ((key == other_key) & (index < other_index))


@triton.jit
def mask_out(is_excluded: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """Replace the excluded keys with the largest integer, which is above every limit."""
    return tl.where(is_excluded, tl.full((), keys.dtype.get_int_max_value(), keys.dtype), keys)


@triton.jit
def any_row(flags: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) != 0


@triton.jit
def insert(best: tl.tuple, keys: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """Insert those candidates [ROWS, any number] that are among the k best. Ids differ within a row."""
    qualifies = precedes(keys, ids, best[0], best[1])
    keys = mask_out(~qualifies, keys)
    key = tl.min(keys, 1, keep_dims=True)
    if any_row(key <= best[0]):
        worst, _, list_keys, list_ids = best
        while any_row(key <= worst):  # Best first. Each round removes one, so the loop ends.
            index = tl.min(tl.where(keys == key, ids, NO_INDEX), 1, keep_dims=True)
            list_keys, list_ids = _insert_one(list_keys, list_ids, key, index)
            worst, keys = _last(list_keys), mask_out(ids == index, keys)
            key = tl.min(keys, 1, keep_dims=True)
        best = worst, _last(list_ids), list_keys, list_ids
    return best


@triton.jit
def insert_per_lane(best: tl.tuple, keys: tl.tensor, ids: tl.tensor, k: tl.tensor) -> tl.tuple:
    """`insert` for one candidate in each lane. If many of them qualify, it sorts and merges instead."""
    if len(best[2]) > 1:
        best = insert(best, keys, ids)
    else:
        num_qualifying = tl.sum(precedes(keys, ids, best[0], best[1]).to(tl.int32), 1, keep_dims=True)
        if any_row(num_qualifying > tl.where(k > _MAX_INSERTIONS, _MAX_INSERTIONS, LANES)):
            best = _merge(best, keys, ids)
        elif any_row(num_qualifying > 0):
            best = insert(best, keys, ids)
    return best


@triton.jit
def _last(slots: tl.tuple) -> tl.tensor:
    values = slots[len(slots) - 1]
    return tl.gather(values, tl.full((values.shape[0], 1), LANES - 1, tl.int32), 1)


@triton.jit
def _shuffle(values: tl.tensor, sources: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.broadcast_to(sources, values.shape), 1)


@triton.jit
def _insert_one(keys: tl.tuple, ids: tl.tuple, key: tl.tensor, index: tl.tensor) -> tl.tuple:
    """Shift the entries that are worse than the candidate by one slot, and put it in the slot left free."""
    last: tl.constexpr = len(keys) - 1
    lanes = tl.arange(0, LANES)[None, :]
    # The first lane has no predecessor, so the last lane passes it the candidate.
    shifts = precedes(key, index, keys[last], ids[last]) & (lanes < LANES - 1)
    next_key = _shuffle(tl.where(shifts, keys[last], key), (lanes - 1) & (LANES - 1))
    next_id = _shuffle(tl.where(shifts, ids[last], index), (lanes - 1) & (LANES - 1))
    new_keys: tl.tuple = ()
    new_ids: tl.tuple = ()
    for i in tl.static_range(len(keys)):
        shifts = precedes(key, index, keys[i], ids[i])
        new_keys += (tl.where(shifts, next_key, keys[i]),)
        new_ids += (tl.where(shifts, next_id, ids[i]),)
        next_key, next_id = tl.where(shifts, keys[i], key), tl.where(shifts, ids[i], index)
    return new_keys, new_ids


@triton.jit
def _merge(best: tl.tuple, keys: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """Merge one candidate for each lane into a list of depth 1, with a bitonic network.

    The candidates are sorted worst first. The better entry of each lane is then among the best of both lists.
    Those entries form a bitonic sequence, which one more stage sorts.
    """
    lanes = tl.arange(0, LANES)[None, :]
    for stage in tl.static_range(1, 6):
        keys, ids = _bitonic_stage(keys, ids, (lanes >> stage) & 1 == 0, stage)
    better = precedes(keys, ids, best[2][0], best[3][0])
    keys, ids = tl.where(better, keys, best[2][0]), tl.where(better, ids, best[3][0])
    keys, ids = _bitonic_stage(keys, ids, lanes < 0, 5)
    return _last((keys,)), _last((ids,)), (keys,), (ids,)


@triton.jit
def _bitonic_stage(keys: tl.tensor, ids: tl.tensor, descending: tl.tensor, STAGE: tl.constexpr) -> tl.tuple:
    """Sort each bitonic run of 2^STAGE lanes."""
    lanes = tl.arange(0, LANES)[None, :]
    for bit in tl.static_range(STAGE - 1, -1, -1):
        other_keys, other_ids = _shuffle(keys, lanes ^ (1 << bit)), _shuffle(ids, lanes ^ (1 << bit))
        swaps = precedes(other_keys, other_ids, keys, ids) ^ (((lanes >> bit) & 1 != 0) ^ descending)
        keys, ids = tl.where(swaps, other_keys, keys), tl.where(swaps, other_ids, ids)
    return keys, ids


@triton.jit
def store(best: tl.tuple, dists: tl.tensor, idx: tl.tensor, in_bounds: tl.tensor, k: tl.tensor) -> None:
    """Store the lists in the rows that start at `dists` and `idx` [ROWS, 1], padded with inf and -1."""
    _, _, keys, ids = best
    columns = _first_columns(k, len(keys))
    for i in tl.static_range(len(keys)):
        is_filled, is_output = ids[i] != NO_INDEX, in_bounds & (columns >= -i)
        distances = keys[i].to(dists.dtype.element_ty, bitcast=True)
        tl.store(dists + columns + i, tl.where(is_filled, distances, float("inf")), is_output)
        tl.store(idx + columns + i, tl.where(is_filled, ids[i], -1), is_output)
