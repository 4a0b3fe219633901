"""Which backend runs a kernel."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType

import torch

_BACKENDS = ("cpu", "portable")

_requested: ContextVar[str | None] = ContextVar("workbench_backend", default=None)


def use_backend(name: str) -> AbstractContextManager[None]:
    """Within this block, in this thread, run every kernel on one backend. It never falls back to another.

    "cpu" is the compiled kernels, the default for CPU tensors. "portable" is plain torch, the default on
    other devices. A backward pass uses the backend of its forward pass.

    Example:
        >>> with wb.use_backend("portable"):
        ...     wb.knn([[0.0]], [[5.0], [2.0]], 1).idx
        tensor([[1]])
    """
    if name not in _BACKENDS:
        raise ValueError(f"use_backend: there is no backend {name!r}. Choose from {_BACKENDS}.")
    return requesting(name)


def requested() -> str | None:
    """The backend asked for by name, if any."""
    return _requested.get()


@contextmanager
def requesting(name: str | None) -> Iterator[None]:
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_for(device: torch.device) -> str:
    return requested() or ("cpu" if device.type == "cpu" else "portable")


def kernels(module: str, device: torch.device) -> ModuleType:
    """One module of the chosen backend, imported on first use because numba is slow to import."""
    return import_module(f"workbench.{backend_for(device)}.{module}")
