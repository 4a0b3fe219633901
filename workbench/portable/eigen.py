"""Eigenvectors of many small symmetric matrices, without synchronizing."""

import torch
from torch import Tensor

_SWEEPS = 5  # Four bring a 3 x 3 matrix to float64's rounding.


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Replaces `torch.linalg.eigh`, which synchronizes a GPU, refuses large batches, and is not on MPS."""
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
    """The matrices with columns p and q rotated in their plane."""
    columns = list(matrices.unbind(-1))
    columns[p], columns[q] = cos * columns[p] - sin * columns[q], sin * columns[p] + cos * columns[q]
    return torch.stack(columns, -1)
