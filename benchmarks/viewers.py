"""From a slider to the redrawn view of a large mesh: the kernel's share, the browser's, and the bytes.

The browser's rows need `chromium` on PATH, and use the browser tests' JupyterLab.
"""

import itertools
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import workbench as wb
from benchmarks.harness import Row, best_times
from benchmarks.shapes import faces_of, scan

_ALLOWANCE_MS = 50


def run() -> Iterator[Row]:
    size = f"{len(faces_of(scan(2))):,} faces"
    yield from _kernel(scan(2), size)
    if shutil.which("chromium") is None:
        print("The viewers' browser rows need `chromium` on PATH, and are left out.", file=sys.stderr)
        return
    from benchmarks.viewers_in_browser import browser_rows

    yield from browser_rows(size)


def _kernel(mesh: wb.Mesh, size: str) -> Iterator[Row]:
    def smooth(shape: wb.Mesh = mesh) -> wb.Mesh:
        return wb.taubin_smooth(shape, nan_policy="omit")

    def differentiate() -> None:
        smooth()
        wb.gradient_flow(lambda shape: wb.laplacian_loss(smooth(shape), nan_policy="omit"), mesh)

    lab = wb.explore(mesh)
    lab._repr_mimebundle_()  # Makes the widgets, so that their messages are put together too.
    values = itertools.cycle([0.49, 0.5])
    operators: dict[str, Callable[[], Any]] = {
        "defects": smooth,
        "smoothing": smooth,
        "gradients": differentiate,
    }
    for panel, work in operators.items():
        lab.panel = panel
        if panel == "smoothing":
            lab.quantity = "Displacement"
        ours, theirs = best_times([lambda: setattr(lab, "lam", next(values)), work])
        assert lab.error is None
        peer = f"the operators + {_ALLOWANCE_MS} ms"
        yield Row(
            f"A slider's step, kernel, {panel} panel, {size}", ours, peer, theirs + _ALLOWANCE_MS, target=1
        )
