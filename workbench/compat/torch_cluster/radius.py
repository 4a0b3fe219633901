"""The first neighbors, by index, inside a radius, as edges."""

from collections.abc import Iterator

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
from workbench.dispatch.first_in_ball import first_in_ball
from workbench.dispatch.sorting import sorted_values
from workbench.ops.cloud import Cloud
from workbench.ops.edge_lists import Found, largest_item, search_balls, to_edges
from workbench.ops.guard import NanGuard
from workbench.ops.options import as_count, as_number

_MIN_GROUP_SIZE = 64
_LARGE_ITEM_PER_NEIGHBOR = 1024


@outside_graphs
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Pairs (2, E) of each row of y (M, F) and the points of x (N, F) strictly inside `r` of it.

    Row 0 indexes y and row 1 x, and the pairs are sorted by both. The other arguments are as in `knn`.

    Args:
        max_num_neighbors: A ball that holds more keeps the lowest indices. `wb.ball_query` keeps the nearest.
        ignore_same_index: Leave out the pairs (i, i).

    Example:
        >>> radius(torch.tensor([0.9, 2.0, 0.5, 0.1]), torch.tensor([0.0]), 1.0, max_num_neighbors=2)
        tensor([[0, 0],
                [0, 2]])
    """
    guard = NanGuard("radius", "raise")
    x, y = as_rows("radius", "x", x), as_rows("radius", "y", y)
    if x.numel() == 0 or y.numel() == 0:
        return no_edges(x)
    points, query = as_search_clouds(guard, "ball_query", x, y, batch_x, batch_y, batch_size)
    return torch.stack(_ball_edges(guard, query, points, r, max_num_neighbors, bool(ignore_same_index)))


@outside_graphs
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges (2, E) between each point of x (N, F) and its neighbors by `radius`.

    Args:
        loop: Count each point among its own neighbors.
        flow: With "source_to_target", row 0 is the neighbor and row 1 the center. "target_to_source" swaps
            the rows.

    Example:
        >>> radius_graph(torch.tensor([0.0, 1.0, 5.0]), 1.5)
        tensor([[1, 0],
                [0, 1]])
    """
    check_flow("radius_graph", flow)
    guard, x = NanGuard("radius_graph", "raise"), as_rows("radius_graph", "x", x)
    if x.numel() == 0:
        return no_edges(x)
    cloud = as_cloud(guard, "radius_graph", "x", x, as_batch("radius_graph", "batch", batch, x, batch_size))
    return in_flow(*_ball_edges(guard, cloud, cloud, r, max_num_neighbors, not loop), flow)


def _ball_edges(
    guard: NanGuard, query: Cloud, points: Cloud, r: float, max_num_neighbors: int, exclude_self: bool
) -> tuple[Tensor, Tensor]:
    r = as_number(guard.function, "r", r, minimum=0, may_be_infinite=True)
    k = min(as_count(guard.function, "max_num_neighbors", max_num_neighbors, 1), len(points.raw))
    needed = k + exclude_self
    # To fill a ball that is barely too full, a scan reads most of its item. If that is large, search wider.
    is_large = largest_item(points, _LARGE_ITEM_PER_NEIGHBOR * k) > _LARGE_ITEM_PER_NEIGHBOR * k
    width = 3 * k if is_large else needed + 1
    parts = []
    for rows, nearest in search_balls(guard, query, points, width, "sqeuclidean", r):
        if nearest.shape[1] == width:
            _keep_first_inside(nearest, needed, rows, query, points, r)
        parts.append(Found(rows, sorted_values(nearest)))
    return to_edges(parts, k, exclude_self)


def _keep_first_inside(nearest: Tensor, k: int, rows: Tensor, query: Cloud, points: Cloud, r: float) -> None:
    """In each full row of `nearest` (R, W), where W is above k, put its ball's k lowest indices, and -1."""
    full = (nearest[:, -1] >= 0).nonzero()[:, 0]
    if len(full) == 0:
        return
    query_ids = torch.zeros_like(full) if query.item_ids is None else query.item_ids[rows[full]]
    item_ids = full.new_zeros(len(points.raw)) if points.item_ids is None else points.item_ids
    for (slots, is_query), (columns, is_point) in _padded_groups(query_ids, item_ids):
        targets, first_row = full[slots], columns[:, :1, None]
        local = torch.where(is_query[..., None], nearest[targets, : k + 1] - first_row, -1)
        first = first_in_ball(local, query.raw[rows[targets]], points.raw[columns], is_point, r) + first_row
        nearest[targets[is_query], :k] = first[is_query]
    nearest[full, k:] = -1


def _padded_groups(query_ids: Tensor, item_ids: Tensor) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """The items that have queries, in groups whose sizes are within a factor of two.

    Yields:
        For the queries and then the points, the rows (items, longest) and the mask of those that are real.
    """
    items = query_ids.unique_consecutive()
    starts, ends = (
        torch.stack([torch.searchsorted(ids, items, right=right) for ids in (query_ids, item_ids)])
        for right in (False, True)
    )
    sizes = ends - starts
    query_class, point_class = sizes.clamp(min=_MIN_GROUP_SIZE).float().log2().ceil()
    groups = 64 * query_class + point_class  # No class is above 63.
    for group in groups.unique():
        members = groups == group
        yield [_padded_rows(starts[side, members], sizes[side, members]) for side in (0, 1)]


def _padded_rows(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    steps = torch.arange(int(sizes.max()), device=sizes.device)
    is_real = steps < sizes[:, None]
    return starts[:, None] + steps * is_real, is_real
