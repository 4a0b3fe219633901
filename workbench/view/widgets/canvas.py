"""The widgets of our own: one that draws a scene in the browser, and HTML with buttons. See web/."""

import gzip
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, ClassVar

import anywidget
import ipywidgets
import numpy as np
import traitlets
from plotly.offline import get_plotlyjs, get_plotlyjs_version

from workbench.view.model.camera import UPS
from workbench.view.render.figure import Spec, camera_spec, figure_spec
from workbench.view.scene.layers import Scene


def web(*names: str) -> str:
    """The text of some files of web/, joined."""
    return "\n".join((files(__package__) / "web" / name).read_text(encoding="utf-8") for name in names)


CANVAS_SCRIPT = web("dom.js", "plotly.js", "depth.js", "flight.js", "timeline.js", "canvas.js")
STYLE = web("viewer.css", "controls.css")


@cache
def plotly_script() -> Spec:
    script = gzip.compress(get_plotlyjs().encode(), compresslevel=3, mtime=0)
    return {"version": get_plotlyjs_version(), "gzipped": script}


class PlotlyScript(anywidget.AnyWidget):
    """Carries plotly's own script to the page. It is never displayed, and all canvases share one.

    The script is state, not the reply to a request, so that a view appears even while the kernel is busy.
    """

    _esm = web("reload.js")
    version = traitlets.Unicode().tag(sync=True)
    gzipped = traitlets.Bytes().tag(sync=True)

    _shared: ClassVar["PlotlyScript | None"] = None

    @classmethod
    def shared(cls) -> "PlotlyScript":
        if cls._shared is None or cls._shared.comm is None:
            cls._shared = cls(**plotly_script())
        return cls._shared


class Text(anywidget.AnyWidget):
    """HTML whose buttons, made by `markup.button`, call back with their action."""

    _esm = web("dom.js", "text.js")
    value = traitlets.Unicode().tag(sync=True)

    def __init__(self, act: Callable[..., None]) -> None:
        super().__init__()
        self.on_msg(lambda _widget, action, _buffers: act(*action))


class Canvas(anywidget.AnyWidget):
    """Draws a scene with its legend and, for a replay, the timeline. A click calls back with an action.

    Everything is in traits, so a reloaded page shows the current state. A trait that has not changed is not
    sent, which is why the surfaces' faces and indices are kept apart from the rest of the figure.
    """

    _esm = CANVAS_SCRIPT
    _css = STYLE

    script = traitlets.Instance(PlotlyScript).tag(sync=True, **ipywidgets.widget_serialization)
    figure = traitlets.Dict().tag(sync=True)
    topology = traitlets.Dict().tag(sync=True)
    cameras = traitlets.Dict().tag(sync=True)
    overlay = traitlets.Dict().tag(sync=True)
    up = traitlets.Enum(UPS, "z").tag(sync=True)
    timeline = traitlets.Dict().tag(sync=True)
    position = traitlets.Int(0).tag(sync=True)
    playing = traitlets.Bool(False).tag(sync=True)

    def __init__(self, act: Callable[..., None], state: Spec) -> None:
        super().__init__(script=PlotlyScript.shared(), _dom_classes=["wb-canvas"], **state)
        self.on_msg(lambda _widget, action, _buffers: act(*action))

    def show(self, state: Spec) -> None:
        """Change some traits, in a single message."""
        with self.hold_sync():
            for name, value in state.items():
                setattr(self, name, value)


def scene_state(scene: Scene, flight: int) -> Spec:
    """The traits with which a Canvas draws a scene. The camera moves only when `flight` has changed."""
    spec = figure_spec(scene)
    topology: dict[str, bytes] = {}
    traces = [_encode(trace, topology, trace["name"]) for trace in spec["data"]]
    del spec["layout"]["scene"]["camera"]
    cameras = {
        "flight": flight,
        "homes": {up: camera_spec(camera) for up, camera in scene.frame.homes.items()},
        "closeUp": scene.close_up and camera_spec(scene.close_up),
    }
    figure = {"data": traces, "layout": spec["layout"]}
    return {"figure": figure, "topology": topology, "cameras": cameras, "up": scene.up}


def _encode(spec: Spec, topology: dict[str, bytes], prefix: str) -> Spec:
    """Replace arrays by their bytes, or by a key to the bytes in `topology`."""
    encoded: dict[str, Any] = {}
    for key, value in spec.items():
        if isinstance(value, dict):
            encoded[key] = _encode(value, topology, f"{prefix}.{key}")
        elif not isinstance(value, np.ndarray):
            encoded[key] = value
        elif value.dtype == np.int32 and prefix == "surface":
            topology[key] = value.tobytes()
            encoded[key] = {"dtype": "int32", "key": key}
        else:
            columns = value.shape[1] if value.ndim == 2 else 0
            encoded[key] = {"dtype": value.dtype.name, "bytes": value.tobytes(), "columns": columns}
    return encoded
