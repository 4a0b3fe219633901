"""The k best (distance, index) pairs seen so far, with the worst at position 0.

A short list is kept in descending order and a long one as a heap. Both start full of placeholders at the
search's bound, so that there is no separate case for a list that is not yet full.
"""

import numpy as np

from workbench.cpu.distances import lowest_bit
from workbench.cpu.jit import inline, signed

NOBODY = 0xFFFFFFFF  # A placeholder's index, which loses every tie.

_LONGEST_SORTED = 48


@inline
def reset(dists: np.ndarray, ids: np.ndarray, bound: float) -> None:
    for i in range(len(dists)):
        dists[i], ids[i] = bound, NOBODY


@inline
def beats(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    return distance < other_distance or (distance == other_distance and index < other_index)


@inline
def offer(dists: np.ndarray, ids: np.ndarray, lanes: int, block: np.ndarray, block_ids: np.ndarray) -> None:
    """Offer the distances in `block` whose bit is set in `lanes`."""
    k = len(dists)
    while lanes:
        lane = np.uint64(lowest_bit(lanes))
        lanes &= lanes - 1
        distance, index = block[lane], block_ids[lane]
        if not beats(distance, index, dists[0], ids[0]):
            continue
        if k > _LONGEST_SORTED:
            _sift_down(dists, ids, k, distance, index)
            continue
        slot = 0
        while slot + 1 < k and beats(distance, index, dists[slot + 1], ids[slot + 1]):
            dists[slot], ids[slot] = dists[slot + 1], ids[slot + 1]
            slot += 1
        dists[slot], ids[slot] = distance, index


@inline
def write_out(dists: np.ndarray, ids: np.ndarray, out_dists: np.ndarray, out_idx: np.ndarray) -> None:
    """Empty the list into a result row, nearest first, and pad the row with inf and -1."""
    k = len(dists)
    for i in range(k):
        last = k - 1 - i
        slot = 0 if k > _LONGEST_SORTED else i
        found = ids[slot] != NOBODY
        out_dists[last] = dists[slot] if found else np.inf
        out_idx[last] = signed(ids[slot]) if found else -1
        if k > _LONGEST_SORTED:
            _sift_down(dists, ids, last, dists[last], ids[last])
    for i in range(k, len(out_idx)):
        out_dists[i], out_idx[i] = np.inf, -1


@inline
def _sift_down(dists: np.ndarray, ids: np.ndarray, size: int, distance: float, index: int) -> None:
    """Replace the root of the heap in the first `size` slots."""
    slot, child = 0, 1
    while child < size:
        sibling = min(child + 1, size - 1)
        # No short circuit: which child is worse is a coin toss, and a branch on it would be mispredicted.
        tied = (dists[child] == dists[sibling]) & (ids[child] < ids[sibling])
        child += (dists[child] < dists[sibling]) | tied
        if not beats(distance, index, dists[child], ids[child]):
            break
        dists[slot], ids[slot] = dists[child], ids[child]
        slot, child = child, 2 * child + 1
    dists[slot], ids[slot] = distance, index
