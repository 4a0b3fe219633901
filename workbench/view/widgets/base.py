"""How a viewer reaches its reader: as widgets that answer clicks, as a still picture, or as a file."""

import base64
import os
from typing import Any

import plotly.graph_objects as go
from IPython import get_ipython

from workbench.diagnostics.defects import DEFECTS
from workbench.view import defects, markup
from workbench.view.widgets.canvas import Canvas, scene_state
from workbench.view.widgets.controls import Controls, Widget, close_all, column, row
from workbench.view.export import write_page
from workbench.view.render.figure import Spec, plotly_figure
from workbench.view.items import public
from workbench.view.widgets.outcome import Notices
from workbench.view.redrawing import Redrawing
from workbench.view.still import still

_LISTED_ITEMS = 1000


class BaseViewer(Redrawing):
    """What `Viewer` and `Explorer` share. No widget is made until one is displayed on a live page."""

    _widget: Widget | None = None
    _canvas: Canvas | None = None
    _controls: Controls | None = None

    @property
    def figure(self) -> go.Figure:
        """The current 3D view as a new, plain plotly Figure, with a legend and a color bar."""
        self._throttle.flush()
        return plotly_figure(self._scene)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the current view as one HTML file that needs no kernel and no network.

        The file appears whole or not at all, and an old one stays until the new is complete.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"save_html: path must be a string or a Path, not a {type(path).__name__}.")
        with self._lock:
            self._throttle.flush()
            state, frames = self._exported()
            write_page(path, self._title(), self._header.html, state, frames, self._printed(), self._still())

    def close(self) -> None:
        """Take the viewer off the page. Until then, the kernel keeps it and its copy of the mesh."""
        with self._lock:
            self._throttle.flush()
            if self._widget is not None:
                close_all(self._widget)
            self._widget = self._canvas = self._controls = None

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        with self._lock:
            self._throttle.flush()
            bundle = {"text/plain": repr(self), "image/png": base64.b64encode(self._still()).decode()}
            return {**self._live()._repr_mimebundle_(**options), **bundle} if _has_page() else bundle

    # What each kind of viewer decides.

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        """What comes below the header."""
        raise NotImplementedError

    def _in_header(self, controls: Controls) -> list[Widget]:
        return []

    def _printed(self) -> tuple[str, str]:
        """The HTML that an exported page has beside the view, and below it."""
        return "", ""

    def _exported(self) -> tuple[Spec, list[Spec]]:
        """The canvas's state for an exported page, and what changes in it at each position of a replay."""
        overlay = {**self._overlay, "legend": markup.legend(self._scene.drawing)}
        return {**self._state(), "overlay": overlay}, []

    def _state(self) -> Spec:
        return {**scene_state(self._scene, self._flight), "overlay": self._overlay}

    def _remarks(self) -> list[str]:
        """What a still must say, because the page that would have said it is missing."""
        return [] if self.error is None else [f"{type(self.error).__name__}: {self.error}"]

    # The page.

    def _still(self) -> bytes:
        return still(self._scene, self._title(), self._details() + self._remarks())

    def _publish(self) -> None:
        if self._canvas is not None and self._controls is not None:
            self._canvas.show(self._state())
            self._controls.follow()

    def _live(self) -> Widget:
        """The widget, which is made when it is first needed."""
        if self._widget is None or self._widget.comm is None:
            self._controls = controls = Controls(self, self._act)
            self._canvas = Canvas(self._act, self._state())
            self._canvas.observe(lambda change: setattr(self, "up", change.new), "up")
            items = controls.only_if(
                lambda: self._items.are_several, controls.menu("item", self._item_options)
            )
            header = row(
                "header", controls.readout(self._header, "heading"), *self._in_header(controls), items
            )
            self._widget = column("viewer", header, *self._lay_out(controls, self._canvas))
            controls.follow()
        return self._widget

    def _item_options(self) -> Spec:
        items = self._items
        places = sorted({*items.places(_LISTED_ITEMS), items.place(self.item)}) if items.shape else [()]
        remarks = dict.fromkeys(items.bad, " · errors") if items.shape else {}
        for place, (key, *more) in items.warned.items():
            remarks[place] = f" · warning: {DEFECTS[key].label[1]}{', ...' if more else ''}"
        return {f"Item {public(place)}{remarks.get(place, '')}": public(place) for place in places}

    # Clicks. An action, such as "walk", goes to the method of that name, `_on_walk`.

    def _act(self, action: str, *arguments: Any) -> None:
        """Answer a click. What it raises is shown in the widget, since it would show nowhere else."""
        try:
            with self._holding(redraw=True):
                getattr(self, f"_on_{action}")(*arguments)
        except Exception as error:
            with self._lock:
                self._report(Notices({action.capitalize(): error}))

    def _on_select(self, *selected: Any) -> None:
        self.selected = selected or None

    def _on_mark(self, key: str) -> None:
        self.marks = set(self.marks) ^ {key}

    def _on_visit(self, key: str) -> None:
        self.defect, self._must_fly = key, True

    def _on_walk(self, by: int) -> None:
        self.defect, self._must_fly = defects.step(self._subject, self.marks, self.defect, by), True

    def _on_term(self, name: str | None) -> None:
        self.term = name


def _has_page() -> bool:
    """False in a notebook that nbconvert or the like is running: nobody is there to give it input.

    Those tools prefer a widget to a picture, and then cannot draw it without a network.
    """
    kernel: Any = getattr(get_ipython(), "kernel", None)
    if not hasattr(kernel, "get_parent") or "VOILA_REQUEST_URL" in os.environ:
        return True
    return kernel.get_parent().get("content", {}).get("allow_stdin") is not False
