"""One notebook for many tests. Each gets a new viewer in its one cell, and so depends on no other test."""

from contextlib import contextmanager
from textwrap import dedent

from tests.browser.polling import poll

WINDOW = {"width": 1040, "height": 840}
# `front` is the vertex of `ball` that faces the camera at first.
SET_UP = """
import pathlib, time
import torch
import workbench as wb
from workbench.view import explorer
explorer.precompile_panels = lambda *_: None  # It would take a core for each kind of input.
sphere = wb.examples.sphere(2)
ball = wb.examples.noisy(sphere)
damaged = wb.examples.damaged(wb.examples.sphere(3))
toward_camera = torch.tensor([0.55, -1, 0.5])
front = int((ball.verts @ toward_camera).argmax())
viewer = None
"""
_CLOSE = "viewer = None if viewer is None else viewer.close()"
_SET_CELL = """(source) => {
    const {content} = jupyterapp.shell.currentWidget;
    content.model.cells.get(1).sharedModel.setSource(source);
    content.deselectAll();
    content.activeCellIndex = 1;
}"""
_WATCH_BUFFERS = """(session) => {
    window.bufferSizes = [];
    session.iopubMessage.connect((_, {buffers = []}) => {
        bufferSizes.push(...buffers.map((buffer) => buffer.byteLength));
    });
}"""


class Scratchpad:
    """An open notebook of `SET_UP` and one more cell. `folder` is its kernel's working directory."""

    def __init__(self, notebook, folder):
        self.notebook, self.folder = notebook, folder
        self.page, self.python = notebook.page, notebook.python
        self.page_errors = []
        self.page.on("pageerror", lambda error: self.page_errors.append(error.message))
        self.page.evaluate(f"({_WATCH_BUFFERS})({notebook.SESSION})")

    def show(self, source):
        """Close the last viewer, and run code that assigns a new one to `viewer`. Returns it, drawn."""
        self.run(_CLOSE)
        poll(lambda: not self.page.locator(".wb-viewer").count(), "the last viewer to go")
        self.page.evaluate(_SET_CELL, dedent(source).strip() + "\nviewer")
        self.notebook.command("notebook:run-cell")
        return self.notebook.viewer()

    def run(self, source):
        """Run statements in the kernel."""
        self.python(f"exec({dedent(source)!r}, globals())")

    def expect(self, expression, value):
        """Wait for an expression to have a value, since a click may reach the kernel after the question."""
        poll(lambda: self.python(expression) == value, f"{expression} to be {value!r}")

    @contextmanager
    def loop(self, body):
        """Keep the kernel busy with a statement, which sees `step`."""
        stop = self.folder / "stop"
        stop.unlink(missing_ok=True)
        code = f"step = 0\nwhile not pathlib.Path('stop').exists():\n {body}\n step += 1\n time.sleep(0.01)"
        request = f"(code) => void {self.notebook.SESSION}.session.kernel.requestExecute({{code}})"
        self.page.evaluate(request, code)
        try:
            yield
        finally:
            stop.touch()
            self.python("None")

    def take_buffer_sizes(self):
        """The size in bytes of each binary array that the kernel has sent since the last call."""
        return self.page.evaluate("bufferSizes.splice(0)")
