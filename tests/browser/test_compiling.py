"""What JupyterLab shows while a kernel compiles, and what it saves afterwards."""

import nbformat
import pytest

from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

# The loss compiles a tiny kernel that no cache can hold, having no file, and then waits to be released.
SET_UP = """
import pathlib, time
import workbench as wb
from workbench.cpu.jit import kernel
from workbench.view import explorer
explorer.precompile_panels = lambda *_: None

def slow_loss(name):
    exec("def nothing(): pass", scope := {})
    nothing = kernel(scope["nothing"])
    def loss(mesh):
        nothing()
        while not pathlib.Path(name).exists():
            time.sleep(0.02)
        return mesh.verts.square().sum()
    return loss
"""
EXPLORE = "lab = wb.explore(wb.examples.sphere(2), loss=slow_loss('first'))\nlab"


def test_the_page_says_that_kernels_compile_and_the_saved_notebook_does_not(lab):
    with lab.notebook(
        "compiling", [SET_UP, EXPLORE, "lab.loss = slow_loss('second')"], run=False
    ) as notebook:
        notebook.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        banner = notebook.page.locator(".wb-banner")
        banner.wait_for()
        assert "Compiling kernels." in banner.inner_text()

        (lab.root / "first").touch()
        viewer = notebook.viewer()
        poll(lambda: "Compiling kernels." in viewer.messages(), "the notice in the widget")
        assert banner.count() == 0

        (lab.root / "second").touch()
        poll(lambda: viewer.messages() == "", "the notice to go")
        notebook.python("None")
        notebook.command("docmanager:save")

    saved = nbformat.read(lab.root / "compiling.ipynb", as_version=4)
    assert [len(cell.outputs) for cell in saved.cells] == [0, 2, 0]  # The widget and its picture.
    assert "Compiling kernels." not in nbformat.writes(saved)
