"""What a page puts viewers through: crowds, themes, narrow widths, a reload, and nbconvert."""

import gzip
import re
import subprocess
import sys
from functools import partial

import nbformat
import numpy as np
import pytest

from tests.browser.harness import Viewer, poll
from workbench.view.render.assets import read_asset
from workbench.view.scene import palette

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SET_UP = "import workbench as wb\nball = wb.examples.damaged(wb.examples.sphere(2))"
# Something that each panel says.
PANELS = {
    "Neighbors": "Distance to neighbor",
    "Defects": "Fly to each",
    "Sampling": "ample",
    "Smoothing": "Gain at each frequency",
    "Gradients": "Gradient norm",
}
CROWD = """
.wb-crowd .jp-OutputArea { display: grid !important; grid: auto / repeat(5, 1fr); }
.wb-crowd :is(.jp-OutputPrompt, .wb-header, .wb-toolbar, .wb-legend, .wb-over, .wb-side, .wb-code),
.wb-crowd .jp-OutputArea-child:not(:has(.wb-viewer)) { display: none !important; }
.wb-crowd :is(.wb-body, .wb-canvas, .wb-picture) { height: 130px !important; min-height: 0 !important; }
"""
# The colors of every visible piece of text in a viewer, and of the background behind it.
TEXT_COLORS = """(root) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    const paint = (colors) => {
        for (pen.fillStyle of colors) pen.fillRect(0, 0, 1, 1);
        return [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
    };
    const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
    const parts = [...root.querySelectorAll("*")].filter((node) => hasText(node) || node.type === "number");
    return parts.filter((node) => node.checkVisibility() && !node.closest(".wb-plot")).map((node) => {
        const behind = [];
        for (let up = node; up; up = up.parentElement) behind.unshift(getComputedStyle(up).backgroundColor);
        return [node.textContent, paint(behind), paint([getComputedStyle(node).color])];
    });
}"""


def contrast(first, second):
    """WCAG's ratio."""
    channels = np.array([first, second]) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    dark, light = sorted(linear @ [0.2126, 0.7152, 0.0722] + 0.05)
    return light / dark


def scripts_size():
    """About how many bytes the page's scripts take on their way there."""
    return sum(len(gzip.compress(read_asset(name))) for name in ("widgets.js", "plotly.js"))


@pytest.fixture(scope="module")
def notebook(lab):
    """A workbench, to which the tests add their cells."""
    with lab.notebook("pages", [SET_UP, "lab = wb.explore(ball, target=ball); lab"]) as notebook:
        yield notebook


def test_every_panel_is_legible_in_both_themes_and_fits_a_narrow_page(notebook):
    window = notebook.page.viewport_size
    notebook.viewer().button("Display").click()
    # At 560 pixels the side bar still just fits beside the picture.
    for theme, is_dark, width in ("JupyterLab Dark", True, 1280), ("JupyterLab Light", False, 560):
        notebook.set_theme(theme)
        notebook.page.set_viewport_size({"width": width, "height": 1300})
        viewer = notebook.viewer()
        for tab, text in PANELS.items():
            viewer.button(tab).click()
            viewer.expect("panel", re.compile(text, re.IGNORECASE))  # Titles are shown in capitals.
            colors = viewer.root.evaluate(TEXT_COLORS)
            assert len(colors) > 25
            assert [text for text, behind, ink in colors if contrast(behind, ink) < 4.5] == []
            for part in ".wb-side", ".wb-display", ".wb-header", ".wb-legend":
                # A chart takes a moment to follow a new width.
                fits = partial(
                    viewer.root.locator(part).evaluate, "part => part.scrollWidth <= part.clientWidth"
                )
                poll(fits, f"{part} to fit {width} pixels under {tab}")
        assert (viewer.screenshot("picture")[-3, -3].max() < 70) == is_dark
        poll(viewer.shows_a_shape, "the mesh")
    notebook.page.set_viewport_size({"width": 530, "height": 1300})
    picture = viewer.root.locator(".wb-picture")
    poll(lambda: picture.bounding_box()["width"] > 400, "the side bar to go under the picture")
    notebook.page.set_viewport_size(window)


