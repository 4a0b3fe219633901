"""Reads a few values from the device without synchronizing."""

from typing import Any

import torch
from torch import Tensor


class Readback:
    """An asynchronous copy of a small tensor to the host. Its only use is to skip unneeded launches.

    While a CUDA graph is captured the copy never completes, since a replay may need every launch.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._values: Any = None
        self._event: torch.cuda.Event | None = None
        if not tensor.is_cuda:
            self._values = tensor.cpu().tolist()
            return
        with torch.cuda.device(tensor.device):
            if not torch.cuda.is_current_stream_capturing():
                self._copy = tensor.to("cpu", non_blocking=True)
                self._event = torch.cuda.current_stream().record_event()

    def poll(self) -> Any:
        """`tensor.tolist()`, or None if the copy has not completed yet."""
        if self._event is not None and self._event.query():
            self._values, self._event = self._copy.tolist(), None
        return self._values
