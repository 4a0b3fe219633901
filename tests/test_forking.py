"""A process that is forked while another thread is at work in this package can use all of it."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import torch
from numba.core import event

import workbench as wb
from workbench import forking
from workbench.cpu.jit import kernel
from workbench.dispatch import device_status

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]

TIMEOUT = 60  # Seconds to wait for something that happens at once unless the test is failing.


def works_in_a_child(job):
    child = multiprocessing.get_context("fork").Process(target=job)
    child.start()
    child.join(TIMEOUT)
    child.kill()
    return child.exitcode == 0


def works_during(work, job):
    """Fork while a thread is inside `work(pause)`, where `pause()` lasts until the child has ended."""
    inside, finished = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=[lambda: (inside.set(), finished.wait())])
    thread.start()
    try:
        return inside.wait(TIMEOUT) and works_in_a_child(job)
    finally:
        finished.set()
        thread.join()


@pytest.mark.parametrize("earlier", [[], [np.int8]], ids=["first types", "further types"])
def test_a_fork_while_a_kernel_compiles(earlier, monkeypatch):
    monkeypatch.setattr("workbench.cpu.cache.CheckedCache.load_overload", lambda *_: None)
    monkeypatch.setattr("workbench.cpu.cache.CheckedCache.save_overload", lambda *_: None)
    compiling = threading.Event()

    class Listener(event.Listener):
        def on_start(self, _):
            compiling.set()

        def on_end(self, _):
            pass

    @kernel
    def double(x):
        x[0] += x[0]

    def run(dtype):
        values = np.array([21], dtype)
        double(values)
        assert (values[0], gc.isenabled()) == (42, True)

    for dtype in earlier:
        run(dtype)
    with event.install_listener("numba:compile", Listener()):
        thread = threading.Thread(target=run, args=[np.float64])
        thread.start()
        assert compiling.wait(TIMEOUT)
        assert works_in_a_child(lambda: run(np.float32))
        thread.join()


def test_a_fork_during_a_self_check():
    status = device_status.DeviceStatus(torch.device("cpu"))

    def check(passes):
        status.run_self_check("module", "kernel", device_status.Variant(torch.float32), passes)
        assert status.self_check_failures == {}

    assert works_during(check, lambda: check(lambda: True))


def test_a_fork_while_a_cached_property_is_computed(monkeypatch):
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        @cached_property
        def value(self):
            return self.compute()

    monkeypatch.setattr(device_status, "Lazy", Lazy, raising=False)
    assert works_during(lambda pause: Lazy(pause).value, lambda: Lazy(int).value)


def test_a_thread_can_fork_inside_its_own_blocks():
    lock = forking.fork_safe_lock()
    with forking.delay_forks(), lock:
        assert works_in_a_child(lock.release)


def test_every_lock_that_outlives_a_call_is_safe_to_fork_with():
    package = Path(wb.__file__).parent
    makers = {path.name for path in package.rglob("*.py") if "Lock()" in path.read_text(encoding="utf-8")}
    assert makers == {"forking.py", "threads.py"}  # The pool's lock belongs to one call.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "module"),
    [
        ("wb.knn([[0.0]], [[5.0], [2.0]], 2)", "numba"),
        ("wb.Recorder()", "workbench.diagnostics"),
        ("wb.examples.sphere(0).to_trimesh()", "trimesh"),
    ],
)
def test_a_fork_while_a_first_call_is_importing(call, module):
    script = f"""
import os, signal, sys, threading, time, workbench as wb
threading.Thread(target=lambda: {call}).start()
while {module!r} not in sys.modules:
    time.sleep(0.001)
if os.fork() == 0:
    signal.alarm({TIMEOUT})
    {call}
    os._exit(0)
assert os.wait()[1] == 0
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, cwd=Path(wb.__file__).parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
