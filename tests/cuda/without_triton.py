"""The operators on a fake device like Apple's MPS, which has neither Triton nor float64.

    python -m tests.cuda.without_triton small | large | traffic

fails unless they give the CPU's results there, and prints as JSON the warnings that they gave and the routes
that each kernel took.
"""

import json
import sys
import warnings
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch.utils._pytree import tree_leaves

import workbench as wb
from tests.contract.operators import (
    FACES,
    OPERATORS,
    RESIZING_OPERATORS,
    assert_identical,
    inputs,
    results,
    sphere,
)
from tests.cuda import fake_device
from tests.cuda.fake_device import DEVICE
from tests.cuda.support import moved
from workbench.checks import widest_float
from workbench.compat import loss, ops, structures
from workbench.dispatch.dispatcher import Dispatcher


def forbid_float64():
    run = fake_device.run

    def run_narrow(function, args, kwargs):
        result = run(function, args, kwargs)
        if any(
            isinstance(x, fake_device.DeviceTensor) and x.dtype == torch.float64 for x in tree_leaves(result)
        ):
            raise TypeError(f"{function} made a float64 tensor")
        return result

    def as_on_mps(device):
        return widest_float(torch.device("mps") if device.type == DEVICE.type else device)

    fake_device.run = run_narrow
    for name, module in sys.modules.items():
        if name.startswith("workbench.") and "widest_float" in vars(module):
            module.widest_float = as_on_mps


@contextmanager
def recording_routes():
    routes, run = defaultdict(set), Dispatcher.run

    def record(self, route, *args):
        if not args[0].is_cpu:
            routes[self.name].add(route)
        return run(self, route, *args)

    with patch.object(Dispatcher, "run", record):
        yield routes


@contextmanager
def recording_copies():
    """The dtype and size of each tensor that is copied to the host."""
    copies, run = [], fake_device.run

    def record(function, args, kwargs):
        result = run(function, args, kwargs)
        if function is torch.ops.aten._to_copy.default and result.is_cpu and not args[0].is_cpu:
            copies.append((result.dtype, result.numel()))
        return result

    with patch.object(fake_device, "run", record):
        yield copies


def everything(verts, faces, other, picks):
    """Every operator's values and gradients, on meshes of one topology and on packed ones."""

    def call(op, verts, other):
        return tree_leaves(op.call(op.subject(verts, faces), other))

    found = {op.name: results(op, verts, other, partial(call, op)) for op in OPERATORS + RESIZING_OPERATORS}
    for op in OPERATORS + RESIZING_OPERATORS:
        batch = wb.MeshBatch([op.subject(item, faces) for item in verts])
        found[f"{op.name}, packed"] = tree_leaves(op.call(batch, other, nan_policy="propagate"))
    meshes = structures.Meshes(verts, faces.expand(2, -1, -1))
    found["compat"] = [
        ops.knn_points(other, verts, K=2, return_nn=True),
        ops.ball_query(other, verts, K=2, radius=1.5),
        ops.sample_farthest_points(verts, K=[2, picks]),
        ops.taubin_smoothing(meshes, num_iter=1).verts_padded(),
        meshes.verts_normals_padded(),
        loss.chamfer_distance(structures.Pointclouds([verts[0], other[0]]), other)[0],
        loss.mesh_edge_loss(meshes),
        loss.mesh_laplacian_smoothing(meshes, "cot"),
        loss.mesh_normal_consistency(meshes),
    ]
    return moved(found, "cpu")


def many_samples(verts, faces, uniforms):
    """The contract's samples are few enough to be placed on the device, however large the mesh."""
    verts = verts.detach().requires_grad_()
    samples = wb.sample_surface((verts, faces), len(uniforms), uniforms=uniforms)
    gradients = torch.autograd.grad((samples.points * samples.normals).sum(), verts)
    return moved(tree_leaves((samples, gradients)), "cpu")


def check_an_edit_that_skips_the_version_counter():
    points = torch.rand(9, 3).to(DEVICE)
    index = wb.PointIndex(points)
    assert index.knn(points, 1).idx.flatten().tolist() == list(range(9))
    points.held[4] += 1
    with pytest.raises(wb.GeometryError, match="changed in place"):
        index.knn(points, 1)
    fake_device.syncs.clear()
    found = index.knn(points, 1, nan_policy="propagate")
    assert not fake_device.syncs
    assert found.dists.isnan().all()


