"""Remakes the committed pictures: `python -m tests.browser.pictures`."""

import tempfile
from pathlib import Path

import nbclient
import nbformat

from tests.browser.harness import open_lab

ROOT = Path(__file__).parents[2]


def take_screenshot():
    cells = ["import workbench as wb\nlab = wb.explore(wb.examples.damaged())\nlab.k = 36\nlab"]
    with (
        tempfile.TemporaryDirectory() as folder,
        open_lab(Path(folder)) as lab,
        lab.notebook("workbench", cells, device_scale_factor=1.25) as notebook,
    ):
        viewer = notebook.viewer()
        viewer.resting_camera()
        viewer.root.screenshot(path=ROOT / "docs" / "images" / "workbench.png")


def run_tour():
    """Store the tour's outputs. Without a live widget to point to, every viewer shows its still picture."""
    path = ROOT / "notebooks" / "tour.ipynb"
    tour = nbformat.read(path, as_version=4)
    nbclient.execute(tour, cwd=path.parent, store_widget_state=False, record_timing=False)
    for cell in tour.cells:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    nbformat.write(tour, path)


if __name__ == "__main__":
    run_tour()
    take_screenshot()
