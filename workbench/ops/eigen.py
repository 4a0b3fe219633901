"""The direction of least variance, with derivatives that stay finite on flat patches."""

import torch
from torch import Tensor

from workbench.ops.numerics import dot, safe_divisor, unit

_SQUARINGS = 5


def smallest_eigenvectors(covariances: Tensor, axes: Tensor, gap: Tensor) -> Tensor:
    """`axes` (..., D), the eigenvectors of the smallest eigenvalues, as a function of `covariances`.

    The derivative of `eigh` divides by the gap between every two eigenvalues, and a flat patch has two that
    are equal. So the axes start an inverse iteration, which depends on the lowest `gap` (...) alone, given as
    a share of the trace. Each round shrinks the error ninefold, and 32 leave none in the derivatives.
    """
    scaled = covariances / safe_divisor(covariances.detach().diagonal(0, -2, -1).sum(-1))[..., None, None]
    identity = torch.eye(axes.shape[-1], dtype=axes.dtype, device=axes.device)
    distinct = (gap > torch.finfo(gap.dtype).eps ** 0.7)[..., None, None]
    margin = torch.where(distinct, gap[..., None, None] / 8, 1)
    # The shift follows the eigenvalue to first order, or the powers' derivatives would be large and cancel.
    eigenvalue = dot(dot(scaled, axes[..., None, :]), axes)[..., None, None]
    shifted = torch.where(distinct, (scaled - eigenvalue * identity) / margin, 0) + identity
    power = torch.linalg.inv_ex(shifted).inverse
    for _ in range(_SQUARINGS):
        power = power @ power
    return unit(dot(power, axes[..., None, :]))
