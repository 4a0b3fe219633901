"""Ranges, the pool, and Ctrl-C."""

import signal
import threading
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import workbench as wb
from tests import oracles
from workbench.cpu import closest, farthest, scan, smoothing, surface, threads, tree, walk

TIMEOUT = 60  # Seconds to wait for something that happens at once unless the test is failing.


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def workers(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def ctrl_c():
    """Sends the main thread a real SIGINT, which a process started in the background would ignore."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("total", "grain"), [(0, 1), (5, 0), (5, 9), (1000, 1), (100_003, 64)])
def test_ranges_cover_every_row_once(workers, total, grain):
    ranges = []
    threads.parallel_for(lambda start, stop: ranges.append((start, stop)), total, grain)
    for covered in (sorted(ranges), list(threads.sequential_ranges(total, grain))):
        assert [row for start, stop in covered for row in range(start, stop)] == list(range(total))


def test_as_many_threads_work_at_once_as_torch_is_given(workers):
    barrier, seen = threading.Barrier(workers, timeout=TIMEOUT), set()

    def work(start, stop):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            barrier.wait()

    threads.parallel_for(work, 1000, 1)
    assert len(seen) == workers


def test_an_error_in_any_range_reaches_the_caller(workers):
    def work(start, stop):
        if start <= 500 < stop:
            raise MemoryError("row 500")

    with pytest.raises(MemoryError, match="row 500"):
        threads.parallel_for(work, 1000, 1)


def test_slow_ranges_shrink(monkeypatch):
    monkeypatch.setattr(threads, "time", SimpleNamespace(perf_counter=count().__next__))
    lengths = [stop - start for start, stop in threads.sequential_ranges(1000, 16)]
    assert lengths[:6] == [16, 8, 4, 2, 1, 1]


def test_quick_rows_such_as_padding_never_earn_one_huge_range(workers, monkeypatch):
    monkeypatch.setattr(threads, "time", SimpleNamespace(perf_counter=lambda: 0))
    lengths = []
    threads.parallel_for(lambda start, stop: lengths.append(stop - start), 10**6, 10)
    assert 10 < max(lengths) <= 1000


def sphere():
    return wb.examples.sphere(5)


# The kernel, which two of its arguments are the range, the rows in all, and a call that runs it.
LONG_CALLS = {
    "tree": (walk, "_walk", 0, 50_000, lambda: wb.knn(torch.rand(50_000, 3), torch.rand(5000, 3), 16)),
    "k = 4000": (
        scan,
        "_scan",
        0,
        128,
        lambda: wb.knn(torch.rand(16, 8, 3), torch.rand(16, 200_000, 3), 4000),
    ),
    "closest": (closest, "_walk", 0, 20_000, lambda: wb.closest_point(torch.rand(20_000, 3), sphere())),
    "farthest": (
        farthest,
        "_pick_points",
        2,
        50_000,
        lambda: wb.farthest_points(torch.rand(50_000, 3), 50_000),
    ),
    "sampling": (surface, "_look_up_faces", 0, 10**6, lambda: wb.sample_surface(sphere(), 10**6)),
    "smoothing": (smoothing, "_update_vertices", 7, 10**7, lambda: wb.taubin_smooth(sphere(), steps=500)),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call_after_a_small_part_of_its_work(workers, ctrl_c, monkeypatch, name):
    module, kernel_name, at, total, call = LONG_CALLS[name]
    kernel, done, stopped = getattr(module, kernel_name), [], threading.Event()

    def interrupted(*arguments):
        done.append(arguments[at + 1] - arguments[at])
        if threading.current_thread() is threading.main_thread():
            kernel(*arguments)
            ctrl_c()
        else:
            stopped.wait(TIMEOUT)

    with monkeypatch.context() as patch:
        patch.setattr(module, kernel_name, interrupted)
        with pytest.raises(KeyboardInterrupt):
            call()
        stopped.set()
        pool = threads._pool
        threads._replace_pool()
        pool.shutdown()  # Whatever the other threads were still going to do is now done.
    assert 0 < sum(done) < total / 10
    points = torch.rand(300, 3)
    assert wb.knn(points, points, 40).idx.tolist() == oracles.nearest(points, points, 40)[1].tolist()


def test_ctrl_c_does_not_wait_for_a_huge_tree(ctrl_c, monkeypatch):
    stopped, finished = threading.Event(), threading.Event()

    def uninterruptible(*_):
        assert threading.current_thread() is not threading.main_thread()
        threading.Timer(0.05, ctrl_c).start()
        stopped.wait(TIMEOUT)
        finished.set()

    monkeypatch.setattr(tree, "_partition", uninterruptible)
    with pytest.raises(KeyboardInterrupt):
        wb.PointIndex(torch.zeros(2**21, 3))
    assert not finished.is_set()
    stopped.set()


def test_a_tree_built_on_its_own_thread_is_the_same(monkeypatch):
    monkeypatch.setattr(tree, "_LONG_BUILD_POINTS", 1)
    points = torch.rand(300, 3)
    np.testing.assert_array_equal(wb.knn(points, points, 3).idx, oracles.nearest(points, points, 3)[1])
