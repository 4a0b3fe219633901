"""What is installed, and which backend runs on each device: the text of `workbench info`."""

import platform
from contextlib import suppress
from importlib import metadata

import torch

from workbench.dispatch import kernels
from workbench.dispatch.backends import backend_for, forced_backend

_PACKAGES = ("mesh-workbench", "torch", "triton", "numba", "numpy")
# Triton's distribution has other names on Windows, and with torch's ROCm and nightly builds.
_OTHER_NAMES = {"triton": ("triton-windows", "triton-rocm", "pytorch-triton-rocm", "pytorch-triton")}


def info() -> str:
    """Versions, then each device with its backends and the reasons. On a GPU this runs the self-checks."""
    lines = [f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
    lines += [_version_line(package) for package in _PACKAGES]
    for device in _devices():
        try:
            lines += ["", f"{device}: {_describe_device(device)}", *_backend_lines(device)]
        except RuntimeError as error:  # One busy or full GPU should not hide the rest.
            cause = str(error).strip().partition("\n")[0]
            lines += ["", f"{device}: cannot be used: {cause}"]
    if not torch.cuda.is_available():
        reason = (
            "torch finds no GPU" if torch.backends.cuda.is_built() else "this torch is built without CUDA"
        )
        lines += ["", f"cuda: none, because {reason}"]
    return "\n".join(lines)


def _version_line(package: str) -> str:
    for name in (package, *_OTHER_NAMES.get(package, ())):
        with suppress(metadata.PackageNotFoundError):
            return f"{name} {metadata.version(name)}"
    return f"{package} is not installed"


def _devices() -> list[torch.device]:
    devices = [torch.device("cpu")]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None:
        devices += [torch.device(accelerator.type, i) for i in range(torch.accelerator.device_count())]
    return devices


def _describe_device(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.get_num_threads()} threads"
    if device.type != "cuda":
        return "available"
    gpu = torch.cuda.get_device_properties(device)
    architecture = gpu.gcnArchName if torch.version.hip else f"compute capability {gpu.major}.{gpu.minor}"
    return f"{gpu.name}, {architecture}, {gpu.total_memory / 2**30:.0f} GiB"


def _backend_lines(device: torch.device) -> list[str]:
    """One line for each pair of a backend and a reason, which lists the purposes that it applies to."""
    fallback_reasons: dict[str, str | None] = {}
    for kernel in kernels.registered():
        reason = kernel.fallback_reason(device) if backend_for(device) == "cuda" else None
        fallback_reasons[kernel.purpose] = fallback_reasons.get(kernel.purpose) or reason
    in_plain_torch = {kernel.purpose for kernel in kernels.registered() if kernel.check is None}

    purposes_by_choice: dict[tuple[str, str], list[str]] = {}
    for purpose, fallback_reason in fallback_reasons.items():
        choice = _backend_and_reason(device, fallback_reason, purpose in in_plain_torch)
        purposes_by_choice.setdefault(choice, []).append(purpose)
    lines = [
        f"  backend {backend} for {', '.join(purposes)}, because {reason}"
        for (backend, reason), purposes in purposes_by_choice.items()
    ]
    if any(fallback_reasons.values()) and not forced_backend():
        lines.append(
            '  the route through the host synchronizes; small work stays on the device, in "portable"'
        )
    return lines


def _backend_and_reason(
    device: torch.device, fallback_reason: str | None, is_plain_torch: bool
) -> tuple[str, str]:
    if fallback_reason:
        backend = "none" if forced_backend() else '"cpu", through the host,'
        return backend, fallback_reason
    if is_plain_torch and backend_for(device) == "cuda":
        return '"portable"', "that work is written in plain torch"
    if name := forced_backend():
        return f'"{name}"', "it was asked for by name"
    if device.type == "cpu":
        return '"cpu"', "numba compiles for this processor"
    return '"cuda"', "the kernels passed their self-check"
