"""Calls that must not synchronize once they are warm, and calls that are known to."""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves

import workbench as wb

# What a check for synchronization has to notice.
CONTROLS = {
    "the default policy": lambda device: partial(wb.knn, *torch.rand(2, 4, 3, device=device), 1),
    "a copy to the host": lambda device: torch.rand(3, device=device).cpu,
    "a copy to the device": lambda device: partial(torch.tensor, [1, 2], device=device),
    "a size that depends on values": lambda device: torch.rand(3, device=device).nonzero,
    "indexing by a mask": lambda device: partial(lambda x: x[x > 0], torch.rand(3, device=device)),
}


def warm_calls(device):
    """Each runs an operator under "propagate": without gradients, and then forward and backward."""
    mesh = wb.examples.noisy(wb.examples.sphere(0)).to(device)
    batch = wb.MeshBatch([wb.examples.sphere(0), wb.Mesh(torch.eye(3), [[0, 1, 2]])]).to(device)
    split = wb.Mesh(mesh.verts, mesh.faces, seams=torch.arange(12).clamp(max=10).to(device))
    clouds, large = (
        wb.MeshBatch([torch.rand(5, 3), torch.rand(3, 3)]).to(device),
        torch.rand(2100, 3).to(device),
    )
    padded, lengths = torch.rand(2, 6, 3).to(device), torch.tensor([6, 4]).to(device)
    pins, rate = torch.tensor([0, 3]).to(device), torch.tensor(0.4).to(device)
    uniforms, index = torch.rand(4, 3).to(device), wb.PointIndex(large, nan_policy="propagate")
    ids = torch.tensor([0, 0, 0, 0, 2, 2]).to(device)
    pair = {"query_batch": ids, "points_batch": ids}
    operators = {
        "knn with batch": (padded[0], lambda x, **o: wb.knn(x, x, 2, **pair, **o)),
        "knn with batch, by a walk": (
            padded[0].repeat(22, 1),
            lambda x, **o: wb.knn(x[:6], x, 129, query_batch=ids, points_batch=ids[:1].expand(132), **o),
        ),
        "knn_interpolate": (padded[0], lambda x, **o: wb.knn_interpolate(x, x, x + 1, **pair, **o)),
        "estimate_normals with batch": (padded[0], lambda x, **o: wb.estimate_normals(x, 3, batch=ids, **o)),
        "chamfer with batch": (padded[0], lambda x, **o: wb.chamfer(x, x + 1, x_batch=ids, y_batch=ids, **o)),
        "knn": (padded, lambda x, **o: wb.knn(x, x, 2, points_lengths=lengths, exclude_self=True, **o)),
        "knn in parts": (large, lambda x, **o: wb.knn(x[:1], x, 1, **o)),
        "knn by table": (large, lambda x, **o: wb.knn(x[:1], x, 200, **o)),
        "knn of packed clouds": (clouds, lambda x, **o: wb.knn(x, x, 1, **o)),
        "ball_query": (padded, lambda x, **o: wb.ball_query(x, x, 0.5, 2, **o)),
        "PointIndex": (padded, lambda x, **o: index.knn(x, 1, **o)),
        "a new PointIndex": (large, lambda x, **o: wb.PointIndex(x, **o).ball_query(x[:1], 0.1, 1)),
        "gather": (padded, lambda x, **o: wb.gather(x, pins.expand(2, 1, 2), **o)),
        "estimate_covariances": (padded, lambda x, **o: wb.estimate_covariances(x, 3, **o)),
        "estimate_covariances, planes": (
            padded,
            lambda x, **o: wb.estimate_covariances(x, 3, plane_eps=0.1, **o),
        ),
        "estimate_normals": (padded, lambda x, **o: wb.estimate_normals(x, 3, **o)),
        "chamfer": (padded, lambda x, **o: wb.chamfer(x, uniforms, x_lengths=lengths, **o)),
        "f_score": (padded, lambda x, **o: wb.f_score(x, uniforms, 0.1, **o)),
        "find_outliers": (padded, lambda x, **o: wb.find_outliers(x, 2, lengths=lengths, **o)),
        "farthest_points": (padded, lambda x, **o: wb.farthest_points(x, 2, start=1, lengths=lengths, **o)),
    }
    for kind, subject in (("mesh", mesh), ("batch", batch), ("seams", split)):
        operators |= {
            f"{name}, {kind}": (subject, call)
            for name, call in {
                "sample_surface": partial(wb.sample_surface, n=4),
                "even samples": partial(wb.sample_surface, n=4, even=True, uniforms=uniforms),
                "closest_point": partial(wb.closest_point, uniforms),
                "taubin_smooth": partial(wb.taubin_smooth, steps=1),
                "cotangent smoothing": partial(
                    wb.laplacian_smooth, steps=1, weighting="cotangent", pin="boundary"
                ),
                "smoothing with k": partial(
                    wb.laplacian_smooth, steps=1, k=1, weighting="inverse_distance", pin=pins, lam=rate
                ),
                "laplacian_loss": wb.laplacian_loss,
                "edge_loss": wb.edge_loss,
                "normal_consistency_loss": wb.normal_consistency_loss,
            }.items()
        }
    return {name: partial(_both_ways, *operator) for name, operator in operators.items()}


def _both_ways(subject, call):
    call(subject, nan_policy="propagate")
    is_points = isinstance(subject, torch.Tensor)
    leaf = (subject if is_points else subject.verts).detach().requires_grad_()
    results = tree_leaves(call(leaf if is_points else subject.with_verts(leaf), nan_policy="propagate"))
    if sums := [result.sum() for result in results if result.requires_grad]:
        torch.autograd.grad(sum(sums), leaf)
