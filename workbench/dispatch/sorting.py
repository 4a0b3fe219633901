"""Sorting without the permutation."""

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete


def sorted_values(values: Tensor) -> Tensor:
    """Sorted along the last dimension. On the CPU, NumPy's sort is ten times faster than torch's."""
    if values.is_cpu and is_concrete(values):
        return torch.from_numpy(np.sort(values.numpy()))
    return values.sort().values
