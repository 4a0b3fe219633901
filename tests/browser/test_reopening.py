"""A notebook that opens on a busy page, is reloaded, and is opened again once its kernel has gone."""

import nbformat
import numpy as np
import pytest

from tests.browser.harness import Viewer, poll
from tests.browser.hosts import visible_pictures

pytestmark = [pytest.mark.browser, pytest.mark.slow]

CELLS = [
    "import ipywidgets, torch\nimport workbench as wb\nball = wb.examples.noisy(wb.examples.sphere(2))",
    "viewer = wb.show(ball)\nviewer",
    "lab = wb.explore(ball)\nlab.panel = 'smoothing'\nlab",
]
# The page is busy for 2.5 s as anywidget opens the first model. Which others would be opening just then is a
# matter of chance, so the two seconds that anywidget allows each of them are over at once.
BUSY_PAGE = """() => {
    const timeout = AbortSignal.timeout.bind(AbortSignal);
    let models = 0;
    AbortSignal.timeout = (ms) => {
        if (ms !== 2000) return timeout(ms);
        if (models++) return timeout(0);
        const signal = timeout(ms);
        for (const end = Date.now() + 2500; Date.now() < end; );
        return signal;
    };
}"""
# The widgets' state takes longer to digest than JupyterLab lets an output wait for it.
SLOW_RESTORE = """window.WebSocket = class extends WebSocket {
    constructor(...args) {
        super(...args);
        this.addEventListener("message", ({data}) => {
            for (const end = Date.now() + (data.byteLength > 4e5 ? 2200 : 0); Date.now() < end; );
        });
    }
}"""
FIRST_PICTURE = "jupyterapp.shell.currentWidget.content.model.cells.get(1).outputs.get(1).data['image/png']"
SAVE_WIDGET_STATE = "@jupyter-widgets/jupyterlab-manager:saveWidgetState"


def is_red(pixels):
    return (pixels[..., 0] > 2 * pixels[..., 1] + 40).mean() > 0.05


def save(notebook, path, *, widget_state):
    """Save the notebook, and return what is in its file."""

    def toggle():
        was_on = notebook.page.evaluate(is_on := f"jupyterapp.commands.isToggled({SAVE_WIDGET_STATE!r})")
        notebook.command(SAVE_WIDGET_STATE)
        poll(lambda: notebook.page.evaluate(is_on) != was_on, "the setting to change")

    if widget_state:
        toggle()
    notebook.command("docmanager:save")
    if widget_state:
        toggle()
    return nbformat.read(path, as_version=4)


def check_that_each_kind_of_widget_follows_the_kernel(notebook):
    explorer = notebook.viewer(1)
    curve = explorer.root.locator(".js-plotly-plot .scatterlayer path.js-line").first
    mesh, shape = explorer.positions(), curve.get_attribute("d")
    notebook.python("setattr(lab, 'lam', lab.lam - 0.1)")
    poll(lambda: not np.array_equal(explorer.positions(), mesh), "the canvas to follow")
    poll(lambda: curve.get_attribute("d") != shape, "the chart to follow")
    smoothing = explorer.text("details")
    notebook.python("setattr(lab, 'panel', 'defects')")
    poll(lambda: explorer.text("details") != smoothing, "the text to follow")
    notebook.python("setattr(lab, 'panel', 'smoothing')")
    poll(lambda: explorer.text("details") == smoothing, "the text to return")


def check_the_two_pictures(notebook):
    """Each viewer's cell shows one picture and nothing else, and the first viewer's is its last."""
    poll(lambda: visible_pictures(notebook.page) == 2, "a picture of each viewer")
    assert "".join(notebook.page.locator(".jp-OutputArea-output:visible").all_inner_texts()).strip() == ""
    first, second = (Viewer(notebook.page, image) for image in notebook.page.locator(".jp-Cell img").all())
    assert is_red(first.screenshot())
    assert not is_red(second.screenshot())


@pytest.fixture(scope="module")
def busy(lab):
    """The notebook, run on a busy page."""
    with lab.notebook("busy", CELLS, run=False, viewport={"width": 1100, "height": 1500}) as notebook:
        errors = []
        notebook.page.on("pageerror", lambda error: errors.append(error.message))
        notebook.page.evaluate(BUSY_PAGE)
        notebook.command("notebook:run-all-cells")
        notebook.viewer(1)
        assert any("Failed to initialize model" in error for error in errors), "anywidget never gave up"
        yield notebook


@pytest.fixture(scope="module")
def saved(lab, busy):
    """The notebook after its first viewer has turned red, as saved by default and with its widget state."""
    before = busy.page.evaluate(FIRST_PICTURE)
    busy.python("viewer.update(ball, values=torch.eye(3)[[0] * 162])")
    poll(lambda: busy.page.evaluate(FIRST_PICTURE) != before, "the saved picture to follow")
    return [save(busy, lab.root / "busy.ipynb", widget_state=choice) for choice in (False, True)]


def test_viewers_that_opened_on_a_busy_page_follow_the_kernel(busy):
    check_that_each_kind_of_widget_follows_the_kernel(busy)


@pytest.mark.usefixtures("saved")
def test_a_live_viewer_hides_its_picture(busy):
    viewer = busy.viewer(0)
    poll(lambda: is_red(viewer.screenshot("plot")), "the update")
    assert visible_pictures(busy.page) == 0


def test_a_reopened_notebook_shows_each_viewers_last_picture(lab, saved):
    with lab.notebook("reopened", saved[0], run=False) as notebook:
        notebook.page.get_by_text("model not found").nth(1).wait_for(state="attached")
        check_the_two_pictures(notebook)


def test_an_untrusted_notebook_shows_them_too(lab, saved):
    theirs = nbformat.from_dict(saved[0])
    theirs.metadata["title"] = "Edited elsewhere, so that its signature no longer holds"
    with lab.notebook("theirs", theirs, run=False) as notebook:
        check_the_two_pictures(notebook)
        assert notebook.page.get_by_text("model not found").count() == 0


def test_saved_widget_state_reopens_as_the_last_view_with_no_picture(lab, saved):
    with lab.notebook("with_state", saved[1], run=False) as notebook:
        assert notebook.python("'ball' in globals()") is False
        assert notebook.viewer(1).layers()["surface"]["triangles"] == 320
        assert is_red(notebook.viewer(0).screenshot("plot"))
        assert visible_pictures(notebook.page) == 0


@pytest.mark.usefixtures("saved")
def test_a_slowly_reloaded_page_shows_the_last_state_and_follows_the_kernel(busy):
    busy.page.add_init_script(SLOW_RESTORE)
    busy.page.reload()
    busy.wait_for_kernel()
    assert is_red(busy.viewer(0).screenshot("plot"))
    check_that_each_kind_of_widget_follows_the_kernel(busy)
    assert visible_pictures(busy.page) == 0


def test_an_output_widget_shows_the_viewer_once_and_closing_leaves_nothing(busy):
    busy.append_cell("box = ipywidgets.Output()\ndisplay(box)\nwith box:\n    display(wb.show(ball))")
    assert busy.viewer(2).shows_a_shape()
    busy.append_cell("last = wb.show(ball)\nlast")
    busy.viewer(3)
    busy.python("last.close()")
    poll(lambda: busy.page.locator(".wb-viewer").count() == 3, "the viewer to go")
    poll(lambda: visible_pictures(busy.page) == 0, "no picture to take its place")
