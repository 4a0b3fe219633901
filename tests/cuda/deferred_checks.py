"""What becomes of the value checks on a fake device, where they cannot be made one by one.

    python -m tests.cuda.deferred_checks BACKEND

fails unless bad input gives the CPU's errors there, and the CPU's NaN under "propagate". It prints, as JSON,
how often each warm call synchronized under the default policy.
"""

import json
import sys
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import workbench as wb
from tests.cuda import fake_device
from tests.ops.shapes import crumpled, doubles, rand, tetrahedron, with_extra
from workbench.dispatch import kernels

NAN, INF = torch.nan, torch.inf


def moved(things, device):
    def move(thing):
        return thing.to(device) if isinstance(thing, torch.Tensor | wb.Mesh | wb.MeshBatch) else thing

    return tree_map(move, things, is_leaf=lambda thing: isinstance(thing, wb.Mesh | wb.MeshBatch))


def with_value(tensor, place, value):
    copy = tensor.clone()
    copy[place] = value
    return copy


def split(mesh):
    corners = mesh.faces.flatten()
    return wb.Mesh(mesh.verts[corners], torch.arange(len(corners)).view(-1, 3), seams=corners)


def call(function, *args, **options):
    return function, args, options


def good_calls():
    """Every operator, with each of the options that has a check of its own."""
    x, y, lengths = with_value(rand(2, 6, 3), (1, 5), NAN), rand(2, 6, 3), torch.tensor([6, 4])
    clouds, mesh = wb.MeshBatch([rand(5, 3), rand(3, 3)]), crumpled(3)
    weights = {"x_weights": rand(6), "y_weights": rand(6)}
    calls = {
        "knn": call(wb.knn, y, y, 2),
        "knn, lengths": call(wb.knn, x, x, 2, query_lengths=lengths, points_lengths=lengths),
        "knn, packed": call(wb.knn, clouds, clouds, 2),
        "ball_query": call(wb.ball_query, y, x, 0.5, 2, points_lengths=lengths),
        "PointIndex": call(wb.PointIndex, x, lengths=lengths),
        "gather": call(wb.gather, x, torch.tensor([[[0, -1]]])),
        "estimate_covariances": call(wb.estimate_covariances, x, 3, lengths=lengths),
        "estimate_normals": call(wb.estimate_normals, x, 3, lengths=lengths, viewpoint=rand(3)),
        "farthest_points": call(wb.farthest_points, x, 2, start=torch.tensor([5, 3]), lengths=lengths),
        "find_outliers": call(wb.find_outliers, x, 2, lengths=lengths),
        "chamfer": call(wb.chamfer, y, y[0]),
        "chamfer, lengths and weights": call(
            wb.chamfer, x, x, x_lengths=lengths, y_lengths=lengths, **weights
        ),
        "f_score": call(wb.f_score, x, clouds, 0.1, x_lengths=lengths),
        "closest_point": call(wb.closest_point, x, mesh, query_lengths=lengths),
        "signed_distance": call(wb.signed_distance, x, mesh, query_lengths=lengths),
        "compare": call(wb.compare, mesh, tetrahedron(), samples=4),
    }
    ids = torch.tensor([0, 0, 0, 0, 2, 2])
    pair = {"query_batch": ids, "points_batch": ids}
    calls |= {
        "knn, batch": call(wb.knn, y[0], y[1], 2, **pair),
        "knn_interpolate": call(wb.knn_interpolate, y[0], y[0], y[1], **pair),
        "estimate_normals, batch": call(wb.estimate_normals, y[0], 3, batch=ids, viewpoint=rand(3, 3)),
        "chamfer, batch": call(wb.chamfer, y[0], y[1], x_batch=ids, y_batch=ids, x_weights=rand(6)),
    }
    rates, pins = {"lam": rand(1), "mu": -rand(1)}, torch.tensor([0, -1])
    stacked = mesh.with_verts(mesh.verts.repeat(2, 1, 1))
    for kind, subject in {
        "mesh": mesh,
        "stacked": stacked,
        "seams": wb.MeshBatch([split(mesh), tetrahedron()]),
        "packed": wb.MeshBatch([mesh, tetrahedron()]),
    }.items():
        calls |= {
            f"sample_surface, {kind}": call(wb.sample_surface, subject, 4),
            f"sample_surface, even, {kind}": call(
                wb.sample_surface, subject, 4, even=True, uniforms=rand(4, 3)
            ),
            f"taubin_smooth, {kind}": call(wb.taubin_smooth, subject, steps=1, pin="boundary", **rates),
            f"laplacian_smooth, {kind}": call(wb.laplacian_smooth, subject, steps=1, k=2, pin=pins),
            f"implicit_smooth, {kind}": call(wb.implicit_smooth, subject, lam=rates["lam"] / 100, pin=pins),
            f"bilateral_smooth, {kind}": call(wb.bilateral_smooth, subject, steps=1, pin=pins),
            f"face_areas, {kind}": call(wb.face_areas, subject),
            f"face_normals, {kind}": call(wb.face_normals, subject),
            f"vertex_normals, {kind}": call(wb.vertex_normals, subject),
            f"laplacian_loss, {kind}": call(wb.laplacian_loss, subject),
            f"laplacian_loss, cotangent, {kind}": call(wb.laplacian_loss, subject, weighting="cotangent"),
            f"edge_loss, {kind}": call(wb.edge_loss, subject, target_length=1),
            f"normal_consistency_loss, {kind}": call(wb.normal_consistency_loss, subject),
        }
    return calls


