"""Chamfer distance, with normals and a weight for each pair of clouds."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.compat._arguments import (
    Clouds,
    as_metric,
    as_padded,
    check_tensor,
    is_pointclouds,
    length_mask,
    translate_errors,
)
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.dispatch.modes import is_concrete
from workbench.ops import knn
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.numerics import dot, safe_divisor, safe_normalize
from workbench.ops.options import Metric, compute_dtype

_NAME = "chamfer_distance"


class _CloudArg(NamedTuple):
    name: str
    points: Tensor
    lengths: Tensor | None
    normals: Tensor | None


def chamfer_distance(
    x: Clouds,
    y: Clouds,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The distance from each point to the nearest of the other cloud, and the same for their normals.

    Unlike in `wb.chamfer`, the distance from or to an empty cloud is 0.

    Args:
        x: (N, P1, D), or a `Pointclouds`, which brings its own lengths and normals; y likewise.
        weights: (N,) non-negative factors. A "mean" over the batch then divides by their sum.
        batch_reduction: "mean", "sum" or None.
        point_reduction: "mean" and "sum" add the two directions. "max" takes the larger, and no normals. None
            gives a pair (N, P1) and (N, P2), and needs `batch_reduction=None`.
        norm: 2 for squared Euclidean distances, 1 for city-block ones.
        single_directional: Measure from x to y only. There is then no pair.
        abs_cosine: Normals cost 1 - |cos| rather than 1 - cos.

    Returns:
        The loss, and that of the normals, which is None unless both clouds have some. If all `weights` are
        0 it is zero instead, except inside `torch.compile` and the transforms of `torch.func`.

    Example:
        >>> chamfer_distance(torch.zeros(1, 1, 2), torch.tensor([[[3.0, 4.0]]]))
        (tensor(50.), None)
    """
    _check_reductions(batch_reduction, point_reduction)
    metric = as_metric(_NAME, norm)
    a, b = _as_cloud_arg("x", x, x_lengths, x_normals), _as_cloud_arg("y", y, y_lengths, y_normals)
    check_tensor(_NAME, "y", b.points, len(a.points), "P2", a.points.shape[2])
    given, paired = x_normals is not None or y_normals is not None, _have_normals(a, b)
    if point_reduction == "max" and (given or paired):
        raise ValueError(f'{_NAME}: point_reduction="max" takes no normals.')
    if given and not paired:
        warnings.warn(f"{_NAME}: only one cloud has normals, so there is no loss for them.", stacklevel=2)
    factors = None if weights is None else _as_weights(weights, a.points, b.points)

    clouds = [a] if single_directional else [a, b]
    costs = [_costs(cloud, other, metric, abs_cosine) for cloud, other in zip(clouds, (b, a), strict=False)]
    losses = [
        _reduced([cost[term] for cost in costs], clouds, factors, batch_reduction, point_reduction)
        for term in range(1 + paired)
    ]
    if paired:
        return losses[0], losses[1]
    is_two_way_max = point_reduction == "max" and not single_directional  # It never has a second loss.
    if factors is None or is_two_way_max or not is_concrete(factors) or factors.any():
        return losses[0], None
    zeros = losses[0]
    return zeros, tuple(part.clone() for part in zeros) if isinstance(zeros, tuple) else zeros.clone()


def _check_reductions(batch: str | None, point: str | None) -> None:
    if batch not in ("mean", "sum", None):
        raise ValueError(f'{_NAME}: batch_reduction must be "mean", "sum" or None, not {batch!r}.')
    if point not in ("mean", "sum", "max", None):
        raise ValueError(f'{_NAME}: point_reduction must be "mean", "sum", "max" or None, not {point!r}.')
    if point is None and batch is not None:
        raise ValueError(f"{_NAME}: point_reduction=None needs batch_reduction=None too.")


def _as_cloud_arg(name: str, clouds: Clouds, lengths: Tensor | None, normals: Tensor | None) -> _CloudArg:
    if is_pointclouds(clouds):
        if lengths is not None or normals is not None:
            warnings.warn(
                f"{_NAME}: {name} is a Pointclouds, so its own lengths and normals are used, and not "
                f"{name}_lengths or {name}_normals.",
                stacklevel=3,
            )
        lengths, normals = None, clouds.normals_padded()
    points, lengths = as_padded(_NAME, name, clouds, f"{name}_lengths", lengths)
    if normals is not None:
        check_tensor(_NAME, f"{name}_normals", normals, *points.shape[:2], "D")
        normals = normals.to(compute_dtype(points, normals))
        normals = safe_normalize(masked(normals, length_mask(lengths, points.shape[1]), 1))
    return _CloudArg(name, points, lengths, normals)


def _have_normals(a: _CloudArg, b: _CloudArg) -> bool:
    if a.normals is None or b.normals is None:
        return False
    check_tensor(_NAME, "y_normals", b.normals, "N", "P2", a.normals.shape[2])
    return True


def _as_weights(weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if isinstance(weights, Tensor) and weights.shape[1:] == (1,):
        weights = weights[:, 0]
    check_tensor(_NAME, "weights", weights, len(x))
    weights, guard = weights.to(x.device, compute_dtype(x, y)), NanGuard(_NAME, "raise")
    guard.raise_if_any(~((weights >= 0) & weights.isfinite()), "weights", "weights")
    return guard.finish(weights, 1)


def _costs(a: _CloudArg, b: _CloudArg, metric: Metric, abs_cosine: bool) -> list[Tensor]:
    """(N, P) each point's distance from the other cloud and, if there are normals, their cost."""
    names = {"query": a.name, "points": b.name}
    names |= {f"{ours}_lengths": f"{theirs}_lengths" for ours, theirs in names.items()}
    with translate_errors(_NAME, "chamfer", **names):
        found = knn(a.points, b.points, 1, metric=metric, query_lengths=a.lengths, points_lengths=b.lengths)
    dists = masked(found.dists, found.mask)[..., 0]
    if a.normals is None or b.normals is None:
        return [dists]
    cosines = dot(a.normals, take_rows_or_zero(b.normals, found.idx[..., 0]))
    return [
        dists,
        masked(1 - (cosines.abs() if abs_cosine else cosines), length_mask(a.lengths, dists.shape[1])),
    ]


def _reduced(
    costs: list[Tensor], clouds: list[_CloudArg], weights: Tensor | None, batch: str | None, point: str | None
) -> Tensor | tuple[Tensor, ...]:
    """One term's loss, from its costs (N, P) in each direction."""
    if weights is not None:
        costs = [cost * weights[:, None] for cost in costs]
    if point is None:
        return costs[0] if len(costs) == 1 else tuple(costs)
    each = torch.stack(
        [_over_points(c, cloud.lengths, point) for c, cloud in zip(costs, clouds, strict=True)]
    )
    losses = each.amax(0) if point == "max" else each.sum(0)
    if batch == "mean":
        return losses.sum() / (max(len(losses), 1) if weights is None else safe_divisor(weights.sum()))
    return losses if batch is None else losses.sum()


def _over_points(costs: Tensor, lengths: Tensor | None, reduction: str) -> Tensor:
    if reduction == "sum" or costs.shape[1] == 0:
        return costs.sum(1)
    if reduction == "max":
        return costs.max(1).values
    return costs.mean(1) if lengths is None else costs.sum(1) / safe_divisor(lengths)
