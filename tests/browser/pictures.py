"""Remakes the committed pictures: `python -m tests.browser.pictures [NAME ...]`.

A name is that of a tutorial, whose outputs are stored, or of a screenshot in docs/images/. Two of the
screenshots show public models, and need ../shared/data.
"""

import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

from tests.browser.harness import open_lab

ROOT = Path(__file__).parents[2]
MODELS = ROOT.parent / "shared" / "data" / "models"
TUTORIALS = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))

PRELUDE = f"""
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import workbench as wb
from workbench.view.model.camera import Camera

sys.path.insert(0, {str(ROOT)!r})
from benchmarks import shapes

MODELS = Path({str(MODELS)!r})


def aim(viewer, eye, distance, center=(0, 0, 0)):
    '''Fly the camera to a place. Lengths are in radii of the scene, from its center.'''
    camera = Camera(np.divide(eye, np.linalg.norm(eye)), distance, viewer.up, np.array(center, float))
    with viewer._batch():
        viewer._state = replace(viewer._state, camera=camera, flight=viewer._state.flight + 1)
"""

WORKBENCH = """
lab = wb.explore(wb.examples.noisy(shapes.scan(2), amount=0.33))
with lab.hold_trait_notifications():
    lab.panel, lab.layout, lab.up, lab.selected, lab.marks = "smoothing", "grid", "y", None, []
    lab.lam, lab.mu, lab.steps = 0.6, -0.62, 60
aim(lab, (0.42, 0.02, 1), 0.92, (0.01, 0, 0.3))
lab"""

COMPARING = """
spot = wb.load(MODELS / "spot.obj")
spot = wb.Mesh(spot.verts - spot.verts.mean(0), spot.faces)
spot = spot.with_verts(spot.verts / spot.verts.norm(dim=-1).max())
scan = wb.sample_surface(spot, 8000, even=True, generator=torch.Generator().manual_seed(0)).points

ball, recorder = wb.examples.sphere(5), wb.Recorder()
offsets = torch.zeros_like(ball.verts, requires_grad=True)
optimizer = torch.optim.Adam([offsets], lr=0.01)
for step in range(100):
    # Smoothing the offsets keeps the surface from creasing.
    verts = 0.25 * ball.verts + wb.laplacian_smooth(ball.with_verts(offsets), lam=0.9, steps=40).verts
    mesh = ball.with_verts(verts)
    losses = {"chamfer": wb.chamfer(verts, scan), "edges": wb.edge_loss(mesh)}
    optimizer.zero_grad()
    sum(losses.values()).backward()
    recorder.log(mesh.detach(), losses)
    optimizer.step()

replay = wb.show({"fit": recorder, "target": spot})
replay.step, replay.up, replay.marks = 33, "y", []
replay["fit"].color, replay["fit"].shading, replay["target"].shading = "#4a9ae8", "smooth", "smooth"
replay["target"].opacity = 0.2
aim(replay, (-1, 0.2, -0.55), 2.3, (0, 0.02, 0))
replay"""

DEFECTS = """
lab = wb.explore(wb.examples.damaged())
lab.defect = "nonfinite_vertices", 17
lab"""

REPLAY = """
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

replay = wb.show(recorder)
replay.marks, replay["mesh"].shading = [], "smooth"
aim(replay, (0.55, -1, 0.35), 2.4, (0, 0, -0.06))
replay"""

# A name in docs/images/, the theme, the window's width, and the cell.
SCREENSHOTS = {
    "workbench": ("JupyterLab Light", 1320, WORKBENCH),
    "comparing": ("JupyterLab Light", 1040, COMPARING),
    "defects": ("JupyterLab Dark", 1320, DEFECTS),
    "replay": ("JupyterLab Light", 1120, REPLAY),
}


def take_screenshot(lab, name):
    theme, width, cell = SCREENSHOTS[name]
    page = {"device_scale_factor": 1.25, "viewport": {"width": width, "height": 1000}}
    with lab.notebook(name, [PRELUDE, cell], **page) as notebook:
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
        with tempfile.TemporaryDirectory() as folder, open_lab(Path(folder)) as running:
            for picture in pictures:
                take_screenshot(running, picture)
