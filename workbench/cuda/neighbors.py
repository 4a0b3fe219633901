"""Exact k nearest neighbors. This module chooses among the methods `walk`, `scan` and `table`."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from workbench.cuda import scan, table, top_k, traversal, tree, walk
from workbench.cuda.device import num_processors
from workbench.cuda.distances import KEY_TYPES
from workbench.cuda.search_args import SearchArgs, SearchResult

Method = Literal["walk", "sorted walk", "scan", "table"]

_SLICE_SIZE = 1 << 24
_SELF_CHECK_K = 12  # Enough for a `top_k` list to merge as well as insert.

# These are estimates from the instructions and launches that each method takes.
_MIN_TREE_POINTS = 2048  # A walk reads a good part of a smaller cloud.
_MIN_TREE_QUERIES = 200  # Building a tree costs at least as much as this many scans,
_MIN_TREE_PAIRS = 1 << 22  # and its launches take as long as this many pairs for each multiprocessor.


def build_index(points: Tensor, valid: Tensor | None) -> list[tree.Tree] | None:
    """What `search` can reuse for `points` (N, P, D): a tree for each of its `_slices`."""
    return [tree.build(*cloud) for cloud in _slices(points, valid)] if _is_tree_useful(points) else None


def _is_tree_useful(points: Tensor) -> bool:
    return points.shape[1] >= _MIN_TREE_POINTS and points.shape[2] <= tree.MAX_DIMS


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


def choose(query: Tensor, points: Tensor, k: int, has_index: bool) -> Method:
    """The method expected to be quickest. All give the same results."""
    (items, queries, _), count = query.shape, points.shape[1]
    k, processors = min(k, count), num_processors(query.device)
    is_worth_building = (
        queries >= _MIN_TREE_QUERIES and items * queries * count >= processors * _MIN_TREE_PAIRS
    )
    if _is_tree_useful(points) and (has_index or is_worth_building):
        # A long list takes one warp about k^2 steps to fill, so it needs a large cloud and many queries.
        is_long_list_faster = k <= top_k.MAX_K and 32 * count >= k * k and items * queries >= 4 * processors
        if k <= scan.MAX_K or is_long_list_faster:
            return "sorted walk" if traversal.is_worth_sorting(queries, count) else "walk"
    return "scan" if k <= scan.MAX_K else "table"


def variant(query: Tensor, points: Tensor, k: int, has_index: bool) -> tuple[int, Method, int]:
    """The dims, method and k of a small search that runs the same binaries as this one, for a self-check."""
    return variant_of(choose(query, points, k, has_index), points, k)


def variant_of(method: Method, points: Tensor, k: int) -> tuple[int, Method, int]:
    """`variant` for a search of `points` (..., P, D) by a given method."""
    dims = points.shape[-1]
    if method in ("walk", "sorted walk"):
        dims = tree.padded_dims(dims)
    min_k = 1 if method == "table" else top_k.min_k_with_same_depth(min(k, points.shape[-2]))
    return 3 if dims == 3 else 4, method, max(min_k, _SELF_CHECK_K)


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
) -> SearchResult:
    """`search` by one method."""
    result = None
    for i, cloud in enumerate(_slices(points, valid)):
        args = SearchArgs(query, query_mask, *cloud, min(k, cloud[0].shape[1]), cityblock, limit)
        if method == "scan":
            part = scan.search(args)
        elif method == "table":
            part = table.search(args)
        else:
            slice_tree = tree.build(*cloud) if index is None else index[i]
            part = walk.search(args, slice_tree, sort=method == "sorted walk")
        result = part if result is None else _merge_results(result, part, i * _SLICE_SIZE, k)
    assert result is not None
    dists, idx = result
    if missing := k - idx.shape[2]:
        return pad(dists, (0, missing), value=torch.inf), pad(idx, (0, missing), value=-1)
    return result


def _slices(points: Tensor, valid: Tensor | None) -> list[tuple[Tensor, Tensor | None]]:
    """A huge cloud is searched a slice at a time, which bounds one warp's work and keeps ids in 32 bits."""
    if points.shape[1] <= _SLICE_SIZE:
        return [(points, valid)]
    clouds = points.split(_SLICE_SIZE, 1)
    masks = [None] * len(clouds) if valid is None else valid.split(_SLICE_SIZE, 1)
    return list(zip(clouds, masks, strict=True))


def _merge_results(earlier: SearchResult, later: SearchResult, start: int, k: int) -> SearchResult:
    dists = torch.cat([earlier[0], later[0]], -1)
    idx = torch.cat([earlier[1], torch.where(later[1] < 0, -1, later[1] + start)], -1)
    keys = dists.view(KEY_TYPES[dists.dtype]) + (idx < 0)  # Missing ones come after an overflowed distance.
    order = keys.argsort(stable=True)[..., :k]
    return dists.gather(-1, order), idx.gather(-1, order)
