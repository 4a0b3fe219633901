"""What is installed, and which backend runs on each device: the text of `workbench info`."""

import platform
from contextlib import suppress
from importlib import metadata

import torch

from workbench.dispatch import kernels
from workbench.dispatch.backends import backend_for, forced_backend

_PACKAGES = ("mesh-workbench", "torch", "triton", "numba", "numpy")
# What `import triton` is installed as on Windows, and with torch's ROCm and nightly builds.
_ALIASES = {"triton": ("triton-windows", "triton-rocm", "pytorch-triton-rocm", "pytorch-triton")}


def info() -> str:
    """Versions, then each device with its backend and the reason. On a GPU this runs the self-checks."""
    lines = [f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
    lines += [_version(package) for package in _PACKAGES]
    for device in _devices():
        try:
            lines += ["", f"{device}: {_description(device)}", *_backends(device)]
        except RuntimeError as error:  # One busy or full GPU should not hide the rest.
            cause = str(error).strip().partition("\n")[0]
            lines += ["", f"{device}: cannot be used: {cause}"]
    if not torch.cuda.is_available():
        why = "torch finds no GPU" if torch.backends.cuda.is_built() else "this torch is built without CUDA"
        lines += ["", f"cuda: none, because {why}"]
    return "\n".join(lines)


def _version(package: str) -> str:
    for name in (package, *_ALIASES.get(package, ())):
        with suppress(metadata.PackageNotFoundError):
            return f"{name} {metadata.version(name)}"
    return f"{package} is not installed"


def _devices() -> list[torch.device]:
    devices = [torch.device("cpu")]
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is not None:
        devices += [torch.device(accelerator.type, i) for i in range(torch.accelerator.device_count())]
    return devices


def _description(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.get_num_threads()} threads"
    if device.type != "cuda":
        return "available"
    gpu = torch.cuda.get_device_properties(device)
    kind = gpu.gcnArchName if torch.version.hip else f"compute capability {gpu.major}.{gpu.minor}"
    return f"{gpu.name}, {kind}, {gpu.total_memory / 2**30:.0f} GiB"


def _backends(device: torch.device) -> list[str]:
    """A line for each backend and reason, with the work that it applies to."""
    reasons: dict[str, str | None] = {}
    for kernel in kernels.registered():
        reason = kernel.fallback_reason(device) if backend_for(device) == "cuda" else None
        reasons[kernel.purpose] = reasons.get(kernel.purpose) or reason
    plain = {kernel.purpose for kernel in kernels.registered() if kernel.check is None}
    choices = {purpose: _choice(device, reason, purpose in plain) for purpose, reason in reasons.items()}
    lines = []
    for backend, why in dict.fromkeys(choices.values()):
        purpose = ", ".join(purpose for purpose in choices if choices[purpose] == (backend, why))
        lines.append(f"  backend {backend} for {purpose}, because {why}")
    if any(reasons.values()) and not forced_backend():
        lines.append(
            '  the route through the host synchronizes; small work stays on the device, in "portable"'
        )
    return lines


def _choice(device: torch.device, fallback_reason: str | None, is_plain_torch: bool) -> tuple[str, str]:
    if fallback_reason:
        return "none" if forced_backend() else '"cpu", through the host,', fallback_reason
    if is_plain_torch and backend_for(device) == "cuda":
        return '"portable"', "that work is written in plain torch"
    if name := forced_backend():
        return f'"{name}"', "it was asked for by name"
    if device.type == "cpu":
        return '"cpu"', "numba compiles for this processor"
    return '"cuda"', "the kernels passed their self-check"
