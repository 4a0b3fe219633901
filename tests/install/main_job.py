"""What a user does first, with only the declared dependencies: load, diagnose, train and look."""

import sys
import tempfile
from pathlib import Path

import torch

import workbench as wb
from workbench.lab import copy_tutorials


def main():
    assert Path(wb.__file__).is_relative_to(sys.prefix), f"{wb.__file__} is not the installed package"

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
    print(f"The main job ran: chamfer fell from {losses[0]:.3f} to {losses[-1]:.3f}.")


if __name__ == "__main__":
    main()
