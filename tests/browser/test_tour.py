"""The tour, run from top to bottom in JupyterLab, and its first explorer worked by hand."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

TOUR = Path(__file__).parents[2] / "notebooks" / "tour.ipynb"


@pytest.fixture(scope="module")
def tour(lab):
    with lab.notebook("tour", nbformat.read(TOUR, as_version=4)) as notebook:
        notebook.python("None")
        yield notebook


def test_the_mesh_is_really_drawn(tour):
    viewer = tour.viewer()
    assert viewer.traces()["surface"]["triangles"] > 0.99 * tour.python("len(mesh.faces)")
    assert (viewer.pixels()[..., 3] > 0).mean() > 0.1


def test_a_slider_changes_the_geometry_and_leaves_the_camera(tour):
    viewer = tour.viewer()
    first = viewer.camera()
    tour.page.mouse.move(*viewer.point(0.1, 0.1))
    tour.page.mouse.wheel(0, -100)
    poll(lambda: np.linalg.norm(viewer.camera()) < 0.99 * np.linalg.norm(first), "the wheel to zoom")
    zoomed, before, picture = viewer.resting_camera(), viewer.values("surface", "x"), viewer.pixels()

    lam = tour.python("lab.lam")
    viewer.press("lam", "ArrowRight")
    poll(lambda: viewer.values("surface", "x") != before, "the geometry to change")
    assert tour.python("lab.lam") > lam
    expected = np.array(tour.python("lab.result.verts[:, 0].tolist()"))
    assert viewer.values("surface", "x") == expected[viewer.values("surface", "customdata")].tolist()
    assert (viewer.pixels() != picture).any()
    assert viewer.camera() == pytest.approx(zoomed, abs=1e-6)


def test_a_click_shows_the_k_nearest_neighbors(tour):
    viewer = tour.viewer()
    vertex = viewer.click("vertex", other_than=viewer.values("Selected", "customdata")[0])
    poll(lambda: f"Vertex {vertex} " in viewer.text("card"), "the click to be answered")
    viewer.press("k", "ArrowRight")
    poll(lambda: viewer.traces()["Neighbors"]["points"] == 17, "17 neighbors")

    verts = np.nan_to_num(tour.python("mesh.verts.tolist()"), nan=1e9)
    assert viewer.values("Neighbors", "customdata") == KDTree(verts).query(verts[vertex], 18)[1][1:].tolist()


def test_nothing_comes_from_the_network(tour, lab):
    tour.viewer()
    assert [url for url in tour.requests if not url.removeprefix("blob:").startswith(lab.address)] == []
