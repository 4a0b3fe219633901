"""The neighbor search and farthest-point sampling, as operators without derivatives."""

from collections.abc import Callable
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch import kernels, scaling
from workbench.dispatch.backends import backend_for, force_backend
from workbench.dispatch.batching import QueryGroups, batch_shape, flatten, flatten_optional
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.dispatcher import Route
from workbench.dispatch.host import mark_constant, run_on_host
from workbench.dispatch.memory import check_memory

_PACKED_CORE_DIMS = (2, 1, 1, 2, 1, 1)


class _IndexedCloud:
    """Points (N, P, D) and their mask, with a search index for each backend that has searched them."""

    def __init__(self, points: Tensor, valid: Tensor | None) -> None:
        self.points, self.valid = points, valid
        self._indexes: dict[Route, object] = {}
        mark_constant(points, valid)
        # This runs the Triton build's self-check. If it fails, no search is sent to Triton either.
        self.index(kernels.build_index.route(points, valid))

    def index(self, route: Route) -> object:
        if route not in self._indexes:
            self._indexes[route] = kernels.build_index.run(route, self.points, self.valid)
        return self._indexes[route]


class PrebuiltIndex:
    """Keeps the search indexes of `points`, which must never change, for as long as this object lives.

    An operator's arguments are only tensors and numbers, so `search` finds this by the points' address.
    """

    def __init__(self, points: Tensor, valid: Tensor | None, dtype: torch.dtype) -> None:
        self._points, self._valid = points, valid
        self._clouds: dict[tuple[str, torch.dtype], _IndexedCloud] = {}
        if points.numel() and (valid is None or valid.numel()):
            _prebuilt[_address(points)] = self
            self.indexed_cloud(dtype)

    def indexed_cloud(self, dtype: torch.dtype) -> _IndexedCloud:
        """The points in a dtype, with their index for the current backend."""
        key = backend_for(self._points.device), dtype
        if key not in self._clouds:
            self._clouds[key] = _IndexedCloud(*_flat_cloud(self._points, self._valid, dtype))
        return self._clouds[key]


_prebuilt: WeakValueDictionary[tuple[int, int], PrebuiltIndex] = WeakValueDictionary()


def _address(points: Tensor) -> tuple[int, int]:
    """The storage and the offset. On some devices a storage is a handle, so the two cannot be added."""
    return points.untyped_storage().data_ptr(), int(points.storage_offset())


