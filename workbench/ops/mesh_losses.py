"""Regularizers of a mesh's shape.

Vertices that no face uses add nothing, to the sums or to the counts. The copies along a seam count once.
"""

from functools import partial

import torch
from torch import Tensor

from workbench.checks import is_flat
from workbench.dispatch.indexing import scatter_sum
from workbench.dispatch.smoothing import edge_vectors
from workbench.mesh import MeshLike, as_mesh
from workbench.ops.fused_losses import (
    Formula,
    FusedTerms,
    edge_terms,
    fused_loss,
    laplacian_terms,
    loss_topology_for,
    normal_consistency_terms,
)
from workbench.ops.graph import MeshGraph, fixed_weights
from workbench.ops.guard import NanGuard
from workbench.ops.masks import masked
from workbench.ops.mesh_scale import mesh_scales, scaled_verts
from workbench.ops.numerics import dot, normalize, safe_divisor, safe_sqrt
from workbench.ops.options import (
    REDUCTIONS,
    WEIGHTINGS,
    NanPolicy,
    Reduction,
    Weighting,
    as_number,
    check_choice,
)
from workbench.ops.surface import (
    Surface,
    as_surface,
    check_has_valid_faces,
    require_faces,
    unnormalized_normals,
    validate_surface,
)


def laplacian_loss(
    mesh: MeshLike,
    *,
    weighting: Weighting = "uniform",
    reduction: Reduction = "mean",
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Mean squared distance of a vertex from the mean of its neighbors.

    `weighting` is as in `taubin_smooth`, and gradients flow through the weights. `reduction` is over the
    batch items, weighted equally.

    Example:
        >>> wb.laplacian_loss(([[0, 0, 0], [2, 0, 0], [0, 2, 0]], [[0, 1, 2]]))
        tensor(4.)
    """
    guard = NanGuard("laplacian_loss", nan_policy)
    check_choice(guard.function, "weighting", weighting, WEIGHTINGS)
    fused_terms = laplacian_terms if weighting == "uniform" else None
    return _compute_loss(
        guard, mesh, reduction, partial(_laplacian_formula, weighting=weighting), fused_terms
    )


def _laplacian_formula(surface: Surface, weighting: Weighting) -> Tensor:
    x, graph = surface.verts, MeshGraph(surface)
    if weighting == "inverse_distance":  # Only the weights' ratios matter, so any unit of length will do.
        weights: Tensor | None = graph.inverse_lengths(scaled_verts(surface, mesh_scales(surface)))
    else:
        weights = fixed_weights(graph, weighting, x.dtype)
    to_mean = graph.laplacian(x, weights) / safe_divisor(graph.weighted_degrees(weights))[..., None]
    num_connected = surface.sum_over_verts((_degrees(graph) > 0).long())
    return surface.sum_over_verts(dot(to_mean, to_mean)) / safe_divisor(num_connected)


def edge_loss(
    mesh: MeshLike,
    *,
    target_length: float = 0.0,
    reduction: Reduction = "mean",
    nan_policy: NanPolicy = "raise",
) -> Tensor:
    """Mean squared deviation of the edge lengths from `target_length`.

    Each undirected edge counts once. `reduction` is over the batch items, weighted equally.

    Example:
        >>> wb.edge_loss(([[0, 0, 0], [3, 0, 0], [0, 4, 0]], [[0, 1, 2]]))
        tensor(16.6667)
    """
    guard = NanGuard("edge_loss", nan_policy)
    target = as_number(guard.function, "target_length", target_length, minimum=0)
    formula, fused_terms = partial(_edge_formula, target=target), partial(edge_terms, target=target)
    return _compute_loss(guard, mesh, reduction, formula, fused_terms)


def _edge_formula(surface: Surface, target: float) -> Tensor:
    graph = MeshGraph(surface)
    vectors = edge_vectors(surface.verts, graph.edges)
    squared = dot(vectors, vectors)
    starts, ends = graph.edges.unbind(-1)
    # For a target of 0, skip the root, which would lose the second derivative where an edge has no length.
    errors = squared if target == 0 else masked((safe_sqrt(squared) - target).square(), starts != ends)
    errors_by_vertex = scatter_sum(masked(errors, graph.valid), starts, surface.verts.shape[-2])
    count = surface.sum_over_verts(_degrees(graph)) // 2
    return surface.sum_over_verts(errors_by_vertex) / safe_divisor(count)


def normal_consistency_loss(
    mesh: MeshLike, *, reduction: Reduction = "mean", nan_policy: NanPolicy = "raise"
) -> Tensor:
    """Mean of 1 - cos between the normals of faces that share an edge.

    Normals follow each face's own winding, so a flipped face costs 2. At an edge with more than two faces,
    every pair counts. A degenerate face has no normal and is left out; with no pairs the loss is 0.
    `reduction` is over the batch items, weighted equally.

    Example:
        >>> hinge = ([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], [[0, 1, 2], [1, 0, 3]])
        >>> wb.normal_consistency_loss(hinge)
        tensor(1.)
    """
    guard = NanGuard("normal_consistency_loss", nan_policy)
    return _compute_loss(guard, mesh, reduction, _normal_consistency_formula, normal_consistency_terms)


def _normal_consistency_formula(surface: Surface) -> Tensor:
    graph, triangles = MeshGraph(surface), surface.triangles()
    raw_normals = unnormalized_normals(triangles)
    usable = ~is_flat(dot(raw_normals, raw_normals).detach(), triangles)
    # (..., 3, F, 1) with the coordinates first, so that a normal broadcasts over its face's three sides.
    normals = normalize(masked(raw_normals, usable, 1)).mT[..., None]
    # Over the pairs among m unit normals, 1 - cos sums to m / 2 times their squared deviations.
    # That needs no list of pairs, which could be quadratic, and loses no digits on a smooth surface.
    face_counts = graph.at_sides(graph.sum_over_sides(usable.long()[..., None].expand(*usable.shape, 3)))
    sums = graph.at_sides(graph.sum_over_sides(normals.expand(*normals.shape[:-1], 3)))
    deviations = (normals - sums / safe_divisor(face_counts)[..., None, :, :]).square().sum(-3)
    costs = surface.sum_over_faces(masked(deviations * face_counts, usable, 1).sum(-1))
    pair_counts = surface.sum_over_faces(masked(face_counts - 1, usable, 1).sum(-1))
    return costs / safe_divisor(pair_counts)


def _compute_loss(
    guard: NanGuard, value: MeshLike, reduction: Reduction, formula: Formula, fused_terms: FusedTerms | None
) -> Tensor:
    """Validate the mesh, and compute a loss by `fused_terms` where possible and otherwise by `formula`."""
    check_choice(guard.function, "reduction", reduction, REDUCTIONS)
    mesh = as_mesh(value)
    require_faces(guard.function, mesh)
    surface = as_surface(mesh)
    loss_topology = None if fused_terms is None else loss_topology_for(surface)
    is_unchecked = loss_topology is not None and guard.skips_checks(surface.verts)
    if is_unchecked:
        surface = surface.with_seams_joined()
    else:
        with guard.deferred_checks():
            surface = validate_surface(guard, surface, in_range=loss_topology is not None)
            check_has_valid_faces(guard, surface)
    if fused_terms is None or loss_topology is None or surface.valid is not None:
        return guard.reduce(formula(surface), reduction)
    losses = fused_loss(surface, loss_topology, fused_terms, formula, propagate=is_unchecked)
    return guard.reduce(losses, reduction)


def _degrees(graph: MeshGraph) -> Tensor:
    """(..., V) each vertex's number of valid edges."""
    return graph.weighted_degrees(None if graph.valid is None else graph.valid.to(torch.int64))
