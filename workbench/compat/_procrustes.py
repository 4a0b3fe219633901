"""The similarity transform that fits corresponding points best (Umeyama, 1991)."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.modes import may_need_derivative
from workbench.ops.numerics import safe_divisor

_NEWTON_STEPS = 4  # Each makes the derivatives of one more order exact.


class Fit(NamedTuple):
    """The transform `scale * x @ rotation + translation` of each item.

    Attributes:
        rotation: (N, D, D).
        translation: (N, D).
        scale: (N,).
        is_ambiguous: (N,) whether another rotation fits as well, as it does for points on a line.
    """

    rotation: Tensor
    translation: Tensor
    scale: Tensor
    is_ambiguous: Tensor


def fit_similarity(
    x: Tensor, y: Tensor, weights: Tensor, *, estimate_scale: bool, allow_reflection: bool, floor: float = 0
) -> Fit:
    """Fit finite points x (N, P, D) to y, with `weights` (N, P) that count as PyTorch3D counts them.

    That is once in the centroids, and squared in the rotation and the scale. `floor` is the least divisor
    that the total weight and the variance of x may be.
    """
    weights = weights[..., None]
    total = safe_divisor(weights.sum(1, keepdim=True).clamp(min=floor))
    x_mean, y_mean = ((points * weights).sum(1, keepdim=True) / total for points in (x, y))
    (x, x_size), (y, y_size) = _at_unit_size((x - x_mean) * weights), _at_unit_size((y - y_mean) * weights)
    products = x.mT @ y
    rotation, is_ambiguous = _best_rotation(products, allow_reflection)
    scale = x.new_ones(len(x), 1, 1)
    if estimate_scale:
        spread = x.square().sum((1, 2), keepdim=True)
        if floor:
            spread = torch.maximum(spread, floor * total / x_size.square())
        scale = (rotation * products).sum((1, 2), keepdim=True) / safe_divisor(spread) * (y_size / x_size)
    return Fit(rotation, (y_mean - scale * x_mean @ rotation)[:, 0], scale[:, 0, 0], is_ambiguous)


def _at_unit_size(points: Tensor) -> tuple[Tensor, Tensor]:
    """Each cloud over a constant (N, 1, 1), and that constant, so that no product overflows or underflows."""
    sizes = torch.nn.functional.pad(points.detach().abs(), (0, 0, 0, 1))  # The row lets a cloud be empty.
    size = safe_divisor(sizes.amax((1, 2), keepdim=True))
    return points / size, size


def _best_rotation(products: Tensor, allow_reflection: bool) -> tuple[Tensor, Tensor]:
    """The orthogonal matrices (N, D, D) nearest to `products`, and which of them (N,) are not unique.

    The derivative of an SVD divides by differences of singular values, and is NaN for a symmetric shape. That
    of the rotation needs only their sums. So it comes from Newton steps that start at the solution.
    """
    left, values, right = torch.linalg.svd(products.detach())
    identity = torch.eye(products.shape[-1], dtype=products.dtype, device=products.device)
    if not allow_reflection:
        signs = torch.where(identity[-1] == 1, torch.linalg.det(left @ right).sign()[:, None], 1)
        left, values = left * signs[:, None], values * signs
    sums = values[:, :, None] + values[:, None]
    is_fixed = sums > torch.finfo(sums.dtype).eps ** 0.7 * values[:, :1, None]
    # The diagonal stands for mirroring one axis, and each other entry for turning in the plane of two.
    is_ambiguous = ~(is_fixed if allow_reflection else is_fixed | (identity == 1)).flatten(1).all(1)
    if not may_need_derivative(products):
        return left @ right, is_ambiguous
    for _ in range(_NEWTON_STEPS):
        residual = left.mT @ products @ right.mT
        half_turn = torch.where(is_fixed, residual - residual.mT, 0) / torch.where(is_fixed, 2 * sums, 1)
        left = left @ torch.linalg.inv_ex(identity - half_turn).inverse @ (identity + half_turn)
    return left @ right, is_ambiguous
