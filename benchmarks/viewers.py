"""From a slider to the redrawn view of a large mesh: the kernel's share, the browser's, and the bytes.

The browser's rows need `chromium` on PATH, and use the browser tests' JupyterLab.
"""

import itertools
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.harness import Row, best_times
from benchmarks.shapes import faces_of, scan

_ALLOWANCE_MS = 100
_UPDATES = 5
_OPENINGS, _OPENING_S = 6, 60

_SET_UP = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import ipywidgets
import plotly.graph_objects as go
import workbench as wb
from benchmarks.shapes import scan
mesh = scan(2)
"""
_OURS = "lab = wb.explore(mesh)\nlab.panel = 'smoothing'\nlab"
# The same picture, and the same work for its slider, with arrays of the types that travel as binary.
_STOCK = """
def smoothed(lam):
    verts = wb.taubin_smooth(mesh, lam=lam).verts
    moved = (verts - mesh.verts).norm(dim=-1)
    return dict(zip("xyz", verts.T.contiguous().numpy()), intensity=moved.numpy())

corners = dict(zip("ijk", mesh.faces.T.int().contiguous().numpy()))
figure = go.FigureWidget(go.Mesh3d(**smoothed(0.5), **corners, flatshading=True), dict(height=570))
slider = ipywidgets.IntSlider(50).add_class("wb-set-lam")
slider.observe(lambda change: figure.data[0].update(smoothed(change.new / 100)), "value")
ipywidgets.VBox([slider, figure])
"""
# A sum over the vertices that the graphics card holds, which changes once it has been given new ones.
_DRAWN = """() => {
    const glplot = document.querySelector(".js-plotly-plot")?._fullLayout?.scene?._scene?.glplot;
    const mesh = glplot?.objects.find((object) => object.triangleCount);
    return mesh?.positions.slice(0, 500).flat().reduce((a, b) => a + b);
}"""
_COUNT_BYTES = """() => {
    window.received = 0;
    jupyterapp.shell.currentWidget.sessionContext.iopubMessage.connect((_, {content, buffers = []}) => {
        received += JSON.stringify(content).length + buffers.reduce((sum, b) => sum + b.byteLength, 0);
    });
}"""


def run() -> Iterator[Row]:
    size = f"{len(faces_of(scan(2))):,} faces"
    yield from _kernel(scan(2), size)
    if shutil.which("chromium") is None:
        print("The viewers' browser rows need `chromium` on PATH, and are left out.", file=sys.stderr)
        return
    from tests.browser.harness import open_lab

    with tempfile.TemporaryDirectory() as folder, open_lab(Path(folder)) as lab:
        ours, stock = _in_browser(lab, "ours", _OURS), _in_browser(lab, "stock", _STOCK)
    peer = "a stock FigureWidget"
    yield Row(f"A slider's step, browser's main thread, {size}", ours[0], peer, stock[0], target=10)
    yield Row(f"A slider's step, key to redrawn view, {size}", ours[1], peer, stock[1])
    yield Row(f"A slider's step, bytes sent, {size}", ours[2], peer, stock[2], "kB")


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
        ours, theirs = best_times([lambda: setattr(lab, "lam", next(values)), work])
        assert lab.error is None
        peer = f"the operators + {_ALLOWANCE_MS} ms"
        yield Row(
            f"A slider's step, kernel, {panel} panel, {size}", ours, peer, theirs + _ALLOWANCE_MS, target=1
        )


def _wait_until_drawn(notebook: Any) -> None:
    """A stock FigureWidget sometimes opens as empty axes, and stays so until its cell is run again."""
    for _ in range(_OPENINGS):
        notebook.python("None")
        notebook.page.locator(".wb-set-lam").scroll_into_view_if_needed()
        deadline = time.monotonic() + _OPENING_S
        while time.monotonic() < deadline:
            if notebook.page.evaluate(_DRAWN) is not None:
                return
            time.sleep(0.2)
        notebook.command("notebook:run-cell")
    raise TimeoutError(f"The mesh was not drawn in {_OPENINGS} runs of its cell.")


def _in_browser(lab: Any, name: str, cell: str) -> list[float]:
    """An update's median processor time and whole time, in milliseconds, and its kilobytes."""
    with lab.notebook(name, [_SET_UP, cell]) as notebook:
        page = notebook.page
        _wait_until_drawn(notebook)
        page.evaluate(_COUNT_BYTES)
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def counters() -> np.ndarray:
            page.evaluate(
                "async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame) }"
            )
            metrics = {
                each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]
            }
            return np.array(
                [1e3 * metrics["TaskDuration"], 1e3 * time.perf_counter(), page.evaluate("received") / 1e3]
            )

        costs = []
        handle = page.locator(".wb-set-lam .noUi-handle")
        handle.focus()
        for _ in range(1 + _UPDATES):
            drawn, before = page.evaluate(_DRAWN), counters()
            page.keyboard.press("ArrowLeft")
            page.wait_for_function(f"({_DRAWN})() !== {drawn!r}", polling=25)
            costs.append(counters() - before)
    return np.median(costs[1:], axis=0).tolist()
