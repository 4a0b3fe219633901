"""The smallest and largest values of a concrete CPU tensor, for the checks around a kernel.

They avoid torch, whose OpenMP threads would then spin on the cores that the kernel needs.
"""

import numpy as np
import torch
from torch import Tensor

_NUMPY_DTYPES = (torch.float32, torch.float64, torch.int64)
_CHUNK = 1 << 16  # Elements that stay in the cache between two passes.


def extremes(values: Tensor) -> tuple[float, float]:
    """The minimum and the maximum of `values`, which are not empty. Both are NaN if any value is."""
    if (
        type(values) not in (Tensor, torch.nn.Parameter)
        or values.dtype not in _NUMPY_DTYPES
        or not values.is_contiguous()
    ):
        lowest, highest = values.detach().aminmax()
        return lowest.item(), highest.item()
    array = values.numpy(force=True)
    return np.minimum.reduce(array, None).item(), np.maximum.reduce(array, None).item()


def has_nonzero_below(values: Tensor, bound: float) -> bool:
    """Whether any of the float32 or float64 `values` is nearer to zero than `bound`, but is not zero."""
    array = values.numpy(force=True).ravel()
    for start in range(0, len(array), _CHUNK):
        sizes = np.abs(array[start : start + _CHUNK])
        if not np.minimum.reduce(sizes) >= bound and ((sizes < bound) & (sizes > 0)).any():
            return True
    return False
