"""Taubin smoothing with inverse-distance weights."""

import torch
from torch import Tensor

from workbench.compat._arguments import translate_errors
from workbench.compat._batches import AnyMeshes, as_batch, meshes_like
from workbench.ops import taubin_smooth
from workbench.ops.options import compute_dtype


def taubin_smoothing(
    meshes: AnyMeshes, lambd: float | Tensor = 0.53, mu: float | Tensor = -0.53, num_iter: int = 10
) -> AnyMeshes:
    """`wb.taubin_smooth` with `weighting="inverse_distance"`, giving the type of `Meshes` that it is given.

    Differentiable in the vertices, through the weights too, and in `lambd` and `mu` if they are tensors.
    """
    batch = as_batch("taubin_smoothing", meshes)
    if isinstance(mu, int | float) and mu > 0:  # PyTorch3D allows it, and we do for a tensor.
        mu = torch.tensor(mu, dtype=compute_dtype(batch.verts))
    with translate_errors("taubin_smoothing", "taubin_smooth", lam="lambd", steps="num_iter"):
        smoothed = taubin_smooth(batch, lam=lambd, mu=mu, steps=num_iter, weighting="inverse_distance")
    return meshes_like(meshes, smoothed)
