"""The graph algorithms, against SciPy."""

import numpy as np
import pytest
import torch
from scipy.sparse import coo_matrix, csgraph

from workbench.diagnostics.defects.components import connected_components, two_coloring


def lowest_node_of_component(num_nodes, a, b):
    graph = coo_matrix((np.ones(len(a)), (a.numpy(), b.numpy())), shape=(num_nodes, num_nodes))
    labels = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels].tolist()


@pytest.mark.parametrize("num_links", [0, 100, 250, 2000])
def test_each_node_is_labeled_with_the_lowest_node_of_its_component(num_links):
    a, b = torch.randint(500, (2, num_links))
    assert connected_components(500, a, b).tolist() == lowest_node_of_component(500, a, b)


@pytest.mark.parametrize("num_links", [0, 200, 2000])
def test_a_bipartite_graph_gets_its_two_sides(num_links):
    side = torch.rand(500) < 0.5
    links = torch.randint(500, (2, num_links))
    a, b = links[:, side[links[0]] != side[links[1]]]
    roots, differs_from_root = two_coloring(500, a, b)
    assert roots.tolist() == lowest_node_of_component(500, a, b)
    assert torch.equal(differs_from_root, side != side[roots])
