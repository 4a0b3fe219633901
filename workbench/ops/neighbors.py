"""The k nearest neighbors, with or without a radius."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checkpoints import public_class
from workbench.dispatch.direct_search import search_directly
from workbench.dispatch.modes import is_concrete, may_need_derivative
from workbench.dispatch.neighbors import search, search_on_host, search_packed
from workbench.mesh.tensors import TensorLike
from workbench.ops.cloud import Cloud, PointsLike, as_points_pair, packed_nan_rows, validate_points
from workbench.ops.distances import differentiable_distances
from workbench.ops.guard import NanGuard
from workbench.ops.options import METRICS, Metric, NanPolicy, as_count, as_number, check_choice
from workbench.torch_internals import register_namedtuple


@public_class()
class Neighbors(NamedTuple):
    """Each query's neighbors, nearest first. A missing one has distance inf, index -1 and no gradient.

    Attributes:
        dists: (..., Q, k), differentiable in the queries and the points.
        idx: (..., Q, k) int64 indices into the points.
    """

    dists: Tensor
    idx: Tensor

    @property
    def mask(self) -> Tensor:
        """(..., Q, k) true where there is a neighbor."""
        return self.idx >= 0


register_namedtuple(Neighbors, serialized_type_name="workbench.Neighbors")


def knn(
    query: PointsLike,
    points: PointsLike,
    k: int,
    *,
    metric: Metric = "euclidean",
    query_lengths: TensorLike | None = None,
    points_lengths: TensorLike | None = None,
    query_batch: TensorLike | None = None,
    points_batch: TensorLike | None = None,
    exclude_self: bool = False,
    nan_policy: NanPolicy = "raise",
) -> Neighbors:
    """The k points nearest to each query, exactly, with ties going to the lower index.

    The result of `torch.cdist(query, points).topk(k, largest=False)`, without the Q x P table.

    Args:
        query: (..., Q, D).
        points: (..., P, D). The batch dimensions of the two broadcast.
        k: Any number from 1. Columns beyond the number of points are missing neighbors.
        metric: "euclidean", "sqeuclidean" or "cityblock".
        query_lengths: (...) how many of each item's queries are real. The rest get no neighbors.
        points_lengths: (...) likewise. Padding may hold anything, even NaN.
        query_batch: (Q,) for clouds that are packed end to end, the item of each query, in ascending order.
            A query then finds only points of its own item, and the indices count the packed rows.
        points_batch: (P,) likewise.
        exclude_self: Leave point i out of query i's neighbors; Q must equal P.
        nan_policy: "omit" treats non-finite points and queries as padding.

    Example:
        >>> wb.knn([[0.0, 0.0]], [[3.0, 4.0], [1.0, 0.0]], 3)
        Neighbors(dists=tensor([[1., 5., inf]]), idx=tensor([[ 1,  0, -1]]))
    """
    guard = NanGuard("knn", nan_policy)
    is_whole = (
        query_lengths is None and points_lengths is None and query_batch is None and points_batch is None
    )
    if (
        is_whole
        and not exclude_self
        and metric in METRICS
        and (found := search_directly(query, points, k, metric))
    ):
        return Neighbors(*found)
    query_cloud, point_cloud = _validate_pair(
        guard, query, points, (query_lengths, points_lengths), (query_batch, points_batch)
    )
    return find_neighbors(guard, query_cloud, point_cloud, k, metric, exclude_self)


def ball_query(
    query: PointsLike,
    points: PointsLike,
    radius: float,
    k: int,
    *,
    metric: Metric = "euclidean",
    query_lengths: TensorLike | None = None,
    points_lengths: TensorLike | None = None,
    query_batch: TensorLike | None = None,
    points_batch: TensorLike | None = None,
    exclude_self: bool = False,
    nan_policy: NanPolicy = "raise",
) -> Neighbors:
    """The nearest k points that lie strictly inside `radius` of each query. Otherwise as `knn`.

    `radius` is a plain length even when `metric` is "sqeuclidean".

    Example:
        >>> wb.ball_query([[0.0]], [[0.9], [0.1], [1.0]], 1.0, 3).idx
        tensor([[ 1,  0, -1]])
    """
    guard = NanGuard("ball_query", nan_policy)
    query_cloud, point_cloud = _validate_pair(
        guard, query, points, (query_lengths, points_lengths), (query_batch, points_batch)
    )
    return find_neighbors(guard, query_cloud, point_cloud, k, metric, exclude_self, as_radius(guard, radius))


def as_radius(guard: NanGuard, radius: float) -> float:
    return as_number(guard.function, "radius", radius, minimum=0, may_be_infinite=True)


def _validate_pair(
    guard: NanGuard,
    query: PointsLike,
    points: PointsLike,
    lengths: tuple[TensorLike | None, TensorLike | None],
    batches: tuple[TensorLike | None, TensorLike | None],
) -> tuple[Cloud, Cloud]:
    query_arg, points_arg = as_points_pair(
        guard.function, ("query", "points"), (query, points), lengths, batches
    )
    with guard.deferred_checks():
        return validate_points(guard, query_arg, are_queries=True), validate_points(guard, points_arg)


def find_neighbors(
    guard: NanGuard,
    query: Cloud,
    points: Cloud,
    k: int,
    metric: Metric,
    exclude_self: bool,
    radius: float | None = None,
    indexed_points: Tensor | None = None,
) -> Neighbors:
    """`knn` or `ball_query` on validated clouds.

    `indexed_points` is a `PointIndex`'s copy of the points. It is searched in their place, to reuse its tree.
    """
    k, exclude_self = as_count(guard.function, "k", k, 1), bool(exclude_self)
    check_choice(guard.function, "metric", metric, METRICS)
    if exclude_self and query.raw.shape[-2] != points.raw.shape[-2]:
        raise ValueError(
            f"{guard.function}: exclude_self pairs query i with point i, but there are "
            f"{query.raw.shape[-2]} queries and {points.raw.shape[-2]} points."
        )
    searched = points if indexed_points is None else Cloud(indexed_points, points.valid)
    found = search_kernel(query, searched, k, metric, exclude_self, radius, on_host=guard.has_extreme_scale)
    has_k_neighbors = (
        radius is None and points.item_ids is None and k + int(exclude_self) <= points.raw.shape[-2]
    )
    dists = neighbor_distances(query, points, found, metric, has_k_neighbors)
    return Neighbors(guard.finish(dists, 2, packed_nan_rows(query, points)), guard.finish(found.idx, 2))


def search_kernel(
    query: Cloud,
    points: Cloud,
    k: int,
    metric: Metric = "sqeuclidean",
    exclude_self: bool = False,
    radius: float | None = None,
    *,
    on_host: bool = False,
) -> Neighbors:
    """Run the search kernel, whose distances have no derivative.

    Set `on_host` if the guard `has_extreme_scale`, since only the CPU kernels can search such points.
    """
    args: tuple[Any, ...] = (k + int(exclude_self), metric, radius)
    if points.item_ids is None:
        operator, args = search, (query.raw.detach(), query.valid, points.raw.detach(), points.valid, *args)
    else:
        rows = (
            query.raw.detach(),
            query.valid,
            query.item_ids,
            points.raw.detach(),
            points.valid,
            points.item_ids,
        )
        operator, args = search_packed, (*rows, *args)
    dists, idx = search_on_host(operator, *args) if on_host else operator(*args)
    if not exclude_self:
        return Neighbors(dists, idx)
    own_idx = torch.arange(idx.shape[-2], device=idx.device)[:, None]
    if idx.is_cpu and is_concrete(idx) and bool((idx[..., :1] == own_idx).all()):
        return Neighbors(dists[..., 1:].contiguous(), idx[..., 1:].contiguous())
    # Drop each query's own index. Among many duplicates it may not be listed, and then the last is dropped.
    is_past_self = (idx[..., :-1] == own_idx).cumsum(-1) > 0
    return Neighbors(
        torch.where(is_past_self, dists[..., 1:], dists[..., :-1]),
        torch.where(is_past_self, idx[..., 1:], idx[..., :-1]),
    )


def neighbor_distances(
    query: Cloud, points: Cloud, found: Neighbors, metric: Metric, has_k_neighbors: bool
) -> Tensor:
    """The distances of `found`, made differentiable.

    `has_k_neighbors` says that every query has all k neighbors, provided that no point or query is masked.
    """
    if not may_need_derivative(query.raw, points.raw):
        return found.dists
    mask = None if has_k_neighbors and query.valid is None and points.valid is None else found.mask
    return differentiable_distances(
        query.masked_coords(), points.masked_coords(), found.dists, found.idx, mask, metric
    )
