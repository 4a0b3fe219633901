"""Aligning one cloud with another, with known correspondences or without."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checks import preview, widest_float
from workbench.compat._arguments import (
    Clouds,
    as_padded,
    check_tensor,
    cloud_sizes,
    is_pointclouds,
    translate_errors,
)
from workbench.compat._procrustes import Fit, fit_similarity
from workbench.compat._rows import pack, to_padded
from workbench.dispatch.eager_only import outside_graphs, require_eager
from workbench.dispatch.indexing import take_rows_or_zero
from workbench.dispatch.modes import is_concrete
from workbench.ops import PointIndex
from workbench.ops.cloud import Cloud, as_points_pair, validate_points
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.numerics import safe_divisor, safe_norm
from workbench.ops.options import as_count, as_number

_DEFAULT_EPS = 1e-9


class SimilarityTransform(NamedTuple):
    """The transform `s * X @ R + T` of each cloud, whose points are rows.

    Attributes:
        R: (N, D, D) orthogonal matrices.
        T: (N, D) translations.
        s: (N,) scales.
    """

    R: Tensor
    T: Tensor
    s: Tensor


class ICPSolution(NamedTuple):
    """The result of `iterative_closest_point`.

    Attributes:
        converged: Whether every cloud met the threshold in time.
        rmse: (N,) the root mean square distance from `Xt` to its partners; None if no iteration ran.
        Xt: X after the transform, as a `Pointclouds` if X was one.
        RTs: The transform, which includes the initial one.
        t_history: The transform after each iteration.
    """

    converged: bool
    rmse: Tensor | None
    Xt: Clouds
    RTs: SimilarityTransform
    t_history: list[SimilarityTransform]


def corresponding_points_alignment(
    X: Clouds,
    Y: Clouds,
    weights: Tensor | Sequence[Tensor] | None = None,
    estimate_scale: bool = False,
    allow_reflection: bool = False,
    eps: float = _DEFAULT_EPS,
) -> SimilarityTransform:
    """The transform for which `s * X @ R + T` is nearest to Y, point for point, by least squares.

    Differentiable in the points and the weights, for symmetric and flat shapes too. It warns if the points
    leave the rotation open, as those on a line do.

    Args:
        X: (N, P, D), or a `Pointclouds`.
        Y: Likewise, with as many points in each cloud.
        weights: Non-negative (N, P), or a list with (P,) for each cloud. As in PyTorch3D, they count once in
            the centroids and squared in the rotation and the scale.
        estimate_scale: Fit `s` too. Otherwise it is 1.
        allow_reflection: Let `R` have the determinant -1.
        eps: The least total weight and variance to divide by. The default is not applied, so that small
            clouds get their true scale.

    Example:
        >>> X = torch.tensor([[[0.0, 0], [1, 0], [0, 1]]])
        >>> _, T, s = corresponding_points_alignment(X, 2 * X + 5, estimate_scale=True)
        >>> T, s
        (tensor([[5., 5.]]), tensor([2.]))
    """
    guard = NanGuard("corresponding_points_alignment", "raise")
    x, y = _validate_pair(guard, X, Y)
    if (sizes := cloud_sizes(X)) != cloud_sizes(Y):
        raise ValueError(
            f"{guard.function}: X and Y must have the same numbers of points, but X has {preview(sizes)} and "
            f"Y has {preview(cloud_sizes(Y))}."
        )
    eps, wide = as_number(guard.function, "eps", eps, minimum=0), widest_float(x.raw.device)
    factors = x.valid_mask() if weights is None else _as_weights(guard, weights, x, sizes)
    fit = fit_similarity(
        x.masked_coords().to(wide),
        y.masked_coords().to(wide),
        factors.to(wide),
        estimate_scale=estimate_scale,
        allow_reflection=allow_reflection,
        floor=0 if eps == _DEFAULT_EPS else eps,
    )
    _warn_if_ambiguous(guard.function, fit, stacklevel=3)
    R, T, s = _as_transform(fit, x.raw.dtype)
    return SimilarityTransform(guard.finish(R, 2), guard.finish(T, 1), guard.finish(s, 0))


@outside_graphs
def iterative_closest_point(
    X: Clouds,
    Y: Clouds,
    init_transform: SimilarityTransform | None = None,
    max_iterations: int = 100,
    relative_rmse_thr: float = 1e-6,
    estimate_scale: bool = False,
    allow_reflection: bool = False,
    verbose: bool = False,
) -> ICPSolution:
    """Move X onto Y, by pairing each point with its nearest in Y and aligning the pairs, over and over.

    It finds the nearest local optimum, so the clouds must be roughly aligned at the start. Y is indexed once.
    The results are differentiable in both clouds, with the last pairs held fixed. The number of iterations
    depends on the values, so it runs neither under `vmap` nor in a whole compiled graph.

    Args:
        X: (N, P1, D), or a `Pointclouds`.
        Y: (N, P2, D), or a `Pointclouds`.
        init_transform: The `(R, T, s)` to apply to X before the first pairing.
        max_iterations: The most iterations to run.
        relative_rmse_thr: Stop once no cloud's error falls by more than this share of itself.
        estimate_scale: Fit `s` too. Otherwise it is 1.
        allow_reflection: Let `R` have the determinant -1.
        verbose: Print the error after each iteration.

    Example:
        >>> X = torch.tensor([[[0.0, 0], [4, 0], [0, 3]]])
        >>> solution = iterative_closest_point(X, X.flip(1) + 0.5)
        >>> solution.converged, solution.RTs.T
        (True, tensor([[0.5000, 0.5000]]))
    """
    guard = NanGuard("iterative_closest_point", "raise")
    name, (x, y) = guard.function, _validate_pair(guard, X, Y)
    require_eager(name, x.raw, y.raw)
    max_iterations = as_count(name, "max_iterations", max_iterations, 0)
    threshold = as_number(name, "relative_rmse_thr", relative_rmse_thr, may_be_infinite=True)
    for i, (x_size, y_size) in enumerate(zip(cloud_sizes(X), cloud_sizes(Y), strict=True)):
        if x_size and not y_size:
            raise ValueError(f"{name}: cloud {i} of Y is empty, so there is nothing to align with.")

    dtype, wide = x.raw.dtype, widest_float(x.raw.device)
    source, target, weights = x.masked_coords().to(wide), y.masked_coords().to(wide), x.valid_mask().to(wide)
    x_lengths, y_lengths = (None if cloud.valid is None else cloud.valid.sum(1) for cloud in (x, y))
    index = PointIndex(y.raw.detach(), lengths=y_lengths)
    transform = _initial_transform(guard, init_transform, x.raw)
    moved = _transformed(source, *(part.to(wide) for part in transform))
    history: list[SimilarityTransform] = []
    rmse, converged = None, False
    while len(history) < max_iterations and not converged:
        nearest = index.knn(moved.detach().to(dtype), 1, query_lengths=x_lengths).idx[..., 0]
        partners = take_rows_or_zero(target, nearest)
        fit = fit_similarity(
            source, partners, weights, estimate_scale=estimate_scale, allow_reflection=allow_reflection
        )
        transform, moved = _as_transform(fit, dtype), _transformed(source, *fit[:3])
        history.append(transform)
        previous, rmse = rmse, _root_mean_square(moved - partners, x)
        gains = torch.ones_like(rmse) if previous is None else (previous - rmse) / safe_divisor(previous)
        converged = bool((gains <= threshold).all())
        if verbose:
            print(f"ICP iteration {len(history) - 1}: rmse {rmse.tolist()}, relative gain {gains.tolist()}")
    if history:
        _warn_if_ambiguous(name, fit, stacklevel=4)
    if verbose:
        print(f"ICP has {'converged' if converged else 'not converged'} in {len(history)} iterations.")
    moved = masked(moved, x.valid, 1).to(dtype)
    result = X.update_padded(moved) if is_pointclouds(X) else moved
    return ICPSolution(converged, None if rmse is None else rmse.to(dtype), result, transform, history)


def _validate_pair(guard: NanGuard, X: Clouds, Y: Clouds) -> tuple[Cloud, Cloud]:
    x, x_lengths = as_padded(guard.function, "X", X, "lengths", None)
    y, y_lengths = as_padded(guard.function, "Y", Y, "lengths", None)
    check_tensor(guard.function, "Y", y, len(x), "P", x.shape[2])
    first, second = as_points_pair(guard.function, ("X", "Y"), (x, y), (x_lengths, y_lengths))
    with translate_errors(guard.function, None), guard.deferred_checks():
        return validate_points(guard, first), validate_points(guard, second)


def _as_weights(guard: NanGuard, weights: Any, x: Cloud, sizes: list[int]) -> Tensor:
    """(N, P), with zeros for the padding."""
    if isinstance(weights, list | tuple):
        if len(weights) != len(sizes):
            raise ValueError(f"{guard.function}: weights has {len(weights)} items for {len(sizes)} clouds.")
        for i, (item, size) in enumerate(zip(weights, sizes, strict=True)):
            check_tensor(guard.function, f"weights[{i}]", item, size)
        weights = to_padded(pack([item[:, None] for item in weights]), sizes)[..., 0]
    check_tensor(guard.function, "weights", weights, *x.raw.shape[:2])
    weights = masked(weights.to(x.raw.device, widest_float(x.raw.device)), x.valid)
    guard.raise_if_any(~((weights >= 0) & weights.isfinite()), "weights", "weights")
    return weights


def _initial_transform(guard: NanGuard, given: Any, x: Tensor) -> SimilarityTransform:
    size, _, dims = x.shape
    if given is None:
        identity = torch.eye(dims, dtype=x.dtype, device=x.device).repeat(size, 1, 1)
        return SimilarityTransform(identity, x.new_zeros(size, dims), x.new_ones(size))
    if not isinstance(given, list | tuple) or len(given) != 3:
        raise ValueError(f"{guard.function}: init_transform must be a SimilarityTransform(R, T, s).")
    for name, part, shape in zip("RTs", given, [(size, dims, dims), (size, dims), (size,)], strict=True):
        check_tensor(guard.function, f"init_transform.{name}", part, *shape)
        guard.raise_if_any(~part.isfinite().flatten(), "nonfinite_values", f"init_transform.{name}")
    return SimilarityTransform(*(part.to(x.device) for part in given))


def _transformed(points: Tensor, rotation: Tensor, translation: Tensor, scale: Tensor) -> Tensor:
    return points @ (scale[:, None, None] * rotation) + translation[:, None]


def _root_mean_square(residuals: Tensor, cloud: Cloud) -> Tensor:
    """(N,) of the vectors (N, P, D) at the cloud's points; 0 for an empty cloud."""
    flat = torch.nn.functional.pad(masked(residuals, cloud.valid, 1).flatten(1), (0, 1))
    return safe_norm(flat) / safe_divisor(cloud.valid_mask().sum(1)).to(flat.dtype).sqrt()


def _as_transform(fit: Fit, dtype: torch.dtype) -> SimilarityTransform:
    return SimilarityTransform(fit.rotation.to(dtype), fit.translation.to(dtype), fit.scale.to(dtype))


def _warn_if_ambiguous(function: str, fit: Fit, stacklevel: int) -> None:
    if is_concrete(fit.is_ambiguous) and (items := fit.is_ambiguous.nonzero()[:, 0].tolist()):
        warnings.warn(
            f"{function} cannot return a unique rotation for cloud {preview(items)}: the corresponding "
            "points are too few, or span too few dimensions.",
            stacklevel=stacklevel,
        )
