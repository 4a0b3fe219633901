"""The child process in which native libraries read files."""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import workbench as wb
from workbench.io.isolation import read_isolated

SCRIPT = """
import os, signal, time

def read(set_limit, action, value=None):
    print("noise", flush=True)
    if action == "abort":
        os.abort()
    if action == "allocate":
        return len(bytearray(value))
    if action == "interrupt":
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)
    return os.getpid(), os.getppid(), value
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return lambda *arguments: read_isolated("Library", tmp_path / "script.py", 1000, *arguments)


def test_one_child_serves_many_files_and_is_replaced_when_it_ends(call, capfd):
    first = call("echo")[0]
    assert call("echo")[0] == first != os.getpid()
    os.kill(first, signal.SIGTERM)
    assert call("echo")[0] != first
    with pytest.raises(wb.FileFormatError, match="Library crashed on it"):
        call("abort")
    assert (call("echo", 7)[2], capfd.readouterr()) == (7, ("", ""))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_memory_is_limited(call):
    with pytest.raises(wb.FileFormatError, match="limit on memory"):
        call("allocate", 2**29)
    assert call("allocate", 2**20) == 2**20


def test_after_an_interrupt_the_next_file_gets_its_own_result(call):
    with pytest.raises(KeyboardInterrupt):
        call("interrupt", "old")
    assert call("echo", "new")[2] == "new"


def test_threads_and_forked_workers_get_their_own_results(call):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda value: call("echo", value)[2], range(40))) == list(range(40))
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    worker = context.Process(target=lambda: results.put(call("echo")))
    worker.start()
    worker.join()
    assert (worker.exitcode, results.get()[1], call("echo")[1]) == (0, worker.pid, os.getpid())


def test_a_library_that_cannot_be_imported_is_not_taken_for_a_damaged_file(tmp_path):
    (tmp_path / "script.py").write_text("raise ImportError('libGL.so.1')")
    with pytest.raises(wb.FileFormatError, match=r"cannot be imported \(libGL"):
        read_isolated("Library", tmp_path / "script.py", 1000)
