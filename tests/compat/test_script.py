"""A program written for PyTorch3D runs after one search and replace."""

import sys
from importlib.util import find_spec
from operator import attrgetter

import pytest
import torch

import workbench as wb

SCRIPT = """
import torch
import pytorch3d.loss
from pytorch3d.io import load_obj, save_obj
from pytorch3d.loss import chamfer_distance, mesh_edge_loss, mesh_laplacian_smoothing
from pytorch3d.ops import sample_points_from_meshes
from pytorch3d.structures import Meshes
from pytorch3d.utils.ico_sphere import ico_sphere

device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
points, indices, _ = load_obj("goal.obj")
goal = Meshes(verts=[points.to(device)], faces=[indices.verts_idx.to(device)])
ball = ico_sphere(2, device)
shift = torch.zeros_like(ball.verts_packed(), requires_grad=True)
adam = torch.optim.Adam([shift], lr=0.02)

for step in range(120):
    shape = ball.offset_verts(shift)
    fit, _ = chamfer_distance(sample_points_from_meshes(shape, 1000), sample_points_from_meshes(goal, 1000))
    tidy = mesh_edge_loss(shape) + mesh_laplacian_smoothing(shape, method="uniform")
    adam.zero_grad()
    (fit + 0.03 * tidy + 0.003 * pytorch3d.loss.mesh_normal_consistency(shape)).backward()
    adam.step()

save_obj("fitted.obj", *shape.get_mesh_verts_faces(0))
"""


def test_a_sphere_deforms_to_a_target_with_only_the_imports_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sphere, axes = wb.examples.sphere(3), torch.tensor([1.3, 0.8, 0.5])
    wb.save(sphere.with_verts(sphere.verts * axes), "goal.obj")
    exec(SCRIPT.replace("pytorch3d", "workbench.compat"), {})
    fitted = wb.load("fitted.obj").verts
    assert ((fitted / axes).norm(dim=1) - 1).abs().mean() < 0.04  # The sphere starts at 0.4.
    assert (fitted.amax(0) / axes).min() > 0.9


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("renderer", "If PyTorch3D does, keep"),
        ("transforms", "roma"),
        ("ops.GraphConv", "torch_geometric.nn.GraphConv"),
        ("structures.Volumes", "side by side.$"),
        ("io.IO", "wb.load and wb.save"),
        ("utils.torus", "wb.examples.torus"),
    ],
)
def test_using_what_is_not_provided_says_what_to_do(path, advice):
    with pytest.raises(AttributeError, match=f"workbench.compat does not provide {path}.*{advice}"):
        attrgetter(path)(wb.compat)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("from pytorch3d.renderer.cameras import PerspectiveCameras", "workbench.compat.renderer"),
        ("import pytorch3d.transforms", "workbench.compat.transforms"),
        ("from pytorch3d.ops import knn_points, cubify", "cubify"),
        ("from pytorch3d.structures import Volumes", "Volumes"),
    ],
)
def test_importing_what_is_not_provided_names_it(line, name):
    with pytest.raises(ImportError, match=f"'{name}'"):
        exec(line.replace("pytorch3d", "workbench.compat"), {})


def test_no_import_hook_is_installed():
    assert wb.compat.ops
    assert [finder for finder in sys.meta_path if finder.__module__.startswith("workbench")] == []
    assert find_spec("workbench.compat.renderer") is None


def test_probing_for_a_name_and_importing_other_packages_work_as_usual():
    assert not hasattr(wb.compat.ops, "cubify")
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        exec("import workbench.compatible", {})
