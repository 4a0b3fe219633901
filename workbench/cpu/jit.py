"""How kernels are compiled, and how tensors reach them."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np
from torch import Tensor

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
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        compiled = numba.njit(**_OPTIONS)(function)

    def run(*args: Any) -> None:
        try:
            compiled(*args)
        except OSError:  # The disk is full. numba has the code in memory by then, and has not run it yet.
            compiled(*args)

    def call(*args: Any) -> None:
        if compiled.overloads:
            run(*args)
        else:
            with _without_collections():
                run(*args)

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
