"""Each vertex's nearest others within its own batch item, in memory that is linear in the vertices."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from workbench.dispatch.indexing import take_rows
from workbench.dispatch.scaling import rescaled
from workbench.mesh.tensors import joined
from workbench.mesh.topology import Segments
from workbench.ops.cloud import Cloud
from workbench.ops.masks import masked
from workbench.ops.neighbors import Neighbors, find

_GROWTH = 2  # The most by which padding may lengthen an item...
_LEAST_WIDTH = 16  # ...unless it is tiny.


def nearest_others(verts: Tensor, valid: Tensor | None, items: Segments | None, k: int) -> Neighbors:
    """(..., V, k) among the `valid` (..., V) of `verts` (..., V, 3), numbered as those are.

    k is cut to what the largest item can give.
    """
    if items is None or verts.shape[-2] == 0:
        return _search(verts, valid, k)
    sizes = items.offsets.diff()
    by_size = sizes.argsort(stable=True)
    k = min(k, max(max(items.counts) - 1, 1))
    dists, idx, widths, done = [], [], [], 0
    for count, width in _size_classes(items.counts):
        chosen = by_size[done : done + count]
        starts, columns = items.offsets[chosen, None], torch.arange(width, device=verts.device)
        real = columns < sizes[chosen, None]
        rows = (starts + columns) * real
        points = take_rows(verts, rows.flatten()).unflatten(-2, rows.shape)
        found = _search(points, real if valid is None else real & valid[..., rows], k)
        missing = (0, k - found.idx.shape[-1])
        packed = torch.where(found.idx >= 0, found.idx + starts[..., None], -1)
        dists.append(pad(found.dists, missing, value=torch.inf).flatten(-3, -2))
        idx.append(pad(packed, missing, value=-1).flatten(-3, -2))
        widths.append(torch.full_like(chosen, width))
        done += count
    padded = torch.cat(widths)
    shifts = (padded.cumsum(0) - padded)[by_size.argsort()] - items.offsets[:-1]
    places = torch.arange(verts.shape[-2], device=verts.device) + shifts[items.owners]
    return Neighbors(joined(dists, -2).index_select(-2, places), joined(idx, -2).index_select(-2, places))


def _search(points: Tensor, valid: Tensor | None, k: int) -> Neighbors:
    """In each item's own unit, in which the squared distances neither overflow nor underflow."""
    cloud = Cloud(rescaled(masked(points, valid, 1)), valid)
    return find(cloud, cloud, min(k, max(points.shape[-2] - 1, 1)), exclude_self=True)


def _size_classes(counts: tuple[int, ...]) -> list[tuple[int, int]]:
    """Groups of items of similar size, smallest first: how many there are in each, and its largest size."""
    classes, left, limit = [], list(counts), _LEAST_WIDTH
    while left:
        if members := [count for count in left if count <= limit]:
            classes.append((len(members), max(members)))
            left = [count for count in left if count > limit]
        limit *= _GROWTH
    return classes