def bad_meshes():
    mesh = crumpled(3)
    singles = [
        *(mesh.with_verts(with_value(mesh.verts, (4, 1), value)) for value in (NAN, INF, -INF)),
        *(with_extra(mesh, faces=[[0, index, 1]]) for index in (9, -1, 2**40)),
        with_extra(mesh, [[NAN, 0, 0]]),
        with_extra(mesh, [[NAN, 0, 0]], [[9, 9, 9]]),
        with_extra(mesh, [[NAN, 0, 0]], [[0, 1, 10]]),
    ]
    stacked = mesh.with_verts(torch.stack([mesh.verts, singles[1].verts]))
    crossed = wb.MeshBatch([mesh, tetrahedron()])
    crossed.faces[0, 1] = len(mesh.verts)
    return [
        *singles,
        stacked,
        split(singles[0]),
        crossed,
        *(wb.MeshBatch([mesh, singles[i], tetrahedron()]) for i in (0, 3)),
    ]


def bad_calls():
    """Some have two faults, of which the same one must be named."""
    y, mesh, uniforms = rand(2, 6, 3), crumpled(3), rand(4, 3)
    x, flat = with_value(y, (1, 2, 0), INF), mesh.with_verts(mesh.verts * doubles([1, 0, 0]))
    ids = torch.tensor([0, 0, 0, 0, 2, 2])
    on_meshes = (
        partial(call, wb.edge_loss),
        partial(call, wb.sample_surface, n=4),
        partial(call, wb.taubin_smooth, pin="boundary"),
        partial(call, wb.closest_point, x),
    )
    return [
        *(make(subject) for make in on_meshes for subject in bad_meshes()),
        call(wb.knn, y, x, 1),
        call(wb.knn, x, x, 1),
        call(wb.knn, x, y, 1, query_lengths=torch.tensor([6, 3])),
        call(wb.knn, x, y, 1, query_lengths=torch.tensor([7, 3])),
        call(wb.knn, x, y, 0),
        call(wb.knn_graph, y[0], 1, batch=ids.flip(0)),
        call(wb.knn_graph, x[1], 1, batch=ids),
        call(wb.knn_interpolate, x[1], y[0], y[0]),
        call(wb.farthest_points, y[0], 1, batch=ids, start=2),
        call(wb.estimate_normals, y[0], batch=ids - 1, viewpoint=rand(2, 3)),
        call(wb.chamfer, y[0], y[1], x_batch=ids, y_batch=ids * 0),
        call(wb.chamfer, y[0], y[1], x_batch=ids.flip(0), y_batch=ids - 9, reduction="none"),
        call(wb.PointIndex, x),
        call(wb.gather, x, torch.tensor([[[2]]])),
        call(wb.gather, x, torch.tensor([[[2, 6]]])),
        call(wb.estimate_normals, y, viewpoint=doubles([0, NAN, 0])),
        call(wb.farthest_points, y, 2, start=6),
        call(wb.farthest_points, x, 2, start=torch.tensor([0, 0, 0])),
        call(wb.chamfer, y, x),
        call(wb.chamfer, y, y, y_lengths=torch.tensor([6, 0])),
        call(wb.chamfer, y, y, x_weights=rand(6) * 0, y_weights=-rand(6)),
        call(wb.chamfer, y, y, y_weights=with_value(rand(6), 3, NAN)),
        call(wb.f_score, x, y, 1),
        call(wb.sample_surface, flat, 4),
        call(wb.sample_surface, wb.MeshBatch([mesh, flat]), 4, even=True),
        *(
            call(wb.sample_surface, mesh, 4, uniforms=with_value(uniforms, (2, 0), v))
            for v in (1, -9, NAN, INF)
        ),
        call(wb.laplacian_loss, wb.MeshBatch([mesh, mesh.verts])),
        call(wb.taubin_smooth, mesh, lam=doubles(NAN), pin=torch.tensor([9])),
        call(wb.taubin_smooth, mesh, pin=torch.tensor([9])),
        call(wb.taubin_smooth, bad_meshes()[0], k=2),
        call(wb.implicit_smooth, bad_meshes()[3], pin="boundary"),
        call(wb.implicit_smooth, mesh, lam=doubles(-1), pin=torch.tensor([9])),
    ]


