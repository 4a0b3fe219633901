"""Growing patches of normals that are all on one side, by Borůvka's algorithm.

A spanning tree trusts single edges, and one wrong edge flips all that lies beyond it. Here every edge between
two patches has a vote in how they are joined.
"""

import torch
from torch import Tensor

_PRIOR_EDGES = 2  # Edges with a vote of 0 added to each border, so that a long one outranks a short one.


def merge_patches(
    idx: Tensor, votes: Tensor, patch: Tensor, flipped: Tensor, closed: Tensor, min_vote: int
) -> tuple[Tensor, Tensor]:
    """Merge patches along their most decided borders, flipping one of two where the votes are against.

    In round r, each patch of at least 2**r points joins the neighbor with the best score, or the first of
    several. That ends within log2(P) rounds, and the result does not depend on how many more are run.

    Args:
        idx: (N, P, k) each point's neighbors.
        votes: (N, P, k) int16, positive where two unflipped normals agree, and 0 for no edge.
        patch: (N, P) for each point, its patch's label, which is the index of one of that patch's points.
        flipped: (N, P) whether each point's normal is flipped.
        closed: (N, P) by label, the patches that join no other, and take in only much smaller ones.
        min_vote: The mean vote, in size, that a border needs.

    Returns:
        `patch` and `flipped` after the last round.
    """
    items, count, k = idx.shape
    first = torch.arange(items, device=idx.device)[:, None] * count
    ends = (idx.clamp(min=0) + first[..., None]).view(-1, k)
    votes, patch, flips = votes.reshape(-1, k), (patch + first).flatten(), flipped.flatten().long()
    rounds = (count - 1).bit_length()
    for done in range(rounds):
        sizes = _sums(torch.ones_like(patch), patch)
        borders = _borders(ends, votes, patch, flips, min_vote)
        links = _choose_merges(*borders, sizes, closed.flatten(), 1 << done)
        for _ in range(rounds - done):  # Pointer jumping. No chain is longer than the patches are many.
            links = links[links >> 1] ^ (links & 1)
        patch, flips = links[patch] >> 1, flips ^ (links[patch] & 1)
    return patch.view(items, count) - first, flips.view(items, count).bool()


def _borders(
    ends: Tensor, votes: Tensor, patch: Tensor, flips: Tensor, min_vote: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each edge: its two patches, their whole border's score (0 for none), and whether they disagree."""
    own, other = patch[:, None], patch[ends]
    keys, order = (torch.minimum(own, other) * len(patch) + torch.maximum(own, other)).flatten().sort()
    votes = torch.where(own == other, 0, votes * (1 - 2 * (flips[:, None] ^ flips[ends]))).flatten()[order]
    border = (keys.diff(prepend=keys[:1]) != 0).cumsum(0)
    total, edges = _sums(votes, border)[border], _sums((votes != 0).long(), border)[border]
    scores = torch.where(total.abs() >= min_vote * edges, total.abs() // (edges + _PRIOR_EDGES), 0)
    return keys // len(patch), keys % len(patch), scores.int(), total < 0


def _choose_merges(
    low: Tensor, high: Tensor, scores: Tensor, disagree: Tensor, sizes: Tensor, closed: Tensor, min_size: int
) -> Tensor:
    """For each patch, twice the label of the one that it joins (its own for none), plus 1 if it flips."""
    source, target, scores = torch.cat([low, high]), torch.cat([high, low]), scores.repeat(2)
    may_join = (sizes >= min_size) & ~closed
    fits = ~closed[target] | (4 * sizes[source] <= sizes[target])
    scores = torch.where(may_join[source] & fits, scores, 0)
    best = scores.new_zeros(len(sizes)).scatter_reduce(0, source, scores, "amax")
    labels, none = torch.arange(len(sizes), device=sizes.device), 2 * len(sizes)
    candidates = torch.where(scores == best[source], 2 * target + disagree.repeat(2), none).int()
    links = torch.full_like(best, none).scatter_reduce(0, source, candidates, "amin")
    links = torch.where(best > 0, links, 2 * labels)
    # Of two that choose each other, the first stays.
    stays = (links[links >> 1] >> 1 == labels) & (labels < links >> 1)
    return torch.where(stays, 2 * labels, links)


def _sums(values: Tensor, groups: Tensor) -> Tensor:
    return torch.zeros_like(values).index_add(0, groups, values)
