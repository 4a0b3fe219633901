"""Smoothing that keeps creases."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict, Unpack, overload

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from workbench.dispatch import kernels
from workbench.dispatch.batching import flatten
from workbench.dispatch.face_graph import face_neighbors
from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.dispatch.modes import is_plain_autograd, is_tracing, may_need_derivative
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.ops.guard import NanGuard
from workbench.ops.local_frame import local_frame
from workbench.ops.masks import masked
from workbench.ops.mesh_geometry import normals_and_areas
from workbench.ops.numerics import dot, normalize, safe_divisor
from workbench.ops.options import NanPolicy, as_count, as_number
from workbench.ops.seams import any_copy
from workbench.ops.smoothing import Pin, as_pinned, smoothed_mesh
from workbench.ops.surface import Surface, require_faces, validate_mesh

# Above so many faces times steps, the backward pass repeats each step, which saves nine tenths of the memory.
_MAX_STORED_FACE_STEPS = 1 << 21
_MIN_SIGMA = 1e-15  # The inverse of its square fits in float32.
_MIN_AREA_RATIO = 1e-6  # A face counts as at least this share of its neighbors' area.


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
    vertex_steps: int = 15,
    pin: Pin = None,
    nan_policy: NanPolicy = "raise",
) -> Mesh | MeshBatch:
    """Remove noise and keep creases: filter the faces' normals, and then move the vertices to fit them.

    Each normal becomes a mean of those around it, weighted by area, by nearness and by how alike they are
    (Zheng et al., "Bilateral normal filtering for mesh denoising", 2011). Vertices move only along normals,
    so a boundary does not draw back. No option is a length, so the result is the same at any scale.
    Differentiable in the vertices and in `sigma`.

    The copies of a vertex along a mesh's `seams` move as one, and pinning any pins them all.

    Args:
        sigma: The width of the Gaussian on the distance between two unit normals; 0.35 is about 20 degrees.
            Creases much sharper than this stay. Raise it for stronger noise. A number or a scalar tensor.
        steps: How often the normals are filtered. With 0, nothing moves.
        vertex_steps: How often the vertices are then moved towards the planes of their faces.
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


def _denoise(
    surface: Surface, x: Tensor, sharpness: Tensor, pinned: Tensor | None, steps: int, vertex_steps: int
) -> Tensor:
    """Both stages, from positions `x` (..., V, 3). Along seams, only the first copies are moved."""
    topology, faces, count = surface.topology, surface.joined_faces(), x.shape[-2]
    neighbors, signs = face_neighbors(topology.faces, topology.seams, count, is_tracing())
    triangles = masked(take_rows(x, faces.flatten()).unflatten(-2, faces.shape), surface.valid, 2)
    normals, areas = normals_and_areas(triangles)
    has_area = areas > 0
    weights = _spatial_weights(triangles, areas, neighbors, signs)
    face_counts = scatter_sum(has_area.to(x.dtype).repeat_interleave(3, -1), faces.flatten(), count)
    rates = masked(1 / safe_divisor(face_counts), None if pinned is None else ~pinned)

    if may_need_derivative(x, sharpness):
        is_large = is_plain_autograd(x) and areas.numel() * (steps + vertex_steps) > _MAX_STORED_FACE_STEPS
        filter_once = partial(_filter_normals, neighbors, signs.to(x.dtype), weights, sharpness)
        normals = _repeat(filter_once, normals, steps, is_large)
        return _repeat(partial(_fit_vertices, faces, normals, rates), x, vertex_steps, is_large)
    batch = tuple(x.shape[:-2])
    normals, weights, flat_x = (flatten(each, batch, 2) for each in (normals, weights, x))
    normals = kernels.filter_normals(normals, neighbors, weights, sharpness.expand(len(normals)), steps)
    return kernels.fit_vertices(flat_x, faces, normals, flatten(rates, batch, 1), vertex_steps).view(x.shape)


def _spatial_weights(triangles: Tensor, areas: Tensor, neighbors: Tensor, signs: Tensor) -> Tensor:
    """(..., F, K) each neighbor's weight by area and nearness, times its sign. The face's own weight is 1.

    The Gaussian is as wide as the face's neighbors are distant, so it follows the mesh's local resolution.
    """

    def at_neighbors(values: Tensor) -> Tensor:
        return take_rows(values, neighbors.flatten()).unflatten(-2, neighbors.shape)

    centroids = triangles.mean(-2)
    other_areas = masked(at_neighbors(areas[..., None])[..., 0], (signs != 0) & (areas > 0)[..., None])
    is_used = other_areas > 0
    offsets = masked(at_neighbors(centroids) - centroids[..., None, :], is_used, 1)
    squared = dot(offsets, offsets)
    variance = squared.sum(-1, keepdim=True) / safe_divisor(is_used.sum(-1, keepdim=True))
    own_areas = areas[..., None] + _MIN_AREA_RATIO * other_areas.sum(-1, keepdim=True)
    return signs * other_areas / safe_divisor(own_areas) * (squared / safe_divisor(-2 * variance)).exp()


def _repeat(step: Callable[[Tensor], Tensor], x: Tensor, count: int, saves_memory: bool) -> Tensor:
    for _ in range(count):
        x = checkpoint(step, x, use_reentrant=False, preserve_rng_state=False) if saves_memory else step(x)
    return x


def _filter_normals(
    neighbors: Tensor, signs: Tensor, weights: Tensor, sharpness: Tensor, normals: Tensor
) -> Tensor:
    """One step of the `filter_normals` kernel, differentiably."""
    others = take_rows(normals, neighbors.flatten()).unflatten(-2, neighbors.shape)
    gaps = others * signs[..., None] - normals[..., None, :]
    factors = weights * (-sharpness * dot(gaps, gaps)).exp()
    return normalize(normals + (factors[..., None] * others).sum(-2))


def _fit_vertices(faces: Tensor, normals: Tensor, rates: Tensor, x: Tensor) -> Tensor:
    """One step of the `fit_vertices` kernel, differentiably."""
    triangles = take_rows(x, faces.flatten()).unflatten(-2, faces.shape)
    heights = dot(triangles - triangles[..., :1, :], normals[..., None, :])
    offsets = normals.mT[..., None] * (heights.mean(-1, keepdim=True) - heights)[..., None, :, :]
    return x + rates[..., None] * scatter_sum(offsets.flatten(-2), faces.flatten(), x.shape[-2]).mT
