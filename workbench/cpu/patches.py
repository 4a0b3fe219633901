"""Merging patches of consistently oriented normals. `portable.patches` defines the rounds.

The edges between two patches are combined into one border, so each round has less to do than the last.
"""

import numpy as np
import torch
from torch import Tensor

from workbench.cpu.jit import as_array, kernel, unsigned
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import parallel_for

_PRIOR_EDGES = 2  # As in `portable.patches`.
_LOW, _HIGH, _EDGES = range(3)  # The columns of a border: its two patches, and its number of edges.


def merge_patches(
    idx: Tensor, votes: Tensor, patch: Tensor, flipped: Tensor, closed: Tensor, min_vote: int
) -> tuple[Tensor, Tensor]:
    """See `portable.patches.merge_patches`."""
    neighbors, edge_votes, is_closed = as_array(idx), as_array(votes), as_array(closed)
    states = (2 * as_array(patch) + as_array(flipped)).astype(np.int32)

    def work(start: int, stop: int) -> None:
        for item in range(start, stop):
            _merge(neighbors[item], edge_votes[item], states[item], is_closed[item], min_vote)

    parallel_for(work, len(idx), 4096 // idx.shape[1])
    return torch.from_numpy(states >> 1).long(), torch.from_numpy(states & 1).bool()


def _merge(idx: np.ndarray, votes: np.ndarray, states: np.ndarray, closed: np.ndarray, min_vote: int) -> None:
    """Merge the patches of one cloud, updating `states` (P,) in place.

    A point's state is twice the label of its patch, plus 1 if its normal is flipped. `merges` says in the
    same encoding which patch each patch joins. `totals` holds the sum of each border's votes.
    """
    capacity, count = np.count_nonzero(votes) + 1, len(idx)
    borders = np.empty((capacity, 3), np.int32)
    totals = np.empty(capacity, np.int64)
    num_borders = np.zeros(1, np.int64)
    _list_edges(idx, votes, borders, totals, num_borders)
    merges, no_merges = states, np.arange(0, 2 * count, 2, dtype=np.int32)
    for round_number in range((count - 1).bit_length()):
        counts = np.zeros(count, np.int64)
        _relabel_borders(merges, borders, totals, num_borders, counts)
        if num_borders[0] == 0:
            return
        _combine_borders(
            borders,
            totals,
            counts.cumsum(),
            np.empty(num_borders[0], np.uint32),
            np.full(count, -1, np.int32),
        )
        merges, sizes = no_merges.copy(), np.bincount(states >> 1, minlength=count)
        _choose_merges(
            borders[: num_borders[0]],
            totals,
            sizes,
            closed,
            min_vote,
            1 << round_number,
            np.zeros(count, np.int32),
            merges,
        )
        if np.array_equal(merges, no_merges):
            return
        _apply_merges(merges, states)


@kernel
def _list_edges(
    idx: np.ndarray, votes: np.ndarray, borders: np.ndarray, totals: np.ndarray, num_borders: np.ndarray
) -> None:
    """Make a border of each edge that has a vote. All are written, since a branch would be unpredictable."""
    count = 0
    for i in range(len(idx)):
        for n in range(idx.shape[1]):
            borders[count, _LOW], borders[count, _HIGH], borders[count, _EDGES] = i, idx[i, n], 1
            totals[count] = votes[i, n]
            count += votes[i, n] != 0
    num_borders[0] = count


@kernel
def _relabel_borders(
    merges: np.ndarray, borders: np.ndarray, totals: np.ndarray, num_borders: np.ndarray, counts: np.ndarray
) -> None:
    """Apply `merges` to the borders, drop those inside one patch, and count the rest by their low patch."""
    count = 0
    for border in range(num_borders[0]):
        a, b = merges[unsigned(borders[border, _LOW])], merges[unsigned(borders[border, _HIGH])]
        low, high, edges = min(a, b) >> 1, max(a, b) >> 1, borders[border, _EDGES]
        borders[count, _LOW], borders[count, _HIGH], borders[count, _EDGES] = low, high, edges
        totals[count] = totals[border] * (1 - 2 * ((a ^ b) & 1))
        is_kept = (low != high) & (edges > 0)
        counts[unsigned(low)] += is_kept
        count += is_kept
    num_borders[0] = count


@kernel
def _combine_borders(
    borders: np.ndarray, totals: np.ndarray, ends: np.ndarray, order: np.ndarray, first_position: np.ndarray
) -> None:
    """Move all edges and votes between two patches into one border, and leave the pair's other borders empty.

    A counting sort groups the borders by their low patch. Within a group, `first_position` remembers the
    first border of each high patch.
    """
    for border in range(len(order)):
        low = unsigned(borders[border, _LOW])
        ends[low] -= 1
        order[unsigned(ends[low])] = border
    for position in range(len(order)):
        upcoming = order[min(position + 24, len(order) - 1)]
        prefetch(borders, upcoming)
        prefetch(totals, upcoming)
        border = order[position]
        high = unsigned(borders[border, _HIGH])
        if first_position[high] < ends[unsigned(borders[border, _LOW])]:
            first_position[high] = position
        else:
            kept = order[unsigned(first_position[high])]
            totals[kept] += totals[border]
            borders[kept, _EDGES] += borders[border, _EDGES]
            totals[border] = borders[border, _EDGES] = 0


@kernel
def _choose_merges(
    borders: np.ndarray,
    totals: np.ndarray,
    sizes: np.ndarray,
    closed: np.ndarray,
    min_vote: int,
    min_size: int,
    best_scores: np.ndarray,
    merges: np.ndarray,
) -> None:
    """For each patch that may join another, write the one behind its best-scoring border into `merges`."""
    for border in range(len(borders)):
        total, edges = totals[border], borders[border, _EDGES]
        score = unsigned(abs(total)) // unsigned(edges + _PRIOR_EDGES)
        if score == 0 or abs(total) < min_vote * edges:
            continue
        for side in range(2):
            source, target = borders[border, side], borders[border, 1 - side]
            if score < best_scores[source] or closed[source] or sizes[source] < min_size:
                continue
            if closed[target] and 4 * sizes[source] > sizes[target]:
                continue
            if score > best_scores[source] or 2 * target < merges[source]:
                best_scores[source], merges[source] = score, 2 * target + (total < 0)


@kernel
def _apply_merges(merges: np.ndarray, states: np.ndarray) -> None:
    """Make each of `merges` lead to the end of its chain, and update the points' `states`."""
    for label in range(len(merges)):
        if merges[merges[label] >> 1] >> 1 == label:  # Of two that choose each other, the first stays.
            merges[label] = 2 * label
    has_changed = True
    while has_changed:
        has_changed = False
        for label in range(len(merges)):
            merge = merges[label]
            merges[label] = merges[unsigned(merge >> 1)] ^ (merge & 1)
            has_changed |= merges[label] != merge
    for i in range(len(states)):
        states[i] = merges[unsigned(states[i] >> 1)] ^ (states[i] & 1)
