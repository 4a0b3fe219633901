"""Which backend runs a kernel."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import torch

from workbench.dispatch import gpu, trials

_BACKENDS = ("cpu", "cuda", "portable")

_requested: ContextVar[str | None] = ContextVar("workbench_backend", default=None)


def use_backend(name: str) -> AbstractContextManager[None]:
    """Within this block, in this thread, run every kernel on one backend. It never falls back to another.

    "cpu" is the numba kernels, the default for CPU tensors. "cuda" is the Triton kernels, the default for
    CUDA tensors; it takes CPU tensors too under TRITON_INTERPRET=1. "portable" is plain torch, which takes
    over wherever they cannot run. A backward pass uses the backend of its forward pass.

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
    """The backend that is tried first."""
    return requested() or ("cpu" if device.type == "cpu" else "cuda")


def kernels(module: str, device: torch.device) -> Any:
    """One module of the chosen backend, imported on first use because numba and Triton are slow to import."""
    backend = backend_for(device)
    if backend != "cuda":
        return _load(backend, module)
    if module in gpu.MODULES:
        return gpu.Checked(module, device, strict=requested() is not None)
    return _load("portable", module)


@cache
def _load(backend: str, module: str) -> Any:
    return import_module(f"workbench.{backend}.{module}")


def choices(device: torch.device) -> dict[str, tuple[str, str]]:
    """For each module with GPU kernels, its backend on a device and the reason. This runs their trials."""
    if name := requested():
        return dict.fromkeys(gpu.MODULES, (name, "it was asked for by name"))
    if device.type == "cpu":
        return dict.fromkeys(gpu.MODULES, ("cpu", "numba compiles for this processor"))
    known, chosen = gpu.standing(device), {}
    for module, variants in trials.USUAL.items():
        reason = known.unsupported or known.obstacle
        for variant in variants:
            reason = reason or known.fault(module, variant)
        chosen[module] = ("portable", reason) if reason else ("cuda", "the kernels passed their self-check")
    return chosen
