"""Choosing the backend: by the tensors' device, unless `use_backend` forces one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal, cast, get_args

import torch

Backend = Literal["cpu", "cuda", "portable"]

_BACKENDS = get_args(Backend)

_forced: ContextVar[Backend | None] = ContextVar("workbench_backend", default=None)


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
    return force_backend(cast(Backend, name))


def forced_backend() -> Backend | None:
    """The backend that an enclosing `use_backend` block forces, if any."""
    return _forced.get()


@contextmanager
def force_backend(name: Backend | None) -> Iterator[None]:
    """As `use_backend`, without checking the name. None restores the choice by device."""
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


def backend_for(device: torch.device) -> Backend:
    """The backend that is tried first for tensors on this device."""
    return forced_backend() or ("cpu" if device.type == "cpu" else "cuda")
