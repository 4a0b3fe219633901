"""Timing, peak memory, and the row in which every benchmark reports."""

import gc
import math
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LEAST_ROUNDS, _MOST_ROUNDS, _SECONDS_PER_RACE = 5, 50, 3.0

ABSENT: set[str] = set()


@dataclass(frozen=True)
class Row:
    """One cost of ours beside a peer's, or beside a budget. Less is better.

    Attributes:
        peer: Empty for a cost that is compared with nothing.
        target: The least `ratio` that we aim for, if there is one.
        raced: Whether the peer is another library doing the same work.
    """

    work: str
    ours: float
    peer: str
    theirs: float
    unit: str = "ms"
    target: float | None = None
    raced: bool = False

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


def race(
    work: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    *,
    target: float | None = None,
    check: Callable[[Any, Any], None] | None = None,
) -> Row:
    """Our best time beside that of the fastest peer.

    Everyone runs once untimed, and `check(our result, a peer's result)` raises if the two disagree. The
    timed runs then take turns, so that a busy spell of the machine does not fall on one contestant alone.
    A peer whose call cannot import its library is left out, and noted in `ABSENT`.
    """
    result, present = ours(), {}
    for name, peer in peers.items():
        try:
            theirs = peer()
        except ImportError:
            ABSENT.add(name)
            continue
        present[name] = peer
        if check is not None:
            check(result, theirs)
    mine, *others = best_times([ours, *present.values()])
    fastest, name = min(zip(others, present, strict=True), default=(math.nan, "no peer installed"))
    return Row(work, mine, name, fastest, target=target, raced=True)


def best_times(calls: list[Callable[[], Any]]) -> list[float]:
    """The shortest time, in milliseconds, of each of some calls that are already warm."""
    best = [float("inf")] * len(calls)
    deadline = time.perf_counter() + _SECONDS_PER_RACE
    gc.collect()
    for rounds in range(_MOST_ROUNDS):
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for i, call in enumerate(calls):
            time.sleep(0.03)  # The last contestant's OpenMP threads spin for a while after it returns.
            start = time.perf_counter()
            call()
            best[i] = min(best[i], 1e3 * (time.perf_counter() - start))
    return best


def peak_megabytes(prepare: Callable[..., Callable[[], Any]], *args: Any) -> float:
    """How far resident memory rises during the call that `prepare(*args)` returns, in a fresh process.

    It reads Linux's high-water mark, so it sees numba's and torch's allocations alike.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_peak, prepare, args).result()


def _measure_peak(prepare: Callable[..., Callable[[], Any]], args: tuple[Any, ...]) -> float:
    import ctypes

    call = prepare(*args)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or the call could hide in memory that `prepare` has freed.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _status_megabytes("VmRSS")
    call()
    return _status_megabytes("VmHWM") - before


def _status_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6
