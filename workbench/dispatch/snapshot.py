"""Telling whether a tensor has changed since something was derived from it."""

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.memory import allocate
from workbench.torch_internals import version_counter

_INT_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Snapshot:
    """A copy of a tensor, against which the original can be compared later."""

    def __init__(self, tensor: Tensor) -> None:
        with torch.inference_mode(False):
            self.values = allocate(tensor.shape, tensor.dtype, tensor.device).copy_(tensor.detach())
        self._version = version_counter(tensor)

    def matches(self, tensor: Tensor) -> bool:
        """Whether the tensor that was copied is still the same.

        On the CPU the bits are compared, since edits through `.data` or NumPy skip the version counter.
        Elsewhere that would synchronize, so the counter is trusted where there is one.
        """
        values = self.values
        if (tensor.shape, tensor.dtype, tensor.device) != (values.shape, values.dtype, values.device):
            return False
        if tensor.device.type != "cpu" and self._version is not None:
            return version_counter(tensor) == self._version
        current, saved = _as_bits(tensor), _as_bits(values)
        if current.device.type == "cpu":
            return np.array_equal(current.numpy(), saved.numpy())
        return torch.equal(current, saved)


def _as_bits(tensor: Tensor) -> Tensor:
    """Floats viewed as integers, so that NaN equals itself."""
    return tensor.detach().view(_INT_OF_SIZE[tensor.element_size()]) if tensor.is_floating_point() else tensor
