"""Large results: refusing one before the operating system ends the process over it, and allocating one."""

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np
import torch

_ALWAYS_FITS = 1 << 28
_HUGE_PAGES_FROM = 1 << 22  # Bytes, as in NumPy.
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_room(size: int, device: torch.device, what: str) -> None:
    """Raise MemoryError if `size` bytes for `what` are more than the device could supply."""
    if size <= _ALWAYS_FITS:
        return
    room = _room(device)
    if room is not None and size > room:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and {device} has room for {room / 1e9:,.1f} GB. "
            "Ask for less, or work through the input in parts."
        )


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`torch.empty` for eager code. NumPy asks for huge pages, which fault in several times quicker."""
    size = prod(shape) * dtype.itemsize
    if device.type == "cpu" and size >= _HUGE_PAGES_FROM:
        return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(tuple(shape))
    return torch.empty(tuple(shape), dtype=dtype, device=device)


def _room(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu" or not hasattr(os, "sysconf"):
        return None
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [int(text) for path in _CGROUP_LIMITS if (text := _read(path).strip()).isdigit()]
    rows = [line.split() for line in _read("/proc/meminfo").splitlines()]
    if free := [int(row[1]) * 1024 for row in rows if row[0] in ("MemAvailable:", "SwapFree:")]:
        limits.append(sum(free))
    return min(limits)


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
