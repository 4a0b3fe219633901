"""Learning a few values from the device without synchronizing."""

from typing import Any

import torch
from torch import Tensor


class Readback:
    """A small tensor on its way to the host, which may only ever be used to leave out needless launches.

    While a CUDA graph is captured it never arrives, since a replay may need every launch.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._values: Any = None
        self._arrival: torch.cuda.Event | None = None
        if not tensor.is_cuda:
            self._values = tensor.cpu().tolist()
            return
        with torch.cuda.device(tensor.device):
            if not torch.cuda.is_current_stream_capturing():
                self._copy = tensor.to("cpu", non_blocking=True)
                self._arrival = torch.cuda.current_stream().record_event()

    def poll(self) -> Any:
        """`tensor.tolist()`, or None if the device has not got that far."""
        if self._arrival is not None and self._arrival.query():
            self._values, self._arrival = self._copy.tolist(), None
        return self._values
