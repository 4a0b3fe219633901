"""Our viewer, K3D and a stock FigureWidget in JupyterLab, each with the same mesh, colors and slider."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import ABSENT, Row
from tests.browser.harness import open_lab

_NUM_UPDATES, _NUM_DRAG_STEPS = 5, 10
_NUM_OPENINGS, _OPENING_S = 4, 120
_NUM_POINTS = 5_000_000

_SET_UP = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import ipywidgets
import workbench as wb
from benchmarks.shapes import scan, surface_points
from workbench.view import explorer
explorer.precompile_panels = lambda *_: None  # It would take a core from the contestants.
mesh = scan(2)

def smoothed(lam):
    verts = wb.taubin_smooth(mesh, lam=lam).verts
    return verts, (verts - mesh.verts).norm(dim=-1).numpy()

def with_slider(view, update):
    slider = ipywidgets.IntSlider(50).add_class("wb-set-lam")
    slider.observe(lambda change: update(*smoothed(change.new / 100)), "value")
    return ipywidgets.VBox([slider, view])
"""
_OURS = "lab = wb.explore(mesh)\nlab.panel = 'smoothing'\nlab.quantity = 'Displacement'\nlab"
# The peers' arrays are of the types that travel as binary.
_STOCK = """
import plotly.graph_objects as go

def arrays(verts, moved):
    return dict(zip("xyz", verts.T.contiguous().numpy()), intensity=moved)

corners = dict(zip("ijk", mesh.faces.T.int().contiguous().numpy()))
figure = go.FigureWidget(go.Mesh3d(**arrays(*smoothed(0.5)), **corners, flatshading=True), dict(height=570))
with_slider(figure, lambda *result: figure.data[0].update(arrays(*result)))
"""
_K3D = """
import k3d

verts, moved = smoothed(0.5)
drawn = k3d.mesh(verts.numpy(), mesh.faces.numpy().astype("uint32"), attribute=moved, flat_shading=True)
plot = k3d.plot(height=570, grid_visible=False, camera_auto_fit=True)
plot += drawn

def update(verts, moved):
    with drawn.hold_sync():
        drawn.vertices, drawn.attribute = verts.numpy(), moved

with_slider(plot, update)
"""
_CLOUD_SET_UP = f"cloud = surface_points({_NUM_POINTS})\nwb.show(cloud[:1000]).figure;"
_COUNT_BYTES = """() => {
    window.received = 0;
    jupyterapp.shell.currentWidget.sessionContext.iopubMessage.connect((_, {content, buffers = []}) => {
        received += JSON.stringify(content).length + buffers.reduce((sum, b) => sum + b.byteLength, 0);
    });
}"""
_TIMING = "(seconds) => Promise.race([timing, new Promise((resolve) => setTimeout(resolve, 1000 * seconds))])"


class _Update(NamedTuple):
    """The medians for one step of a slider, and the mean for a step of a drag. Times are in milliseconds."""

    first_picture: float
    whole_picture: float
    main_thread: float
    kilobytes: float
    main_thread_in_drag: float


def browser_rows(size: str) -> Iterator[Row]:
    step, stock_name = "A slider's step", "a stock FigureWidget"
    with tempfile.TemporaryDirectory() as folder, open_lab(Path(folder)) as lab:
        ours = _time_updates(lab, "ours", _OURS)
        if find_spec("k3d") is None:
            ABSENT.add("K3D")
        else:
            k3d = _time_updates(lab, "k3d", _K3D)
            yield Row(
                f"{step}, browser's main thread, {size}", ours.main_thread, "K3D", k3d.main_thread, target=5
            )
            yield Row(
                f"A step of a drag, browser's main thread, {size}",
                ours.main_thread_in_drag,
                "K3D",
                k3d.main_thread_in_drag,
            )
            yield Row(f"{step}, key to whole picture, {size}", ours.whole_picture, "K3D", k3d.whole_picture)
            yield Row(f"{step}, bytes sent, {size}", ours.kilobytes, "K3D", k3d.kilobytes, "kB")
        stock = _time_updates(lab, "stock", _STOCK)
        yield Row(
            f"{step}, key to first picture, {size}",
            ours.first_picture,
            stock_name,
            stock.first_picture,
            target=15,
        )
        with _opened(lab, "cloud", _CLOUD_SET_UP, "wb.show(cloud)") as (_, times):
            for picture, time in zip(("first", "whole"), times, strict=True):
                yield Row(f"Opening {_NUM_POINTS:,} points, cell to {picture} picture", time, "", np.nan)


@contextmanager
def _opened(lab: Any, name: str, set_up: str, cell: str) -> Iterator[tuple[Any, list[float]]]:
    """The page once the cell's view is drawn, and the times to its first and its whole picture."""
    with lab.notebook(name, [_SET_UP + set_up], viewport={"width": 1280, "height": 1300}) as notebook:
        page = notebook.page
        notebook.python("None")
        page.evaluate(Path(__file__).with_name("viewers_probe.js").read_text(encoding="utf-8"))
        page.evaluate("watch()")
        notebook.append_cell(cell)
        # A stock FigureWidget sometimes opens as empty axes, and stays so until its cell is run again.
        for _ in range(_NUM_OPENINGS):
            page.locator(".wb-viewer, .wb-set-lam").first.scroll_into_view_if_needed()
            if times := page.evaluate(_TIMING, _OPENING_S):
                yield page, times
                return
            notebook.command("notebook:run-cell")
        raise TimeoutError(f"The view was not drawn in {_NUM_OPENINGS} runs of its cell.")


def _time_updates(lab: Any, name: str, cell: str) -> _Update:
    with _opened(lab, name, "", cell) as (page, _):
        page.evaluate(_COUNT_BYTES)
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def main_thread_ms() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return next(1e3 * each["value"] for each in metrics if each["name"] == "TaskDuration")

        updates = []
        page.locator(".wb-set-lam:visible .noUi-handle").focus()
        for _ in range(1 + _NUM_UPDATES):
            page.evaluate("received = 0; watch()")
            before = main_thread_ms()
            page.keyboard.press("ArrowLeft")
            if not (times := page.evaluate(_TIMING, _OPENING_S)):
                raise TimeoutError(f"The slider of {name} changed nothing.")
            updates.append([*times, main_thread_ms() - before, page.evaluate("received") / 1e3])

        before = main_thread_ms()
        for _ in range(_NUM_DRAG_STEPS):
            page.evaluate("watch()")
            page.keyboard.press("ArrowLeft")
            page.evaluate("firstPicture")
        page.evaluate(_TIMING, _OPENING_S)
        in_drag = (main_thread_ms() - before) / _NUM_DRAG_STEPS
    first, whole, main_thread, kilobytes = np.median(updates[1:], axis=0).tolist()
    return _Update(first, whole, main_thread, kilobytes, in_drag)
