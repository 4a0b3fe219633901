from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from tests.cuda.support import ON_GPU
from workbench.dispatch import backends, device_status, dispatcher

# These are not for importing here: some need Triton, and some register a device for the whole process.
collect_ignore = [
    "machine_code.py",
    "binaries.py",
    "deferred_checks.py",
    "main_job.py",
    "fake_device.py",
    "without_triton.py",
    "sanitizer.py",
]


@pytest.fixture(autouse=True)
def sanitizer():
    """In the interpreter, every test runs under the bounds and race checks."""
    if ON_GPU or not find_spec("triton"):
        yield None
        return
    from tests.cuda.sanitizer import sanitizing

    with sanitizing() as sanitizer:
        yield sanitizer


@pytest.fixture
def gpu_shapes(monkeypatch):
    """Give programs as few queries in the interpreter as they have on a GPU. That is much slower."""
    monkeypatch.setattr("workbench.cuda.launch.rows_per_program", lambda rows, on_gpu: on_gpu)


@pytest.fixture
def new_gpu(monkeypatch):
    """No findings yet, and the kernels are the default for the tests' device."""
    known = {}
    monkeypatch.setattr(
        device_status, "status", lambda device: known.setdefault(device, device_status.DeviceStatus(device))
    )
    monkeypatch.setattr(dispatcher, "backend_for", lambda device: backends.forced_backend() or "cuda")


@pytest.fixture
def cuda():
    pytest.importorskip("triton")
    names = ("launch", "first_in_ball", "farthest", "graph", "neighbors", "smoothing", "surface")
    return SimpleNamespace(**{name: import_module(f"workbench.cuda.{name}") for name in names})
