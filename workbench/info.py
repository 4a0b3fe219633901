"""What is installed, and which backend runs on each device: the text of `workbench info`."""

import platform
from importlib import metadata

import torch

from workbench.dispatch.backends import choices

_PACKAGES = ("mesh-workbench", "torch", "triton", "numba", "numpy")
_WORK = {
    "neighbours": "neighbours",
    "farthest": "farthest points",
    "surface": "surface sampling",
    "smoothing": "smoothing",
}


def info() -> str:
    """Versions, then each device with its backend and the reason. On a GPU this runs the self-checks."""
    lines = [f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
    lines += [f"{package} {_version(package)}" for package in _PACKAGES]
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
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "is not installed"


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
    return f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"


def _backends(device: torch.device) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for module, choice in choices(device).items():
        groups.setdefault(choice, []).append(_WORK[module])
    lines = [
        f'  backend "{backend}" for {", ".join(work)}, because {reason}'
        for (backend, reason), work in groups.items()
    ]
    if any(backend == "cuda" for backend, _ in groups):
        lines.append('  backend "portable" for closest points and edge lists, which have no Triton kernel')
    return lines
