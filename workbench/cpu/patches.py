"""Growing patches of normals that are all on one side. `portable.patches` defines the rounds.

The edges between two patches are added up into one border, so each round has less to do than the last.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import array, kernel, unsigned
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import in_parallel

_DOUBT = 2
_LOW, _HIGH, _EDGES = range(3)  # The columns of a border: its two patches, and its number of edges.


def merge_patches(
    idx: Tensor, votes: Tensor, patch: Tensor, flipped: Tensor, closed: Tensor, least: int
) -> tuple[Tensor, Tensor]:
    """See `portable.patches.merge_patches`."""
    neighbors, given, sealed = array(idx), array(votes), array(closed)
    states = (2 * array(patch) + array(flipped)).astype(np.int32)

    def merge(start: int, stop: int) -> None:
        for item in range(start, stop):
            _merge(neighbors[item], given[item], states[item], sealed[item], least)

    in_parallel(merge, len(idx), 4096 // idx.shape[1])
    return torch.from_numpy(states >> 1).long(), torch.from_numpy(states & 1).bool()


def _merge(idx: np.ndarray, votes: np.ndarray, states: np.ndarray, closed: np.ndarray, least: int) -> None:
    """One cloud, in place. A state or a step is twice the name of a patch, plus 1 for a flip."""
    room, count = np.count_nonzero(votes) + 1, len(idx)
    borders, totals, used = np.empty((room, 3), np.int32), np.empty(room, np.int64), np.zeros(1, np.int64)
    _list_edges(idx, votes, borders, totals, used)
    steps, stays = states, np.arange(0, 2 * count, 2, dtype=np.int32)
    for done in range((count - 1).bit_length()):
        counts = np.zeros(count, np.int64)
        _rename(steps, borders, totals, used, counts)
        if used[0] == 0:
            return
        _add_up(borders, totals, counts.cumsum(), np.empty(used[0], np.uint32), np.full(count, -1, np.int32))
        steps, sizes = stays.copy(), np.bincount(states >> 1, minlength=count)
        _choose(borders[: used[0]], totals, sizes, closed, least, 1 << done, np.zeros(count, np.int32), steps)
        if np.array_equal(steps, stays):
            return
        _follow(steps, states)


@kernel
def _list_edges(
    idx: np.ndarray, votes: np.ndarray, borders: np.ndarray, totals: np.ndarray, used: np.ndarray
) -> None:
    """Each is written, and kept only if it has a vote, since a branch on that would be a coin toss."""
    at = 0
    for i in range(len(idx)):
        for n in range(idx.shape[1]):
            borders[at, _LOW], borders[at, _HIGH], borders[at, _EDGES] = i, idx[i, n], 1
            totals[at] = votes[i, n]
            at += votes[i, n] != 0
    used[0] = at


@kernel
def _rename(
    steps: np.ndarray, borders: np.ndarray, totals: np.ndarray, used: np.ndarray, counts: np.ndarray
) -> None:
    """Apply the steps, drop the borders that have closed, and count the rest by their low patch."""
    at = 0
    for border in range(used[0]):
        a, b = steps[unsigned(borders[border, _LOW])], steps[unsigned(borders[border, _HIGH])]
        low, high, edges = min(a, b) >> 1, max(a, b) >> 1, borders[border, _EDGES]
        borders[at, _LOW], borders[at, _HIGH], borders[at, _EDGES] = low, high, edges
        totals[at] = totals[border] * (1 - 2 * ((a ^ b) & 1))
        is_open = (low != high) & (edges > 0)
        counts[unsigned(low)] += is_open
        at += is_open
    used[0] = at


@kernel
def _add_up(
    borders: np.ndarray, totals: np.ndarray, ends: np.ndarray, order: np.ndarray, seen: np.ndarray
) -> None:
    """Leave one border with all the edges between two patches, and the others with none.

    A counting sort brings those of one low patch together. Among them, `seen` finds each high patch's first.
    """
    for border in range(len(order)):
        low = unsigned(borders[border, _LOW])
        ends[low] -= 1
        order[unsigned(ends[low])] = border
    for at in range(len(order)):
        ahead = order[min(at + 24, len(order) - 1)]
        prefetch(borders, ahead)
        prefetch(totals, ahead)
        border = order[at]
        high = unsigned(borders[border, _HIGH])
        if seen[high] < ends[unsigned(borders[border, _LOW])]:
            seen[high] = at
        else:
            kept = order[unsigned(seen[high])]
            totals[kept] += totals[border]
            borders[kept, _EDGES] += borders[border, _EDGES]
            totals[border] = borders[border, _EDGES] = 0


@kernel
def _choose(
    borders: np.ndarray,
    totals: np.ndarray,
    sizes: np.ndarray,
    closed: np.ndarray,
    least: int,
    least_size: int,
    best: np.ndarray,
    steps: np.ndarray,
) -> None:
    for border in range(len(borders)):
        total, edges = totals[border], borders[border, _EDGES]
        score = unsigned(abs(total)) // unsigned(edges + _DOUBT)
        if score == 0 or abs(total) < least * edges:
            continue
        for side in range(2):
            source, target = borders[border, side], borders[border, 1 - side]
            if score < best[source] or closed[source] or sizes[source] < least_size:
                continue
            if closed[target] and 4 * sizes[source] > sizes[target]:
                continue
            if score > best[source] or 2 * target < steps[source]:
                best[source], steps[source] = score, 2 * target + (total < 0)


@kernel
def _follow(steps: np.ndarray, states: np.ndarray) -> None:
    """Make each step lead to the end of its chain, and move the points there."""
    for name in range(len(steps)):
        if steps[steps[name] >> 1] >> 1 == name:  # Of two that choose each other, the first stays.
            steps[name] = 2 * name
    moved = True
    while moved:
        moved = False
        for name in range(len(steps)):
            step = steps[name]
            steps[name] = steps[unsigned(step >> 1)] ^ (step & 1)
            moved |= steps[name] != step
    for i in range(len(states)):
        states[i] = steps[unsigned(states[i] >> 1)] ^ (states[i] & 1)