def check_that_an_index_is_built_and_copied_once(count):
    from workbench.cpu import neighbors

    points, query = torch.rand(count, 3), torch.rand(400, 3)
    expected, on_device = wb.knn(query, points, 3).idx, query.to(DEVICE)
    with (
        patch.object(neighbors, "point_forest", wraps=neighbors.point_forest) as build,
        recording_copies() as copies,
        recording_routes() as routes,
    ):
        index = wb.PointIndex(points.to(DEVICE))
        for size in (2, 400, 2, 400):
            assert_identical(index.knn(on_device[:size], 3).idx.cpu(), expected[:size])
    assert routes["search"] == {"portable", "host"}
    assert build.call_count == 1
    assert copies.count((torch.float32, points.numel())) == 1


def check_that_a_self_query_is_copied_and_sorted_once():
    from workbench.cpu import neighbors

    points = torch.rand(2, 3000, 3)
    expected, on_device = wb.knn(points, points, 3).idx, points.to(DEVICE)
    with patch.object(neighbors, "partition", wraps=neighbors.partition) as sort_queries:
        with recording_copies() as copies:
            found = wb.knn(on_device, on_device, 3)
        assert sort_queries.call_count == 0
        assert copies.count((torch.float32, points.numel())) == 1
        wb.knn(on_device.clone(), on_device, 3)
        assert sort_queries.call_count == 1
    assert_identical(found.idx.cpu(), expected)


def check_that_views_of_one_tensor_stay_apart():
    points = torch.rand(4000, 3)
    for views in (lambda x: (x[:2000], x[2000:]), lambda x: (x[:2000], x[::2])):
        assert_identical(wb.knn(*views(points.to(DEVICE)), 2).idx.cpu(), wb.knn(*views(points), 2).idx)


def check_that_adjacency_is_copied_once(**options):
    mesh = wb.examples.sphere(5).to(DEVICE)
    with recording_copies() as copies:
        wb.taubin_smooth(
            mesh.with_verts(mesh.verts.requires_grad_()), steps=2, **options
        ).verts.sum().backward()
    assert copies.count((torch.float32, mesh.verts.numel())) >= 8
    assert [dtype for dtype, _ in copies].count(torch.int32) == 2


def check_that_an_expanded_tensor_is_copied_compactly():
    points, starts = torch.rand(500, 3), torch.arange(6)
    with recording_copies() as copies:
        picks = wb.farthest_points(points.to(DEVICE).expand(6, -1, -1), 40, start=starts.to(DEVICE))
    assert max(size for _, size in copies) == points.numel()
    assert_identical(picks.cpu(), wb.farthest_points(points.expand(6, -1, -1), 40, start=starts))


def small():
    forbid_float64()
    verts, other = inputs(2, dtype=torch.float32)
    with pytest.raises(TypeError, match="float64"):
        verts.to(DEVICE).double()
    with wb.use_backend("portable"):  # Any other would compile.
        expected = everything(verts, FACES, other, 3)
    actual = everything(*moved((verts, FACES, other), DEVICE), 3)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    check_an_edit_that_skips_the_version_counter()


def large():
    """Among so many points some eigenvectors are ill-conditioned, so floats are compared in float64."""
    mesh = sphere(5, noisy=True)
    verts, faces = torch.stack([mesh.verts, mesh.verts * 0.9]), mesh.faces[:-2]
    other = 1.05 * torch.nn.functional.normalize(torch.randn(2, 300, 3, dtype=torch.float64), dim=-1)
    actual = everything(*moved((verts, faces, other), DEVICE), 50)
    torch.testing.assert_close(actual, everything(verts, faces, other, 50), rtol=1e-9, atol=1e-9)
    args = verts, faces, torch.rand(20_000, 3, dtype=torch.float64)
    torch.testing.assert_close(many_samples(*moved(args, DEVICE)), many_samples(*args), rtol=1e-9, atol=1e-9)

    forbid_float64()
    args = verts.float(), faces, other.float()
    actual, expected = everything(*moved(args, DEVICE), 50), everything(*args, 50)
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert_identical(*(x.isfinite() if x.is_floating_point() else x for x in (ours, theirs)))


def traffic():
    forbid_float64()
    check_that_an_index_is_built_and_copied_once(4000)  # At its first large search,
    check_that_an_index_is_built_and_copied_once(20_000)  # or at once.
    check_that_a_self_query_is_copied_and_sorted_once()
    check_that_views_of_one_tensor_stay_apart()
    check_that_adjacency_is_copied_once()
    check_that_adjacency_is_copied_once(k=4)
    check_that_an_expanded_tensor_is_copied_compactly()


def main(scenario):
    torch.manual_seed(0)
    with fake_device.attached(), recording_routes() as routes, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        {"small": small, "large": large, "traffic": traffic}[scenario]()
    messages = [str(warning.message) for warning in caught if "workbench" in str(warning.message)]
    print(
        json.dumps({"warnings": messages, "routes": {name: sorted(taken) for name, taken in routes.items()}})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
