"""Five things that fail in PyTorch3D, written with its names. The fourth, dtypes, is in test_transforms."""

import pytest
import torch
from torch.func import jacrev, vmap
from torch.testing import assert_close

import workbench as wb
from workbench.compat.ops import knn_points, sample_points_from_meshes, taubin_smoothing
from workbench.compat.structures import Meshes
from workbench.compat.utils import ico_sphere


def moved(pose, points):
    skew = torch.linalg.cross(torch.eye(3, dtype=pose.dtype), pose[None, :3])
    return points @ skew.matrix_exp().T + pose[3:]


def test_gauss_newton_through_knn_recovers_a_pose():
    source = torch.rand(60, 3, dtype=torch.float64)
    truth = torch.tensor([0.05, -0.04, 0.06, 0.03, 0.02, -0.03], dtype=torch.float64)
    target = moved(truth, source)[None]

    def residuals(pose):
        points = moved(pose, source)[None]
        return (points - knn_points(points, target, return_nn=True).knn[:, :, 0]).flatten()

    poses = 0.01 * torch.randn(3, 6, dtype=torch.float64)
    for _ in range(6):
        jacobians = vmap(jacrev(residuals))(poses)
        poses = poses - torch.linalg.lstsq(jacobians, vmap(residuals)(poses)[..., None]).solution[..., 0]
    assert_close(poses, truth.expand(3, 6))


def test_four_thousand_neighbors_among_200_000_points_are_exact_and_differentiable():
    sensors, points = torch.rand(16, 8, 3, requires_grad=True), torch.rand(16, 200_000, 3)
    found = knn_points(sensors, points, K=4000)
    (gradient,) = torch.autograd.grad(found.dists.mean(-1).sum(), sensors)
    for n in 0, 15:
        dists, idx = (sensors[n, :, None] - points[n]).square().sum(-1).topk(4000, largest=False)
        assert_close(found.dists[n], dists)
        assert_close(gradient[n], 2 * (sensors[n] - points[n, idx].mean(1)))


def test_taubin_on_a_float64_garment_passes_gradcheck():
    skirt = wb.examples.garment(resolution=12)

    def smooth(verts):
        return taubin_smoothing(Meshes([verts], [skirt.faces])).verts_packed()

    assert torch.autograd.gradcheck(smooth, skirt.verts.double().requires_grad_(), fast_mode=True)


def test_taubin_keeps_memory_linear_in_the_mesh():
    def saved_per_vertex(level):
        sphere, sizes = ico_sphere(level), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            taubin_smoothing(sphere.offset_verts(torch.zeros(3, requires_grad=True)), num_iter=2)
        return sum(sizes) / len(sphere.verts_packed())

    assert 0 < saved_per_vertex(4) < 1.05 * saved_per_vertex(2)


def test_nan_from_a_network_names_the_mesh_and_the_vertices_and_the_process_goes_on():
    spheres = ico_sphere(1).extend(8)
    predicted = spheres.verts_padded().clone()
    predicted[3, [7, 40]] = torch.nan
    meshes = spheres.update_padded(predicted)
    with pytest.raises(ValueError, match=r"mesh 3 of 8 has 2 non-finite vertices \(7, 40\)") as caught:
        sample_points_from_meshes(meshes)
    assert (caught.value.items, caught.value.indices) == ([3], [7, 40])
    assert wb.diagnose(meshes).bad_items == [3]
    assert sample_points_from_meshes(meshes[:3]).isfinite().all()
    with pytest.raises(wb.NaNOriginError, match="sqrt"), wb.trace_nan():
        sample_points_from_meshes(spheres.offset_verts(spheres.verts_packed().sqrt()))
