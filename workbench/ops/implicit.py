"""Implicit smoothing: one linear solve in place of many steps."""

from dataclasses import replace
from typing import TypedDict, Unpack, overload

import numpy as np
import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.implicit import implicit_solve
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.ops.graph import Graph, MeshGraph, fixed_weights, neighbor_graph
from workbench.ops.guard import NanGuard
from workbench.ops.local_frame import local_frame
from workbench.ops.masks import masked
from workbench.ops.numerics import safe_divisor
from workbench.ops.options import NanPolicy, Weighting, as_count, as_number, compute_dtype
from workbench.ops.seams import any_copy
from workbench.ops.smoothing import (
    Pin,
    Rate,
    as_pinned,
    as_rate_tensor,
    check_graph_options,
    rate_over_copies,
    smoothed_mesh,
)
from workbench.ops.surface import Surface, validate_mesh

# By how much the residual must fall, for the result to be as accurate as each dtype.
_TOLERANCES = {torch.float32: 1e-8, torch.float64: 1e-14}


class _Options(TypedDict, total=False):
    lam: Rate
    weighting: Weighting
    pin: Pin
    k: int | None
    max_iterations: int | None
    nan_policy: NanPolicy


@overload
def implicit_smooth(mesh: MeshBatch, **options: Unpack[_Options]) -> MeshBatch: ...  # type: ignore[overload-overlap]
@overload
def implicit_smooth(mesh: MeshLike, **options: Unpack[_Options]) -> Mesh: ...
def implicit_smooth(
    mesh: MeshLike,
    *,
    lam: Rate = 10.0,
    weighting: Weighting = "uniform",
    pin: Pin = None,
    k: int | None = None,
    max_iterations: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Mesh | MeshBatch:
    """Smooth in one step of any strength, by solving `x - lam * (mean(x) - x) = verts` for x.

    `mean` is the weighted mean of a vertex's neighbors; a vertex without any stays where it is. A wave with
    Laplacian eigenvalue e, from 0 to 2, is scaled by `1 / (1 + lam e)`, so nothing is ever amplified, and the
    shape shrinks (Desbrun et al., "Implicit fairing of irregular meshes", 1999). Differentiable in the
    vertices, through the weights too, and in `lam`. A backward pass is one more solve, and stores nothing of
    the iterations.

    The copies of a vertex along a mesh's `seams` move as one. Pinning any pins them all, and their `lam` is
    averaged.

    Args:
        lam: A number, or a tensor that broadcasts against (..., V, 1); at least 0. Smoothing reaches about
            `sqrt(lam)` edges far. The number `math.inf` stretches a membrane between the pinned vertices, and
            draws a component without any into one point.
        weighting: "uniform"; "inverse_distance"; or "cotangent", clamped at 0. Weights come from the input.
        pin: Vertices that stay exactly as they are: a mask (..., V), indices, or "boundary". For a MeshBatch,
            a mask and indices refer to its packed `verts`.
        k: Smooth over the symmetrized k-nearest-neighbor graph of the input, not over edges. A point cloud
            needs this.
        max_iterations: The most iterations of conjugate gradients; by default 1,000 more than ten times V.
        nan_policy: "omit" smooths over the valid faces, leaves non-finite vertices as they are, and takes a
            non-finite `lam` as 0. Under "propagate" a bad value makes its whole item NaN.

    Returns:
        A MeshBatch for a MeshBatch, and otherwise a Mesh, with the same faces and data.

    Raises:
        torch.linalg.LinAlgError: If the solve, or that of a derivative, does not converge.

    Example:
        >>> triangle = ([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        >>> wb.implicit_smooth(triangle, lam=2).verts[0]
        tensor([1., 1., 0.])
    """
    guard, mesh = NanGuard("implicit_smooth", nan_policy), as_mesh(mesh)
    system = SmoothingSystem(guard, mesh, lam, weighting, pin, k, max_iterations)
    x = system.frame.to_global(system.solve(system.frame.verts))
    return smoothed_mesh(guard, mesh, system.surface, x, system.pinned)


class SmoothingSystem:
    """The checked arguments of `implicit_smooth`, as equations that can smooth any vectors on that mesh.

    Attributes:
        frame: The vertices in the frame in which the weights were measured.
        pinned: (..., V) the pinned vertices and their copies; None if there are none.
    """

    def __init__(
        self,
        guard: NanGuard,
        mesh: Mesh | MeshBatch,
        lam: Rate,
        weighting: Weighting,
        pin: Pin,
        k: int | None,
        max_iterations: int | None,
    ) -> None:
        check_graph_options(guard.function, mesh, weighting, k)
        if max_iterations is None:
            max_iterations = 1000 + 10 * mesh.verts.shape[-2]
        self._max_iterations = as_count(guard.function, "max_iterations", max_iterations, 1)
        dtype = compute_dtype(mesh.verts, *([lam] if isinstance(lam, Tensor) and lam.ndim else []))
        with guard.deferred_checks():
            surface = validate_mesh(guard, mesh, dtype)
            strengths = _as_strengths(guard, lam, surface)
            mesh_graph = MeshGraph(surface) if k is None else None
            pinned = as_pinned(guard, pin, mesh, surface, mesh_graph)
        frame = local_frame(surface.verts, surface.topology.vertex_segments)
        graph: Graph | None = mesh_graph
        if graph is None:
            graph = neighbor_graph(replace(surface, verts=frame.verts), as_count(guard.function, "k", k, 1))
            if guard.policy == "propagate" and surface.bad_verts is not None:
                guard.mark_nan(surface.sum_over_verts(surface.bad_verts.long()) > 0)

        seams = surface.topology.seams
        if seams is not None:
            strengths = strengths if strengths.shape[-1] == 1 else rate_over_copies(strengths, seams)
            pinned = None if pinned is None else any_copy(pinned, seams)
        if weighting == "inverse_distance":
            weights: Tensor | None = graph.inverse_lengths(frame.verts)
        else:
            weights = fixed_weights(graph, weighting, dtype)
        self.surface, self.frame, self.pinned = surface, frame, pinned
        self._graph, self._weights = graph, None if weights is None else weights.to(strengths.dtype)
        self._lam = strengths if pinned is None else masked(strengths, ~pinned)

    def solve(self, values: Tensor) -> Tensor:
        """Smoothed `values` (..., V, 3). Along a seam, only the first copies are smoothed."""
        degrees = self._graph.weighted_degrees(self._weights).to(self._lam.dtype)
        # The Laplacian's factor is lam / degrees. Written as lam / unit, it leaves every derivative to lam.
        unit = safe_divisor(degrees.detach())
        lam = masked(self._lam * (unit / safe_divisor(degrees)), degrees != 0)
        # Each row is divided by 1 + lam, so that derivatives do not multiply rounding errors by a large lam.
        diagonal = 1 / (1 + lam)
        rates = torch.where(lam > 1, 1 - diagonal, lam * diagonal) / unit
        solution = implicit_solve(
            diagonal[..., None] * values,
            diagonal[..., None],
            rates[..., None],
            self._weights,
            self._graph.edges,
            *self._graph.adjacency,
            False,
            _TOLERANCES[values.dtype],
            self._max_iterations,
        )
        return solution.to(values.dtype)


def _as_strengths(guard: NanGuard, lam: Rate, surface: Surface) -> Tensor:
    """`lam` as (..., 1) or (..., V), in the device's widest float."""
    verts = surface.verts
    wide = widest_float(verts.device)
    largest = torch.finfo(wide).eps ** -2  # More than this changes no digit, and could overflow.
    if not isinstance(lam, Tensor | list | tuple) and not (isinstance(lam, np.ndarray) and lam.ndim):
        number = lam.item() if isinstance(lam, np.ndarray) else lam
        number = as_number(guard.function, "lam", number, minimum=0, may_be_infinite=True)
        return verts.new_ones(1, dtype=wide) * min(number, largest)
    strengths = as_rate_tensor(guard, "lam", lam, surface, wide)
    bad = ~(strengths.detach() >= 0)
    if guard.policy == "propagate":
        guard.mark_nan(surface.sum_over_verts(bad.long().expand(*bad.shape[:-1], verts.shape[-2])) > 0)
    else:
        guard.raise_if_any(bad, "weights", "lam")
    return masked(strengths, ~bad).clamp(max=largest)
