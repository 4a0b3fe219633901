"""Connected components in plain torch, by hooking and pointer jumping: a logarithmic number of passes."""

import torch
from torch import Tensor

_SPARSE = 8


def components(count: int, a: Tensor, b: Tensor) -> Tensor:
    """For each of `count` nodes, the lowest node that the links from `a` to `b` (L,) connect it with."""
    nodes = torch.arange(count, dtype=narrowest(count), device=a.device)
    if len(a) == 0:
        return nodes.long()
    # Every node joins its lowest neighbor. The trees that result are the nodes of a smaller problem.
    roots = nodes.scatter_reduce(0, a.maximum(b).long(), a.minimum(b).to(nodes.dtype), "amin")
    while not torch.equal(roots, above := roots.index_select(0, roots)):
        roots = above
    is_root = roots == nodes
    trees = (is_root.cumsum(0, dtype=roots.dtype) - 1).index_select(0, roots)
    a, b = trees.index_select(0, a), trees.index_select(0, b)
    apart, nodes = (a != b).nonzero()[:, 0], nodes[is_root]
    return nodes[components(len(nodes), a[apart], b[apart])].long().index_select(0, trees)


def two_coloring(count: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """`components`, and which nodes differ in color from their root, if linked nodes differ.

    Where an odd cycle makes that impossible, it still holds along a spanning tree.
    """
    # A label is 2 * the parent + whether the node differs from it.
    labels = 2 * torch.arange(count, device=a.device)
    while True:
        here, there = labels[a], labels[b]
        apart = here >> 1 != there >> 1
        if not apart.any():
            return labels >> 1, (labels & 1).bool()
        a, b, here, there = a[apart], b[apart], here[apart], there[apart]
        lower = (here.minimum(there) & ~1) | (~(here ^ there) & 1)
        labels.scatter_reduce_(0, here.maximum(there) >> 1, lower, "amin")
        while not torch.equal(labels, above := labels[labels >> 1] ^ (labels & 1)):
            labels = above


def first_of(labels: Tensor) -> Tensor:
    """For each of the labels (N,), the position of the first one that equals it."""
    positions = torch.arange(len(labels), device=labels.device)
    if len(labels) == 0:
        return positions
    # Labels that lie close together index a table as they are, which saves a sort.
    if labels.min() < 0 or labels.max() > _SPARSE * len(labels):
        labels = labels.unique(return_inverse=True)[1]
    firsts = positions.new_full((int(labels.max()) + 1,), len(labels))
    return firsts.scatter_reduce_(0, labels, positions, "amin")[labels]


def narrowest(count: int) -> torch.dtype:
    """The index type for this many things. The passes are bound by memory traffic, which int32 halves."""
    return torch.int32 if count < 2**31 else torch.int64
