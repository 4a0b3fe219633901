"""Exact k nearest neighbors: the choice between a tree walk, a scan and a table."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from workbench.cuda import scan, shortlist, table, traversal, tree, walk
from workbench.cuda.device import processors
from workbench.cuda.distances import KEY_TYPES
from workbench.cuda.request import Found, Request

Method = Literal["walk", "sorted walk", "scan", "table"]

_SLICE = 1 << 24
_CHECKED_K = 12  # Enough for a shortlist to merge as well as insert.

# These are estimates from the instructions and launches that each method takes.
_FEWEST_TREE_POINTS = 2048  # A walk reads a good part of a smaller cloud.
_FEWEST_TREE_QUERIES = 200  # Building a tree costs at least as much as this many scans,
_FEWEST_TREE_PAIRS = 1 << 22  # and its launches take as long as this many pairs for each multiprocessor.


def build_index(points: Tensor, valid: Tensor | None) -> list[tree.Tree] | None:
    """What `search` can reuse for `points` (N, P, D): a tree for each of its `_slices`."""
    return [tree.build(*cloud) for cloud in _slices(points, valid)] if _suits_a_tree(points) else None


def _suits_a_tree(points: Tensor) -> bool:
    return points.shape[1] >= _FEWEST_TREE_POINTS and points.shape[2] <= tree.MOST_DIMS


def search(
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    k: int,
    cityblock: bool,
    limit: float,
    index: list[tree.Tree] | None = None,
) -> tuple[Tensor, Tensor]:
    """See `portable.neighbors.search`."""
    method = choose(query, points, k, index is not None)
    return search_by(method, query, query_mask, points, valid, k, cityblock, limit, index)


def choose(query: Tensor, points: Tensor, k: int, indexed: bool) -> Method:
    """The method expected to be quickest. All give the same results."""
    (items, queries, _), count = query.shape, points.shape[1]
    k, size = min(k, count), processors(query.device)
    repays = queries >= _FEWEST_TREE_QUERIES and items * queries * count >= size * _FEWEST_TREE_PAIRS
    if _suits_a_tree(points) and (indexed or repays):
        # A long list takes one warp about k^2 steps to fill, so it needs a large cloud and many queries.
        long_list_pays = k <= shortlist.LONGEST and 32 * count >= k * k and items * queries >= 4 * size
        if k <= scan.LARGEST_K or long_list_pays:
            return "sorted walk" if traversal.repays_sorting(queries, count) else "walk"
    return "scan" if k <= scan.LARGEST_K else "table"


def variant(query: Tensor, points: Tensor, k: int, indexed: bool) -> tuple[int, Method, int]:
    """A number of axes, a method and a small k for which a search runs the same binaries as this one."""
    method, dims = choose(query, points, k, indexed), points.shape[2]
    if method in ("walk", "sorted walk"):
        dims = tree.padded_dims(dims)
    least_k = 1 if method == "table" else shortlist.least_alike(min(k, points.shape[1]))
    return 3 if dims == 3 else 4, method, max(least_k, _CHECKED_K)


def search_by(
    method: Method,
    query: Tensor,
    query_mask: Tensor | None,
    points: Tensor,
    valid: Tensor | None,
    k: int,
    cityblock: bool,
    limit: float,
    index: list[tree.Tree] | None = None,
) -> Found:
    """`search` by one method."""
    found = None
    for i, cloud in enumerate(_slices(points, valid)):
        request = Request(query, query_mask, *cloud, min(k, cloud[0].shape[1]), cityblock, limit)
        if method == "scan":
            part = scan.search(request)
        elif method == "table":
            part = table.search(request)
        else:
            own_tree = tree.build(*cloud) if index is None else index[i]
            part = walk.search(request, own_tree, sort=method == "sorted walk")
        found = part if found is None else _merged(found, part, i * _SLICE, k)
    assert found is not None
    dists, idx = found
    if missing := k - idx.shape[2]:
        return pad(dists, (0, missing), value=torch.inf), pad(idx, (0, missing), value=-1)
    return found


def _slices(points: Tensor, valid: Tensor | None) -> list[tuple[Tensor, Tensor | None]]:
    """A huge cloud is searched a slice at a time, which bounds one warp's work and keeps ids in 32 bits."""
    if points.shape[1] <= _SLICE:
        return [(points, valid)]
    clouds = points.split(_SLICE, 1)
    masks = [None] * len(clouds) if valid is None else valid.split(_SLICE, 1)
    return list(zip(clouds, masks, strict=True))


def _merged(earlier: Found, later: Found, start: int, k: int) -> Found:
    dists = torch.cat([earlier[0], later[0]], -1)
    idx = torch.cat([earlier[1], torch.where(later[1] < 0, -1, later[1] + start)], -1)
    keys = dists.view(KEY_TYPES[dists.dtype]) + (idx < 0)  # Missing ones come after an overflowed distance.
    order = keys.argsort(stable=True)[..., :k]
    return dists.gather(-1, order), idx.gather(-1, order)
