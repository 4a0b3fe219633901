"""Each vertex's nearest neighbors within its own item of a MeshBatch, in memory linear in the vertices.

Items of similar size are padded and searched together.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from workbench.dispatch.indexing import take_rows
from workbench.dispatch.scaling import to_safe_scale
from workbench.mesh.tensors import concat
from workbench.mesh.topology import Segments
from workbench.ops.cloud import Cloud
from workbench.ops.masks import masked
from workbench.ops.neighbors import Neighbors, search_kernel

_MAX_PADDING_RATIO = 2  # The most by which padding may lengthen an item.
_MIN_PADDED_SIZE = 16  # All items up to this size share one bucket.


def knn_within_items(verts: Tensor, valid: Tensor | None, segments: Segments | None, k: int) -> Neighbors:
    """The neighbors (..., V, k) of `verts` (..., V, 3) among the other `valid` (..., V) ones of their item.

    Indices count packed rows. k is reduced to what the largest item can give.
    """
    if segments is None or verts.shape[-2] == 0:
        return _search(verts, valid, k)
    sizes = segments.offsets.diff()
    by_size = sizes.argsort(stable=True)
    k = min(k, max(max(segments.counts) - 1, 1))
    dists, idx, widths, num_searched = [], [], [], 0
    for count, width in _size_buckets(segments.counts):
        bucket_items = by_size[num_searched : num_searched + count]
        starts, columns = segments.offsets[bucket_items, None], torch.arange(width, device=verts.device)
        unpadded = columns < sizes[bucket_items, None]
        rows = (starts + columns) * unpadded
        points = take_rows(verts, rows.flatten()).unflatten(-2, rows.shape)
        found = _search(points, unpadded if valid is None else unpadded & valid[..., rows], k)
        column_padding = (0, k - found.idx.shape[-1])
        packed_idx = torch.where(found.idx >= 0, found.idx + starts[..., None], -1)
        dists.append(pad(found.dists, column_padding, value=torch.inf).flatten(-3, -2))
        idx.append(pad(packed_idx, column_padding, value=-1).flatten(-3, -2))
        widths.append(torch.full_like(bucket_items, width))
        num_searched += count
    # The results are padded and in order of size. Find the row among them of each packed vertex.
    padded_sizes = torch.cat(widths)
    padded_starts = (padded_sizes.cumsum(0) - padded_sizes)[by_size.argsort()]
    shifts = padded_starts - segments.offsets[:-1]
    result_rows = torch.arange(verts.shape[-2], device=verts.device) + shifts[segments.item_ids]
    all_dists, all_idx = concat(dists, -2), concat(idx, -2)
    return Neighbors(all_dists.index_select(-2, result_rows), all_idx.index_select(-2, result_rows))


def _search(points: Tensor, valid: Tensor | None, k: int) -> Neighbors:
    """Search each item at a scale at which its squared distances neither overflow nor underflow."""
    cloud = Cloud(to_safe_scale(masked(points, valid, 1)), valid)
    return search_kernel(cloud, cloud, min(k, max(points.shape[-2] - 1, 1)), exclude_self=True)


def _size_buckets(counts: tuple[int, ...]) -> list[tuple[int, int]]:
    """Groups of items of similar size, smallest first: how many there are in each, and its largest size."""
    buckets, remaining, limit = [], list(counts), _MIN_PADDED_SIZE
    while remaining:
        if members := [count for count in remaining if count <= limit]:
            buckets.append((len(members), max(members)))
            remaining = [count for count in remaining if count > limit]
        limit *= _MAX_PADDING_RATIO
    return buckets
