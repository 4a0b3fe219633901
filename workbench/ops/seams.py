"""Treating the copies of a vertex as one. `seams` (V,) is the first copy of each, as in `Mesh.seams`.

Nothing is renumbered. Edges join first copies, so the others take no part until they are given the result.
"""

import torch
from torch import Tensor

from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.ops.masks import masked
from workbench.ops.numerics import safe_divisor


def mean_of_copies(values: Tensor, seams: Tensor, valid: Tensor | None = None) -> Tensor:
    """`values` (..., V, C), with the mean of each vertex's `valid` (..., V) copies in the rows of them all.

    Copies that agree keep their value to the last bit, and their gradients are equal to the last bit. So an
    optimizer never opens a seam.
    """
    weights = torch.ones_like(seams) if valid is None else valid.long()
    first_copies = take_rows(values.detach(), seams)
    sums = scatter_sum(masked(values - first_copies, valid, 1).mT, seams, len(seams)).mT
    counts = safe_divisor(scatter_sum(weights, seams, len(seams)))
    return take_rows(first_copies + sums / counts[..., None], seams)


def any_copy(mask: Tensor, seams: Tensor) -> Tensor:
    """(..., V) whether `mask` (..., V) is set for any copy of each vertex."""
    return scatter_sum(mask.long(), seams, len(seams)).index_select(-1, seams) > 0


def is_first_copy(seams: Tensor) -> Tensor:
    return seams == torch.arange(len(seams), device=seams.device)
