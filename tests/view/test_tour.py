"""What nbval cannot tell about the tour: that it works on other inputs, and how it is committed."""

from pathlib import Path

import nbformat
import pytest
import trimesh

import workbench as wb

TOUR = nbformat.read(Path(__file__).parents[2] / "notebooks" / "tour.ipynb", as_version=4)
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
    assert wb.explore(namespace["mesh"], loss=namespace["loss"]).error is None


def test_the_committed_tour_shows_still_pictures_and_holds_no_widgets():
    kinds = [kind for cell in CODE for output in cell.outputs for kind in output.get("data", {})]
    assert kinds.count("image/png") == 2
    assert not any("widget" in key for key in [*kinds, *TOUR.metadata])
