"""The viewers on Colab's versions, in Python and in the classic notebook. colab.sh runs this."""

import ipywidgets
import pytest
import torch

import workbench as wb
from tests.browser.harness import Page, open_lab, poll
from tests.browser.hosts import CELLS, work_the_explorer
from tests.browser.programs import require_chromium

PANELS = ["defects", "neighbors", "sampling", "smoothing", "gradients"]


def check_every_output(viewer, folder):
    assert viewer.error is None
    assert {"application/vnd.jupyter.widget-view+json", "image/png"} <= set(viewer._repr_mimebundle_())
    assert any(trace.type == "mesh3d" for trace in viewer.figure.data)
    assert viewer.figure.to_json()
    viewer.save_html(folder / "page.html")
    viewer.close()


def test_these_are_colabs_widgets():
    assert ipywidgets.version_info[0] == 7


def test_show_draws_a_comparison_and_its_updates(tmp_path):
    ball = wb.examples.sphere(2)
    viewer = wb.show({"prediction": ball, "target": wb.examples.torus()})
    viewer._repr_mimebundle_()
    viewer.add(ball, "labeled", values={"label": torch.arange(162) % 3}, vectors=ball.verts)
    viewer["target"].opacity, viewer.layout, viewer.cmap = 0.5, "grid", "magma"
    check_every_output(viewer, tmp_path)


def test_show_draws_a_replay(tmp_path):
    ball, recorder = wb.examples.sphere(2), wb.Recorder()
    for step in range(3):
        recorder.log(ball, {"fit": 1 / (1 + step)})
    viewer = wb.show(recorder)
    viewer._repr_mimebundle_()
    viewer.step = 0
    check_every_output(viewer, tmp_path)


def test_explore_draws_every_panel(tmp_path):
    ball = wb.examples.sphere(2)
    lab = wb.explore([ball, wb.examples.damaged(ball)], target=ball)
    lab._repr_mimebundle_()
    for lab.panel in PANELS:
        assert lab.error is None
    lab.item = 0
    check_every_output(lab, tmp_path)


@pytest.mark.browser
def test_the_explorer_works_in_the_classic_notebook(tmp_path):
    require_chromium()
    with open_lab(tmp_path, ["notebook"]) as lab, lab.new_page() as page:
        notebook = Page(page)
        lab.write("classic", CELLS)
        page.goto(f"{lab.address}/notebooks/classic.ipynb?token={lab.token}")
        # The widgets' extension loads after the kernel has connected.
        page.wait_for_function("window.Jupyter?.notebook?.kernel?.widget_manager")
        poll(lambda: page.evaluate("Jupyter.notebook.kernel.is_connected()"), "the kernel")
        # It then asks the kernel for existing widgets, in two rounds, and would make a second model of any
        # that a cell created in between.
        for _ in range(3):
            page.evaluate("new Promise((resolve) => Jupyter.notebook.kernel.kernel_info(() => resolve()))")
        page.evaluate("Jupyter.notebook.execute_all_cells()")
        work_the_explorer(notebook, lab.address)
