"""What a user does first, with only the declared dependencies: load, diagnose, train and look."""

import sys
import tempfile
from pathlib import Path

import torch

import workbench as wb
from workbench.lab import copy_tutorials


def main(installed_in):
    assert Path(wb.__file__).is_relative_to(installed_in), f"{wb.__file__} is not the installed package"

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "torus.obj")
        wb.save(wb.examples.torus(), path)
        target = wb.load(path)
        assert copy_tutorials(Path(folder)).is_file()
    assert wb.diagnose(target).ok

    sphere = wb.examples.sphere(3)
    verts = sphere.verts.clone().requires_grad_()
    optimizer, losses = torch.optim.Adam([verts], lr=0.02), []
    for _ in range(40):
        smooth = wb.taubin_smooth(sphere.with_verts(verts), steps=2)
        loss = wb.chamfer(wb.sample_surface(smooth, 2000), wb.sample_surface(target, 2000))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 5, losses

    lab = wb.explore(wb.examples.damaged())
    lab.steps = 3
    assert lab.error is None, lab.error
    assert any(trace.type == "mesh3d" for trace in lab.figure.data)
    check_bundles(lab)
    print(f"The main job ran: chamfer fell from {losses[0]:.3f} to {losses[-1]:.3f}.")


def check_bundles(lab):
    """The scripts were built, and their libraries' licenses go with them."""
    licenses = (Path(wb.__file__).parent / "view/static/THIRD_PARTY_LICENSES.txt").read_text()
    assert "three.js authors" in licenses
    assert "Plotly" in licenses
    assert "application/vnd.jupyter.widget-view+json" in lab._repr_mimebundle_()
    with tempfile.TemporaryDirectory() as folder:
        lab.save_html(Path(folder, "lab.html"))
        assert "three.js authors" in Path(folder, "lab.html").read_text()


if __name__ == "__main__":
    main(sys.argv[1])
