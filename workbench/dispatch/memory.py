"""Memory for large results: a check that one fits, before the system kills the process, and allocation."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np
import psutil
import torch

_MAX_UNCHECKED_BYTES = 1 << 28
_MIN_HUGE_PAGE_BYTES = 1 << 22  # NumPy's own threshold.
_CGROUP_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory(num_bytes: int, device: torch.device, description: str) -> None:
    """Raise MemoryError if `device` cannot supply `num_bytes`. The message starts with `description`."""
    if num_bytes <= _MAX_UNCHECKED_BYTES:
        return
    if device.type == "cuda":
        limit = torch.cuda.get_device_properties(device).total_memory
    elif device.type == "cpu":
        limit = _host_limit(num_bytes)
    else:
        return
    if num_bytes > limit:
        raise MemoryError(
            f"{description} would take {num_bytes / 1e9:,.1f} GB, and {device} has room for "
            f"{limit / 1e9:,.1f} GB. Ask for less, or work through the input in parts."
        )


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`torch.empty` for eager code. NumPy asks for huge pages, which fault in several times faster."""
    num_bytes = prod(shape) * dtype.itemsize
    if device.type == "cpu" and num_bytes >= _MIN_HUGE_PAGE_BYTES:
        return torch.from_numpy(np.empty(num_bytes, np.uint8)).view(dtype).view(tuple(shape))
    return torch.empty(tuple(shape), dtype=dtype, device=device)


def _host_limit(num_bytes: int) -> int:
    """The bytes of main memory that a request for `num_bytes` can get."""
    memory = psutil.virtual_memory()
    limits = [memory.total, *_container_limits()]
    # Other systems enlarge their swap on demand, so free memory is a limit only on Linux. Swap is read only
    # when it is needed, because psutil warns in sandboxes that have no swap statistics.
    if psutil.LINUX and num_bytes > memory.available:
        limits.append(memory.available + psutil.swap_memory().free)
    return min(limits)


def _container_limits() -> list[int]:
    """The memory limits of the cgroup in bytes. psutil reports the whole machine, even in a container."""
    limits = []
    for path in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # The file is absent, or it says "max".
            limits.append(int(Path(path).read_text()))
    return limits
