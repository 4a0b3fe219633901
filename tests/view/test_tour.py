"""What nbval cannot tell about the tutorials: how they are stored, and that the tour takes any mesh."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
import trimesh

import workbench as wb
from tests.test_real_models import CLOUDS, MESHES
from tests.view import looking

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
TUTORIALS = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
TOUR = nbformat.read(NOTEBOOKS / "tour.ipynb", as_version=4)

OWN_FILES = {
    "box.obj": trimesh.creation.box,
    "cloud.ply": lambda: trimesh.PointCloud(np.r_[np.full((20, 3), np.nan), wb.examples.sphere(2).verts]),
    "open.ply": lambda: wb.examples.garment(resolution=12).to_trimesh(),
}
REPAIRS = "Repair", "Repair the warnings"


def take_the_tour(path):
    """Run it on a file, cell by cell, and repair each workbench as it opens. Returns its variables."""
    cells = [cell.source for cell in TOUR.cells if cell.cell_type == "code"]
    assert "".join(cells).count("wb.examples.") == 1
    variables, repaired = {}, set()
    for cell in cells:
        exec(cell.replace("wb.examples.damaged()", f"wb.load({str(path)!r})"), variables)
        for name in {"lab", "pulled"} & variables.keys() - repaired:
            press_in_panel(variables[name], "defects", REPAIRS)
            repaired.add(name)
    return variables


def press_in_panel(lab, panel, labels):
    """Press those of the buttons that the panel has, and go back to the panel that was open."""
    first, lab.panel = lab.panel, panel
    for label in labels:
        if any(getattr(widget, "description", None) == label for widget in looking.widgets(lab)):
            looking.press(lab, label)
            assert lab.error is None, label
    lab.panel = first


def assert_shows_what_it_says(tour):
    for name in "lab", "cloud", "grid", "pulled":
        assert tour[name].error is None, name
    assert len(tour["samples"]) >= min(50_000, int(tour["finite"].sum()))
    assert tour["samples"].isfinite().all()
    assert [cell.title for cell in looking.scene(tour["grid"]).cells] == ["Laplacian", "Taubin"]
    assert tour["pulled"].result.verts.isfinite().all()
    assert "Descent" in looking.layer_names(tour["pulled"])


@pytest.mark.parametrize("name", OWN_FILES)
def test_one_line_switches_the_tour_to_another_file(name, tmp_path):
    shape = OWN_FILES[name]()
    shape.export(tmp_path / name)
    tour = take_the_tour(tmp_path / name)
    assert len(tour["smooth"].verts) == len(shape.vertices)
    assert_shows_what_it_says(tour)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MESHES, *CLOUDS])
def test_the_tour_takes_real_models(name, shared_data):
    assert_shows_what_it_says(take_the_tour(shared_data / "models" / name))


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_committed_tutorial_has_a_still_for_each_viewer_and_no_widgets(name):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    bundles = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    viewers = [data for data in bundles if data.get("text/plain", "").startswith(("Viewer(", "Explorer("))]
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert len(viewers) >= code.count("wb.show(") + code.count("wb.explore(") > 0
    assert all(set(data) == {"text/plain", "image/png"} for data in viewers)
    assert "widgets" not in notebook.metadata