def _flat_cloud(points: Tensor, valid: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    batch = batch_shape((points, 2), (valid, 1))
    if points.dtype != dtype:
        points = points.to(dtype)
    return flatten(points, batch, 2), flatten_optional(valid, batch, 1)


def _empty_neighbors(
    query: Tensor, query_mask: Tensor | None, points: Tensor, valid: Tensor | None, k: int, *_: Any
) -> tuple[Tensor, Tensor]:
    shape = (*batch_shape((query, 2), (query_mask, 1), (points, 2), (valid, 1)), query.shape[-2], k)
    return query.new_empty(shape), query.new_empty(shape, dtype=torch.int64)


@custom_op(
    "search(Tensor query, Tensor? wanted, Tensor points, Tensor? sound, SymInt k, str metric,"
    " float? radius) -> (Tensor, Tensor)",
    fake=_empty_neighbors,
    core_dims=(2, 1, 2, 1),
)
def search(
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    k: int,
    metric: str,
    radius: float | None,
) -> tuple[Tensor, Tensor]:
    """`portable.neighbors.search` in the query's dtype, over batch dimensions that broadcast.

    On the CPU it is exact at any scale. On a device, finding the squares that overflowed or underflowed would
    synchronize, so a caller that knows of coordinates at an extreme scale uses `search_on_host`.
    """
    shape = (*batch_shape((query, 2), (query_mask, 1), (points, 2), (valid, 1)), query.shape[-2], k)
    check_memory(prod(shape) * (query.element_size() + 8), query.device, f"Neighbors of shape {shape}")
    if prod(shape) == 0 or points.shape[-2] == 0:
        return query.new_full(shape, torch.inf), query.new_full(shape, -1, dtype=torch.int64)
    groups = QueryGroups(batch_shape((points, 2), (valid, 1)), shape[:-2], query.shape[-2])
    prebuilt = _prebuilt.get(_address(points)) if _prebuilt else None
    cloud = None if prebuilt is None else prebuilt.indexed_cloud(query.dtype)
    points, valid = (cloud.points, cloud.valid) if cloud else _flat_cloud(points, valid, query.dtype)
    cityblock = metric == "cityblock"
    limit = max_kernel_distance(radius, cityblock, query.dtype)
    query_mask = None if query_mask is None else groups.group(query_mask, 1)
    query = groups.group(query, 2)
    args = query, query_mask, points, valid, k, cityblock, limit
    route = kernels.search.route(*args, cloud)  # The route depends only on whether there is an index.
    found = kernels.search.run(route, *args, None if cloud is None else cloud.index(route))

    def search_rescaled(
        query: Tensor, query_mask: Tensor, points: Tensor, radius: float | None
    ) -> tuple[Tensor, Tensor]:
        limit = max_kernel_distance(radius, False, query.dtype)
        return kernels.search(query, query_mask, points, valid, k, False, limit)

    dists, idx = _in_metric(found, metric, search_rescaled, query, query_mask, points, radius)
    return groups.ungroup(dists), groups.ungroup(idx)


def _empty_packed_neighbors(*args: Any) -> tuple[Tensor, Tensor]:
    query, k = args[0], args[6]
    shape = (*batch_shape(*zip(args, _PACKED_CORE_DIMS, strict=False)), query.shape[-2], k)
    return query.new_empty(shape), query.new_empty(shape, dtype=torch.int64)


@custom_op(
    "search_packed(Tensor query, Tensor? query_mask, Tensor query_batch, Tensor points, Tensor? valid,"
    " Tensor points_batch, SymInt k, str metric, float? radius) -> (Tensor, Tensor)",
    fake=_empty_packed_neighbors,
    core_dims=_PACKED_CORE_DIMS,
)
def search_packed(
    query: Tensor,
    query_mask: Tensor | None,
    query_batch: Tensor,
    points: Tensor,
    valid: Tensor | None,
    points_batch: Tensor,
    k: int,
    metric: str,
    radius: float | None,
) -> tuple[Tensor, Tensor]:
    """`search` within the items of `query_batch` (..., Q) and `points_batch` (..., P), which are sorted.

    Any batch dimensions are folded into the rows, as further items.
    """
    tensors = query, query_mask, query_batch, points, valid, points_batch
    batch, count = batch_shape(*zip(tensors, _PACKED_CORE_DIMS, strict=True)), points.shape[-2]
    shape = (*batch, query.shape[-2], k)
    check_memory(prod(shape) * (query.element_size() + 8), query.device, f"Neighbors of shape {shape}")
    if prod(shape) == 0 or count == 0:
        return query.new_full(shape, torch.inf), query.new_full(shape, -1, dtype=torch.int64)
    if batch:
        copies = torch.arange(prod(batch), device=query.device).view(*batch, 1)
        shifts = copies * (torch.maximum(query_batch.amax(), points_batch.amax()) + 1)
        query_batch, points_batch = (query_batch + shifts).flatten(), (points_batch + shifts).flatten()
        query, points = (flatten(x, batch, 2).flatten(0, 1) for x in (query, points))
        query_mask, valid = (x if x is None else flatten(x, batch, 1).flatten() for x in (query_mask, valid))

    def search_rows(
        query: Tensor, query_mask: Tensor | None, points: Tensor, radius: float | None
    ) -> tuple[Tensor, Tensor]:
        """The kernel, between tensors that have a batch dimension of 1."""
        cityblock, mask = metric == "cityblock", None if query_mask is None else query_mask[0]
        limit = max_kernel_distance(radius, cityblock, query.dtype)
        rows = query[0], mask, query_batch, points[0], valid, points_batch
        route = kernels.search_packed.route(*rows, k, cityblock, limit)
        if route == "cuda" and kernels.search_packed.module(route).choose(query[0], points[0], k) == "table":
            route = "portable"
        dists, idx = kernels.search_packed.run(route, *rows, k, cityblock, limit)
        return dists[None], idx[None]

    args = query[None], None if query_mask is None else query_mask[None], points[None], radius
    dists, idx = (x.view(shape) for x in _in_metric(search_rows(*args), metric, search_rows, *args))
    return dists, torch.where(idx < 0, -1, idx - copies[..., None] * count) if batch else idx


def _in_metric(
    found: tuple[Tensor, Tensor],
    metric: str,
    search_rescaled: scaling.Search,
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    radius: float | None,
) -> tuple[Tensor, Tensor]:
    """A kernel's result (N, Q, k) in `metric`. On the CPU, squares that left the range are found again."""
    dists, idx = found
    corrections = []
    if query.is_cpu and metric != "cityblock":
        corrections = scaling.out_of_range_corrections(
            search_rescaled, query, query_mask, points, radius, dists, idx
        )
    if metric == "euclidean":
        sqrt_in_place(dists)
    for new_dists, new_idx, scale, mask in corrections:
        if metric == "euclidean":
            sqrt_in_place(new_dists)
        else:
            new_dists /= scale  # A square was scaled twice, and the other division follows.
        dists, idx = torch.where(mask, new_dists / scale, dists), torch.where(mask, new_idx, idx)
    return dists, idx


def search_on_host(operator: Callable[..., Any], *args: Any) -> tuple[Tensor, Tensor]:
    """`search` or `search_packed` on the CPU, for tensors of another device."""
    with force_backend(None):
        return run_on_host(operator, args)


def sqrt_in_place(squared: Tensor) -> None:
    """A correctly rounded root, as `max_kernel_distance` expects. On the CPU, torch's own is not."""
    if squared.is_cpu:
        values = squared.numpy()
        np.sqrt(values, out=values)
    else:
        squared.sqrt_()


def max_kernel_distance(radius: float | None, cityblock: bool, dtype: torch.dtype) -> float:
    """The largest squared or city-block distance whose length, rounded to `dtype`, is below `radius`."""
    if radius is None:
        return torch.inf
    if radius == 0:
        return -1.0
    with np.errstate(over="ignore", under="ignore"):
        length = (np.float32 if dtype == torch.float32 else np.float64)(radius)
        limit = length if cityblock else length * length
        while limit > 0 and (limit if cityblock else np.sqrt(limit)) >= length:
            limit = np.nextafter(limit, -limit)
    return float(limit)


def _empty_picks(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    return start.new_empty((*batch_shape((points, 2), (valid, 1), (start, 0)), n))


@custom_op(
    "farthest_points(Tensor points, Tensor? sound, Tensor start, SymInt n) -> Tensor",
    fake=_empty_picks,
    core_dims=(2, 1, 0),
)
def farthest_points(points: Tensor, valid: Tensor | None, start: Tensor, n: int) -> Tensor:
    """`portable.farthest.farthest_points` over batch dimensions that broadcast."""
    batch = batch_shape((points, 2), (valid, 1), (start, 0))
    check_memory(prod(batch) * n * 8, points.device, f"Indices of shape {(*batch, n)}")
    if prod(batch) * n == 0 or points.shape[-2] == 0:
        return start.new_full((*batch, n), -1)
    idx = kernels.farthest_points(
        flatten(scale_for_farthest(points), batch, 2),
        flatten_optional(valid, batch, 1),
        flatten(start, batch, 0),
        n,
    )
    return idx.view(*batch, n)


def scale_for_farthest(points: Tensor, item_ids: Tensor | None = None) -> Tensor:
    """The clouds at a scale at which the squares of their distances neither overflow nor underflow.

    On a device that takes many launches, so there the caller rescales, unless it knows the scale to be safe.
    """
    if not points.is_cpu:
        return points
    # A cloud that was expanded over the batch stays one cloud.
    points = points[tuple(slice(None) if stride else slice(1) for stride in points.stride()[:-2])]
    scaled_points = scaling.to_safe_scale(points, item_ids)
    if scaled_points is points or points.dtype != torch.float32:
        return scaled_points
    # With a far enough outlier, no one scale suits all the points. But float64 holds any float32's square.
    is_too_large = scaled_points.abs().amax() > 2 * scaling.SAFE_LENGTHS[torch.float32].longest
    return points.double() if is_too_large else scaled_points