def error_of(function, args, options):
    with pytest.raises(wb.GeometryError) as caught:
        function(*args, **options)
    # An index that was used before its check raises here, but on a GPU it would end the process.
    assert not isinstance(caught.value.__context__, IndexError | RuntimeError | AssertionError)
    return str(caught.value), caught.value.items, caught.value.indices


def propagated_samples(mesh, uniforms):
    verts = mesh.verts.detach().requires_grad_()
    samples = wb.sample_surface(mesh.with_verts(verts), 4, uniforms=uniforms, nan_policy="propagate")
    gradients = [
        torch.autograd.grad(x.sum(), verts, retain_graph=True) for x in (samples.points, samples.normals)
    ]
    return [x.detach().cpu() for x in tree_leaves((samples, gradients))]


def check_propagation(device):
    """Only off the CPU does sampling leave the marking to its kernel."""
    mesh, uniforms = crumpled(3), rand(4, 3)
    flat = mesh.with_verts(mesh.verts * doubles([1, 0, 0]))
    for subject in (mesh, *bad_meshes(), flat, wb.MeshBatch([flat, mesh, mesh.verts])):
        with wb.use_backend("portable"):
            expected = propagated_samples(subject, uniforms)
        actual = propagated_samples(*moved((subject, uniforms), device))
        torch.testing.assert_close(actual, expected, equal_nan=True)
    one_bad = with_value(rand(2, 4, 3), (1, 2, 0), NAN)
    points, *_, gradient, _ = propagated_samples(*moved((wb.MeshBatch([mesh, mesh]), one_bad), device))
    assert points.isnan().flatten(1).sum(1).tolist() == [0, 12]
    assert gradient.isnan().view(2, -1).sum(1).tolist() == [0, 27]


def check_a_bad_index_beyond_float32s_integers(device):
    """The bounds of float32 vertices and of the faces are read back in one tensor."""
    count = 2**24 + 1
    verts = torch.zeros(1, 3).to(device).expand(count, 3)
    with pytest.raises(wb.GeometryError, match="out of range"):
        wb.closest_point(verts[:1], (verts, torch.tensor([[0, 1, count]]).to(device)))


def searches(points, unit):
    """Results that do not depend on the unit."""
    x = points * unit
    found = wb.knn(x, x[:9], 3), wb.PointIndex(x[:9]).knn(x, 3), wb.ball_query(x, x, 0.3 * unit, 3)
    scores = wb.chamfer(x[:9], x[9:], metric="euclidean") / unit, wb.f_score(x[:9], x[9:], 0.3 * unit)
    ids = torch.arange(20, device=x.device) // 7
    found = *found, wb.knn(x, x, 3, query_batch=ids, points_batch=ids)
    results = (
        [(dists / unit, idx) for dists, idx in found],
        scores,
        wb.farthest_points(x, 4),
        wb.farthest_points(x, 4, batch=ids),
    )
    return [result.cpu() for result in tree_leaves(results)]


def check_extreme_scales(device):
    """The bounds that are read back anyway send such clouds to the host."""
    points = rand(20, 3).float().to(device)
    expected = searches(points, 1)
    for unit in (2.0**-80, 2.0**73):
        torch.testing.assert_close(searches(points, unit), expected)


def uncounted(function):
    def run(*args):
        count = len(fake_device.syncs)
        result = function(*args)
        del fake_device.syncs[count:]
        return result

    return run


# The solver reads its residual at each iteration, as the manual says. The checks around it still count.
@patch.object(kernels, "implicit_solve", uncounted(kernels.implicit_solve))
def main(backend):
    torch.manual_seed(0)
    bad, good, counts = bad_calls(), good_calls(), {}
    with wb.use_backend("portable"):
        errors = [error_of(*item) for item in bad]
    with fake_device.interpreting(), fake_device.attached(), wb.use_backend(backend):
        for item, error in zip(bad, errors, strict=True):
            assert error_of(*moved(item, fake_device.DEVICE)) == error, error
        check_propagation(fake_device.DEVICE)
        check_a_bad_index_beyond_float32s_integers(fake_device.DEVICE)
        check_extreme_scales(fake_device.DEVICE)
        good = moved(good, fake_device.DEVICE)
        points, lengths = moved((rand(2, 6, 3), torch.tensor([6, 4])), fake_device.DEVICE)
        good["PointIndex, knn"] = call(wb.PointIndex(points).knn, points, 1, query_lengths=lengths)
        for name, (function, args, options) in good.items():
            function(*args, **options)
            fake_device.syncs.clear()
            function(*args, **options)
            counts[name] = len(fake_device.syncs)
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
