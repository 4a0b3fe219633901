"""One training step, forward and backward: sampling, chamfer and the three mesh losses."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import workbench as wb
from benchmarks.harness import Row, race
from benchmarks.shapes import faces_of, surface_points, uniform_points

_SAMPLES = 5000


def run() -> Iterator[Row]:
    sphere, target = wb.examples.sphere(4), surface_points(_SAMPLES)
    target = (target - target.mean(0)) / target.std(0).norm()
    uniforms = uniform_points(_SAMPLES, 3).double()

    def step(loss: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        verts = sphere.verts.clone().requires_grad_()
        value = loss(verts, faces_of(sphere).clone(), uniforms, target)  # New faces have no cached topology.
        return value.detach(), torch.autograd.grad(value, verts)[0]

    def check(ours: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> None:
        torch.testing.assert_close(ours[0], theirs[0])
        # cdist expands the square, which swaps a few nearly tied neighbors.
        assert (ours[1] - theirs[1]).norm() < 0.01 * theirs[1].norm(), "the gradients differ"

    yield race(
        f"Fitting step, {len(sphere.verts):,} vertices, {_SAMPLES:,} samples a side",
        lambda: step(_with_workbench),
        {"plain torch": lambda: step(_with_torch)},
        target=50,
        check=check,
    )


def _with_workbench(verts: Tensor, faces: Tensor, uniforms: Tensor, target: Tensor) -> Tensor:
    mesh = wb.Mesh(verts, faces)
    fit = wb.chamfer(wb.sample_surface(mesh, _SAMPLES, uniforms=uniforms), target)
    return fit + wb.edge_loss(mesh) + wb.laplacian_loss(mesh) + wb.normal_consistency_loss(mesh)


def _with_torch(verts: Tensor, faces: Tensor, uniforms: Tensor, target: Tensor) -> Tensor:
    """For a closed manifold mesh."""
    a, b, c = verts[faces].unbind(1)
    normals = torch.linalg.cross(b - a, c - a)
    totals = normals.detach().double().norm(dim=1).cumsum(0)
    picked = torch.searchsorted(totals, uniforms[:, 0] * totals[-1], right=True)
    weights = uniforms[:, 1:].float()
    weights = torch.where(weights.sum(1, keepdim=True) > 1, 1 - weights, weights)
    samples = a[picked] + weights[:, :1] * (b - a)[picked] + weights[:, 1:] * (c - a)[picked]
    table = torch.cdist(samples, target)
    fit = table.min(1).values.square().mean() + table.min(0).values.square().mean()

    # Each edge is two sides, one in each direction. Sorting brings the two together.
    starts, ends = faces.flatten(), faces.roll(-1, 1).flatten()
    pairs = (starts.minimum(ends) * len(verts) + starts.maximum(ends)).argsort().view(-1, 2)
    sides = verts[ends] - verts[starts]
    offsets = torch.zeros_like(verts).index_add(0, starts, sides) / starts.bincount()[:, None]
    first, second = torch.nn.functional.normalize(normals, dim=1)[pairs // 3].unbind(1)
    bending = 1 - (first * second).sum(1)
    return fit + sides.square().sum(1).mean() + offsets.square().sum(1).mean() + bending.mean()
