"""The chamfer distance and the F-score between two point clouds."""

from functools import partial
from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from workbench.dispatch.batching import broadcast_shapes
from workbench.dispatch.items import reduce_items
from workbench.dispatch.modes import is_plain_autograd
from workbench.mesh.tensors import TensorLike, as_weights
from workbench.ops.cloud import (
    Cloud,
    PointsArg,
    PointsLike,
    as_points_pair,
    broadcasts_to,
    packed_nan_rows,
    raise_or_mark_rows,
    validate_points,
)
from workbench.ops.fused_chamfer import fused_chamfer
from workbench.ops.guard import JUST_BELOW_ZERO, NanGuard
from workbench.ops.item_losses import ItemLosses, PackedLosses
from workbench.ops.masks import masked
from workbench.ops.neighbors import neighbor_distances, search_kernel
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import METRICS, REDUCTIONS, Metric, NanPolicy, Reduction, as_number, check_choice

PointReduction = Literal["mean", "sum", "max", "none"]


class _Options(TypedDict, total=False):
    metric: Metric
    x_lengths: TensorLike | None
    y_lengths: TensorLike | None
    x_batch: TensorLike | None
    y_batch: TensorLike | None
    x_weights: TensorLike | None
    y_weights: TensorLike | None
    reduction: Reduction
    nan_policy: NanPolicy


@overload
def chamfer(  # type: ignore[overload-overlap]
    x: PointsLike,
    y: PointsLike,
    *,
    point_reduction: Literal["none"],
    one_way: Literal[False] = ...,
    **options: Unpack[_Options],
) -> tuple[Tensor, Tensor]: ...
@overload
def chamfer(
    x: PointsLike,
    y: PointsLike,
    *,
    point_reduction: PointReduction = ...,
    one_way: bool = ...,
    **options: Unpack[_Options],
) -> Tensor: ...
def chamfer(
    x: PointsLike,
    y: PointsLike,
    *,
    metric: Metric = "sqeuclidean",
    point_reduction: PointReduction = "mean",
    one_way: bool = False,
    x_lengths: TensorLike | None = None,
    y_lengths: TensorLike | None = None,
    x_batch: TensorLike | None = None,
    y_batch: TensorLike | None = None,
    x_weights: TensorLike | None = None,
    y_weights: TensorLike | None = None,
    reduction: Reduction = "mean",
    nan_policy: NanPolicy = "raise",
) -> Tensor | tuple[Tensor, Tensor]:
    """The distance from each point to the nearest of the other cloud, reduced over the points and the batch.

    Differentiable in both clouds and in the weights. An empty cloud is an error, never a perfect score.

    Args:
        x: (..., P, D).
        y: (..., Q, D). The batch dimensions of the two broadcast.
        point_reduction: "mean" and "sum" add the two directions, and "max" takes the larger. "none" returns
            both, (..., P) and (..., Q), with 0 for padding and omitted points, and ignores `reduction`.
        one_way: Measure from x to y only. "none" then returns just that tensor.
        x_lengths: (...) how many of each item's points are real; `y_lengths` likewise.
        x_batch: (P,) for clouds that are packed end to end, the item of each point, in ascending order;
            `y_batch` likewise. Each item must have points in both clouds.
        x_weights: (..., P) non-negative factors on each point's distance; `y_weights` likewise. "mean" then
            divides by their sum. A point of weight 0 can still be the other cloud's nearest.
        reduction: Over the batch items, weighted equally.

    Example:
        >>> wb.chamfer([[0.0, 0.0]], [[3.0, 4.0]], metric="euclidean")
        tensor(10.)
    """
    guard = NanGuard("chamfer", nan_policy)
    check_choice("chamfer", "metric", metric, METRICS)
    check_choice("chamfer", "point_reduction", point_reduction, ("mean", "sum", "max", "none"))
    check_choice("chamfer", "reduction", reduction, REDUCTIONS)
    if one_way and y_weights is not None:
        raise ValueError("chamfer: one_way measures from x only, so y_weights would have no effect.")
    pair = as_points_pair("chamfer", ("x", "y"), (x, y), (x_lengths, y_lengths), (x_batch, y_batch))
    is_unweighted_sum = point_reduction in ("mean", "sum") and x_weights is None and y_weights is None
    is_fusable = is_unweighted_sum and not one_way and all(_is_fusable(points) for points in pair)
    fused = partial(fused_chamfer, pair[0].coords, pair[1].coords, metric, mean=point_reduction == "mean")
    if is_fusable and guard.skips_checks(pair[0].coords):
        return guard.reduce(fused(propagate=True), reduction)
    with guard.deferred_checks():
        x_cloud, y_cloud, items = _validate_both(
            guard, pair, "sum" if point_reduction == "none" else reduction
        )
        x_point_weights = _validate_weights(guard, x_weights, "x_weights", x_cloud, y_cloud, point_reduction)
        y_point_weights = _validate_weights(guard, y_weights, "y_weights", y_cloud, x_cloud, point_reduction)
    if is_fusable and x_cloud.valid is None and y_cloud.valid is None and not guard.has_extreme_scale:
        return guard.reduce(fused(propagate=False), reduction)
    directions = [(x_cloud, y_cloud, x_point_weights), (y_cloud, x_cloud, y_point_weights)][
        : 1 if one_way else 2
    ]
    results = []
    for query, points, weights in directions:
        dists = _one_way_distances(guard, query, points, metric, weights)
        if point_reduction == "none":
            results.append(
                guard.finish(dists, 1, None if query.item_ids is None else packed_nan_rows(query, points))
            )
        else:
            results.append(_reduce_points(items, query, dists, weights, point_reduction))
    if point_reduction == "none":
        return results[0] if one_way else (results[0], results[1])
    if one_way:
        return items.reduce(results[0])
    return items.reduce(torch.maximum(*results) if point_reduction == "max" else results[0] + results[1])


