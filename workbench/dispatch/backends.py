"""Asking for a backend by name."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal, cast, get_args

import torch

Backend = Literal["cpu", "cuda", "portable"]

_BACKENDS = get_args(Backend)

_requested: ContextVar[Backend | None] = ContextVar("workbench_backend", default=None)


def use_backend(name: str) -> AbstractContextManager[None]:
    """Within this block, in this thread, run every kernel on one backend. It never falls back to another.

    "cpu" is the numba kernels, the default for CPU tensors. "cuda" is the Triton kernels, the default for
    CUDA tensors; it takes CPU tensors too under TRITON_INTERPRET=1. "portable" is plain torch on any device,
    whose searches are brute force. A backward pass uses the backend of its forward pass.

    Example:
        >>> with wb.use_backend("portable"):
        ...     wb.knn([[0.0]], [[5.0], [2.0]], 1).idx
        tensor([[1]])
    """
    if name not in _BACKENDS:
        raise ValueError(f"use_backend: there is no backend {name!r}. Choose from {_BACKENDS}.")
    return requesting(cast(Backend, name))


def requested() -> Backend | None:
    """The backend asked for by name, if any."""
    return _requested.get()


@contextmanager
def requesting(name: Backend | None) -> Iterator[None]:
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_for(device: torch.device) -> Backend:
    """The backend that is tried first."""
    return requested() or ("cpu" if device.type == "cpu" else "cuda")
