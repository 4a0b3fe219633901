"""Smoothing that keeps creases."""

from functools import partial
from typing import NamedTuple, TypedDict, Unpack, overload

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from workbench.checks import flatness_tolerance
from workbench.dispatch import kernels
from workbench.dispatch.batching import flatten
from workbench.dispatch.face_graph import face_neighbors
from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.dispatch.modes import is_plain_autograd, is_tracing, may_need_derivative
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.ops.graph import MeshGraph
from workbench.ops.guard import NanGuard
from workbench.ops.local_frame import local_frame
from workbench.ops.masks import masked
from workbench.ops.numerics import cross, dot, normalize, safe_divisor, safe_normalize
from workbench.ops.options import NanPolicy, as_count, as_number
from workbench.ops.seams import any_copy
from workbench.ops.smoothing import Pin, as_pinned, smoothed_mesh
from workbench.ops.surface import Surface, require_faces, validate_mesh

# Above so many vertices times steps, the backward pass repeats each step, which saves most of the memory.
_MAX_STORED_VERTEX_STEPS = 1 << 18
_MIN_SIGMA = 1e-15  # The inverse of its square fits in float32.
# A face that noise has turned far from all its neighbors would keep its normal if that weighed any more.
_OWN_WEIGHT = 0.01
# Where a step turns the normals by 36 degrees, vertices slide half as readily as they move along the normals.
_SLIDING = 2.5


class _Options(TypedDict, total=False):
    sigma: float | Tensor
    steps: int
    vertex_steps: int
    pin: Pin
    nan_policy: NanPolicy


@overload
def bilateral_smooth(mesh: MeshBatch, **options: Unpack[_Options]) -> MeshBatch: ...  # type: ignore[overload-overlap]
@overload
def bilateral_smooth(mesh: MeshLike, **options: Unpack[_Options]) -> Mesh: ...
def bilateral_smooth(
    mesh: MeshLike,
    *,
    sigma: float | Tensor = 0.35,
    steps: int = 20,
    vertex_steps: int = 3,
    pin: Pin = None,
    nan_policy: NanPolicy = "raise",
) -> Mesh | MeshBatch:
    """Remove noise and keep creases: filter the faces' normals and move the vertices to fit them, in turns.

    Each normal becomes a mean of those around it, weighted by area, by nearness and by how alike they are
    (Zheng et al., "Bilateral normal filtering for mesh denoising", 2011). Where that turns the normals far,
    the vertices also slide along the surface, which unfolds the faces that noise has folded over. A boundary
    does not slide. No option is a length, so the result is the same at any scale. Differentiable in the
    vertices and in `sigma`.

    The copies of a vertex along a mesh's `seams` move as one, and pinning any pins them all.

    Args:
        sigma: The width of the Gaussian on the distance between two unit normals; 0.35 is about 20 degrees.
            Creases much sharper than this stay. Raise it for stronger noise. A number or a scalar tensor.
        steps: How often the normals are filtered. With 0, nothing moves.
        vertex_steps: How often, in each step, the vertices are then moved towards the planes of their faces.
        pin: Vertices that stay exactly as they are: a mask (..., V), indices, or "boundary". For a MeshBatch,
            a mask and indices refer to its packed `verts`.
        nan_policy: "omit" smooths over the valid faces and leaves non-finite vertices as they are.

    Returns:
        A MeshBatch for a MeshBatch, and otherwise a Mesh, with the same faces and data.

    Example:
        >>> ball = wb.examples.sphere()
        >>> noisy = wb.examples.noisy(ball)
        >>> radii = wb.bilateral_smooth(noisy).verts.norm(dim=-1)
        >>> bool(radii.std() < noisy.verts.norm(dim=-1).std() / 2), round(radii.mean().item(), 2)
        (True, 1.0)
    """
    guard = NanGuard("bilateral_smooth", nan_policy)
    steps = as_count(guard.function, "steps", steps, 0)
    vertex_steps = as_count(guard.function, "vertex_steps", vertex_steps, 0)
    mesh = as_mesh(mesh)
    require_faces(guard.function, mesh, "To smooth its points, use wb.taubin_smooth(points, k=8).")
    with guard.deferred_checks():
        surface = validate_mesh(guard, mesh)
        sharpness = _as_sharpness(guard, sigma, surface.verts)
        pinned = as_pinned(guard, pin, mesh, surface, None)
    if pinned is not None and surface.topology.seams is not None:
        pinned = any_copy(pinned, surface.topology.seams)

    if steps and vertex_steps and surface.verts.numel() and len(surface.faces):
        frame = local_frame(surface.verts, surface.topology.vertex_segments)
        x = frame.to_global(_denoise(surface, frame.verts, sharpness, pinned, steps, vertex_steps))
    else:
        x = surface.verts.clone()
    return smoothed_mesh(guard, mesh, surface, x, pinned)


def _as_sharpness(guard: NanGuard, sigma: float | Tensor, verts: Tensor) -> Tensor:
    """1 / (2 sigma^2), as a scalar like `verts`."""
    if not isinstance(sigma, Tensor):
        sigma = as_number(guard.function, "sigma", sigma)
        if sigma <= 0:
            raise ValueError(f"{guard.function}: sigma must be positive, not {sigma}.")
        return verts.new_ones(()) * (0.5 / max(sigma, _MIN_SIGMA) / max(sigma, _MIN_SIGMA))
    if sigma.numel() != 1:
        raise ValueError(
            f"{guard.function}: sigma must be one number, but its shape is {tuple(sigma.shape)}."
        )
    sigma = sigma.to(verts.device, verts.dtype).reshape(())
    if not guard.is_known_within(sigma):
        is_bad = ~sigma.detach().isfinite()
        guard.raise_or_mark_items(is_bad, "nonfinite_values", "sigma")
        sigma = torch.where(is_bad, 1, sigma)
    return 0.5 / sigma.abs().clamp(min=_MIN_SIGMA).square()


