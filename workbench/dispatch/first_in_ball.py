"""The lowest indices in a ball, from a search that knows only the nearest."""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.dispatch import kernels, scaling
from workbench.dispatch.batching import QueryGroups, batch_of, flatten, flatten_optional
from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.neighbors import radius_limit, search

_TILE = 1 << 20  # Neighbors held at once.
_SHORT = 64  # Times K. In a cloud this small, a scan is quicker even than sorting the nearest.
_LAST = torch.iinfo(torch.int64).max


def _empty(nearest: Tensor, *_: object) -> Tensor:
    return nearest.new_empty((*nearest.shape[:-1], nearest.shape[-1] - 1))


@custom_op(
    "first_inside(Tensor nearest, Tensor query, Tensor points, Tensor? sound, float radius) -> Tensor",
    fake=_empty,
    core_dims=(2, 2, 2, 1),
    capturable=False,
)
def first_in_ball(
    nearest: Tensor, query: Tensor, points: Tensor, valid: Tensor | None, radius: float
) -> Tensor:
    """(..., Q, K) the lowest indices inside each ball, in order and padded with -1.

    `nearest` (..., Q, K + 1) is the ball query's own answer, which is enough unless a row is full. For those
    balls, the start of the cloud is scanned, and then ever longer prefixes are searched in full, until one
    has K points inside. The cost is in proportion to K for points in random order, and at worst to the
    ball's population.

    It is an operator because its loops depend on values, which vmap and compile cannot follow.
    """
    count = nearest.shape[-1] - 1
    if nearest.numel() == 0 or points.shape[-2] == 0:
        return _empty(nearest).fill_(-1)
    clouds = batch_of((points, 2), (valid, 1))
    questions = QueryGroups(clouds, nearest.shape[:-2], nearest.shape[-2])
    nearest, query = questions.group(nearest, 2), questions.group(query, 2)
    points, valid = flatten(points, clouds, 2), flatten_optional(valid, clouds, 1)

    total, limits = points.shape[1], scaling.RANGES[query.dtype]
    pending = nearest[..., 0 if total <= _SHORT * count else -1] >= 0
    if not limits.least <= radius <= limits.most:  # The scan compares squares with the radius's.
        scale = limits.step if radius < limits.least else 1 / limits.step
        if scale > 1:
            pending &= scaling.can_magnify(query)
        query, points, radius = scaling.scaled(query, scale), scaling.scaled(points, scale), radius * scale
    limit = radius_limit(radius, False, query.dtype)
    route = kernels.first_in_ball.route(query, pending, points, valid, count, limit)
    stop: int = kernels.first_in_ball.module(route).LONGEST_SCAN * count

    def prefix() -> tuple[Tensor, Tensor | None]:
        return points[:, :stop], None if valid is None else valid[:, :stop]

    idx = kernels.first_in_ball.run(route, query, pending, *prefix(), count, limit)
    idx[~pending] = _lowest(nearest[~pending], count)
    while stop < total and (pending := pending & (idx[..., -1] < 0)).any():
        stop *= 2
        _search_in_full(idx, pending, query, *prefix(), radius)
    return questions.ungroup(idx)


def _search_in_full(
    idx: Tensor, query_mask: Tensor, query: Tensor, points: Tensor, valid: Tensor | None, radius: float
) -> None:
    """Fill the `query_mask` rows of `idx` (N, Q, K), by a search that widens until it has the whole ball."""
    count = k = idx.shape[-1]
    query_mask = query_mask.clone()
    while query_mask.any():
        k = min(4 * k, points.shape[1] + 1)
        for items, rows in _tiles(query_mask, _TILE // k):
            asked = query_mask[items, rows]
            found = search(query[items, rows], asked, points, valid, k, "sqeuclidean", radius)[1]
            whole = asked & (found[..., -1] < 0)
            places = items[whole], rows[whole]
            idx[places], query_mask[places] = _lowest(found[whole], count), False


def _tiles(query_mask: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Items and rows (N, M), about `size` at a time, that cover `query_mask` (N, Q) and few others."""
    items = torch.arange(len(query_mask), device=query_mask.device)[:, None]
    order = query_mask.argsort(descending=True, stable=True)[:, : int(query_mask.sum(-1).max())]
    for rows in order.split(max(size // len(query_mask), 1), -1):
        yield items.expand_as(rows), rows


def _lowest(found: Tensor, count: int) -> Tensor:
    lowest = found.masked_fill(found < 0, _LAST).sort().values[..., :count]
    return lowest.masked_fill(lowest == _LAST, -1)
