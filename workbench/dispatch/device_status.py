"""Whether the Triton kernels can be used on a device, and the reason where they cannot."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module

import torch

from workbench.dispatch.self_check import Variant
from workbench.forking import delay_forks, fork_safe_lock

_MIN_CAPABILITY = (7, 0)  # The compute capability from which torch's Inductor uses Triton.

_lock = fork_safe_lock()


class DeviceStatus:
    """Whether the Triton kernels work on one device. Each check runs once, and its result is cached.

    Attributes:
        self_check_failures: For each module of `cuda/` in which a kernel has failed its self-check, what went
            wrong.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.self_check_failures: dict[str, str] = {}
        self._passed: set[tuple[str, Variant]] = set()
        self._warned: set[str] = set()

    @cached_property
    def unsupported_reason(self) -> str | None:
        """Why this GPU is too old for the kernels, which are then tried only if forced; None if it is not."""
        if self.device.type != "cuda" or torch.version.hip is not None:
            return None
        major, minor = torch.cuda.get_device_capability(self.device)
        if (major, minor) < _MIN_CAPABILITY:
            return f"Triton needs compute capability 7.0 or more, and this GPU has {major}.{minor}"
        return None

    @cached_property
    def launch_failure(self) -> str | None:
        """Why Triton cannot launch even a trivial kernel here; None if it can."""
        if self.device.type not in ("cuda", "cpu"):
            return f"the Triton kernels do not run on {self.device.type} devices"
        with _allow_synchronization(self.device), delay_forks():
            try:
                import_module("workbench.cuda.probe").probe(self.device)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] == "triton":
                    return f"Triton is not installed ({_how_to_get_triton()})"
                requirements = (
                    "; it needs a C compiler and Python's headers" if self.device.type == "cuda" else ""
                )
                return f"Triton cannot launch a kernel ({_last_line(error)}){requirements}"
        return None

    def run_self_check(self, module: str, kernel: str, variant: Variant, passes: Callable[[], bool]) -> None:
        """Call `passes` if this variant of the kernel is still unchecked, and record a failure."""
        if self._is_unchecked(module, kernel, variant):
            with _allow_synchronization(self.device):
                # Another thread may have held the lock for it.
                if self._is_unchecked(module, kernel, variant):
                    self._run_check(module, kernel, variant, passes)

    def _is_unchecked(self, module: str, kernel: str, variant: Variant) -> bool:
        return (kernel, variant) not in self._passed and module not in self.self_check_failures

    def _run_check(self, module: str, kernel: str, variant: Variant, passes: Callable[[], bool]) -> None:
        name = f"the {kernel} kernel" + (f" ({variant.method})" if variant.method else "")
        try:
            if passes():
                self._passed.add((kernel, variant))
            else:
                self.self_check_failures[module] = (
                    f"{name} gave a wrong result in its self-check in {variant.dtype}"
                )
        except torch.OutOfMemoryError:  # That says nothing about the kernel.
            raise
        except Exception as error:
            self.self_check_failures[module] = (
                f"{name} failed its self-check in {variant.dtype} ({_last_line(error)})"
            )

    def warn_once(self, reason: str) -> None:
        """Warn of the fallback to the CPU kernels, once for each reason."""
        with _lock:
            if reason in self._warned:
                return
            self._warned.add(reason)
        warnings.warn(
            f"workbench falls back to its CPU kernels for {self.device}, because {reason}. "
            "All but small work is copied to the host and back, which synchronizes. "
            "`workbench info` shows what runs where.",
            RuntimeWarning,
            stacklevel=2,
        )


@cache
def status(device: torch.device) -> DeviceStatus:
    """The one `DeviceStatus` of a device."""
    return DeviceStatus(device)


def is_capturing(device: torch.device) -> bool:
    """Whether work for this device is being recorded into a CUDA graph."""
    return device.type == "cuda" and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@contextmanager
def _allow_synchronization(device: torch.device) -> Iterator[None]:
    """Take the lock and lift torch's sync debug mode, whose error would pass for a faulty kernel."""
    with _lock:
        if is_capturing(device):
            raise RuntimeError(
                "workbench compiles and checks a kernel on its first use, which a CUDA graph cannot capture. "
                "Make the same call once before the capture."
            )
        mode = device.type == "cuda" and torch.cuda.is_initialized() and torch.cuda.get_sync_debug_mode()
        if mode:
            torch.cuda.set_sync_debug_mode(0)
        try:
            yield
        finally:
            if mode:
                torch.cuda.set_sync_debug_mode(mode)


def _how_to_get_triton() -> str:
    if sys.platform == "win32":
        return "run `pip install triton-windows`, in the version that goes with your torch"
    return "it comes with torch's CUDA and ROCm builds for Linux"


def _last_line(error: Exception) -> str:
    """The end of an error's message. Triton's quote whole kernels and command lines before the cause."""
    last = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
    return last if len(last) <= 200 else f"{last[:100]} ... {last[-100:]}"