def f_score(
    x: PointsLike,
    y: PointsLike,
    threshold: float,
    *,
    x_lengths: TensorLike | None = None,
    y_lengths: TensorLike | None = None,
    x_batch: TensorLike | None = None,
    y_batch: TensorLike | None = None,
    reduction: Reduction = "mean",
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """The harmonic mean, from 0 to 1, of the shares of x and of y strictly within `threshold` of the other.

    `threshold` is a Euclidean length. This is a score, not a loss: it counts points, so it has no gradient.
    The other arguments are as in `chamfer`.

    Example:
        >>> wb.f_score([[0.0], [5.0]], [[0.1]], threshold=1.0)
        tensor(0.6667)
    """
    guard = NanGuard("f_score", nan_policy)
    threshold = as_number("f_score", "threshold", threshold, minimum=0, may_be_infinite=True)
    check_choice("f_score", "reduction", reduction, REDUCTIONS)
    pair = as_points_pair("f_score", ("x", "y"), (x, y), (x_lengths, y_lengths), (x_batch, y_batch))
    with guard.deferred_checks():
        x_cloud, y_cloud, items = _validate_both(guard, pair, reduction)
    precision = _fraction_within(guard, x_cloud, y_cloud, items, threshold)
    recall = _fraction_within(guard, y_cloud, x_cloud, items, threshold)
    return items.reduce(2 * precision * recall / safe_divisor(precision + recall))


def _is_fusable(points: PointsArg) -> bool:
    """Whether these points are not empty, are neither padded nor packed, and are under no transform."""
    is_whole = points.lengths is None and points.item_ids is None
    return is_plain_autograd(points.coords) and is_whole and points.coords.numel() > 0


def _validate_both(
    guard: NanGuard, pair: tuple[PointsArg, PointsArg], reduction: Reduction
) -> tuple[Cloud, Cloud, ItemLosses]:
    """`validate_points` for both clouds, neither of which may have an item without points."""
    clouds = []
    for points in pair:
        cloud = validate_points(guard, points)
        if (cloud.valid is not None and cloud.item_ids is None) or cloud.raw.shape[-2] == 0:
            guard.raise_or_mark_items(~cloud.valid_mask().any(-1), "no_points", points.name)
        clouds.append(cloud)
    x, y = clouds
    return x, y, ItemLosses(guard, reduction) if x.item_ids is None else PackedLosses(guard, reduction, x, y)


def _one_way_distances(
    guard: NanGuard, query: Cloud, points: Cloud, metric: Metric, weights: Tensor | None
) -> Tensor:
    """(..., P) the weighted distance from each query to the nearest of `points`; 0 if it is not valid."""
    found = search_kernel(query, points, 1, metric, on_host=guard.has_extreme_scale)
    has_neighbor = points.raw.shape[-2] > 0 and (points.item_ids is None or guard.policy != "propagate")
    dists = masked(neighbor_distances(query, points, found, metric, has_neighbor)[..., 0], query.valid)
    return dists if weights is None else dists * weights


def _reduce_points(
    items: ItemLosses, query: Cloud, dists: Tensor, weights: Tensor | None, point_reduction: str
) -> Tensor:
    """One value for each item, from the `dists` (..., P) of its queries."""
    if point_reduction == "sum" or dists.shape[-1] == 0:
        return items.sum(query, dists)
    if point_reduction == "max":
        return items.max(query, dists)
    if weights is None:
        return items.mean(query, dists)
    return items.sum(query, dists) / safe_divisor(items.sum(query, weights))


def _validate_weights(
    guard: NanGuard, value: TensorLike | None, name: str, cloud: Cloud, other: Cloud, point_reduction: str
) -> Tensor | None:
    """The validated weights (..., P) of `cloud`, with zeros for its padding and omitted points."""
    if value is None:
        return None
    shape = (*broadcast_shapes(cloud.batch, other.batch), cloud.raw.shape[-2])
    converted = as_weights(value, f"chamfer: {name}", cloud.raw.dtype)
    if not broadcasts_to(converted.shape, shape):
        raise ValueError(
            f"chamfer: {name} needs one value a point, of shape {shape}, not {tuple(converted.shape)}."
        )
    weights = converted.to(cloud.raw.device, torch.promote_types(converted.dtype, cloud.raw.dtype))
    weights = masked(weights.expand(*weights.shape[:-1], shape[-1]), cloud.valid)
    if not guard.is_known_within(weights, JUST_BELOW_ZERO):
        finite = weights.detach().isfinite()
        negative = finite & (weights.detach() < 0)
        raise_or_mark_rows(
            guard, cloud, negative if guard.policy == "omit" else negative | ~finite, "weights", name
        )
        weights = masked(weights, finite)
    if point_reduction == "mean" and cloud.item_ids is not None:
        has_none = reduce_items(weights.detach(), cloud.item_ids, "amax") == 0
        raise_or_mark_rows(guard, cloud, has_none, "packed_no_weight", name)
    elif point_reduction == "mean" and shape[-1]:
        guard.raise_or_mark_items(weights.detach().sum(-1) == 0, "no_weight", name)
    return weights


def _fraction_within(
    guard: NanGuard, query: Cloud, points: Cloud, items: ItemLosses, threshold: float
) -> Tensor:
    """Each item's fraction of valid queries that have one of `points` strictly within `threshold`."""
    near = search_kernel(query, points, 1, radius=threshold, on_host=guard.has_extreme_scale).mask[..., 0]
    return items.sum(query, near.to(query.raw.dtype)) / safe_divisor(items.count(query))
