"""Doing slow work once the controls have come to rest, without holding them up."""

import threading
from collections.abc import Callable

_REST = 0.5  # In seconds.


class IdleWork:
    """Runs the latest job on a thread of its own, when no other has come for a while."""

    def __init__(self, lock: threading.RLock, when_done: Callable[[], None]) -> None:
        """Jobs run without the `lock`. `when_done` runs with it, after a job that is still the latest."""
        self._lock, self._when_done = lock, when_done
        self._job: Callable[[], None] | None = None
        self._thread: threading.Timer | None = None
        self._is_running = False

    def submit(self, job: Callable[[], None] | None) -> None:
        """Replace the job. None only drops the one that there is."""
        with self._lock:
            if job == self._job:
                return
            self._job = job
            if not self._is_running:
                self._schedule()

    def _schedule(self) -> None:
        if self._thread is not None:
            self._thread.cancel()
        self._thread = None
        if self._job is not None:
            self._thread = threading.Timer(_REST, self._run, [self._job])
            self._thread.start()

    def _run(self, job: Callable[[], None]) -> None:
        with self._lock:
            if threading.current_thread() is not self._thread:
                return
            self._is_running = True
        try:
            job()
        finally:
            with self._lock:
                self._is_running = False
                if job == self._job:
                    self._when_done()
                else:
                    self._schedule()
