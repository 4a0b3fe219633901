from importlib.util import find_spec

import pytest

from tests.cuda.support import ON_GPU

collect_ignore = ["assembly.py", "binaries.py", "main_job.py", "remote.py", "unserved.py", "watch.py"]


@pytest.fixture(autouse=True)
def watch():
    """In the interpreter, every test runs under the bounds and race checks."""
    if ON_GPU or not find_spec("triton"):
        yield None
        return
    from tests.cuda.watch import watching

    with watching() as watch:
        yield watch


@pytest.fixture
def gpu_shapes(monkeypatch):
    """Give programs as few queries in the interpreter as they have on a GPU. That is much slower."""
    monkeypatch.setattr("workbench.cuda.launch.rows_per_program", lambda rows, on_a_gpu: on_a_gpu)
