"""Connected components of a graph in plain torch, by hooking and pointer jumping in O(log N) passes."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.indexing import index_dtype, mask_to_indices


def connected_components(num_nodes: int, a: Tensor, b: Tensor) -> Tensor:
    """Label each node (num_nodes,) with the lowest node of its component. Link i joins `a[i]` and `b[i]`.

    Example:
        >>> connected_components(5, torch.tensor([4, 1]), torch.tensor([2, 2]))
        tensor([0, 1, 1, 3, 1])
    """
    nodes = torch.arange(num_nodes, dtype=index_dtype(num_nodes), device=a.device)
    if len(a) == 0:
        return nodes.long()
    # Every node hooks onto its lowest neighbor. The resulting trees are the nodes of a smaller graph.
    roots = nodes.scatter_reduce(0, a.maximum(b).long(), a.minimum(b).to(nodes.dtype), "amin")
    while not torch.equal(roots, grandparents := roots.index_select(0, roots)):
        roots = grandparents
    is_root = roots == nodes
    node_tree = (is_root.cumsum(0, dtype=roots.dtype) - 1).index_select(0, roots)
    a, b = node_tree.index_select(0, a), node_tree.index_select(0, b)
    between_trees = mask_to_indices(a != b)
    tree_roots = nodes[is_root]
    tree_labels = connected_components(len(tree_roots), a[between_trees], b[between_trees])
    return tree_roots[tree_labels].long().index_select(0, node_tree)


def two_coloring(num_nodes: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Color a graph so that the nodes `a[i]` and `b[i]` of each link differ.

    Where an odd cycle makes that impossible, it still holds along a spanning tree.

    Returns:
        The lowest node (num_nodes,) of each node's component, and the mask (num_nodes,) of the nodes whose
        color differs from that node's.
    """
    # A label is 2 * the node's parent, plus 1 if their colors differ.
    labels = 2 * torch.arange(num_nodes, device=a.device)
    while True:
        label_a, label_b = labels[a], labels[b]
        between_trees = label_a >> 1 != label_b >> 1
        if not between_trees.any():
            return labels >> 1, (labels & 1).bool()
        a, b, label_a, label_b = (x[between_trees] for x in (a, b, label_a, label_b))
        roots_differ = ~(label_a ^ label_b) & 1
        new_labels = (label_a.minimum(label_b) & ~1) | roots_differ
        labels.scatter_reduce_(0, label_a.maximum(label_b) >> 1, new_labels, "amin")
        while not torch.equal(labels, grandparents := labels[labels >> 1] ^ (labels & 1)):
            labels = grandparents
