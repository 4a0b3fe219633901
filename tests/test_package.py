"""The package in a fresh interpreter: what importing it costs, and where it cannot write."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb

PACKAGE = Path(wb.__file__).parent
SEARCH = "print(wb.knn([[0.0]], [[5.0], [2.0]], 2).idx.tolist())"


def run(script, folder=PACKAGE.parent, **variables):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_heavy_libraries_load_only_when_they_are_needed():
    script = f"""
import sys, torch
heavy = {{"anywidget", "ipywidgets", "numba", "plotly", "scipy", "trimesh", "triton", "torch._dynamo"}}
state = torch.get_rng_state()
import workbench as wb
print(sorted(heavy & set(sys.modules)), torch.equal(state, torch.get_rng_state()))
with wb.use_backend("portable"):
    wb.taubin_smooth(wb.examples.sphere(0))
print(sorted(heavy & set(sys.modules)))
{SEARCH}
print(sorted(heavy & set(sys.modules) - {{"scipy"}}))  # numba imports SciPy where it finds it.
"""
    assert run(script) == ["[] True", "[]", "[[1, 0]]", "['numba']"]


def test_every_public_name_exists_and_is_documented():
    assert dir(wb) == sorted(wb.__all__)
    assert [name for name in wb.__all__ if not getattr(wb, name).__doc__] == []
    with pytest.raises(AttributeError, match="no attribute 'knn_points'"):
        _ = wb.knn_points


def test_a_geometry_error_crosses_between_processes():
    error = pickle.loads(pickle.dumps(wb.GeometryError("bad", items=[3], indices=[40, 41])))
    assert (str(error), error.items, error.indices) == ("bad", [3], [40, 41])


@pytest.mark.slow
def test_kernels_run_from_a_read_only_install_without_a_home(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "workbench", ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a folder is needed stops even root, whom permissions do not.
    blocked = tmp_path / "workbench/cpu/__pycache__"
    blocked.touch()
    lines = run(
        f"import workbench as wb; print(wb.__file__); {SEARCH}",
        tmp_path,
        HOME=blocked,
        XDG_CACHE_HOME=blocked,
    )
    assert lines == [str(tmp_path / "workbench/__init__.py"), "[[1, 0]]"]
    assert list(tmp_path.rglob("*.nbi")) == []


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="limits the size of files with setrlimit")
def test_kernels_run_on_a_full_disk_and_are_cached_once_there_is_room(tmp_path):
    script = f"import workbench as wb; {SEARCH}"
    full = "import resource, torch; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "
    assert run(full + script, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == ["[[1, 0]]"]
    assert list(tmp_path.rglob("*.nbc")) == []
    assert run(script, NUMBA_CACHE_DIR=tmp_path) == ["[[1, 0]]"]
    assert any("data loaded" in line for line in run(script, NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1))
