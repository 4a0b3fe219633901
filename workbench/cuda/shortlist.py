"""The k best candidates of a query so far, kept in order across the lanes of one warp.

A candidate is a key (its distance's bits) and an int32 id, and the lower pair is the better. A list is the
tuple (worst key, worst id, keys, ids). The first two are [ROWS, 1]. The others are tuples of DEPTH tensors
[ROWS, LANES], with slot `DEPTH * lane + i` in the i-th, so that moving every entry along takes one shuffle.

The list proper is the last k slots, which puts its worst entry in a fixed place. An empty slot holds the
limit as its key, and NOBODY as its id.
"""

import triton
import triton.language as tl

LANES = tl.constexpr(32)
NOBODY = tl.constexpr(2**31 - 1)

_DEPTHS = (1, 4, 16, 32)
LONGEST = _DEPTHS[-1] * LANES.value

_SPARE = tl.constexpr(-2)  # The key of the slots before the last k: below every limit, so never displaced.
_MOST_INSERTIONS = tl.constexpr(10)  # Sorting and merging all the candidates costs about as much as these.


def depth_for(k: int) -> int:
    return next(depth for depth in _DEPTHS if depth * LANES.value >= k)


def least_alike(k: int) -> int:
    """The least k that takes as many slots as this one."""
    return 1 + max(depth * LANES.value for depth in (0, *_DEPTHS) if depth * LANES.value < k)


@triton.jit
def empty(
    asking: tl.tensor, limit: tl.tensor, k: tl.tensor, dists: tl.tensor, DEPTH: tl.constexpr
) -> tl.tuple:
    """Lists for distances of the type that `dists` points to. A row that is not `asking` accepts nothing."""
    key_type: tl.constexpr = tl.int32 if dists.dtype.element_ty == tl.float32 else tl.int64
    worst = tl.where(asking, limit, -1).to(key_type)
    keys: tl.tuple = ()
    ids: tl.tuple = ()
    for i in tl.static_range(DEPTH):
        keys += (tl.where(_first_columns(k, DEPTH) < -i, _SPARE, worst),)
        ids += (tl.full(keys[i].shape, NOBODY, tl.int32),)
    return worst, tl.full(worst.shape, NOBODY, tl.int32), keys, ids


