"""How far two clouds are from each other."""

from functools import partial
from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from workbench.dispatch.batching import broadcast
from workbench.dispatch.modes import is_plain_autograd
from workbench.mesh.tensors import TensorLike, as_factors
from workbench.ops.cloud import Cloud, Points, PointsLike, as_pair, fits, validate_points
from workbench.ops.fused_chamfer import fused_chamfer
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.neighbors import find, measure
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
    pair = as_pair("chamfer", ("x", "y"), (x, y), (x_lengths, y_lengths))
    unweighted_sums = point_reduction in ("mean", "sum") and x_weights is None and y_weights is None
    fusable = unweighted_sums and not one_way and all(_is_whole(points) for points in pair)
    fused = partial(fused_chamfer, pair[0].coords, pair[1].coords, metric, mean=point_reduction == "mean")
    if fusable and guard.skips_checks(pair[0].coords):
        return guard.reduce(fused(propagate=True), reduction)
    with guard.deferred_checks():
        a, b = _screen_both(guard, pair)
        x_factors = _as_weights(guard, x_weights, "x_weights", a, b, point_reduction)
        y_factors = _as_weights(guard, y_weights, "y_weights", b, a, point_reduction)
    if fusable and a.valid is None and b.valid is None and not guard.has_extreme_scale:
        return guard.reduce(fused(propagate=False), reduction)
    there = _one_way(guard, a, b, metric, point_reduction, x_factors)
    if one_way:
        return guard.finish(there, 1) if point_reduction == "none" else guard.reduce(there, reduction)
    back = _one_way(guard, b, a, metric, point_reduction, y_factors)
    if point_reduction == "none":
        return guard.finish(there, 1), guard.finish(back, 1)
    return guard.reduce(torch.maximum(there, back) if point_reduction == "max" else there + back, reduction)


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
    threshold = as_number("f_score", "threshold", threshold, least=0, may_be_infinite=True)
    check_choice("f_score", "reduction", reduction, REDUCTIONS)
    with guard.deferred_checks():
        a, b = _screen_both(guard, as_pair("f_score", ("x", "y"), (x, y), (x_lengths, y_lengths)))
    precision, recall = _share_within(guard, a, b, threshold), _share_within(guard, b, a, threshold)
    return guard.reduce(2 * precision * recall / safe_divisor(precision + recall), reduction)


def _is_whole(points: Points) -> bool:
    """Whether these are points without padding, which no transform is acting on."""
    return is_plain_autograd(points.coords) and points.lengths is None and points.coords.numel() > 0


def _screen_both(guard: NanGuard, pair: tuple[Points, Points]) -> list[Cloud]:
    clouds = []
    for points in pair:
        cloud = validate_points(guard, points)
        if cloud.valid is not None or cloud.raw.shape[-2] == 0:
            guard.raise_or_mark_items(~cloud.mask().any(-1), "no_points", points.name)
        clouds.append(cloud)
    return clouds


def _one_way(guard: NanGuard, a: Cloud, b: Cloud, metric: Metric, how: str, factors: Tensor | None) -> Tensor:
    found = find(a, b, 1, metric, on_host=guard.has_extreme_scale)
    dists = masked(measure(a, b, found, metric, b.raw.shape[-2] > 0)[..., 0], a.valid)
    if factors is not None:
        dists = dists * factors
    if how == "none":
        return dists
    if how == "sum" or dists.shape[-1] == 0:
        return dists.sum(-1)
    if how == "max":
        return dists.max(-1).values
    if factors is None:
        return dists.mean(-1) if a.valid is None else dists.sum(-1) / safe_divisor(a.valid.sum(-1))
    return dists.sum(-1) / safe_divisor(factors.sum(-1))


def _as_weights(
    guard: NanGuard, weights: TensorLike | None, name: str, cloud: Cloud, other: Cloud, how: str
) -> Tensor | None:
    if weights is None:
        return None
    shape = (*broadcast(cloud.batch, other.batch), cloud.raw.shape[-2])
    given = as_factors(weights, f"chamfer: {name}", cloud.raw.dtype)
    if not fits(given.shape, shape):
        raise ValueError(
            f"chamfer: {name} needs one value a point, of shape {shape}, not {tuple(given.shape)}."
        )
    factors = given.to(cloud.raw.device, torch.promote_types(given.dtype, cloud.raw.dtype))
    factors = masked(factors.expand(*factors.shape[:-1], shape[-1]), cloud.valid)
    if not guard.is_known_within(factors, -5e-324):
        finite = factors.detach().isfinite()
        negative = finite & (factors.detach() < 0)
        guard.raise_or_mark(negative if guard.policy == "omit" else negative | ~finite, "weights", name)
        factors = masked(factors, finite)
    if how == "mean" and shape[-1]:
        guard.raise_or_mark_items(factors.detach().sum(-1) == 0, "no_weight", name)
    return factors


def _share_within(guard: NanGuard, a: Cloud, b: Cloud, threshold: float) -> Tensor:
    near = find(a, b, 1, radius=threshold, on_host=guard.has_extreme_scale).mask[..., 0]
    return near.sum(-1).to(a.raw.dtype) / safe_divisor(a.mask().sum(-1))
