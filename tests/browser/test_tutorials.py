"""Tutorials after Run All in JupyterLab: each viewer shows what the text beside it says."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from scipy.spatial import KDTree

import workbench as wb
from tests.browser import looks
from tests.browser.harness import Viewer, poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def tutorial(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


@pytest.fixture(scope="module")
def depth_image(shared_data):
    """A real cloud whose first rows, and a fifth of all its points, are NaN."""
    return shared_data / "models" / "capture0001.pcd"


@pytest.fixture(scope="module")
def tour(depth_image, lab):
    content = tutorial("tour")
    for cell in content.cells:
        cell.source = cell.source.replace("wb.examples.damaged()", f"wb.load({str(depth_image)!r})")
    with lab.notebook("own-tour", content) as notebook:
        notebook.python("None")
        yield notebook


def test_the_tour_draws_the_samples_of_a_cloud_that_starts_with_nan(tour):
    viewer = tour.viewer(1)
    assert viewer.layers()["points"]["points"] == 50_000
    assert looks.drawn(viewer.pixels()).mean() > 0.05


def test_the_loss_of_the_tour_survives_a_repair(tour, depth_image):
    viewer = tour.viewer(3)
    viewer.root.locator(".wb-tabs").get_by_text("Defects").click()
    viewer.button("Repair").click()
    poll(lambda: tour.python("pulled.repairs"), "the repair")
    viewer.root.locator(".wb-tabs").get_by_text("Gradients").click()
    poll(lambda: "stay" in viewer.text("side") and "Descent" in viewer.layers(), "the gradient")

    assert tour.python("repr(pulled.error)") == "None"
    assert tour.python("len(pulled.result.verts)") == wb.load(depth_image).verts.isfinite().all(-1).sum()


def test_run_all_in_fitting_ends_with_the_fit_in_sight(lab):
    with lab.notebook("fitting", tutorial("fitting")) as notebook:
        notebook.python("None")
        # Nothing here scrolls: the view is where Run All has left it.
        replay = Viewer(notebook.page, notebook.page.locator(".wb-viewer:has(.wb-timeline:visible)").last)
        poll(lambda: replay.root.count() and "surface" in replay.layers("fit"), "the replay to be drawn")
        assert 0 < replay.point()[1] < notebook.page.viewport_size["height"]

        target = KDTree(replay.positions(structure="target"))

        def gap():
            return np.mean(target.query(replay.positions(structure="fit"))[0])

        first = gap()
        poll(lambda: gap() < first / 2, "the fit to close on its target")
        assert notebook.errors() == []
