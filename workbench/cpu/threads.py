"""Kernels run over ranges on a thread pool.

numba's own `parallel=True` kills forked DataLoader workers and aborts when two threads call it. Here the
pool is made anew after a fork, any number of callers share it, and Ctrl-C lands between two ranges.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

_QUICK = 0.02  # Seconds. A range that took less is followed by a longer one.
_MOST_GRAINS = 64  # In one range, since quick rows, such as padding, may be followed by slow ones.
_MOST_THREADS = 512  # The executor starts a thread only when it has no idle one.

_pool = ThreadPoolExecutor(_MOST_THREADS, "workbench")


def _renew_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MOST_THREADS, "workbench")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)


class _Ranges:
    """Hands out [0, total) in pieces: long while they are quick, and short again near the end."""

    def __init__(self, total: int, grain: int, longest: int, workers: int) -> None:
        self._total, self._grain, self._longest, self._workers = total, grain, longest, workers
        self._next = 0
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[tuple[int, int]]:
        size = self._grain
        while True:
            with self._lock:
                start = self._next
                share = max(self._grain, (self._total - start) // (2 * self._workers - 1))
                stop = self._next = min(start + min(size, share, self._longest), self._total)
            if start == stop:
                return
            began = time.perf_counter()
            yield start, stop
            size = (stop - start) * 4 if time.perf_counter() - began < _QUICK else max(1, (stop - start) // 2)

    def cancel(self) -> None:
        with self._lock:
            self._next = self._total


def in_sequence(total: int, grain: int) -> Iterator[tuple[int, int]]:
    """Consecutive ranges over [0, total), for steps that only get quicker. None holds up an interrupt."""
    return iter(_Ranges(total, max(grain, 1), total, 1))


def in_parallel(work: Callable[[int, int], None], total: int, grain: int) -> None:
    """Call `work(start, stop)` over [0, total) on `torch.get_num_threads()` threads, this one included.

    `grain` is the shortest range worth a thread: about 0.2 ms of work.
    """
    grain = max(grain, 1)
    if total <= grain:
        work(0, total)
        return
    workers = min(torch.get_num_threads(), -(-total // grain))
    ranges = _Ranges(total, grain, _MOST_GRAINS * grain, workers)

    def drain() -> None:
        for start, stop in ranges:
            work(start, stop)

    try:
        helpers = [_pool.submit(drain) for _ in range(workers - 1)]
    except RuntimeError:  # No new threads once the interpreter has begun to shut down.
        helpers = []
    try:
        drain()
    finally:
        ranges.cancel()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def in_one_piece(job: Callable[[], None], *, long: bool) -> None:
    """Run a job that cannot be split. A `long` one gets its own thread, for an interrupt to leave behind."""
    try:
        running = _pool.submit(job) if long else None
    except RuntimeError:
        running = None
    if running is None:
        job()
    else:
        running.result()


def side_by_side(*jobs: Callable[[], None], worthwhile: bool) -> None:
    """Run independent jobs, at the same time if they are long enough to be `worthwhile`."""

    def work(start: int, stop: int) -> None:
        for job in jobs[start:stop]:
            job()

    in_parallel(work, len(jobs), 1 if worthwhile else len(jobs))
