"""The k best candidates of a query so far, held in the registers of one warp.

A candidate is a key (its distance's bits) and an int32 id, and the lower pair is the better. The list is
unordered: a newcomer takes the slot of the worst entry, and two reductions find the next worst. For 32-bit
keys each of those is a single instruction.

A list is the tuple (keys, ids, worst key, worst id), of shapes [ROWS, SLOTS] and [ROWS, 1]. An empty slot
holds the limit as its key, with an id of its own above all real ones.
"""

import triton
import triton.language as tl

from workbench.cuda.distances import as_keys

_SLOTS = (32, 128, 512, 1024)
LONGEST = _SLOTS[-1]

_EMPTY = tl.constexpr(1 << 30)
_SPARE = tl.constexpr(-2)  # The key of the slots past k: below every limit, so never the worst.


def slots_for(k: int) -> int:
    return next(slots for slots in _SLOTS if slots >= k)


def least_alike(k: int) -> int:
    """The least k that takes as many slots as this one."""
    return 1 + max(slots for slots in (0, *_SLOTS) if slots < k)


@triton.jit
def empty(
    asking: tl.tensor, limit: tl.tensor, k: tl.tensor, dists: tl.tensor, SLOTS: tl.constexpr
) -> tl.tuple:
    """Lists for distances of the type that `dists` points to. A row that is not `asking` accepts nothing."""
    key_type: tl.constexpr = tl.int32 if dists.dtype.element_ty == tl.float32 else tl.int64
    slots = tl.arange(0, SLOTS)[None, :]
    keys = tl.where(slots < k, tl.where(asking, limit, -1), _SPARE).to(key_type)
    return _with_worst(keys, tl.broadcast_to(slots + _EMPTY, keys.shape))


@triton.jit
def _with_worst(keys: tl.tensor, ids: tl.tensor) -> tl.tuple:
    worst = tl.max(keys, 1, keep_dims=True)
    return keys, ids, worst, tl.max(tl.where(keys == worst, ids, -1), 1, keep_dims=True)


@triton.jit
def best_of(keys: tl.tensor, ids: tl.tensor) -> tl.tuple:
    key = tl.min(keys, 1, keep_dims=True)
    return key, tl.min(tl.where(keys == key, ids, _EMPTY), 1, keep_dims=True)


@triton.jit
def admits(found: tl.tuple, key: tl.tensor, index: tl.tensor) -> tl.tensor:
    return (key < found[2]) | ((key == found[2]) & (index < found[3]))


@triton.jit
def unless(struck: tl.tensor, keys: tl.tensor, found: tl.tuple) -> tl.tensor:
    """`keys`, with one that the list will never admit in place of those `struck` out."""
    return tl.where(struck, found[2] + 1, keys)


@triton.jit
def any_row(flags: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) != 0


@triton.jit
def offer(found: tl.tuple, dists: tl.tensor, ids: tl.tensor, present: tl.tensor) -> tl.tuple:
    """Take in the candidates that belong, best first. Each round strikes one out, so the loop ends."""
    keys = unless(~present, as_keys(dists), found)
    key, index = best_of(keys, ids)
    entering = admits(found, key, index)
    while any_row(entering):
        slot = entering & (found[1] == found[3])
        found = _with_worst(tl.where(slot, key, found[0]), tl.where(slot, index, found[1]))
        keys = unless(ids == index, keys, found)
        key, index = best_of(keys, ids)
        entering = admits(found, key, index)
    return found


@triton.jit
def write_out(found: tl.tuple, dists: tl.tensor, idx: tl.tensor, inside: tl.tensor, k: tl.tensor) -> None:
    """Empty the lists, worst first, into the rows that start at `dists` and `idx` [ROWS, 1]."""
    for place in range(k):
        real = found[3] < _EMPTY
        distance = found[2].to(dists.dtype.element_ty, bitcast=True)
        tl.store(dists + (k - 1 - place), tl.where(real, distance, float("inf")), inside)
        tl.store(idx + (k - 1 - place), tl.where(real, found[3], -1), inside)
        found = _with_worst(tl.where(found[1] == found[3], _SPARE, found[0]), found[1])
