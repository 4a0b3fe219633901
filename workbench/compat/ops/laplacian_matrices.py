"""Laplacians as sparse (V, V) matrices. No loss or filter here needs them, so they are for callers' own."""

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.compat._arguments import check_tensor, translate_errors
from workbench.compat._triangles import as_single_mesh, reciprocal, sum_at_verts, triangles_of, validated
from workbench.mesh.tensors import as_floats, as_indices
from workbench.ops.guard import NanGuard
from workbench.ops.numerics import dot, safe_norm
from workbench.ops.options import as_number, compute_dtype

_DEFAULT_EPS = 1e-12


def laplacian(verts: Tensor, edges: Tensor) -> Tensor:
    """-1 on the diagonal, and 1 / degree(i) at (i, j) for each of the undirected `edges` (E, 2).

    Of verts (V, 3), only the number, the dtype and the device matter.
    """
    ends, count = _both_directions(_as_edges("laplacian", verts, edges)), len(verts)
    shares = ends[0].bincount(minlength=count).to(compute_dtype(verts)).reciprocal()[ends[0]]
    diagonal = torch.arange(count, device=verts.device).expand(2, -1)
    return _matrix(torch.cat([ends, diagonal], 1), torch.cat([shares, shares.new_full((count,), -1)]), count)


def norm_laplacian(verts: Tensor, edges: Tensor, eps: float = _DEFAULT_EPS) -> Tensor:
    """1 / (length + eps) at (i, j) and (j, i) for each of `edges` (E, 2). Differentiable in verts (V, 3)."""
    edges = _as_edges("norm_laplacian", verts, edges)
    eps = as_number("norm_laplacian", "eps", eps, minimum=0)
    with translate_errors("norm_laplacian", None):
        NanGuard("norm_laplacian", "raise").raise_if_any(
            nonfinite_points(verts), "nonfinite_vertices", "mesh"
        )
    verts = as_floats(verts, "norm_laplacian: verts")
    first, second = verts.to(compute_dtype(verts))[edges].unbind(1)
    weights = reciprocal(safe_norm(second - first) + eps)
    return _matrix(_both_directions(edges), weights.repeat(2), len(verts))


def cot_laplacian(verts: Tensor, faces: Tensor, eps: float = _DEFAULT_EPS) -> tuple[Tensor, Tensor]:
    """The cotangent weights, and (V, 1) one over the area of the faces at each vertex, or 0 if there is none.

    Entry (i, j) is the sum of the cotangents opposite that edge, not halved. There is no diagonal. Both
    results are differentiable in verts (V, 3).

    Args:
        eps: A floor on the square of each face's area. The default stands for no floor: a face of any size
            has its true angles, and a degenerate one adds nothing.
    """
    eps = as_number("cot_laplacian", "eps", eps, minimum=0)
    _, surface = validated("cot_laplacian", as_single_mesh("cot_laplacian", verts, faces))
    triangles = triangles_of(surface)
    areas, cotangents = triangles.areas, triangles.cotangents()
    if eps != _DEFAULT_EPS and eps > 0:
        areas, corners = areas.clamp(min=eps**0.5), triangles.corners
        vectors = corners.roll(-1, -2) - corners
        cotangents = -dot(vectors.roll(-1, -2), vectors.roll(1, -2)) / (2 * areas[:, None])
    sides = torch.stack([surface.faces, surface.faces.roll(-1, 1)], -1)
    real = sides[..., 0] != sides[..., 1]
    matrix = _matrix(_both_directions(sides[real]), cotangents[real].repeat(2), len(verts))
    return matrix, reciprocal(sum_at_verts(surface, areas))[:, None]


def _as_edges(function: str, verts: Tensor, edges: Tensor) -> Tensor:
    check_tensor(function, "verts", verts, "V", "D")
    check_tensor(function, "edges", edges, "E", 2)
    edges = as_indices(edges, f"{function}: edges", verts.device)
    out_of_range = ((edges < 0) | (edges >= len(verts))).any(-1)
    NanGuard(function, "raise").raise_if_any(out_of_range, "index", "edges", size=len(verts))
    return edges


def _both_directions(edges: Tensor) -> Tensor:
    """(2, 2 E) the edges, and then each reversed."""
    return torch.cat([edges, edges.flip(1)]).T


def _matrix(indices: Tensor, values: Tensor, count: int) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, (count, count), check_invariants=False).coalesce()
