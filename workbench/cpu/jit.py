"""Compiling kernels with numba, and converting tensors to the arrays that kernels take."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from torch import Tensor

from workbench.cpu.cache import CacheMarks, CheckedCache
from workbench.cpu.compilations import announce_compilation
from workbench.forking import delay_forks, hold_across_forks

# Any thread may be compiling, also for other libraries, and collecting LLVM's objects takes its lock too.
hold_across_forks(global_compiler_lock, ffi.lib._lock)

# No fastmath: it would assume away NaN and reorder sums, and ties depend on exact rounding. No reference
# counting either, which costs more than a small helper's work; so callers allocate all scratch space.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# numba's cache watches only the file that defines a kernel, so the key also covers the whole package.
_SOURCE_FILES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCE_FILES))


# The cast to int64 inside kernels, where int() would leave an unsigned value unsigned.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
# The cast to uint64, for indices in hot loops, which numba would otherwise check for being negative.
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]


class _Announcer(event.Listener):
    """numba sends it an event after a miss in the cache, also for helpers and other libraries' functions."""

    def __init__(self) -> None:
        self.kernels: WeakSet[Any] = WeakSet()

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] in self.kernels:
            announce_compilation()

    def on_end(self, compilation: event.Event) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use, run it without the GIL, and cache it on disk if possible."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    _announcer.kernels.add(compiled)
    with suppress(RuntimeError):  # No folder can be written to.
        compiled._cache = CheckedCache(function)

    def call(*args: Any) -> None:
        if not compiled.overloads:
            # numba imports modules here, outside its lock. Forks wait for that, but not for the long run.
            with delay_forks(), _pause_garbage_collection():
                compiled.compile(tuple(numba.typeof(arg) for arg in args))
        compiled(*args)

    return call


@cache
def cache_marks() -> CacheMarks | None:
    """The marks that go with the kernels' cache; None if no folder can be written to."""

    def marks() -> None:
        """numba names a cache's files after a function."""

    marks.__qualname__ = f"marks_{_SOURCE_CHECKSUM:08x}"
    with suppress(RuntimeError):
        return CacheMarks(marks)
    return None


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The compiler creates so many objects that the collector would repeatedly scan all of torch's too."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that is inlined into kernels. It cannot be called from Python."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `inline`, for a long helper that is called from several places, and should be compiled only once."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline_source(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `inline`, for a helper that calls subroutines. Compiled by itself, it would compile them again."""
    return numba.njit(inline="always", no_cpython_wrapper=True, **_OPTIONS)(function)


def as_array(tensor: Tensor) -> np.ndarray:
    """A C-contiguous NumPy view or copy of `tensor`, so that each kernel is compiled for one layout."""
    if tensor.device.type != "cpu":
        raise RuntimeError(f'The "cpu" backend takes CPU tensors, but this one is on {tensor.device}.')
    return np.ascontiguousarray(tensor.numpy(force=True))


def as_flat_mask(mask: Tensor | None) -> np.ndarray:
    """`mask` as a flat array. None becomes an empty array, since None would need a second compilation."""
    return np.empty(0, np.bool_) if mask is None else as_array(mask).reshape(-1)
