"""Damaged cache files are compiled again and replaced."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

import workbench as wb
from workbench.cpu.jit import kernel


def zeroed(data, start, stop):
    return data[:start] + bytes(stop - start) + data[stop:]


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "all zeros": lambda data: bytes(len(data)),
    "zeros in the middle": lambda data: zeroed(data, len(data) // 8, len(data) // 4),
    "zeros near the end": lambda data: zeroed(data, len(data) - 20, len(data) - 10),
}


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Runs a small kernel as a new process would, and tells whether it had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = tmp_path / "doubling.py"
    source.write_text("def double(x):\n    x[0] += x[0]\n")
    spec = importlib.util.spec_from_file_location("doubling", source)
    monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))

    def run(dtype=np.float64):
        spec.loader.exec_module(module)
        values = np.array([21], dtype)
        with event.install_recorder("numba:compile") as compilations:
            kernel(module.double)(values)
        assert values.tolist() == [42]
        return bool(compilations.buffer)

    return run


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(compiles, tmp_path, suffix, damage):
    assert compiles()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert (compiles(), compiles()) == (True, False)


def test_a_file_that_holds_the_code_for_other_types_is_not_run(compiles, tmp_path):
    assert (compiles(np.float64), compiles(np.int16)) == (True, True)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    second.write_bytes(first.read_bytes())
    assert (compiles(np.int16), compiles(np.int16), compiles(np.float64)) == (True, False, False)


def test_a_damaged_index_that_cannot_be_replaced_is_passed_over(compiles, tmp_path, monkeypatch):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    compiles()
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(os, "replace", read_only)
    assert compiles()


@pytest.mark.slow
def test_a_search_heals_object_code_with_a_block_of_zeros(tmp_path):
    def search():
        script = "import workbench as wb; print(wb.knn([[0.0]], [[5.0], [2.0]], 2).idx.tolist())"
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
        folder = Path(wb.__file__).parents[1]
        output = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=env, text=True)
        assert output.endswith("[[1, 0]]\n")
        return "data saved" in output

    assert search()
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(zeroed(path.read_bytes(), 512, 2048))
    assert (search(), search()) == (True, False)
