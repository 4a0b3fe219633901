"""The tour, run from top to bottom in JupyterLab, and its first explorer worked by hand."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from scipy.spatial import KDTree

from tests.browser import looks
from tests.browser.harness import poll

pytestmark = [pytest.mark.browser, pytest.mark.slow]

TOUR = Path(__file__).parents[2] / "notebooks" / "tour.ipynb"


@pytest.fixture(scope="module")
def tour(lab):
    with lab.notebook("tour", nbformat.read(TOUR, as_version=4)) as notebook:
        notebook.python("None")
        yield notebook


def finite_rows(positions):
    return set(map(tuple, positions[np.isfinite(positions).all(-1)]))


def test_the_mesh_is_really_drawn(tour):
    viewer = tour.viewer()
    assert viewer.layers()["surface"]["triangles"] > 0.99 * tour.python("len(mesh.faces)")
    assert looks.drawn(viewer.pixels()).mean() > 0.1


def test_a_slider_changes_the_geometry_and_leaves_the_camera(tour):
    viewer = tour.viewer()
    first = viewer.camera()
    tour.page.mouse.move(*viewer.point(0.6, 0.6))
    tour.page.mouse.wheel(0, -100)
    poll(lambda: viewer.camera()["distance"] < 0.99 * first["distance"], "the wheel to zoom")
    zoomed, before, picture = viewer.resting_camera(), viewer.positions(), viewer.pixels()

    lam = tour.python("lab.lam")
    viewer.press("lam", "ArrowRight")
    poll(lambda: not np.array_equal(viewer.positions(), before, equal_nan=True), "the geometry to change")
    assert tour.python("lab.lam") > lam
    expected = np.array(tour.python("lab.result.verts.tolist()"), dtype=np.float32)
    assert finite_rows(viewer.positions()) >= finite_rows(expected)
    assert (viewer.pixels() != picture).any()
    assert viewer.camera() == zoomed


def test_a_click_shows_the_k_nearest_neighbors(tour):
    viewer = tour.viewer()
    vertex = viewer.click("vertex", other_than=tour.python("lab.selected[1]"))
    viewer.expect("card", f"Vertex {vertex} ")
    viewer.press("k", "ArrowRight")
    poll(lambda: viewer.layers()["Neighbors"]["points"] == 17, "17 neighbors")

    verts = np.nan_to_num(tour.python("mesh.verts.tolist()"), nan=1e9)
    nearest = KDTree(verts).query(verts[vertex], 18)[1][1:].tolist()
    assert viewer.positions("Neighbors").tolist() == tour.python(f"lab.result.verts[{nearest}].tolist()")


def test_nothing_comes_from_the_network(tour, lab):
    tour.viewer()
    local = lab.address, f"blob:{lab.address}", "data:"
    assert [url for url in tour.requests if not url.startswith(local)] == []
