"""The lowest indices in a ball, from a search that knows only the nearest."""

import torch
from torch import Tensor

from workbench.dispatch.batching import Questions, batch_of, flatten, flatten_optional
from workbench.dispatch.library import operator
from workbench.dispatch.neighbours import search

_TILE = 1 << 22  # Neighbours held at once.
_LAST = torch.iinfo(torch.int64).max


def _empty(nearest: Tensor, *_: object) -> Tensor:
    return nearest.new_empty((*nearest.shape[:-1], nearest.shape[-1] - 1))


@operator(
    "first_inside(Tensor nearest, Tensor query, Tensor points, Tensor? sound, float radius) -> Tensor",
    fake=_empty,
    core_dims=(2, 2, 2, 1),
)
def first_inside(
    nearest: Tensor, query: Tensor, points: Tensor, sound: Tensor | None, radius: float
) -> Tensor:
    """(..., Q, K) the lowest indices inside each ball, in order and padded with -1.

    `nearest` (..., Q, K + 1) is the ball query's own answer, which is enough unless a row is full. For those
    balls, ever longer prefixes of the cloud are searched in full, until one has K points inside. That costs
    a few times K for points in random order, and at worst a few times the ball's population.

    It is an operator because its loops depend on values, which vmap and compile cannot follow.
    """
    count = nearest.shape[-1] - 1
    if nearest.numel() == 0:
        return _empty(nearest)
    clouds = batch_of((points, 2), (sound, 1))
    questions = Questions(clouds, nearest.shape[:-2], nearest.shape[-2])
    nearest, query = questions.group(nearest, 2), questions.group(query, 2)
    points, sound = flatten(points, clouds, 2), flatten_optional(sound, clouds, 1)

    idx, pending, stop = _lowest(nearest, count), nearest[..., -1] >= 0, 2 * count
    while pending.any():
        stop *= 2
        prefix = points[:, :stop], None if sound is None else sound[:, :stop]
        _search_in_full(idx, pending, query, *prefix, radius)
        pending &= (idx[..., -1] < 0) & (stop < points.shape[1])
    return questions.ungroup(idx)


def _search_in_full(
    idx: Tensor, wanted: Tensor, query: Tensor, points: Tensor, sound: Tensor | None, radius: float
) -> None:
    """Write the lowest indices into the `wanted` rows of `idx` (N, Q, K), widening until none is cut off."""
    count, wanted = idx.shape[-1], wanted.clone()
    items, k = torch.arange(len(idx), device=idx.device)[:, None], count
    while most := int(wanted.sum(-1).max()):
        k = min(4 * k, points.shape[1] + 1)
        order = wanted.argsort(descending=True, stable=True)[:, :most]
        for rows in order.split(max(_TILE // (len(idx) * k), 1), -1):
            asked = wanted[items, rows]
            found = search(query[items, rows], asked, points, sound, k, False, radius)[1]
            whole = asked & (found[..., -1] < 0)
            places = items.expand_as(rows)[whole], rows[whole]
            idx[places], wanted[places] = _lowest(found[whole], count), False


def _lowest(found: Tensor, count: int) -> Tensor:
    lowest = found.masked_fill(found < 0, _LAST).sort().values[..., :count]
    return lowest.masked_fill(lowest == _LAST, -1)
