"""Putting a viewer into a notebook: its live widget, and a picture for whoever has no kernel."""

import base64
import html
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import display, update_display

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

# The picture is made again once the viewer has not changed for this many seconds. While a cell is running,
# a short pause may be just one step of a training loop.
_PAUSE, _PAUSE_IN_A_CELL = 1.0, 30.0

# It comes with the picture, because it must apply when there is no kernel. The first selector is the picture
# after a live widget, and the second a widget's panel that holds only "model not found" or the like.
_SHOW_ONE_OUTPUT = """<style>
.jp-OutputArea-child:has(> * > .jupyter-widgets) + .jp-OutputArea-child:has(> * > .wb-last-picture),
.jp-OutputArea-child:has(> .lm-Panel):not(:has(> * > .jupyter-widgets)):has(+ * > * > .wb-last-picture) {
  display: none !important;
}
</style>"""


def has_page() -> bool:
    """False in a notebook that nbconvert or the like is running: nobody is there to give it input.

    Those tools prefer a widget to a picture, and then cannot draw it without a network.
    """
    return _is_voila() or _request().get("content", {}).get("allow_stdin") is not False


def is_live() -> bool:
    """Whether this is the kernel of a page that somebody has open, rather than a script or a terminal."""
    return getattr(get_ipython(), "kernel", None) is not None and has_page()


@contextmanager
def passing_output(text: str) -> Iterator[None]:
    """Show some text in the running cell during this block. An output cannot be removed, so it is emptied."""
    display_id = uuid.uuid4().hex
    display({"text/plain": text}, raw=True, display_id=display_id)
    try:
        yield
    finally:
        update_display({"text/plain": ""}, raw=True, display_id=display_id)


class Picture:
    """Displays a viewer, and keeps the picture that is saved with the notebook up to date.

    JupyterLab and Notebook 7 prefer a widget to a picture in the same output, even once its kernel has gone.
    There the picture gets an output of its own, and a style sheet shows whichever of the two works. Other
    hosts may put each output in a frame, which no style sheet crosses, so they get one output with both.

    Args:
        render: Makes a PNG of the viewer as it is now. It may be called from another thread.
        lock: The viewer's lock, which is held during `render`.
    """

    def __init__(self, render: Callable[[], bytes], lock: threading.RLock) -> None:
        self._render, self._lock = render, lock
        self._display_id: str | None = None
        self._text = ""
        self._changed_at: float | None = None  # None while the picture is up to date.
        self._refresher: threading.Thread | None = None

    def display(self, widget: ipywidgets.DOMWidget | None, text: str) -> None:
        """Add the viewer to the running cell's outputs. A terminal prints the `text`."""
        with self._lock:
            if getattr(get_ipython(), "kernel", None) is None:
                print(text)
            elif widget is None:
                display({"text/plain": text, "image/png": self._png()}, raw=True)
            elif _is_voila():  # It saves nothing.
                display({"text/plain": text, **widget_view(widget)}, raw=True)
            elif is_jupyterlab_cell():
                self._display_apart(widget, text)
            else:
                display({"text/plain": text, "image/png": self._png(), **widget_view(widget)}, raw=True)

    def changed(self) -> None:
        """Note that the viewer has changed. This is cheap: a thread makes the picture once changes pause."""
        with self._lock:
            if self._display_id is None:
                return
            self._changed_at = time.monotonic()
            if self._refresher is None:
                self._refresher = threading.Thread(target=self._refresh_after_pause, daemon=True)
                self._refresher.start()

    def close(self) -> None:
        """Take the picture off the page, where it would otherwise replace the closed widget."""
        with self._lock:
            if self._display_id is not None:
                update_display({"text/plain": ""}, raw=True, display_id=self._display_id)
            self._display_id = self._changed_at = None

    def _display_apart(self, widget: ipywidgets.DOMWidget, text: str) -> None:
        self._text = text
        picture = self._picture_output()
        # All displays of a viewer show the same state, so their pictures are updated together.
        self._display_id = self._display_id or uuid.uuid4().hex
        self._changed_at = None
        display({"text/plain": "", **widget_view(widget)}, raw=True)
        display(picture, raw=True, display_id=self._display_id)

    def _refresh_after_pause(self) -> None:
        while True:
            time.sleep(_PAUSE / 4)
            with self._lock:
                pause = _PAUSE_IN_A_CELL if is_cell_running() else _PAUSE
                if self._changed_at is not None and time.monotonic() - self._changed_at >= pause:
                    self._refresh()
                if self._changed_at is None:
                    self._refresher = None
                    return

    def _refresh(self) -> None:
        try:
            update_display(self._picture_output(), raw=True, display_id=self._display_id)
        except Exception:
            # A traceback from this thread would land in some unrelated cell. The older picture stays.
            logging.getLogger(__name__).debug("The viewer's picture could not be updated.", exc_info=True)
        self._changed_at = None

    def _picture_output(self) -> dict[str, str]:
        """JupyterLab shows the HTML, whose class the style sheet can find. Other tools look for the PNG."""
        png, alt = self._png(), html.escape(self._text)
        image = f'<img class="wb-last-picture" alt="{alt}" src="data:image/png;base64,{png}">'
        return {"text/plain": self._text, "image/png": png, "text/html": image + _SHOW_ONE_OUTPUT}

    def _png(self) -> str:
        return base64.b64encode(self._render()).decode()


def widget_view(widget: ipywidgets.DOMWidget) -> dict[str, Any]:
    """The part of an output that shows a widget. ipywidgets 7 has no method that returns it."""
    return {_WIDGET_VIEW: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}}


def _request() -> dict[str, Any]:
    """The message from the notebook that the kernel is answering."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel is not None and hasattr(kernel, "get_parent") else {}


def is_jupyterlab_cell() -> bool:
    """Whether a cell of JupyterLab or Notebook 7 is running. They list the deleted cells in each request."""
    return "deletedCells" in _request().get("metadata", {})


def _is_voila() -> bool:
    return "VOILA_REQUEST_URL" in os.environ or "VOILA_PREHEAT" in os.environ


def is_cell_running() -> bool:
    shell = get_ipython()
    return shell is not None and shell.displayhook.exec_result is not None
