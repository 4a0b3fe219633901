"""The waits that are not the work itself: the import, first calls, the first picture, and Ctrl-C."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Row

_IMPORT = "import time, torch; start = time.perf_counter(); import workbench"
_FIRST_CALL = """
import time, torch, workbench as wb
mesh = wb.examples.sphere(3)
points = mesh.verts
start = time.perf_counter()
wb.{call}
"""
_CALLS = (
    "knn(points, points, 16)",
    "estimate_normals(points)",
    "farthest_points(points, 16)",
    "sample_surface(mesh, 100)",
    "sample_surface(mesh, 100, even=True)",
    "closest_point(points, mesh)",
    "taubin_smooth(mesh)",
    "taubin_smooth(mesh, k=8)",
    "chamfer(points, points)",
    "laplacian_loss(mesh)",
    "normal_consistency_loss(mesh)",
)
# The first cells of the tour. A live page would start the background work, so the script does that itself.
_TOUR = """
import time
start = time.perf_counter()
import torch, workbench as wb
mesh = wb.examples.damaged()
lab = wb.explore(mesh)
lab._repr_mimebundle_()
print(time.perf_counter() - start)

from workbench.view.widgets.precompiling import precompile_panels
start = time.perf_counter()
precompile_panels(mesh, None).join()
print(time.perf_counter() - start)

for panel in {panels}:
    start = time.perf_counter()
    lab.panel = panel
    print(time.perf_counter() - start)
    assert lab.error is None
"""
_PANELS = ("neighbors", "sampling", "smoothing", "gradients")
_INTERRUPT = """
import os, signal, threading, time, torch, workbench as wb
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
query, points = torch.rand(2, 10_000_000, 3)
wb.knn(query[:1000], points[:1000], 16)
start = time.perf_counter() + {delay}
threading.Timer({delay}, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    while True:
        wb.knn(query, points, 16)
except KeyboardInterrupt:
    pass
"""


def run() -> Iterator[Row]:
    yield _within("`import workbench`, after torch", min(_elapsed(_IMPORT) for _ in range(3)), 200)
    runs = {call: [_first_calls(call)] for call in _CALLS}
    for column, (when, budget) in enumerate([("ever", 5000), ("in a later process", 1500)]):
        # The best of three runs counts. Only the slowest call needs all of them.
        while True:
            slowest, call = max((min(run[column] for run in own), call) for call, own in runs.items())
            if len(runs[call]) == 3:
                break
            runs[call].append(_first_calls(call))
        yield _within(f"The slowest first call {when}: `{call}`", slowest, budget)
    for when, milliseconds in zip(
        ("ever", "in a later process"), _first_calls("diagnose(mesh)"), strict=True
    ):
        yield Row(f"The first `diagnose` {when}", milliseconds, "", math.nan)
    yield from _tour()
    longest = max(_elapsed(_INTERRUPT.format(delay=delay)) for delay in (0.1, 0.3, 0.6, 1.0, 1.5, 2.5))
    yield _within("Ctrl-C in a 10M x 10M KNN, the longest wait", longest, 1000)


def _first_calls(call: str) -> list[float]:
    """The time of a process's first call with an empty cache, and then with the cache that it leaves."""
    with tempfile.TemporaryDirectory() as cache:
        return [_elapsed(_FIRST_CALL.format(call=call), NUMBA_CACHE_DIR=cache) for _ in range(2)]


def _tour() -> Iterator[Row]:
    """One run in a new process with an empty cache, since it compiles nearly every kernel."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", _TOUR.format(panels=_PANELS)]
        printed = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    picture, background, *panels = (1e3 * float(line) for line in printed.split())
    slowest, panel = max(zip(panels, _PANELS, strict=True))
    yield Row("From a fresh install to the tour's first picture, with the imports", picture, "", math.nan)
    yield Row("Compiling the panels' kernels in the background after that", background, "", math.nan)
    yield _within(f"The slowest first use of a panel after that: {panel.title()}", slowest, 1000)


def _within(work: str, milliseconds: float, budget: float) -> Row:
    return Row(work, milliseconds, "the budget", budget, target=1)


def _elapsed(script: str, **environment: str) -> float:
    """Milliseconds from `start` to the end of a script, in a new process."""
    command = [sys.executable, "-c", f"{script}\nprint(time.perf_counter() - start)"]
    return 1e3 * float(subprocess.check_output(command, env=os.environ | environment))
