"""Doing the latest of a stream of jobs now and then, and never losing the last."""

import threading
import time
from collections.abc import Callable

# After a job comes a pause of at least this many seconds, and at least this many times the job's own length.
_LEAST_PAUSE, _PAUSE_FACTOR = 0.1, 4


class Throttle:
    """Runs a job at once, unless it comes during the pause after another. Then only the latest is kept."""

    def __init__(self, lock: threading.RLock, clock: Callable[[], float] = time.monotonic) -> None:
        """Jobs run holding the `lock`, in the caller's thread or in a timer's."""
        self._lock, self._clock = lock, clock
        self._waiting: Callable[[], None] | None = None
        self._timer: threading.Timer | None = None
        self._free_at = -float("inf")

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._waiting = job
            if (pause := self._free_at - self._clock()) <= 0:
                self.flush()
            elif self._timer is None:
                # A little late, so that a loop which is still running does the work in its own thread.
                self._timer = threading.Timer(pause + _LEAST_PAUSE, self.flush)
                self._timer.start()

    def flush(self) -> None:
        """Run the job that is waiting, if there is one."""
        with self._lock:
            job, timer, self._waiting, self._timer = self._waiting, self._timer, None, None
            if timer is not None:
                timer.cancel()
            if job is not None:
                start = self._clock()
                job()
                end = self._clock()
                self._free_at = end + max(_LEAST_PAUSE, _PAUSE_FACTOR * (end - start))
