"""Smoothing: time, with the topology's building included, and memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import trimesh
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor
from torch.autograd import forward_ad

import workbench as wb
from benchmarks.harness import Row, best_times, peak_megabytes, race
from benchmarks.shapes import faces_of, in_open3d, scan


def run() -> Iterator[Row]:
    mesh = scan(2)
    faces = faces_of(mesh)
    size = f"{len(faces):,} faces"
    yield race(
        f"Taubin, 10 steps, uniform, {size}",
        lambda: wb.taubin_smooth((mesh.verts, faces[:])),  # A new view has no cached topology.
        {"trimesh": lambda: _trimesh_taubin(mesh)},
        target=5,
        check=_same_vertices,
    )
    yield race(
        f"Taubin, 10 steps, inverse distance, {size}",
        lambda: wb.taubin_smooth((mesh.verts, faces[:]), weighting="inverse_distance"),
        {"Open3D": partial(_open3d_taubin, mesh)},
        target=10,
        check=_same_vertices,
    )
    peak = peak_megabytes(_training_step, 2, "uniform")
    yield Row(f"Taubin forward and backward, uniform, {size}", peak, "the budget", 1000, "MB", target=1)
    yield from _training_rows(mesh, size)
    yield _implicit_row(scan(), lam=100)


def _training_rows(mesh: wb.Mesh, size: str) -> Iterator[Row]:
    forward_pass = partial(_smoothed, mesh.verts, faces_of(mesh), "inverse_distance")
    both_passes = partial(_gradient, mesh, "inverse_distance")
    both_passes()
    forward, both = best_times([forward_pass, both_passes])
    work = f"Taubin forward and backward, inverse distance, {size}"
    yield Row(work, both, "6 x our forward pass", 6 * forward, target=1)

    calls = [partial(gradient, mesh, "cotangent") for gradient in (_gradient, _gradient_by_formula)]
    ours, theirs = (call() for call in calls)
    # Where rounding decides whether a weight is clamped, the two take different one-sided derivatives.
    assert (ours - theirs).norm() < 1e-3 * theirs.norm(), "the gradients differ"
    fused, by_formula = best_times([*calls])
    work = f"Taubin forward and backward, cotangent, {size}"
    yield Row(work, fused, "our general path", by_formula, target=2)

    for weighting in ("inverse_distance", "cotangent"):
        small, large = (peak_megabytes(_training_step, level, weighting) for level in (1, 2))
        work = f"Taubin forward and backward, {weighting.replace('_', ' ')}, {size}"
        yield Row(work, large, "the budget", 400, "MB", target=1)
        yield Row(work, large, "4 x ours on a quarter of the faces", 4 * small, "MB", target=0.9)


def _implicit_row(mesh: wb.Mesh, lam: float) -> Row:
    return race(
        f"Implicit smoothing, lambda {lam}, {len(mesh.verts):,} vertices",
        lambda: wb.implicit_smooth((mesh.verts, faces_of(mesh)[:]), lam=lam),
        {"SciPy": partial(_scipy_implicit, mesh, lam)},
        target=5,
        check=_same_vertices,
    )


def _scipy_implicit(mesh: wb.Mesh, lam: float) -> np.ndarray:
    """Factor and solve the symmetric form of the system, in which each row is multiplied by its degree."""
    verts, faces = mesh.verts.numpy(), faces_of(mesh).numpy()
    ends = faces.ravel(), np.roll(faces, 1, 1).ravel()
    sides = sparse.csc_array((np.ones(faces.size, verts.dtype), ends), (len(verts), len(verts)))
    adjacency = (sides + sides.T).sign()
    degrees = adjacency.sum(1)
    matrix = sparse.diags_array((1 + lam) * degrees) - lam * adjacency
    return splu(matrix.tocsc()).solve(degrees[:, None] * verts)


def _trimesh_taubin(mesh: wb.Mesh) -> np.ndarray:
    copy = trimesh.Trimesh(mesh.verts.numpy(), faces_of(mesh).numpy(), process=False)
    return trimesh.smoothing.filter_taubin(copy, lamb=0.5, nu=0.53, iterations=20).vertices


def _open3d_taubin(mesh: wb.Mesh) -> np.ndarray:
    return np.asarray(in_open3d(mesh).filter_smooth_taubin(10, 0.5, -0.53).vertices)


def _same_vertices(ours: wb.Mesh, theirs: np.ndarray) -> None:
    np.testing.assert_allclose(ours.verts.numpy(), theirs, atol=1e-5 * np.abs(theirs).max(), rtol=0)


def _smoothed(verts: Tensor, faces: Tensor, weighting: Any) -> Tensor:
    return wb.taubin_smooth((verts, faces[:]), weighting=weighting).verts


def _gradient(mesh: wb.Mesh, weighting: str) -> Tensor:
    verts = mesh.verts.clone().requires_grad_()
    return torch.autograd.grad(_smoothed(verts, faces_of(mesh), weighting).square().sum(), verts)[0]


def _gradient_by_formula(mesh: wb.Mesh, weighting: str) -> Tensor:
    """No fused path serves forward mode. With no tangent, the mode itself costs nothing."""
    with forward_ad.dual_level():
        return _gradient(mesh, weighting)


def _training_step(subdivisions: int, weighting: str) -> Callable[[], Tensor]:
    _gradient(wb.examples.sphere(1), weighting)  # Loads the kernels.
    return partial(_gradient, scan(subdivisions), weighting)
