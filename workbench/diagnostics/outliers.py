"""What counts as far out, judged against the rest of the data and so the same at any scale."""

import torch
from torch import Tensor

# A far point is among the outermost tenth, and lies beyond an empty shell this many times wider than what
# it encloses, or this many times farther out than the other nine tenths ...
_GAP, _RATIO = 6.0, 30.0
# ... or is among the outermost quarter, beyond a shell this wide.
_GULF = 100.0

# An exploding gradient is this many times longer than three in four of the non-zero ones.
_EXPLOSION = 100.0


def far_points(points: Tensor) -> Tensor:
    """Mask (P,) of the finite points (P, 3) so far out that a picture with them would not show the rest."""
    nothing = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    if len(points) < 3:
        return nothing
    # Halving first keeps differences finite right up to the largest float.
    halves = (points / 2).T.contiguous()
    # The median of a whole tensor, unlike that along a dimension, is allowed in deterministic mode.
    spread = (halves - torch.stack([axis.median() for axis in halves])[:, None]).abs().amax(0)
    # Points piled on the median (a depth camera's zeros) say nothing about the size.
    spreads = spread[spread > 0]
    if len(spreads) < 3 or spreads.max() / _GAP <= spreads.median():
        return nothing
    tail = spreads.topk(1 + max(1, len(spreads) // 4)).values.flip(0)
    inner, outer = tail[:-1], tail[1:]
    tenth = slice(-max(1, len(spreads) // 10), None)
    beyond = outer / _GULF > inner
    beyond[tenth] |= (outer[tenth] / _GAP > inner[tenth]) | (outer[tenth] / _RATIO > inner[tenth][0])
    return spread > inner[beyond][0] if beyond.any() else nothing


def far_points_by_item(points: Tensor, owners: Tensor) -> Tensor:
    """`far_points` for many packed clouds at once. `owners` (P,) is the item of each point."""
    halves = points / 2
    medians = []
    for axis in halves.T:
        order, start, count = _ranked(axis, owners)
        medians.append(axis[order][start + (count - 1) // 2])
    spread = (halves - torch.stack(medians, 1)).abs().amax(1)

    ids = (spread > 0).nonzero()[:, 0]
    order, start, count = _ranked(spread[ids], owners[ids])
    rank = torch.arange(len(ids), device=ids.device) - start[order]
    ids, start, count = ids[order], start[order], count[order]
    outer = spread[ids]
    inner = outer.roll(1)
    tenth, quarter = (count - (count // share).clamp(min=1) for share in (10, 4))
    rest = outer[(start + tenth - 1).clamp(min=0)]
    beyond = (rank >= quarter) & (outer / _GULF > inner)
    beyond |= (rank >= tenth) & ((outer / _GAP > inner) | (outer / _RATIO > rest))
    beyond &= count >= 3
    # All that lies outside a far point is far too.
    passed = beyond.cumsum(0)
    return torch.zeros_like(spread, dtype=torch.bool).index_put_((ids,), passed > passed[start])


def _ranked(values: Tensor, owners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The order by owner and then by value; and for each value, the start and length of its owner's run."""
    order = values.argsort()
    counts = owners.bincount()
    return order[owners[order].argsort(stable=True)], (counts.cumsum(0) - counts)[owners], counts[owners]


def exploding(norms: Tensor, peers: Tensor) -> Tensor:
    """Mask of the finite gradient norms that dwarf their `peers`, or whose square overflows in float32."""
    finite = norms.isfinite()
    moving = peers[peers.isfinite() & (peers > 0)].sort().values
    if len(moving) == 0:
        return torch.zeros_like(finite)
    typical = moving[3 * (len(moving) - 1) // 4]
    return finite & ((norms / _EXPLOSION > typical) | (norms > torch.finfo(torch.float32).max ** 0.5))


def lengths(vectors: Tensor) -> Tensor:
    """The lengths (...) of vectors (..., 3), without the overflow and underflow of a sum of squares."""
    x, y, z = vectors.detach().to(torch.promote_types(vectors.dtype, torch.float32)).unbind(-1)
    return x.hypot(y).hypot(z)
