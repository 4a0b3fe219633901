"""The properties of a GPU that decide how kernels are launched."""

import ctypes
import sys
from functools import cache

import torch

_KERNEL_EXEC_TIMEOUT = 17  # CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT in CUDA's driver API.
_HEADLESS_AMD = ("gfx908", "gfx90a", "gfx94", "gfx95")  # The Instinct cards, which drive no display.


@cache
def num_processors(device: torch.device) -> int:
    """The number of streaming multiprocessors, or 1 in the interpreter."""
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


@cache
def has_watchdog(device: torch.device) -> bool:
    """Whether the system may kill a kernel that runs for seconds, as it does on a GPU that drives a display.

    torch does not report this, so NVIDIA's driver is queried. If that fails, the safe answer is yes.
    """
    if device.type != "cuda":
        return False
    if torch.version.hip is not None:
        return not torch.cuda.get_device_properties(device).gcnArchName.startswith(_HEADLESS_AMD)
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return True
    handle, has_timeout = ctypes.c_int(), ctypes.c_int()
    failed = driver.cuDeviceGet(ctypes.byref(handle), device.index or 0) or driver.cuDeviceGetAttribute(
        ctypes.byref(has_timeout), _KERNEL_EXEC_TIMEOUT, handle
    )
    return bool(failed or has_timeout.value)
