"""PyTorch3D's ball query: the K lowest indices inside a radius, where ours returns the K nearest."""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.dispatch import kernels, scaling
from workbench.dispatch.batching import QueryGroups, batch_shape, flatten, flatten_optional
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.neighbors import max_kernel_distance, search
from workbench.dispatch.sorting import sorted_values

_NEIGHBORS_PER_TILE = 1 << 20
_SMALL_CLOUD_PER_NEIGHBOR = 64  # Up to this times K points, a scan is quicker than sorting the nearest.
_SORTS_LAST = torch.iinfo(torch.int64).max


def _empty_indices(nearest: Tensor, *_: object) -> Tensor:
    return nearest.new_empty((*nearest.shape[:-1], nearest.shape[-1] - 1))


@custom_op(
    "first_inside(Tensor nearest, Tensor query, Tensor points, Tensor? sound, float radius) -> Tensor",
    fake=_empty_indices,
    core_dims=(2, 2, 2, 1),
    capturable=False,
)
def first_in_ball(
    nearest: Tensor, query: Tensor, points: Tensor, valid: Tensor | None, radius: float
) -> Tensor:
    """(..., Q, K) the lowest indices inside each ball, in order and padded with -1.

    `nearest` (..., Q, K + 1) is the result of `wb.ball_query`, which is enough unless a row is full. For
    those balls, the start of the cloud is scanned, and then ever longer prefixes are searched in full, until
    one has K points inside. The cost is in proportion to K for points in random order, and at worst to the
    ball's population.

    It is an operator because its loops depend on values, which vmap and compile cannot follow.
    """
    k = nearest.shape[-1] - 1
    if nearest.numel() == 0 or points.shape[-2] == 0:
        return _empty_indices(nearest).fill_(-1)
    cloud_batch = batch_shape((points, 2), (valid, 1))
    groups = QueryGroups(cloud_batch, nearest.shape[:-2], nearest.shape[-2])
    nearest, query = groups.group(nearest, 2), groups.group(query, 2)
    points, valid = flatten(points, cloud_batch, 2), flatten_optional(valid, cloud_batch, 1)

    num_points, limits = points.shape[1], scaling.SAFE_LENGTHS[query.dtype]
    # The queries to scan: in a small cloud, all that have a neighbor, and otherwise those whose row is full.
    is_small_cloud = num_points <= _SMALL_CLOUD_PER_NEIGHBOR * k
    pending = nearest[..., 0 if is_small_cloud else -1] >= 0
    if not limits.shortest <= radius <= limits.longest:  # The scan needs the square of the radius.
        scale = limits.rescale_factor if radius < limits.shortest else 1 / limits.rescale_factor
        if scale > 1:
            pending &= scaling.can_scale_up(query)
        query, points, radius = (
            scaling.saturating_multiply(query, scale),
            scaling.saturating_multiply(points, scale),
            radius * scale,
        )
    limit = max_kernel_distance(radius, False, query.dtype)
    route = kernels.first_in_ball.route(query, pending, points, valid, k, limit)
    prefix_size: int = kernels.first_in_ball.module(route).MAX_SCAN_PER_NEIGHBOR * k

    def prefix() -> tuple[Tensor, Tensor | None]:
        return points[:, :prefix_size], None if valid is None else valid[:, :prefix_size]

    idx = kernels.first_in_ball.run(route, query, pending, *prefix(), k, limit)
    idx[~pending] = _lowest_indices(nearest[~pending], k)
    while prefix_size < num_points and (pending := pending & (idx[..., -1] < 0)).any():
        prefix_size *= 2
        _search_whole_balls(idx, pending, query, *prefix(), radius)
    return groups.ungroup(idx)


def _search_whole_balls(
    idx: Tensor, query_mask: Tensor, query: Tensor, points: Tensor, valid: Tensor | None, radius: float
) -> None:
    """Fill the rows of `idx` (N, Q, K) in `query_mask`, by ever wider searches until one holds the ball."""
    k = search_k = idx.shape[-1]
    query_mask = query_mask.clone()
    while query_mask.any():
        search_k = min(4 * search_k, points.shape[1] + 1)
        for items, rows in _tiles(query_mask, _NEIGHBORS_PER_TILE // search_k):
            tile_mask = query_mask[items, rows]
            found = search(query[items, rows], tile_mask, points, valid, search_k, "sqeuclidean", radius)[1]
            is_complete = tile_mask & (found[..., -1] < 0)
            complete = items[is_complete], rows[is_complete]
            idx[complete], query_mask[complete] = _lowest_indices(found[is_complete], k), False


def _tiles(query_mask: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Item and row indices (N, M), about `size` at a time, that cover `query_mask` (N, Q)."""
    items = torch.arange(len(query_mask), device=query_mask.device)[:, None]
    order = query_mask.argsort(descending=True, stable=True)[:, : int(query_mask.sum(-1).max())]
    for rows in order.split(max(size // len(query_mask), 1), -1):
        yield items.expand_as(rows), rows


def _lowest_indices(found: Tensor, k: int) -> Tensor:
    """The `k` lowest indices in each row of `found`, in order. Both are padded with -1."""
    lowest = sorted_values(found.masked_fill(found < 0, _SORTS_LAST))[..., :k]
    return lowest.masked_fill(lowest == _SORTS_LAST, -1)
