"""Fork safety: a forked process, such as a DataLoader's worker, must not deadlock on an inherited lock.

A child inherits every lock in its current state, but only the thread that forked. So our own locks are
released in the child, and a fork waits for work that holds other libraries' locks: imports and compilation.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakSet

_busy_threads: list[int] = []  # The threads inside `delay_forks`, once for each block that they are in.
_busy_threads_changed = threading.Condition()
_library_locks: list[AbstractContextManager[Any]] = []
_own_locks: WeakSet[Any] = WeakSet()
_current_fork = threading.local()


@contextmanager
def delay_forks() -> Iterator[None]:
    """Make a fork in another thread wait for the end of this block. The blocks never wait for each other."""
    with _busy_threads_changed:
        _busy_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _busy_threads_changed:
            _busy_threads.remove(threading.get_ident())
            _busy_threads_changed.notify_all()


def hold_across_forks(*locks: AbstractContextManager[Any]) -> None:
    """Have every fork take these reentrant locks of a library, in this order, and release them afterward."""
    _library_locks.extend(locks)


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock that is released in a forked child. The data it guards may be half updated there."""
    lock = threading.RLock()
    _own_locks.add(lock)
    return lock


def _before_fork() -> None:
    _current_fork.locks = ExitStack()
    _current_fork.locks.enter_context(_busy_threads_changed)
    _busy_threads_changed.wait_for(lambda: set(_busy_threads) <= {threading.get_ident()})
    for lock in _library_locks:
        _current_fork.locks.enter_context(lock)


def _after_fork() -> None:
    _current_fork.locks.close()


def _after_fork_in_child() -> None:
    _after_fork()
    for lock in [*_own_locks, *_cached_property_locks()]:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # The standard library resets its own locks with this method.


def _cached_property_locks() -> list[Any]:
    """Before Python 3.12, a `cached_property` holds one lock for all instances while it computes."""
    if sys.version_info >= (3, 12):
        return []
    modules = [module for name, module in sys.modules.items() if name.startswith("workbench.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    members = [member for cls in classes for member in vars(cls).values()]
    return [vars(member)["lock"] for member in members if isinstance(member, cached_property)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
