"""The direction of least variance, with derivatives that stay finite on flat patches."""

import torch
from torch import Tensor

from workbench.ops.numerics import dot, normalize, safe_divisor

_SQUARINGS = 5  # Squaring the iteration's matrix this often gives 2^5 = 32 rounds.


def smallest_eigenvectors(covariances: Tensor, eigenvectors: Tensor, gap: Tensor) -> Tensor:
    """The given `eigenvectors` (..., D) of the smallest eigenvalues, made differentiable in `covariances`.

    The derivative of `eigh` divides by the gap between every two eigenvalues, and a flat patch has two that
    are equal. So `eigenvectors` are instead refined by inverse iteration, which depends only on `gap` (...):
    the difference of the two smallest eigenvalues, as a fraction of the trace. Each round shrinks the error
    ninefold, and 32 rounds leave none in the derivatives.
    """
    scaled = covariances / safe_divisor(covariances.detach().diagonal(0, -2, -1).sum(-1))[..., None, None]
    identity = torch.eye(eigenvectors.shape[-1], dtype=eigenvectors.dtype, device=eigenvectors.device)
    has_gap = (gap > torch.finfo(gap.dtype).eps ** 0.7)[..., None, None]
    margin = torch.where(has_gap, gap[..., None, None] / 8, 1)
    # The shift follows the eigenvalue to first order, or the powers' derivatives would be large and cancel.
    eigenvalue = dot(dot(scaled, eigenvectors[..., None, :]), eigenvectors)[..., None, None]
    shifted = torch.where(has_gap, (scaled - eigenvalue * identity) / margin, 0) + identity
    power = torch.linalg.inv_ex(shifted).inverse
    for _ in range(_SQUARINGS):
        power = power @ power
    return normalize(dot(power, eigenvectors[..., None, :]))
