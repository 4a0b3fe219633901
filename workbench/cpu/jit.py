"""How kernels are compiled, and how tensors reach them."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from torch import Tensor

from workbench.cpu.cache import CheckedCache
from workbench.forking import delay_forks, hold_across_forks

# Any thread may be compiling, for us or not. LLVM's lock is also taken when its objects are collected.
hold_across_forks(global_compiler_lock, ffi.lib._lock)

# No fastmath: it would assume away NaN and reorder sums, and ties depend on exact rounding. No reference
# counting either, which costs more than a small helper's work; so callers allocate all scratch space.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# numba's cache watches only the file that defines a kernel, so the key also names its callees' source.
_SOURCE = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


# The cast to int64 inside kernels, where int() would leave an unsigned value unsigned.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
# For indices in hot loops, which numba would otherwise check for being negative.
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile on first use, release the GIL, and keep the code on disk if there is somewhere to write."""
    function.__qualname__ += f"_{_SOURCE:08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder can be written to.
        compiled._cache = CheckedCache(function)

    def call(*args: Any) -> None:
        if not compiled.overloads:
            # Apart from the run, which may be long. numba imports more of itself here, outside its lock.
            with delay_forks(), _without_collections():
                compiled.compile(tuple(numba.typeof(arg) for arg in args))
        compiled(*args)

    return call


@contextmanager
def _without_collections() -> Iterator[None]:
    """The compiler makes so many objects that Python would go through all of torch's again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def array(tensor: Tensor) -> np.ndarray:
    """A C-contiguous view, or copy, so that each kernel is compiled for one layout."""
    if tensor.device.type != "cpu":
        raise RuntimeError(f'The "cpu" backend takes CPU tensors, but this one is on {tensor.device}.')
    return np.ascontiguousarray(tensor.numpy(force=True))


def mask_array(mask: Tensor | None) -> np.ndarray:
    """A flat mask. An empty one stands for None, which would need a second compilation."""
    return np.empty(0, np.bool_) if mask is None else array(mask).reshape(-1)