@triton.jit
def _first_columns(k: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """The place among the k best of each lane's first slot."""
    return ((tl.arange(0, LANES)[None, :].to(tl.int64) - LANES) * DEPTH + k).to(tl.int32)


@triton.jit
def precedes(key: tl.tensor, index: tl.tensor, other_key: tl.tensor, other_index: tl.tensor) -> tl.tensor:
    return (key < other_key) | ((key == other_key) & (index < other_index))


@triton.jit
def unless(struck: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """`keys`, with one that is above every limit in place of those `struck` out."""
    return tl.where(struck, tl.full((), keys.dtype.get_int_max_value(), keys.dtype), keys)


@triton.jit
def any_row(flags: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) != 0


@triton.jit
def offer(found: tl.tuple, keys: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """Take in the candidates [ROWS, any number] that belong. Within a row, their ids differ."""
    entering = precedes(keys, ids, found[0], found[1])
    keys = unless(~entering, keys)
    key = tl.min(keys, 1, keep_dims=True)
    if any_row(key <= found[0]):
        worst, _, own_keys, own_ids = found
        while any_row(key <= worst):  # Best first. Each round strikes one out, so the loop ends.
            index = tl.min(tl.where(keys == key, ids, NOBODY), 1, keep_dims=True)
            own_keys, own_ids = _insert(own_keys, own_ids, key, index)
            worst, keys = _last(own_keys), unless(ids == index, keys)
            key = tl.min(keys, 1, keep_dims=True)
        found = worst, _last(own_ids), own_keys, own_ids
    return found


@triton.jit
def offer_warp(found: tl.tuple, keys: tl.tensor, ids: tl.tensor, k: tl.tensor) -> tl.tuple:
    """`offer` for one candidate to a lane, which is quicker where many of them belong."""
    if len(found[2]) > 1:
        found = offer(found, keys, ids)
    else:
        entering = tl.sum(precedes(keys, ids, found[0], found[1]).to(tl.int32), 1, keep_dims=True)
        if any_row(entering > tl.where(k > _MOST_INSERTIONS, _MOST_INSERTIONS, LANES)):
            found = _merge(found, keys, ids)
        elif any_row(entering > 0):
            found = offer(found, keys, ids)
    return found


@triton.jit
def _last(slots: tl.tuple) -> tl.tensor:
    values = slots[len(slots) - 1]
    return tl.gather(values, tl.full((values.shape[0], 1), LANES - 1, tl.int32), 1)


@triton.jit
def _shuffle(values: tl.tensor, sources: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.broadcast_to(sources, values.shape), 1)


@triton.jit
def _insert(keys: tl.tuple, ids: tl.tuple, key: tl.tensor, index: tl.tensor) -> tl.tuple:
    """Each entry that the newcomer precedes gives way to its predecessor, or the first to the newcomer."""
    last: tl.constexpr = len(keys) - 1
    lanes = tl.arange(0, LANES)[None, :]
    # The last lane hands the newcomer round to the first, which has no predecessor.
    moving = precedes(key, index, keys[last], ids[last]) & (lanes < LANES - 1)
    next_key = _shuffle(tl.where(moving, keys[last], key), (lanes - 1) & (LANES - 1))
    next_id = _shuffle(tl.where(moving, ids[last], index), (lanes - 1) & (LANES - 1))
    new_keys: tl.tuple = ()
    new_ids: tl.tuple = ()
    for i in tl.static_range(len(keys)):
        moving = precedes(key, index, keys[i], ids[i])
        new_keys += (tl.where(moving, next_key, keys[i]),)
        new_ids += (tl.where(moving, next_id, ids[i]),)
        next_key, next_id = tl.where(moving, keys[i], key), tl.where(moving, ids[i], index)
    return new_keys, new_ids


@triton.jit
def _merge(found: tl.tuple, keys: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """Sort the candidates worst first. Each lane's better entry is then among the best of both lists, and
    those form a bitonic sequence, which takes one more stage of the same network."""
    lanes = tl.arange(0, LANES)[None, :]
    for stage in tl.static_range(1, 6):
        keys, ids = _bitonic_stage(keys, ids, (lanes >> stage) & 1 == 0, stage)
    better = precedes(keys, ids, found[2][0], found[3][0])
    keys, ids = tl.where(better, keys, found[2][0]), tl.where(better, ids, found[3][0])
    keys, ids = _bitonic_stage(keys, ids, lanes < 0, 5)
    return _last((keys,)), _last((ids,)), (keys,), (ids,)


@triton.jit
def _bitonic_stage(keys: tl.tensor, ids: tl.tensor, descending: tl.tensor, STAGE: tl.constexpr) -> tl.tuple:
    """Sort each bitonic run of 2^STAGE lanes."""
    lanes = tl.arange(0, LANES)[None, :]
    for bit in tl.static_range(STAGE - 1, -1, -1):
        other_keys, other_ids = _shuffle(keys, lanes ^ (1 << bit)), _shuffle(ids, lanes ^ (1 << bit))
        swapping = precedes(other_keys, other_ids, keys, ids) ^ (((lanes >> bit) & 1 != 0) ^ descending)
        keys, ids = tl.where(swapping, other_keys, keys), tl.where(swapping, other_ids, ids)
    return keys, ids


@triton.jit
def write_out(found: tl.tuple, dists: tl.tensor, idx: tl.tensor, inside: tl.tensor, k: tl.tensor) -> None:
    """Store the lists in the rows that start at `dists` and `idx` [ROWS, 1], padded with inf and -1."""
    _, _, keys, ids = found
    columns = _first_columns(k, len(keys))
    for i in tl.static_range(len(keys)):
        real, stored = ids[i] != NOBODY, inside & (columns >= -i)
        distances = keys[i].to(dists.dtype.element_ty, bitcast=True)
        tl.store(dists + columns + i, tl.where(real, distances, float("inf")), stored)
        tl.store(idx + columns + i, tl.where(real, ids[i], -1), stored)
