"""The graph of each point's neighbors, as the `edge_index` that graph networks take."""

import torch
from torch import Tensor

from workbench.dispatch.eager_only import refuse_vmap
from workbench.dispatch.edge_list import edge_list, has_edge_kernel
from workbench.dispatch.modes import is_concrete
from workbench.mesh import MeshBatch, is_mesh
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import (
    PointsLike,
    as_faceless_mesh,
    as_points,
    to_compute_dtype,
    unpack_pyg,
    validate_points,
)
from workbench.ops.edge_lists import MAX_SINGLE_SEARCH, largest_item, search_balls, to_edges
from workbench.ops.guard import NanGuard
from workbench.ops.neighbors import as_radius, search_kernel
from workbench.ops.options import METRICS, Metric, NanPolicy, as_count, check_choice


def knn_graph(
    points: PointsLike,
    k: int,
    *,
    batch: TensorLike | None = None,
    loop: bool = False,
    metric: Metric = "euclidean",
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Edges (2, E) to each point from its k nearest: row 0 is the neighbor, and row 1 the center.

    This is the `edge_index` of PyTorch Geometric. The edges are in the order of their centers, and for each
    center the nearest comes first. A point whose item has no k others gets an edge from each that there is.

    Args:
        points: (P, D). The rows of a `MeshBatch` of clouds, or of a tensor (..., P, D), are numbered through.
        batch: (P,) the item of each point, in ascending order. No edge joins two items.
        loop: Count each point among its own k nearest.
        metric: "euclidean" or "cityblock".
        nan_policy: "omit" gives no edges to a non-finite point, and "propagate" none to its whole item.

    Example:
        >>> wb.knn_graph([[0.0], [1.0], [3.0], [2.0], [9.0]], 1, batch=[0, 0, 0, 1, 1])
        tensor([[1, 0, 1, 4, 3],
                [0, 1, 2, 3, 4]])
    """
    return _graph(NanGuard("knn_graph", nan_policy), points, batch, k, None, bool(loop), metric)


def radius_graph(
    points: PointsLike,
    radius: float,
    k: int = 32,
    *,
    batch: TensorLike | None = None,
    loop: bool = False,
    metric: Metric = "euclidean",
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Edges (2, E) to each point from the nearest k that lie strictly inside `radius`.

    The other arguments and the result are as in `knn_graph`. For all the points inside, pass `k=len(points)`:
    on points (P, D), outside compiled graphs and transforms, the memory follows the number of edges.

    Example:
        >>> wb.radius_graph([[0.0], [1.0], [3.0]], 1.5)
        tensor([[1, 0],
                [0, 1]])
    """
    guard = NanGuard("radius_graph", nan_policy)
    return _graph(guard, points, batch, k, as_radius(guard, radius), bool(loop), metric)


def _graph(
    guard: NanGuard,
    points: PointsLike,
    batch: TensorLike | None,
    k: int,
    radius: float | None,
    loop: bool,
    metric: Metric,
) -> Tensor:
    k = as_count(guard.function, "k", k, 1)
    check_choice(guard.function, "metric", metric, METRICS)
    points, batch = unpack_pyg(points, batch)
    clouds = as_faceless_mesh(guard.function, "points", points) if is_mesh(points) else points
    if isinstance(clouds, MeshBatch) and batch is None:
        batch, clouds = clouds.segments()[0].item_ids, clouds.verts
    points_arg = to_compute_dtype(as_points(guard.function, "points", clouds, batch=batch))
    with guard.deferred_checks():
        cloud = validate_points(guard, points_arg)
    width = min(k, largest_item(cloud, k) - (not loop))
    if width < 1:
        return guard.finish(cloud.raw.new_empty((2, 0), dtype=torch.int64), 2)
    if metric == "euclidean":
        metric = "sqeuclidean"  # The order is the same without the root.
    if radius is not None and width > MAX_SINGLE_SEARCH and is_concrete(cloud.raw) and cloud.raw.ndim == 2:
        parts = search_balls(guard, cloud, cloud, width + (not loop), metric, radius)
        return torch.stack(to_edges(parts, width, not loop)[::-1])
    if has_edge_kernel(cloud.raw):
        return edge_list(search_kernel(cloud, cloud, width + (not loop), metric, False, radius).idx, loop)
    idx = search_kernel(cloud, cloud, width, metric, not loop, radius, on_host=guard.has_extreme_scale).idx
    idx = guard.finish(idx, 2)
    centers = torch.arange(idx.numel() // width, device=idx.device).view(*idx.shape[:-1], 1)
    neighbors = idx if idx.ndim == 2 else idx + centers[..., :1, :]
    if radius is not None or cloud.item_ids is not None or guard.policy != "raise":
        refuse_vmap(guard.function, idx)
        slots = (idx >= 0).flatten().nonzero()[:, 0]
        return torch.stack([neighbors.flatten().index_select(0, slots), slots // width])
    return torch.stack([neighbors, centers.expand_as(idx)]).flatten(1)
