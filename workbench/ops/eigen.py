"""The direction of least variance, with derivatives that stay finite on flat patches."""

import torch
from torch import Tensor

from workbench.dispatch.modes import may_need_derivative
from workbench.ops.numerics import dot, nonzero, unit

_SQUARINGS = 5
_SWEEPS = 5  # Four bring a 3 x 3 matrix to float64's rounding.


def least_axes(covariances: Tensor) -> Tensor:
    """The eigenvectors (..., D) of the smallest eigenvalues.

    The derivative of `eigh` divides by the gap between every two eigenvalues, and a flat patch has two that
    are equal. So `eigh` only starts an inverse iteration, which depends on the lowest gap alone. Each round
    shrinks the error ninefold, and 32 leave none in the value or in its derivatives.
    """
    scaled = covariances / nonzero(covariances.detach().diagonal(0, -2, -1).sum(-1))[..., None, None]
    values, vectors = _eigh(scaled.detach().nan_to_num(0, 0, 0))
    axes, gap = vectors[..., 0], values[..., 1] - values[..., 0]
    if not may_need_derivative(covariances):
        return axes
    identity = torch.eye(axes.shape[-1], dtype=axes.dtype, device=axes.device)
    distinct = (gap > torch.finfo(gap.dtype).eps ** 0.7)[..., None, None]
    margin = torch.where(distinct, gap[..., None, None] / 8, 1)
    # The shift follows the eigenvalue to first order, or the powers' derivatives would be large and cancel.
    least = dot(dot(scaled, axes[..., None, :]), axes)[..., None, None]
    shifted = torch.where(distinct, (scaled - least * identity) / margin, 0) + identity
    power = torch.linalg.inv_ex(shifted).inverse
    for _ in range(_SQUARINGS):
        power = power @ power
    return unit(dot(power, axes[..., None, :]))


def _eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """torch's own `eigh` waits for a GPU, refuses large batches there, and is missing from MPS."""
    is_small = matrices.shape[-1] <= 3
    return jacobi(matrices) if is_small and matrices.device.type != "cpu" else torch.linalg.eigh(matrices)


def jacobi(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.linalg.eigh` for 2 x 2 and 3 x 3 matrices, by a fixed number of rotations.

    They are written out, because a GPU's matrix product spends a whole tile on each tiny matrix.
    """
    dims = matrices.shape[-1]
    vectors = torch.eye(dims, dtype=matrices.dtype, device=matrices.device).expand_as(matrices)
    for p, q in [(0, 1), (0, 2), (1, 2)][: 2 * dims - 3] * _SWEEPS:
        slope = 2 * matrices[..., p, q] / (matrices[..., q, q] - matrices[..., p, p])
        angle = (slope.atan() / 2).nan_to_num()[..., None]
        turn = p, q, angle.cos(), angle.sin()
        matrices, vectors = _rotated(_rotated(matrices, *turn).mT, *turn), _rotated(vectors, *turn)
    values, order = matrices.diagonal(0, -2, -1).sort(stable=True)
    return values, vectors.gather(-1, order[..., None, :].expand_as(vectors))


def _rotated(matrices: Tensor, p: int, q: int, cos: Tensor, sin: Tensor) -> Tensor:
    """With columns p and q turned in their plane."""
    columns = list(matrices.unbind(-1))
    columns[p], columns[q] = cos * columns[p] - sin * columns[q], sin * columns[p] + cos * columns[q]
    return torch.stack(columns, -1)
