"""What a page puts viewers through: crowds, themes, narrow widths, and having no kernel."""

import subprocess
import sys

import nbformat
import numpy as np
import pytest

from tests.browser.harness import Viewer, poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SET_UP = "import workbench as wb\nball = wb.examples.damaged(wb.examples.sphere(2))"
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


def has_a_mesh(viewer):
    """Whether the page itself shows a shaded shape in the middle of the view."""
    picture = viewer.screenshot("picture")
    row = picture[len(picture) // 2]
    return (np.abs(row - row[0]).max(-1) > 12).mean() > 0.2


def contrast(first, second):
    """WCAG's ratio."""
    channels = np.array([first, second]) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    dark, light = sorted(linear @ [0.2126, 0.7152, 0.0722] + 0.05)
    return light / dark


def test_twenty_viewers_all_show_their_mesh_when_scrolled_to_or_all_in_sight(lab):
    cells = [f"wb.{'show' if number % 4 else 'explore'}(ball)" for number in range(20)]
    with lab.notebook("twenty", [SET_UP, *cells]) as notebook:
        notebook.python("None")
        for position in [*range(20), 0, 1]:
            viewer = notebook.viewer(position)
            assert viewer.traces()["surface"]["triangles"] > 300
            assert has_a_mesh(viewer)
        assert notebook.page.evaluate("Object.keys(globalThis[Symbol.for('workbench.plotly')]).length") == 1

        # Side by side, there are more in sight than the browser has WebGL contexts.
        notebook.page.add_style_tag(
            content=""".wb-crowd .jp-OutputArea { display: grid !important; grid: auto / repeat(5, 1fr); }
            .wb-crowd .wb-header, .wb-crowd .wb-toolbar { display: none !important; }
            .wb-crowd .wb-picture { height: 110px !important; }"""
        )
        notebook.append_cell("for _ in range(20): display(wb.show(wb.examples.sphere(1)))")
        cell = notebook.page.locator(".jp-CodeCell").last
        cell.evaluate("cell => cell.classList.add('wb-crowd')")
        notebook.python("None")
        poll(lambda: cell.locator(".wb-picture").count() == 20, "twenty more")
        cell.evaluate("cell => cell.scrollIntoView({block: 'center'})")
        crowd = [Viewer(notebook.page, root) for root in cell.locator(".wb-viewer").all()]
        poll(lambda: not any(viewer.text("notice") for viewer in crowd), "all to be drawn")
        assert all(has_a_mesh(viewer) for viewer in crowd)
        parked = next(viewer for viewer in crowd if not viewer.traces())
        parked.root.locator(".wb-picture").hover()
        poll(parked.traces, "a parked view to come back under the pointer")


def test_one_cell_run_twenty_times_shows_its_mesh_each_time_and_sends_plotly_once(lab):
    with lab.notebook("again", [SET_UP + "\nruns = 0"]) as notebook:
        notebook.python("None")
        notebook.page.evaluate(
            f"""() => {{
                window.large = 0;
                {notebook.SESSION}.iopubMessage.connect((_, {{buffers = []}}) => {{
                    large += buffers.filter((buffer) => buffer.byteLength > 1e6).length;
                }});
            }}"""
        )
        notebook.append_cell("runs += 1\nwb.explore((ball.verts, ball.faces[: 200 + runs]))")
        for run in range(1, 21):
            poll(
                lambda run=run: (
                    f"{200 + run} faces" in "".join(notebook.page.locator(".wb-heading").all_inner_texts())
                ),
                "a run",
            )
            assert notebook.viewer().traces()["surface"]["triangles"] > 150
            notebook.command("notebook:run-cell")
        assert notebook.page.evaluate("large") == 1


def test_every_panel_is_legible_in_both_themes_and_fits_a_narrow_page(lab):
    with lab.notebook("themes", [SET_UP, "lab = wb.explore(ball, target=ball); lab"]) as notebook:
        notebook.python("None")
        for theme, dark, width in ("JupyterLab Dark", True, 1280), ("JupyterLab Light", False, 560):
            notebook.set_theme(theme)
            notebook.page.set_viewport_size({"width": width, "height": 1300})
            viewer = notebook.viewer()
            for tab in "Defects", "Neighbors", "Sampling", "Smoothing", "Gradients":
                viewer.button(tab).click()
                poll(lambda tab=tab: notebook.python("lab.panel")[:5] == tab.lower()[:5], "the panel")
                colors = viewer.root.evaluate(TEXT_COLORS)
                assert len(colors) > 25
                assert [text for text, behind, ink in colors if contrast(behind, ink) < 4.5] == []
                assert viewer.root.locator(".wb-side").evaluate(
                    "side => side.scrollWidth <= side.clientWidth"
                )
            assert (viewer.screenshot("picture")[-1, -1].max() < 70) == dark
            poll(lambda viewer=viewer: has_a_mesh(viewer), "the mesh")
            assert viewer.root.locator(".wb-picture").bounding_box()["width"] > 400


def is_marked_still(viewer):
    picture = viewer.screenshot()
    return (np.abs(picture - [0xE8, 0x49, 0x1D]).max(-1) < 10).sum() > 40 and len(
        np.unique(picture[200])
    ) > 30


def test_an_untrusted_notebook_shows_the_stills(lab):
    with lab.notebook("theirs", [SET_UP, "wb.explore(ball)", "wb.show(wb.diagnose(ball))"]) as notebook:
        notebook.viewer(1)
        notebook.command("docmanager:save")
    theirs = nbformat.read(lab.root / "theirs.ipynb", as_version=4)
    assert "application/vnd.jupyter.widget-view+json" in theirs.cells[1].outputs[0].data
    theirs.metadata["title"] = "Edited elsewhere, so that its signature no longer holds"
    with lab.notebook("untrusted", theirs, run=False) as notebook:
        for position in 0, 1:
            assert is_marked_still(
                Viewer(notebook.page, notebook.page.locator(".jp-RenderedImage").nth(position))
            )


def test_a_notebook_saved_with_its_widget_state_keeps_its_view_under_a_new_kernel(lab):
    toggle = "@jupyter-widgets/jupyterlab-manager:saveWidgetState"

    def set_saving(notebook, on):
        notebook.command(toggle)
        notebook.page.wait_for_function(f"jupyterapp.commands.isToggled({toggle!r}) === {str(on).lower()}")

    with lab.notebook("stateful", [SET_UP, "wb.explore(ball)"]) as notebook:
        drawn = notebook.viewer().traces()
        set_saving(notebook, True)
        notebook.command("docmanager:save")
        set_saving(notebook, False)
    saved = nbformat.read(lab.root / "stateful.ipynb", as_version=4)
    with lab.notebook("reopened", saved, run=False) as notebook:
        assert notebook.python("'ball' in globals()") is False
        assert notebook.viewer().traces() == drawn
        assert has_a_mesh(notebook.viewer())


def test_nbconvert_shows_the_stills_with_no_network(lab, tmp_path):
    sources = [SET_UP, "wb.explore(ball)", "run = wb.Recorder()\nrun.log(ball)\nwb.show(run)"]
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "report.ipynb")
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", "report.ipynb"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "report.html").stat().st_size < 1e6
    with lab.exported(tmp_path / "report.html") as (page, _):
        for position in 0, 1:
            assert is_marked_still(Viewer(page.page, page.page.locator(".jp-RenderedImage").nth(position)))
