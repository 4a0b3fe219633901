"""The program that `isolation.py` starts. It answers pickled requests until its input ends."""

import os
import pickle
import runpy
import signal
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import psutil

_SPARE_BYTES = 1 << 27
_SPARE_SECONDS = 3
_MIN_BYTES_PER_SECOND = 5 * 10**6


def _set_limit(num_bytes: int) -> None:
    """Leave room for results of this size, for a working copy of them, and for the time that they take."""
    if sys.platform != "linux":  # No other system enforces a limit on the address space.
        return
    import resource

    for kind, limit in [
        (resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2 * num_bytes + _SPARE_BYTES),
        (resource.RLIMIT_CPU, int(time.process_time()) + num_bytes // _MIN_BYTES_PER_SECOND + _SPARE_SECONDS),
        (resource.RLIMIT_CORE, 0),
    ]:
        hard_limit = resource.getrlimit(kind)[1]
        highest = sys.maxsize if hard_limit == resource.RLIM_INFINITY else hard_limit
        resource.setrlimit(kind, (min(limit, highest), hard_limit))


@cache
def _reader(script: str) -> Callable[..., Any]:
    return runpy.run_path(script)["read"]


def _answer(script: str, max_bytes: int, arguments: tuple[Any, ...]) -> tuple[str, Any]:
    try:
        read = _reader(script)
    except Exception as error:
        return "unusable", str(error)
    try:
        _set_limit(max_bytes)
        return "done", read(_set_limit, *arguments)
    except MemoryError:
        return "exhausted", None
    except BaseException as error:  # A panic in Rust is no Exception.
        return "failed", str(error) or type(error).__name__
    finally:
        _set_limit(sys.maxsize)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints must not get into a reply.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    _serve()
