"""The k nearest neighbors, as edges."""

import torch
from torch import Tensor

from workbench.compat.torch_cluster._arguments import (
    as_batch,
    as_cloud,
    as_rows,
    as_search_clouds,
    check_flow,
    in_flow,
    no_edges,
)
from workbench.dispatch.eager_only import outside_graphs
from workbench.ops.cloud import Cloud
from workbench.ops.edge_lists import Found, largest_item, to_edges
from workbench.ops.guard import NanGuard
from workbench.ops.neighbors import search_kernel
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import as_count


@outside_graphs
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Pairs (2, E) of each row of y (M, F) and its k nearest in x (N, F): row 0 indexes y, and row 1 x.

    The pairs are in the order of y, and for each the nearest comes first. An item with fewer than k points
    gives those that it has.

    Args:
        batch_x: (N,) the item of each point, in ascending order; `batch_y` (M,) likewise.
        cosine: Compare directions. A zero vector has none, so it is in no pair.
        num_workers: Ignored. The threads are those of `torch.set_num_threads`.
        batch_size: The number of items. It is only checked.

    Example:
        >>> knn(torch.tensor([0.0, 1.0, 5.0]), torch.tensor([4.0]), 2)
        tensor([[0, 0],
                [2, 1]])
    """
    guard, k = NanGuard("knn", "raise"), as_count("knn", "k", k, 0)
    x, y = as_rows("knn", "x", x), as_rows("knn", "y", y)
    if x.numel() == 0 or y.numel() == 0 or k == 0:
        return no_edges(x)
    points, query = as_search_clouds(guard, "knn", x, y, batch_x, batch_y, batch_size)
    if cosine:
        points, query = _directions(points), _directions(query)
    return torch.stack(_nearest_edges(guard, query, points, k, exclude_self=False))


@outside_graphs
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges (2, E) between each point of x (N, F) and its k nearest. The other arguments are as in `knn`.

    Args:
        loop: Count each point among its own k nearest. Otherwise it is dropped from its k + 1 nearest, so a
            point that follows more than k copies of itself keeps k + 1 edges. `wb.knn_graph` gives it k.
        flow: With "source_to_target", row 0 is the neighbor and row 1 the center. "target_to_source" swaps
            the rows.

    Example:
        >>> knn_graph(torch.tensor([0.0, 1.0, 5.0]), 1)
        tensor([[1, 0, 1],
                [0, 1, 2]])
    """
    check_flow("knn_graph", flow)
    guard, k = NanGuard("knn_graph", "raise"), as_count("knn_graph", "k", k, 0) + (not loop)
    x = as_rows("knn_graph", "x", x)
    if x.numel() == 0 or k == 0:
        return no_edges(x)
    cloud = as_cloud(guard, "knn_graph", "x", x, as_batch("knn_graph", "batch", batch, x, batch_size))
    if cosine:
        cloud = _directions(cloud)
    return in_flow(*_nearest_edges(guard, cloud, cloud, k, exclude_self=not loop), flow)


def _nearest_edges(
    guard: NanGuard, query: Cloud, points: Cloud, k: int, *, exclude_self: bool
) -> tuple[Tensor, Tensor]:
    k = min(k, largest_item(points, k))
    idx = search_kernel(query, points, k, on_host=guard.has_extreme_scale).idx
    return to_edges([Found(torch.arange(len(idx), device=idx.device), idx)], k, exclude_self)


def _directions(cloud: Cloud) -> Cloud:
    """Unit vectors, whose distances are in the order of the cosine distances."""
    largest = cloud.raw.abs().amax(1, keepdim=True)
    scaled = cloud.raw / safe_divisor(largest)  # So that the squares neither overflow nor underflow.
    units = scaled / safe_divisor(scaled.norm(dim=1, keepdim=True))
    return Cloud(units, largest[:, 0] > 0, None, cloud.item_ids)
