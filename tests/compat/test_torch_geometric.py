"""PyTorch Geometric's own layers train on our graphs, as they do on edges from a table of all distances."""

import importlib
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import EdgeConv, PointNetConv, global_mean_pool

import workbench as wb
from tests import oracles
from tests.pages import code_blocks, run
from workbench.compat import torch_cluster


def brute_force(points, query, points_batch, query_batch, k, radius=math.inf, loop=True):
    """(2, E) each query's nearest k inside the radius, in row 0, and the query in row 1."""
    table = (query[:, None] - points).detach().norm(dim=-1)
    table[(query_batch[:, None] != points_batch) | (table >= radius)] = math.inf
    if not loop:
        table.fill_diagonal_(math.inf)
    dists, idx = table.topk(min(k, len(points)), largest=False)
    centers, slots = dists.isfinite().nonzero().T
    return torch.stack([idx[centers, slots], centers])


def plain_search(pos, batch):
    clouds = [(batch == item).nonzero()[:, 0] for item in batch.unique()]
    kept = torch.cat([rows[oracles.farthest(pos[rows].detach(), -(-len(rows) // 4))] for rows in clouds])
    graph = brute_force(pos, pos, batch, batch, 6, loop=False)
    return graph, kept, brute_force(pos, pos[kept], batch, batch[kept], 64, 0.8)


def native_search(pos, batch):
    kept = wb.farthest_points(pos, ratio=0.25, batch=batch)
    near = wb.ball_query(pos[kept], pos, 0.8, 64, query_batch=batch[kept], points_batch=batch)
    return (
        wb.knn_graph(pos, 6, batch=batch),
        kept,
        torch.stack([near.idx[near.mask], near.mask.nonzero()[:, 0]]),
    )


def compat_search(pos, batch):
    kept = torch_cluster.fps(pos, batch, 0.25, random_start=False)
    groups = torch_cluster.radius(pos, pos[kept], 0.8, batch, batch[kept], 64).flip(0)
    return torch_cluster.knn_graph(pos, 6, batch), kept, groups


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs)).double()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.edge_conv, self.point_conv = EdgeConv(mlp(6, 8)), PointNetConv(mlp(11, 2), add_self_loops=False)

    def forward(self, pos, batch, search):
        graph, kept, groups = search(pos, batch)
        features = self.point_conv((self.edge_conv(pos, graph), None), (pos, pos[kept]), groups)
        return global_mean_pool(features, batch[kept])


@pytest.fixture
def data():
    """Spheres and rings by turns. Two have fewer points than k."""
    clouds = []
    for item, size in enumerate([60, 45, 5, 33, 28, 4, 51, 40]):
        pos = torch.randn(size, 3, dtype=torch.float64) * torch.tensor([1, 1, item % 2])
        clouds.append(Data(pos=nn.functional.normalize(pos), y=item % 2))
    return Batch.from_data_list(clouds)


searches = pytest.mark.parametrize("search", [native_search, compat_search], ids=["native", "compat"])


@searches
def test_the_gradients_are_those_on_brute_force_edges(data, search):
    model, pos = Classifier(), data.pos.requires_grad_()
    losses = [nn.functional.cross_entropy(model(pos, data.batch, s), data.y) for s in (search, plain_search)]
    actual, expected = (torch.autograd.grad(loss, [pos, *model.parameters()]) for loss in losses)
    assert_close(actual, expected, rtol=1e-10, atol=1e-14)
    assert all(gradient.any() for gradient in actual)


@searches
def test_the_loss_falls(data, search):
    model, losses = Classifier(), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(30):
        optimizer.zero_grad()
        scores = model(data.pos, data.batch, search)
        losses.append(nn.functional.cross_entropy(scores, data.y))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 10
    assert torch.equal(scores.argmax(1), data.y)


@pytest.fixture
def page():
    return run(code_blocks("extensions.md", "PyTorch Geometric")[0])


def test_the_manuals_dynamic_edge_conv_searches_among_the_features(page, data):
    features = torch.rand(data.num_nodes, 20, dtype=torch.float64)
    layer, plain = page["DynamicEdgeConv"](mlp(40, 4), 6), EdgeConv(mlp(40, 4))
    layer.load_state_dict(plain.state_dict())
    expected = plain(features, brute_force(features, features, data.batch, data.batch, 6))
    assert_close(layer(features, data.batch), expected)


def test_the_manuals_knn_interpolate_is_pytorch_geometrics(page, data, monkeypatch):
    def search(x, y, k, batch_x, batch_y, num_workers):
        return brute_force(x, y, batch_x, batch_y, k).flip(0)

    original = importlib.import_module("torch_geometric.nn.unpool.knn_interpolate")
    monkeypatch.setattr(original, "knn", search)
    pos, values = data.pos.requires_grad_(), torch.rand(len(data.pos[::3]), 4).double().requires_grad_()
    arguments = values, pos[::3], pos, data.batch[::3], data.batch
    actual, expected = page["knn_interpolate"](*arguments), original.knn_interpolate(*arguments)
    assert_close(actual, expected)
    assert_close(
        *(torch.autograd.grad(x.sin().sum(), (values, pos), allow_unused=True) for x in (actual, expected))
    )
