"""Saying that a viewer is waiting for kernels to compile."""

import contextvars
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager

import anywidget
import traitlets

from workbench.dispatch.compilations import on_compilation
from workbench.forking import fork_safe_lock
from workbench.view.render import markup
from workbench.view.render.assets import read_asset
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.display import is_cell_running, is_jupyterlab_cell, is_live, passing_output

_LEAD, _TEXT = "Compiling kernels.", "This takes some seconds, on first use only."


class Banner(anywidget.AnyWidget):
    """Text over the page until it is closed, with no output. Its other half is frontend/src/banner.ts."""

    _esm = traitlets.Unicode().tag(sync=True)
    _own_id = traitlets.Unicode().tag(sync=True)
    text = traitlets.Unicode().tag(sync=True)

    def __init__(self, text: str) -> None:
        model_id = uuid.uuid4().hex
        super().__init__(
            model_id=model_id, _own_id=model_id, _esm=read_asset("banner.js").decode(), text=text
        )

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()
        super().close()


class CompilingNotice:
    """Shows from the first compilation in a `watching` block to the end of that block.

    It is no part of the viewer's state, so no picture or export has it.

    Args:
        canvas: Returns the viewer's canvas, or None while it has none.
    """

    def __init__(self, canvas: Callable[[], Canvas | None]) -> None:
        self._canvas = canvas
        # Not the viewer's lock, whose holder may be waiting for the thread that compiles.
        self._lock = fork_safe_lock()
        self._num_blocks = 0
        self._shown: ExitStack | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Blocks may be nested, and then the notice stays to the end of the outermost."""
        context = contextvars.copy_context()  # By this the kernel knows the cell, also in the pool's threads.
        with self._lock:
            self._num_blocks += 1
        try:
            with on_compilation(lambda: context.copy().run(self._show)):
                yield
        finally:
            with self._lock:
                self._num_blocks -= 1
                if not self._num_blocks and self._shown is not None:
                    shown, self._shown = self._shown, None
                    shown.close()

    def _show(self) -> None:
        with self._lock:
            if self._num_blocks and self._shown is None:
                self._shown = ExitStack()
                if (notice := self._notice()) is not None:
                    self._shown.enter_context(notice)

    def _notice(self) -> AbstractContextManager[object] | None:
        if (canvas := self._canvas()) is not None:
            return canvas.saying(markup.message("info", _LEAD, _TEXT))
        if not is_live():
            return None
        text = f"Mesh Workbench: {_LEAD} {_TEXT}"
        if is_jupyterlab_cell():
            return closing(Banner(text))
        # Other hosts may run a widget's script only in the frame of an output.
        return passing_output(text) if is_cell_running() else None