def test_a_reload_shows_the_current_state_exactly_and_fetches_the_scripts_once(notebook):
    viewer = notebook.viewer()
    notebook.python("[setattr(lab, *each) for each in dict(lam=0.333, mu=-1.25, k=123457, steps=2).items()]")
    viewer.expect("code", "steps=2")
    viewer.wait_until_at_rest()
    positions = viewer.positions(structure="mesh")
    notebook.command("docmanager:save")
    sizes = []
    notebook.page.on(
        "websocket", lambda socket: socket.on("framereceived", lambda data: sizes.append(len(data)))
    )
    notebook.page.reload()
    notebook.wait_for_kernel()

    viewer = notebook.viewer()
    np.testing.assert_array_equal(viewer.positions(structure="mesh"), positions)
    assert [viewer.box(name).input_value() for name in ("lam", "mu", "k")] == ["0.333", "-1.25", "123457"]
    assert notebook.python("[lab.lam, lab.mu, lab.k]") == [0.333, -1.25, 123457]
    assert scripts_size() < sum(sizes) < 2 * scripts_size()


def test_one_cell_run_twenty_times_shows_its_mesh_each_time_and_sends_no_script_again(notebook):
    notebook.viewer()
    notebook.page.evaluate(
        f"""() => {{
            window.largest = 0;
            {notebook.SESSION}.iopubMessage.connect((_, {{buffers = []}}) => {{
                largest = Math.max(largest, ...buffers.map((buffer) => buffer.byteLength));
            }});
        }}"""
    )
    notebook.append_cell(
        "runs = globals().get('runs', 0) + 1\n"
        "(wb.show if runs % 5 else wb.explore)((ball.verts, ball.faces[: 200 + runs]))"
    )
    headings = notebook.page.locator(".wb-heading")
    for run in range(1, 21):
        if run > 1:
            notebook.command("notebook:run-cell")
        poll(lambda run=run: f"{200 + run} faces" in "".join(headings.all_inner_texts()), "a run")
        assert notebook.viewer(1).layers()["surface"]["triangles"] > 150
    assert 0 < notebook.page.evaluate("largest") < 50_000


def test_twenty_viewers_all_show_their_mesh_when_scrolled_to_or_all_in_sight(notebook):
    notebook.append_cell("for number in range(20): display((wb.show if number % 10 else wb.explore)(ball))")
    cell = notebook.page.locator(".jp-CodeCell").last
    poll(lambda: cell.locator(".wb-picture").count() == 20, "twenty viewers")
    first = notebook.page.locator(".wb-viewer").count() - 20
    for position in [*range(20), 0, 1]:
        viewer = notebook.viewer(first + position)
        assert viewer.layers()["surface"]["triangles"] > 300
        assert viewer.shows_a_shape()

    # Side by side, there are more in sight than the browser has WebGL contexts.
    notebook.page.add_style_tag(content=CROWD)
    cell.evaluate("cell => { cell.classList.add('wb-crowd'); cell.scrollIntoView({block: 'center'}); }")
    crowd = [Viewer(notebook.page, root) for root in cell.locator(".wb-viewer").all()]
    poll(lambda: all(viewer.is_at_rest() for viewer in crowd), "all to be drawn")
    assert all(viewer.shows_a_shape() for viewer in crowd)


def test_nbconvert_shows_the_stills_with_no_network(lab, tmp_path):
    sources = [SET_UP, "wb.explore(ball)", "run = wb.Recorder()\nrun.log(ball)\nwb.show(run)"]
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "report.ipynb")
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", "report.ipynb"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "report.html").stat().st_size < 1e6
    with lab.exported(tmp_path / "report.html") as (page, _):
        for position in 0, 1:
            picture = Viewer(page.page, page.page.locator(".jp-RenderedImage").nth(position)).screenshot()
            assert (np.abs(picture - palette.rgb(palette.ALARM)).max(-1) < 10).sum() > 40
            assert len(np.unique(picture[200])) > 30
