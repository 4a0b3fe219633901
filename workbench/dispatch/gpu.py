"""Whether the Triton kernels can be trusted on a device, and what happens where they cannot."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any

import torch

from workbench.dispatch import trials

MODULES = tuple(trials.USUAL)  # Those of `portable/` that have a twin in `cuda/`.

_OLDEST = (8, 0)  # The compute capability from which Triton is supported.

_lock = threading.RLock()


class Standing:
    """What is known about the Triton kernels on one device. Each finding is made once, and kept."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._passed: set[trials.Variant] = set()
        self._faults: dict[str, str] = {}
        self._warned: set[str] = set()

    @cached_property
    def unsupported(self) -> str | None:
        """Why the kernels are not tried here unless they are asked for by name."""
        if self.device.type != "cuda":
            return None
        if torch.version.hip is not None:
            return "the kernels are written for NVIDIA GPUs, and this torch is built for ROCm"
        major, minor = torch.cuda.get_device_capability(self.device)
        if (major, minor) < _OLDEST:
            return f"Triton supports compute capability 8.0 and up, and this GPU has {major}.{minor}"
        return None

    @cached_property
    def obstacle(self) -> str | None:
        """Why Triton cannot run here at all."""
        if self.device.type not in ("cuda", "cpu"):
            return f"Triton does not run on {self.device.type} devices"
        with _may_wait(self.device):
            try:
                import_module("workbench.cuda.probe").probe(self.device)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] == "triton":
                    return "Triton is not installed (it comes with torch's CUDA builds for Linux)"
                needs = "; it needs a C compiler and Python's headers" if self.device.type == "cuda" else ""
                return f"Triton cannot launch a kernel ({_summary(error)}){needs}"
        return None

    def fault(self, module: str, variant: trials.Variant | None) -> str | None:
        """Why a module's kernels are not to be trusted, once `variant` of them has had its trial."""
        if variant is not None and self._is_untried(module, variant):
            with _may_wait(self.device):
                if self._is_untried(module, variant):  # Another thread may have had the lock for it.
                    self._try(module, variant)
        return self._faults.get(module)

    def _is_untried(self, module: str, variant: trials.Variant) -> bool:
        return variant not in self._passed and module not in self._faults

    def _try(self, module: str, variant: trials.Variant) -> None:
        name = f"the {variant.function} kernel" + (f" ({variant.method})" if variant.method else "")
        try:
            if trials.passes(import_module(f"workbench.cuda.{module}"), variant, self.device):
                self._passed.add(variant)
            else:
                self._faults[module] = f"{name} gave a wrong result in its self-check in {variant.dtype}"
        except torch.OutOfMemoryError:  # That says nothing about the kernel.
            raise
        except Exception as error:
            self._faults[module] = f"{name} failed its self-check in {variant.dtype} ({_summary(error)})"

    def warn_once(self, reason: str) -> None:
        with _lock:
            if reason in self._warned:
                return
            self._warned.add(reason)
        warnings.warn(
            f"workbench falls back to plain torch on {self.device}, which is slower, because {reason}. "
            'See `workbench info`, or choose wb.use_backend("portable") to silence this.',
            RuntimeWarning,
            stacklevel=2,
        )


@cache
def standing(device: torch.device) -> Standing:
    return Standing(device)


class Checked:
    """Stands for one module of `cuda/`, and puts each kernel on trial before its first use.

    A `strict` one raises where another hands the call to `portable/`.
    """

    def __init__(self, module: str, device: torch.device, strict: bool) -> None:
        self._module, self._device, self._strict = module, device, strict

    def __getattr__(self, function: str) -> Callable[..., Any]:
        twin = getattr(import_module(f"workbench.portable.{self._module}"), function)
        return partial(self._call, function, twin)

    def _call(self, function: str, twin: Callable[..., Any], *args: Any) -> Any:
        known = standing(self._device)
        reason = known.obstacle if self._strict else known.unsupported or known.obstacle
        if reason is None:
            kernels = import_module(f"workbench.cuda.{self._module}")
            reason = known.fault(self._module, trials.variant_of(kernels, function, *args))
            if reason is None:
                return getattr(kernels, function)(*args)
        if self._strict:
            raise RuntimeError(f'The "cuda" backend cannot run on {self._device}, because {reason}.')
        known.warn_once(reason)
        return twin(*args)


@contextmanager
def _may_wait(device: torch.device) -> Iterator[None]:
    """For a check that reads a result back: a ban on waiting must not be mistaken for a faulty kernel."""
    with _lock:
        if device.type != "cuda" or not torch.cuda.is_initialized():
            yield
            return
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "workbench compiles and checks a kernel on its first use, which a CUDA graph cannot capture. "
                "Make the same call once before the capture."
            )
        mode = torch.cuda.get_sync_debug_mode()
        if mode:
            torch.cuda.set_sync_debug_mode(0)
        try:
            yield
        finally:
            if mode:
                torch.cuda.set_sync_debug_mode(mode)


def _summary(error: Exception) -> str:
    """Triton's messages quote whole kernels and command lines, and end with what went wrong."""
    last = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
    return last if len(last) <= 200 else f"{last[:100]} ... {last[-100:]}"
