"""The base class of the widgets that frontend/ draws, and how their scripts reach the page.

The other half of this module is frontend/src/loader.ts.
"""

import gzip
import hashlib
import sys
import uuid
from functools import cache
from typing import Any, ClassVar

import anywidget
import ipywidgets
import traitlets
from IPython import get_ipython

from workbench.view.render.assets import read_asset


class Bundle(anywidget.AnyWidget):
    """Carries the gzipped scripts and the style sheet to the page. It is shared, and never displayed.

    The scripts are state, not the reply to a request, so that a view appears even while the kernel is busy.
    """

    _esm = traitlets.Unicode("export default {};").tag(sync=True)
    _css = traitlets.Unicode().tag(sync=True)
    digest = traitlets.Unicode().tag(sync=True)
    widgets_script = traitlets.Bytes().tag(sync=True)
    plotly_script = traitlets.Bytes().tag(sync=True)

    _shared: ClassVar["Bundle | None"] = None
    _shared_scope: ClassVar[int | None] = None

    @classmethod
    def shared(cls) -> "Bundle":
        """The bundle that is already on the page, or else a new one."""
        scope = _sharing_scope()
        if cls._shared is None or cls._shared.comm is None or scope != cls._shared_scope:
            cls._shared, cls._shared_scope = cls(**_bundle_state()), scope
        return cls._shared


class BundledWidget(anywidget.AnyWidget):
    """A widget that is drawn by `widgets[kind]` of frontend/src/widgets.ts.

    anywidget gives a new model two seconds to load its script. If the page is busy for that long, the model
    is still drawn, but ignores the kernel from then on. So changes of traits travel through a relay, a stock
    widget model that has no such limit, from which the loader copies them.
    """

    kind: ClassVar[str]

    _esm = traitlets.Unicode().tag(sync=True)
    _kind = traitlets.Unicode().tag(sync=True)
    _own_id = traitlets.Unicode().tag(sync=True)
    _bundle = traitlets.Instance(Bundle).tag(sync=True, **ipywidgets.widget_serialization)
    _relay = traitlets.Instance(ipywidgets.Widget).tag(sync=True, **ipywidgets.widget_serialization)

    def __init__(self, **traits: Any) -> None:
        model_id = uuid.uuid4().hex
        super().__init__(
            model_id=model_id,
            _own_id=model_id,
            _esm=read_asset("loader.js").decode(),
            _kind=self.kind,
            _bundle=Bundle.shared(),
            _relay=ipywidgets.Widget(),
            **traits,
        )

    def close(self) -> None:
        if self.comm is not None:
            self._relay.close()
        super().close()

    def _send(self, msg: dict[str, Any], buffers: list[Any] | None = None) -> None:
        # Only the model itself can unpack a layout. The whole state, which a reloaded page asks this very
        # model for, has one too.
        if self.comm is not None and msg["method"] == "update" and "layout" not in msg["state"]:
            self._relay._send(msg, buffers)
        else:
            super()._send(msg, buffers)


@cache
def _bundle_state() -> dict[str, Any]:
    widgets, plotly = read_asset("widgets.js"), read_asset("plotly.js")
    return {
        "_css": read_asset("style.css").decode(),
        "digest": hashlib.sha256(widgets + plotly).hexdigest(),
        "widgets_script": gzip.compress(widgets, compresslevel=3, mtime=0),
        "plotly_script": gzip.compress(plotly, compresslevel=3, mtime=0),
    }


def _sharing_scope() -> int | None:
    """On Colab, the number of the running cell. Elsewhere None: one bundle serves the whole session.

    Colab's widget manager cannot ask the kernel for a model, so a reloaded page may lack an earlier cell's.
    """
    shell = get_ipython()
    return shell.execution_count if shell is not None and "google.colab" in sys.modules else None
