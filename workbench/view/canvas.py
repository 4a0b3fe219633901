"""The widget that draws a scene in the browser. Its other half is canvas.js."""

import gzip
from collections.abc import Callable
from importlib.resources import files
from typing import Any, ClassVar

import anywidget
import ipywidgets
import numpy as np
import traitlets
from plotly.offline import get_plotlyjs, get_plotlyjs_version

from workbench.view.figure import Spec, figure_spec
from workbench.view.scene import Scene

_HERE = files(__package__)


class PlotlyScript(anywidget.AnyWidget):
    """Carries plotly's own script to the page. It is never displayed, and all canvases share one.

    The script is state, not the reply to a request, so that a view appears even while the kernel is busy.
    """

    _esm = "export default {};"
    version = traitlets.Unicode().tag(sync=True)
    gzipped = traitlets.Bytes().tag(sync=True)

    _shared: ClassVar["PlotlyScript | None"] = None

    @classmethod
    def shared(cls) -> "PlotlyScript":
        if cls._shared is None or cls._shared.comm is None:
            script = gzip.compress(get_plotlyjs().encode(), compresslevel=3)
            cls._shared = cls(version=get_plotlyjs_version(), gzipped=script)
        return cls._shared


class Canvas(anywidget.AnyWidget):
    """Draws scenes, and reports the index of a clicked vertex.

    The whole figure is in traits, so a reloaded page shows the current one. The surfaces' faces and
    indices are kept apart from the rest: they seldom change, and a trait that has not changed is not sent.
    """

    _esm = (_HERE / "canvas.js").read_text(encoding="utf-8")
    _css = (_HERE / "style.css").read_text(encoding="utf-8")

    script = traitlets.Instance(PlotlyScript).tag(sync=True, **ipywidgets.widget_serialization)
    figure = traitlets.Dict().tag(sync=True)
    topology = traitlets.Dict().tag(sync=True)

    def __init__(self, on_pick: Callable[[int], None]) -> None:
        super().__init__(script=PlotlyScript.shared())
        self.add_class("wb-canvas")
        self.on_msg(lambda _widget, message, _buffers: on_pick(message["vertex"]))

    def draw(self, scene: Scene) -> None:
        """Show this scene, in a single message."""
        spec = figure_spec(scene)
        topology: dict[str, bytes] = {}
        traces = [_encode(trace, topology, trace["name"]) for trace in spec["data"]]
        with self.hold_sync():
            self.figure = {"data": traces, "layout": spec["layout"]}
            self.topology = topology


def _encode(spec: Spec, topology: dict[str, bytes], prefix: str) -> Spec:
    """Replace arrays by their bytes, or by a key to the bytes in `topology`."""
    encoded: dict[str, Any] = {}
    for key, value in spec.items():
        if isinstance(value, dict):
            encoded[key] = _encode(value, topology, f"{prefix}.{key}")
        elif not isinstance(value, np.ndarray):
            encoded[key] = value
        elif value.dtype == np.int32 and spec.get("type") == "mesh3d":
            topology[f"{prefix}.{key}"] = value.tobytes()
            encoded[key] = {"dtype": "int32", "key": f"{prefix}.{key}"}
        else:
            encoded[key] = {"dtype": value.dtype.name, "bytes": value.tobytes()}
    return encoded
