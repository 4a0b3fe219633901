"""Telling listeners that a kernel is being compiled. Listening does not import numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listeners: list[Callable[[], None]] = []


@contextmanager
def on_compilation(listener: Callable[[], None]) -> Iterator[None]:
    """Within this block, call `listener` before each kernel that is compiled rather than read from the cache.

    It hears of every thread's kernels, since a call may hand its work to the pool. It runs in the thread
    that compiles, under the compiler's lock, so it must not wait for a lock that a kernel's caller holds.
    """
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def announce_compilation() -> None:
    for listener in _listeners.copy():
        listener()
