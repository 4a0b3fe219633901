"""Remakes the committed pictures: `python -m tests.browser.pictures [NAME ...]`."""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

from tests.browser.harness import open_lab

ROOT = Path(__file__).parents[2]
TUTORIALS = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))

# A name in docs/images/, the theme, and the cell.
SCREENSHOTS = {
    "workbench": (
        "JupyterLab Light",
        """
mesh, target = wb.examples.damaged(), wb.examples.knot()
lab = wb.explore(mesh, target=target.with_verts(target.verts * torch.tensor([1, 1, 1.15])))
lab.panel, lab.selected = "gradients", None
lab.marks = "nonfinite_vertices", "nonfinite_faces", "invalid_index_faces", "degenerate_faces"
lab""",
    ),
    "defects": (
        "JupyterLab Dark",
        """
lab = wb.explore(wb.examples.damaged())
lab.defect = "nonfinite_vertices", 17
lab""",
    ),
    "replay": (
        "JupyterLab Light",
        """
ball, target, recorder = wb.examples.sphere(4), wb.examples.garment().verts, wb.Recorder()
mesh = ball.with_verts(ball.verts.requires_grad_())
optimizer = torch.optim.Adam([mesh.verts], lr=0.01)
for step in range(60):
    losses = {
        "chamfer": wb.chamfer(mesh.verts, target, nan_policy="propagate"),
        "roughness": 5 * wb.laplacian_loss(mesh, nan_policy="propagate"),
    }
    if step >= 48:
        gaps = 0.82 - mesh.verts @ torch.tensor([0.8, -0.6, 0.0])
        losses["chamfer"] = losses["chamfer"] + 0 * gaps.sqrt().nansum()
    optimizer.zero_grad()
    sum(losses.values()).backward()
    recorder.log(mesh, losses)
    optimizer.step()
wb.show(recorder)""",
    ),
}


def take_screenshots(names):
    with tempfile.TemporaryDirectory() as folder, open_lab(Path(folder)) as lab:
        for name in names:
            theme, cell = SCREENSHOTS[name]
            page = {"device_scale_factor": 1.25, "viewport": {"width": 1320, "height": 1000}}
            with lab.notebook(name, ["import torch\nimport workbench as wb", cell], **page) as notebook:
                notebook.set_theme(theme)
                viewer = notebook.viewer()
                viewer.resting_camera()
                viewer.root.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")


def run_tutorial(name):
    """Store a notebook's outputs. With no page to be live on, every viewer gives its still picture."""
    path = ROOT / "notebooks" / f"{name}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=path.parent, record_timing=False, coalesce_streams=True)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    chosen = sys.argv[1:] or [*TUTORIALS, *SCREENSHOTS]
    for tutorial in (name for name in chosen if name not in SCREENSHOTS):
        run_tutorial(tutorial)
    if pictures := [name for name in chosen if name in SCREENSHOTS]:
        take_screenshots(pictures)
