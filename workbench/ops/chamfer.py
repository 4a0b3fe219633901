"""The chamfer distance and the F-score between two point clouds."""

from functools import partial
from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from workbench.dispatch.batching import broadcast_shapes
from workbench.dispatch.modes import is_plain_autograd
from workbench.mesh.tensors import TensorLike, as_weights
from workbench.ops.cloud import Cloud, PointsArg, PointsLike, as_points_pair, broadcasts_to, validate_points
from workbench.ops.fused_chamfer import fused_chamfer
from workbench.ops.guard import JUST_BELOW_ZERO, NanGuard
from workbench.ops.masks import masked
from workbench.ops.neighbors import neighbor_distances, search_kernel
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import METRICS, REDUCTIONS, Metric, NanPolicy, Reduction, as_number, check_choice

PointReduction = Literal["mean", "sum", "max", "none"]


class _Options(TypedDict, total=False):
    metric: Metric
    x_lengths: TensorLike | None
    y_lengths: TensorLike | None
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
    pair = as_points_pair("chamfer", ("x", "y"), (x, y), (x_lengths, y_lengths))
    is_unweighted_sum = point_reduction in ("mean", "sum") and x_weights is None and y_weights is None
    is_fusable = is_unweighted_sum and not one_way and all(_is_fusable(points) for points in pair)
    fused = partial(fused_chamfer, pair[0].coords, pair[1].coords, metric, mean=point_reduction == "mean")
    if is_fusable and guard.skips_checks(pair[0].coords):
        return guard.reduce(fused(propagate=True), reduction)
    with guard.deferred_checks():
        x_cloud, y_cloud = _validate_both(guard, pair)
        x_point_weights = _validate_weights(guard, x_weights, "x_weights", x_cloud, y_cloud, point_reduction)
        y_point_weights = _validate_weights(guard, y_weights, "y_weights", y_cloud, x_cloud, point_reduction)
    if is_fusable and x_cloud.valid is None and y_cloud.valid is None and not guard.has_extreme_scale:
        return guard.reduce(fused(propagate=False), reduction)
    x_to_y = _one_way_distance(guard, x_cloud, y_cloud, metric, point_reduction, x_point_weights)
    if one_way:
        return guard.finish(x_to_y, 1) if point_reduction == "none" else guard.reduce(x_to_y, reduction)
    y_to_x = _one_way_distance(guard, y_cloud, x_cloud, metric, point_reduction, y_point_weights)
    if point_reduction == "none":
        return guard.finish(x_to_y, 1), guard.finish(y_to_x, 1)
    losses = torch.maximum(x_to_y, y_to_x) if point_reduction == "max" else x_to_y + y_to_x
    return guard.reduce(losses, reduction)


def f_score(
    x: PointsLike,
    y: PointsLike,
    threshold: float,
    *,
    x_lengths: TensorLike | None = None,
    y_lengths: TensorLike | None = None,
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
    pair = as_points_pair("f_score", ("x", "y"), (x, y), (x_lengths, y_lengths))
    with guard.deferred_checks():
        x_cloud, y_cloud = _validate_both(guard, pair)
    precision = _fraction_within(guard, x_cloud, y_cloud, threshold)
    recall = _fraction_within(guard, y_cloud, x_cloud, threshold)
    return guard.reduce(2 * precision * recall / safe_divisor(precision + recall), reduction)


def _is_fusable(points: PointsArg) -> bool:
    """Whether these points are not empty, have no padding, and are under no transform."""
    return is_plain_autograd(points.coords) and points.lengths is None and points.coords.numel() > 0


def _validate_both(guard: NanGuard, pair: tuple[PointsArg, PointsArg]) -> list[Cloud]:
    """`validate_points` for both clouds, neither of which may have an item without points."""
    clouds = []
    for points in pair:
        cloud = validate_points(guard, points)
        if cloud.valid is not None or cloud.raw.shape[-2] == 0:
            guard.raise_or_mark_items(~cloud.valid_mask().any(-1), "no_points", points.name)
        clouds.append(cloud)
    return clouds


def _one_way_distance(
    guard: NanGuard, query: Cloud, points: Cloud, metric: Metric, point_reduction: str, weights: Tensor | None
) -> Tensor:
    """The distance from each query to the nearest of `points`, weighted and reduced over the queries."""
    found = search_kernel(query, points, 1, metric, on_host=guard.has_extreme_scale)
    dists = neighbor_distances(query, points, found, metric, has_k_neighbors=points.raw.shape[-2] > 0)
    dists = masked(dists[..., 0], query.valid)
    if weights is not None:
        dists = dists * weights
    if point_reduction == "none":
        return dists
    if point_reduction == "sum" or dists.shape[-1] == 0:
        return dists.sum(-1)
    if point_reduction == "max":
        return dists.max(-1).values
    if weights is None:
        return dists.mean(-1) if query.valid is None else dists.sum(-1) / safe_divisor(query.valid.sum(-1))
    return dists.sum(-1) / safe_divisor(weights.sum(-1))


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
        guard.raise_or_mark(negative if guard.policy == "omit" else negative | ~finite, "weights", name)
        weights = masked(weights, finite)
    if point_reduction == "mean" and shape[-1]:
        guard.raise_or_mark_items(weights.detach().sum(-1) == 0, "no_weight", name)
    return weights


def _fraction_within(guard: NanGuard, query: Cloud, points: Cloud, threshold: float) -> Tensor:
    """(...) the fraction of the valid queries that have one of `points` strictly within `threshold`."""
    near = search_kernel(query, points, 1, radius=threshold, on_host=guard.has_extreme_scale).mask[..., 0]
    return near.sum(-1).to(query.raw.dtype) / safe_divisor(query.valid_mask().sum(-1))
