"""The lowest indices in a ball, from a search that knows only the nearest."""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.dispatch.batching import Questions, batch_of, flatten, flatten_optional
from workbench.dispatch.library import operator
from workbench.dispatch.neighbours import search

_TILE = 1 << 20  # Neighbours or distances held at once.
_SCANNED = 64  # Times K. On a prefix this short, a table of all the distances beats a search.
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
    balls, ever longer prefixes of the cloud are searched in full, until one has K points inside. The cost
    is in proportion to K for points in random order, and at worst to the ball's population.

    It is an operator because its loops depend on values, which vmap and compile cannot follow.
    """
    count = nearest.shape[-1] - 1
    if nearest.numel() == 0:
        return _empty(nearest)
    clouds = batch_of((points, 2), (sound, 1))
    questions = Questions(clouds, nearest.shape[:-2], nearest.shape[-2])
    nearest, query = questions.group(nearest, 2), questions.group(query, 2)
    points, sound = flatten(points, clouds, 2), flatten_optional(sound, clouds, 1)

    idx, pending, stop = _lowest(nearest, count), nearest[..., -1] >= 0, _SCANNED * count
    while pending.any():
        find = _scan if stop == _SCANNED * count else _search_in_full
        find(idx, pending, query, points[:, :stop], None if sound is None else sound[:, :stop], radius)
        pending &= (idx[..., -1] < 0) & (stop < points.shape[1])
        stop *= 2
    return questions.ungroup(idx)


def _scan(
    idx: Tensor, wanted: Tensor, query: Tensor, points: Tensor, sound: Tensor | None, radius: float
) -> None:
    """Write the lowest indices into the `wanted` rows of `idx` (N, Q, K), rounding as the search does."""
    axes, size = points.movedim(-1, 0).contiguous(), points.shape[1]
    ranks = torch.arange(1, idx.shape[-1] + 1, dtype=torch.int32, device=idx.device)
    for places in _tiles(wanted, size):
        squared = points.new_zeros((*places[0].shape, size))
        for own, others in zip(query[places].unbind(-1), axes, strict=True):
            squared += (own[..., None] - others[:, None]).square_()
        inside = squared.sqrt_() < radius
        seen = (inside if sound is None else inside & sound[:, None]).cumsum(-1, dtype=torch.int32)
        found = torch.searchsorted(seen, ranks.repeat(*seen.shape[:2], 1))
        idx[places] = torch.where(
            wanted[places][..., None], found.masked_fill(found == size, -1), idx[places]
        )


def _search_in_full(
    idx: Tensor, wanted: Tensor, query: Tensor, points: Tensor, sound: Tensor | None, radius: float
) -> None:
    """As `_scan`, by a search that is widened until it leaves out no point of the ball."""
    count = k = idx.shape[-1]
    wanted = wanted.clone()
    while wanted.any():
        k = min(4 * k, points.shape[1] + 1)
        for items, rows in _tiles(wanted, k):
            asked = wanted[items, rows]
            found = search(query[items, rows], asked, points, sound, k, False, radius)[1]
            whole = asked & (found[..., -1] < 0)
            places = items[whole], rows[whole]
            idx[places], wanted[places] = _lowest(found[whole], count), False


def _tiles(wanted: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Items and rows (N, M) that cover `wanted` (N, Q) and few others, for `width` values a row."""
    items = torch.arange(len(wanted), device=wanted.device)[:, None]
    order = wanted.argsort(descending=True, stable=True)[:, : int(wanted.sum(-1).max())]
    for rows in order.split(max(_TILE // (len(wanted) * width), 1), -1):
        yield items.expand_as(rows), rows


def _lowest(found: Tensor, count: int) -> Tensor:
    lowest = found.masked_fill(found < 0, _LAST).sort().values[..., :count]
    return lowest.masked_fill(lowest == _LAST, -1)
