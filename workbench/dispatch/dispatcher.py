"""Sending a kernel call to the backend that should run it."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import torch

from workbench.dispatch import device_status, self_check
from workbench.dispatch.backends import Backend, backend_for, forced_backend
from workbench.dispatch.host import run_on_host
from workbench.dispatch.self_check import SelfCheck, Variant
from workbench.forking import delay_forks

P = ParamSpec("P")
R = TypeVar("R")

# "host" is the "cpu" backend, on copies of another device's tensors.
Route = Backend | Literal["host"]


class Dispatcher(Generic[P, R]):
    """One kernel on every backend. Call it with the arguments of its function in `portable/`.

    `cpu/` has a function of the same name in a module of the same name, and so has `cuda/` unless `check` is
    None. The device of the first argument, a tensor, chooses among them.

    Args:
        portable: The plain torch function that defines the kernel's result.
        purpose: What the kernel is for, as `workbench info` prints it.
        is_small: Tells from a call's arguments whether `portable` needs only a few small launches. On a
            device that cannot run the Triton kernel, such a call runs there; any other is copied to the host.
        check: The test that the Triton kernel must pass before its first use. None if there is no Triton
            kernel, because `portable` suits a GPU at any size.
    """

    def __init__(
        self,
        portable: Callable[P, R],
        purpose: str,
        *,
        is_small: Callable[..., bool],
        check: SelfCheck | None,
    ) -> None:
        self.portable, self.purpose, self.is_small, self.check = portable, purpose, is_small, check
        self.name, self.module_name = portable.__name__, portable.__module__.rpartition(".")[2]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.run(self.route(*args, **kwargs), *args, **kwargs)

    def route(self, *args: P.args, **kwargs: P.kwargs) -> Route:
        """Where this call goes. That may run a self-check, and warn or raise if the kernel cannot be used."""
        arguments = self._positional(args, kwargs)
        device = arguments[0].device
        if (backend := backend_for(device)) != "cuda":
            return backend
        reason = self._unavailable_reason(device)
        if reason is None:
            if self.check is None:
                return "portable"
            variant = self.check.variant(self.module("cuda"), *arguments)
            reason = self._self_check_failure(self.check, device, variant)
        if reason is None:
            return "cuda"
        if forced_backend():
            raise RuntimeError(f'The "cuda" backend cannot run on {device}, because {reason}.')
        is_small = self.is_small(*arguments)
        if not is_small and device_status.is_capturing(device):
            raise RuntimeError(
                f"A CUDA graph cannot capture this call: workbench copies it to the host, because {reason}."
            )
        device_status.status(device).warn_once(reason)
        return "portable" if is_small else "host"

    def run(self, route: Route, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the kernel on the backend that `route` chose."""
        kernel, arguments = getattr(self.module(route), self.name), self._positional(args, kwargs)
        return run_on_host(kernel, arguments) if route == "host" else kernel(*arguments)

    def module(self, route: Route) -> ModuleType:
        """The module that holds the kernel for a route."""
        return load_module("cpu" if route == "host" else route, self.module_name)

    def fallback_reason(self, device: torch.device) -> str | None:
        """Why common calls cannot use the Triton kernel on a device, or None. This runs their self-checks."""
        reason = self._unavailable_reason(device)
        if self.check is not None:
            for variant in self.check.common_variants:
                reason = reason or self._self_check_failure(self.check, device, variant)
        return reason

    def _unavailable_reason(self, device: torch.device) -> str | None:
        status = device_status.status(device)
        reason = None if forced_backend() else status.unsupported_reason
        reason = reason or status.launch_failure
        if reason is None and self.check is not None and not _has_triton_module(self.module_name):
            return f"there is no Triton kernel for {self.purpose}"
        return reason

    def _self_check_failure(
        self, check: SelfCheck, device: torch.device, variant: Variant | None
    ) -> str | None:
        status = device_status.status(device)
        if variant is not None:
            portable = check.checked_via or self.portable
            passes = partial(self_check.passes, check, portable, self.module("cuda"), variant, device)
            status.run_self_check(self.module_name, portable.__name__, variant, passes)
        return status.self_check_failures.get(self.module_name)

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return inspect.signature(self.portable).bind(*args, **kwargs).args if kwargs else args


def runs_on_cpu(tensor: torch.Tensor) -> bool:
    """Whether the kernels of `cpu/` get this tensor, as it is."""
    return tensor.is_cpu and backend_for(tensor.device) == "cpu"


@cache
def load_module(backend: Backend, module: str) -> ModuleType:
    """Import a backend's module on first use, because numba and Triton are slow to import."""
    with delay_forks():
        return import_module(f"workbench.{backend}.{module}")


@cache
def _has_triton_module(module: str) -> bool:
    return find_spec(f"workbench.cuda.{module}") is not None
