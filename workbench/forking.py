"""Keeping a forked process, such as a DataLoader's worker, from waiting for threads that it does not have.

A child inherits every lock as it was, but only the thread that forked. So the child gets our own locks
released, and a fork waits for the work that holds locks of others: imports, and the compiler.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakSet

_changed = threading.Condition()
_postponing: list[int] = []  # The threads that a fork has to wait for.
_held_across: list[AbstractContextManager[Any]] = []
_own_locks: WeakSet[Any] = WeakSet()
_fork = threading.local()


@contextmanager
def postponing_forks() -> Iterator[None]:
    """Another thread's fork waits for the end of this block. Such blocks never wait for each other."""
    with _changed:
        _postponing.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _postponing.remove(threading.get_ident())
            _changed.notify_all()


def hold_across_forks(*locks: AbstractContextManager[Any]) -> None:
    """Have every fork take these reentrant locks of a library, in this order, and release them afterward."""
    _held_across.extend(locks)


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock that a forked child finds free. What it guards must survive being left half done."""
    lock = threading.RLock()
    _own_locks.add(lock)
    return lock


def _before() -> None:
    _fork.held = ExitStack()
    _fork.held.enter_context(_changed)
    _changed.wait_for(lambda: set(_postponing) <= {threading.get_ident()})
    for lock in _held_across:
        _fork.held.enter_context(lock)


def _after() -> None:
    _fork.held.close()


def _after_in_child() -> None:
    _after()
    for lock in [*_own_locks, *_property_locks()]:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # As the standard library frees its own.


def _property_locks() -> list[Any]:
    """Before Python 3.12, a `cached_property` holds one lock for all instances while it computes."""
    if sys.version_info >= (3, 12):
        return []
    modules = [module for name, module in sys.modules.items() if name.startswith("workbench.")]
    classes = {thing for module in modules for thing in vars(module).values() if isinstance(thing, type)}
    members = [member for cls in classes for member in vars(cls).values()]
    return [vars(member)["lock"] for member in members if isinstance(member, cached_property)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