class _Settings(NamedTuple):
    """What stays the same in every step. `portable.bilateral.denoise` describes each."""

    faces: Tensor
    valid: Tensor
    neighbors: Tensor
    signs: Tensor
    is_free: Tensor
    may_slide: Tensor
    sharpness: Tensor


def _denoise(
    surface: Surface, x: Tensor, sharpness: Tensor, pinned: Tensor | None, steps: int, vertex_steps: int
) -> Tensor:
    """All steps, from positions `x` (..., V, 3). Along seams, only the first copies are moved."""
    topology, faces = surface.topology, surface.joined_faces()
    neighbors, signs = face_neighbors(topology.faces, topology.seams, x.shape[-2], is_tracing())
    valid = faces.new_ones(faces.shape[0], dtype=torch.bool) if surface.valid is None else surface.valid
    may_slide = ~MeshGraph(surface).boundary()  # Sliding would draw a boundary back.
    is_free = torch.ones_like(may_slide) if pinned is None else ~pinned

    if may_need_derivative(x, sharpness):
        step = partial(
            _step, _Settings(faces, valid, neighbors, signs, is_free, may_slide, sharpness), vertex_steps
        )
        is_large = is_plain_autograd(x) and x.numel() // 3 * steps > _MAX_STORED_VERTEX_STEPS
        for _ in range(steps):
            x = checkpoint(step, x, use_reentrant=False, preserve_rng_state=False) if is_large else step(x)
        return x
    batch = tuple(x.shape[:-2])
    valid, is_free, may_slide = (flatten(mask, batch, 1) for mask in (valid, is_free, may_slide))
    settings = _Settings(faces, valid, neighbors, signs, is_free, may_slide, sharpness)
    return kernels.denoise(flatten(x, batch, 2), *settings, _OWN_WEIGHT, _SLIDING, steps, vertex_steps).view(
        x.shape
    )


def _step(settings: _Settings, vertex_steps: int, x: Tensor) -> Tensor:
    """One step of the `denoise` kernel, differentiably."""
    faces = settings.faces

    def sum_at_corners(values: Tensor) -> Tensor:
        """From (..., F, 3 or 1, C) to (..., V, C)."""
        by_column = values.expand(*values.shape[:-2], 3, -1).flatten(-3, -2).mT
        return scatter_sum(by_column, faces.flatten(), x.shape[-2]).mT

    triangles = _rows(x, faces)
    ab, ac = (triangles[..., 1:, :] - triangles[..., :1, :]).unbind(-2)
    product = cross(ab, ac)
    least = flatness_tolerance(x.dtype) * torch.maximum(dot(ab, ab), dot(ac, ac))
    is_used = settings.valid & (dot(product, product) > least * least)
    product = masked(product, is_used, 1)
    normals = normalize(product)
    filtered = _filter_normals(settings, normals, dot(normals, product), triangles.mean(-2), is_used)

    counts = sum_at_corners(is_used[..., None, None].to(x.dtype)).clamp(min=1)
    changes = sum_at_corners(dot(filtered - normals, filtered - normals)[..., None, None])
    slides = masked(_SLIDING * changes / counts, settings.may_slide, 1)
    factors, directions = masked(1 / (counts * (1 + slides)), settings.is_free, 1), filtered[..., None, :]
    for _ in range(vertex_steps):
        triangles = _rows(x, faces)
        sides = masked(triangles - triangles[..., :1, :], is_used, 2)
        pulls = sides.mean(-2, keepdim=True) - sides
        along = sum_at_corners(dot(pulls, directions)[..., None] * directions)
        x = x + factors * (along + slides * sum_at_corners(pulls))
    return x


def _filter_normals(
    settings: _Settings, normals: Tensor, areas: Tensor, centroids: Tensor, is_used: Tensor
) -> Tensor:
    neighbors, signs = settings.neighbors, settings.signs
    is_near = _rows(is_used[..., None], neighbors)[..., 0] & (signs != 0) & is_used[..., None]
    offsets = masked(_rows(centroids, neighbors) - centroids[..., None, :], is_near, 1)
    squared = dot(offsets, offsets)
    nearness = squared * is_near.sum(-1, keepdim=True) / safe_divisor(squared.sum(-1, keepdim=True))
    others = _rows(normals, neighbors) * signs[..., None]
    gaps = others - normals[..., None, :]
    weights = (
        _rows(areas[..., None], neighbors)[..., 0] * (-settings.sharpness * dot(gaps, gaps) - nearness).exp()
    )
    sums = _OWN_WEIGHT * areas[..., None] * normals + (masked(weights, is_near)[..., None] * others).sum(-2)
    return safe_normalize(sums)


def _rows(values: Tensor, idx: Tensor) -> Tensor:
    """(..., F, K, C) the rows of `values` (..., M, C) at `idx` (F, K)."""
    return take_rows(values, idx.flatten()).unflatten(-2, idx.shape)
