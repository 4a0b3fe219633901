"""What nbval cannot tell about the tutorials: how they are stored, and that the tour takes any mesh."""

from pathlib import Path

import nbformat
import pytest
import trimesh

import workbench as wb

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
TUTORIALS = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
TOUR = nbformat.read(NOTEBOOKS / "tour.ipynb", as_version=4)
CODE = [cell for cell in TOUR.cells if cell.cell_type == "code"]

OWN_FILES = {
    "box.obj": trimesh.creation.box,
    "cloud.ply": lambda: trimesh.PointCloud(wb.examples.sphere(2).verts),
    "open.ply": lambda: wb.examples.garment(resolution=12).to_trimesh(),
}


@pytest.mark.parametrize("name", OWN_FILES)
def test_one_line_switches_the_tour_to_another_file(name, tmp_path):
    shape = OWN_FILES[name]()
    shape.export(tmp_path / name)
    source = "\n".join(cell.source for cell in CODE)
    assert source.count("wb.examples.") == 1
    namespace = {}
    exec(source.replace("wb.examples.damaged()", f"wb.load({str(tmp_path / name)!r})"), namespace)
    assert len(namespace["lab"].result.verts) == len(shape.vertices)
    assert namespace["pulled"].error is None


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_committed_tutorial_has_a_still_for_each_viewer_and_no_widgets(name):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    bundles = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    viewers = [data for data in bundles if data.get("text/plain", "").startswith(("Viewer(", "Explorer("))]
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert len(viewers) == code.count("wb.show(") + code.count("wb.explore(") > 0
    assert all(set(data) == {"text/plain", "image/png"} for data in viewers)
    assert "widgets" not in notebook.metadata
