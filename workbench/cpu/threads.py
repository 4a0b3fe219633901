"""The thread pool that runs kernels over ranges of their work.

numba's own `parallel=True` kills forked DataLoader workers and aborts when two threads call it. This pool is
replaced after a fork, any number of callers can share it, and Ctrl-C takes effect between two ranges.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch

_TARGET_SECONDS = 0.02  # A range that took less is followed by a longer one.
_MAX_GRAINS_PER_RANGE = 64  # Fast rows, such as padding, may be followed by slow ones.
_MAX_THREADS = 512  # The executor starts a thread only when it has no idle one.

_pool = ThreadPoolExecutor(_MAX_THREADS, "workbench")
_current_core: Callable[[], int] = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else lambda: -1


def _replace_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "workbench")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


class _RangeQueue:
    """Hands out [0, total) in ranges that grow while they finish quickly, and shrink near the end."""

    def __init__(self, total: int, grain: int, max_size: int, workers: int) -> None:
        self._total, self._grain, self._max_size, self._workers = total, grain, max_size, workers
        self._next = 0
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[tuple[int, int]]:
        size = self._grain
        while True:
            with self._lock:
                start = self._next
                share = max(self._grain, (self._total - start) // (2 * self._workers - 1))
                stop = self._next = min(start + min(size, share, self._max_size), self._total)
            if start == stop:
                return
            start_time = time.perf_counter()
            yield start, stop
            was_fast = time.perf_counter() - start_time < _TARGET_SECONDS
            size = (stop - start) * 4 if was_fast else max(1, (stop - start) // 2)

    def cancel(self) -> None:
        with self._lock:
            self._next = self._total


def sequential_ranges(total: int, grain: int) -> Iterator[tuple[int, int]]:
    """Consecutive ranges over [0, total) for one thread, each short enough not to delay Ctrl-C.

    The ranges grow without a limit, so later steps must not be much slower than earlier ones.
    """
    return iter(_RangeQueue(total, max(grain, 1), total, 1))


def parallel_for(work: Callable[[int, int], None], total: int, grain: int) -> None:
    """Call `work(start, stop)` over [0, total) on `torch.get_num_threads()` threads, this one included.

    `grain` is the shortest range worth a thread: about 0.2 ms of work.
    """
    grain = max(grain, 1)
    if total <= grain:
        work(0, total)
        return
    workers = min(torch.get_num_threads(), -(-total // grain))
    ranges = _RangeQueue(total, grain, _MAX_GRAINS_PER_RANGE * grain, workers)

    def run_ranges() -> None:
        for start, stop in ranges:
            work(start, stop)

    def assist(caller_core: int) -> None:
        _leave_core(caller_core)
        run_ranges()

    try:
        futures = [_pool.submit(assist, _current_core()) for _ in range(workers - 1)]
    except RuntimeError:  # No new threads once the interpreter has begun to shut down.
        futures = []
    try:
        run_ranges()
    finally:
        ranges.cancel()
    for future in futures:
        if not future.cancel():
            future.result()


def _leave_core(core: int) -> None:
    """Move this thread to another core if it is on this one, and then let it run anywhere again.

    In a virtual machine, Linux often wakes a thread on the core of its waker although others are idle, and
    takes up to 10 ms to move it. Most calls of a training loop are over by then.
    """
    if core >= 0 and _current_core() == core:
        with suppress(OSError):  # There is no other core, or a sandbox does not allow it.
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, allowed - {core})
            os.sched_setaffinity(0, allowed)


def run_interruptibly(job: Callable[[], None], *, is_long: bool) -> None:
    """Run a job that cannot be split. A long one runs on the pool, so that Ctrl-C can abandon it."""
    try:
        future = _pool.submit(job) if is_long else None
    except RuntimeError:  # No new threads once the interpreter has begun to shut down.
        future = None
    if future is None:
        job()
    else:
        future.result()


def run_concurrently(*jobs: Callable[[], None], use_threads: bool) -> None:
    """Run independent jobs: at the same time if `use_threads`, and otherwise one after the other."""

    def work(start: int, stop: int) -> None:
        for job in jobs[start:stop]:
            job()

    parallel_for(work, len(jobs), 1 if use_threads else len(jobs))
