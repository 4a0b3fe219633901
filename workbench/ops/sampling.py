"""Points drawn from a mesh's surface."""

from math import prod

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.indexing import take_rows
from workbench.dispatch.memory import allocate, check_memory
from workbench.dispatch.modes import is_concrete, is_plain_autograd, is_tracing, may_need_derivative
from workbench.dispatch.neighbors import farthest_points
from workbench.dispatch.scaling import to_safe_scale
from workbench.dispatch.surface import pick_faces
from workbench.mesh import MeshLike, as_mesh
from workbench.mesh.tensors import TensorLike, as_floats
from workbench.ops.cloud import broadcast_batches, broadcasts_to
from workbench.ops.guard import JUST_BELOW_ZERO, NanGuard
from workbench.ops.mesh_scale import mesh_scales, scaled_verts
from workbench.ops.options import NanPolicy, as_count
from workbench.ops.sample_placement import (
    Placement,
    fold_onto_triangle,
    place_samples_by_formula,
    place_samples_fused,
)
from workbench.ops.samples import Samples, interpolate_corners
from workbench.ops.surface import Surface, as_surface, mark_invalid_items, require_faces, validate_surface

_CANDIDATES_PER_SAMPLE = 8  # For `even=True`. More would hardly improve the spacing.
_PLASTIC_RATIO = 1.324717957244746  # Steps of its inverse powers fill the unit square evenly.
_VALUES_PER_SAMPLE = 48  # How many numbers a sample takes in memory at the peak, temporaries included.


def sample_surface(
    mesh: MeshLike,
    n: int,
    *,
    even: bool = False,
    generator: torch.Generator | None = None,
    uniforms: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Samples:
    """Draw n random points from the surface of each mesh, uniformly by area.

    The points are differentiable in the vertices. Each stays at its place in its face as the corners move.

    Args:
        mesh: A mesh or a batch, with faces.
        n: The number of points for each mesh.
        even: Space the points evenly, as blue noise. They are the n that farthest-point sampling picks from
            8 n random ones, so the first few of them are evenly spaced too.
        generator: The source of randomness; by default, torch's global one.
        uniforms: (..., n, 3) in [0, 1), used instead of any generator. The first column chooses the face,
            and the others the place in it. Sampling is then a pure function, as jacfwd and compile need.
        nan_policy: "omit" samples the valid faces. A mesh without area raises even then.

    Returns:
        `Samples`, with the `points` (..., n, 3), their `normals`, and the faces that they lie in.

    Example:
        >>> samples = wb.sample_surface(wb.examples.sphere(), 1000)
        >>> samples.points.shape, round(samples.points.norm(dim=-1).mean().item(), 2)
        (torch.Size([1000, 3]), 1.0)
    """
    guard = NanGuard("sample_surface", nan_policy)
    n = as_count(guard.function, "n", n, 0)
    mesh = as_mesh(mesh)
    require_faces(guard.function, mesh, "To thin out its points, use wb.farthest_points.")
    surface = as_surface(mesh)
    user_uniforms = None if uniforms is None else _as_uniforms(surface, uniforms)
    # Choosing even samples takes far longer than placing them, so there the kernel is not worth compiling.
    is_fused = not even and _is_fusable(surface, n, user_uniforms)
    face_offsets = surface.face_offsets()
    scales = mesh_scales(surface) if surface.verts.dtype == torch.float64 else None
    if is_fused and guard.skips_checks(surface.verts):
        # Masks would take more operators than all the rest. Bad items get face -1, and the kernel writes NaN.
        surface = mark_invalid_items(guard, surface)
        draws = _make_draws(guard, surface, n, even, generator, user_uniforms)
        face_idx = guard.finish(pick_sample_faces(surface, scales, face_offsets, draws), 1)
        placed = place_samples_fused(surface, scales, face_offsets, face_idx, draws, guard.nan_items)
        return _as_samples(surface, face_idx, placed)
    with guard.deferred_checks():
        surface = validate_surface(guard, surface)
        if guard.is_deferred(surface.faces):
            surface = surface.with_clamped_faces()
        draws = _make_draws(guard, surface, n, even, generator, user_uniforms)
        face_idx = pick_sample_faces(surface, scales, face_offsets, draws)
        check_has_area(guard, face_idx)
    if even:
        face_idx, draws = _select_farthest(surface, face_idx, draws, n)
    if is_fused:
        placed = place_samples_fused(surface, scales, face_offsets, face_idx, draws)
    else:
        placed = place_samples_by_formula(surface, face_idx, draws)
    points, bary, normals = (guard.finish(part, 2) for part in (placed.points, placed.bary, placed.normals))
    return _as_samples(
        surface, guard.finish(face_idx, 1), Placement(points, bary, normals, placed.corner_idx)
    )


def _as_samples(surface: Surface, face_idx: Tensor, placed: Placement) -> Samples:
    points, bary, normals, corner_idx = placed
    return Samples(points, face_idx, bary, normals, corner_idx, surface.verts.shape[-2], surface.packed)


def _as_uniforms(surface: Surface, uniforms: TensorLike) -> Tensor:
    return as_floats(uniforms, "sample_surface: uniforms", dtype=widest_float(surface.verts.device))


def _is_fusable(surface: Surface, n: int, uniforms: Tensor | None) -> bool:
    """Whether there is something to place, and only the vertices can need an ordinary derivative."""
    if not is_plain_autograd(surface.verts) or n * surface.verts.numel() * len(surface.faces) == 0:
        return False
    return uniforms is None or (
        broadcasts_to(uniforms.shape[:-2], surface.batch) and not may_need_derivative(uniforms)
    )


def _make_draws(
    guard: NanGuard,
    surface: Surface,
    n: int,
    even: bool,
    generator: torch.Generator | None,
    uniforms: Tensor | None,
) -> Tensor:
    """Three random numbers in [0, 1) for each sample, (..., n, 3), or with `even` for each candidate."""
    if not is_tracing():
        num_values = prod(surface.batch) * n * _VALUES_PER_SAMPLE * (_CANDIDATES_PER_SAMPLE if even else 1)
        num_bytes = num_values * surface.verts.element_size()
        check_memory(num_bytes, surface.verts.device, f"Samples {(*surface.batch, n)}")
    draws = (
        _random_draws(surface, n, generator)
        if uniforms is None
        else _validate_uniforms(guard, surface, n, uniforms)
    )
    return _candidate_draws(draws) if even else draws


def check_has_area(guard: NanGuard, face_idx: Tensor, name: str = "mesh") -> None:
    """Raise for, or mark, the meshes without area. All their samples have face -1, so one is enough."""
    first_faces = face_idx[..., :1]

    def raise_or_mark() -> None:
        guard.raise_or_mark_items((first_faces < 0).any(-1), "no_area", name)

    if not guard.is_within_or_deferred(first_faces, raise_or_mark, -1):
        raise_or_mark()


def _random_draws(surface: Surface, n: int, generator: torch.Generator | None) -> Tensor:
    """Random numbers (..., n, 3) in float64, since float32 has only 2^24 values to tell faces apart."""
    shape, device = (*surface.batch, n, 3), surface.verts.device
    dtype = widest_float(device)
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(
            "sample_surface: generator must be a torch.Generator, such as torch.Generator().manual_seed(0), "
            f"not {type(generator).__name__}."
        )
    generator_device = device if generator is None else generator.device
    if is_concrete(surface.verts) and generator_device.type == "cpu":
        return allocate(shape, dtype, generator_device).uniform_(generator=generator).to(device)
    if generator is None:
        return torch.rand(shape, dtype=dtype, device=device)
    return torch.rand(shape, dtype=dtype, device=generator_device, generator=generator).to(device)


def _validate_uniforms(guard: NanGuard, surface: Surface, n: int, draws: Tensor) -> Tensor:
    """The caller's `uniforms`, validated and broadcast to the batch."""
    device = surface.verts.device
    if draws.ndim < 2 or draws.shape[-2] != n or draws.shape[-1] != 3:
        raise ValueError(f"sample_surface: uniforms must have shape (..., {n}, 3), not {tuple(draws.shape)}.")
    batch = broadcast_batches(guard.function, "uniforms", draws.shape[:-2], "the mesh", surface.batch)
    if surface.packed and batch[-1] != surface.batch[-1]:
        raise ValueError(f"sample_surface: uniforms has {batch[-1]} items, but the MeshBatch has 1.")
    draws = draws.to(device, widest_float(device))
    if not guard.is_known_within(draws, JUST_BELOW_ZERO, 1):
        clamped = draws.nan_to_num().clamp(0, 1 - torch.finfo(draws.dtype).eps / 2)
        if guard.policy == "propagate":
            guard.mark_nan((clamped != draws).any((-2, -1)))
        else:
            guard.raise_if_any((clamped != draws).any(-1), "uniforms", "uniforms")
        draws = clamped
    return draws if draws.shape[:-2] == batch else draws.expand(*batch, n, 3)


def _candidate_draws(draws: Tensor) -> Tensor:
    """The candidates for `even=True`: shifted copies of the draws, modulo 1, which are just as uniform."""
    steps = torch.arange(_CANDIDATES_PER_SAMPLE, dtype=draws.dtype, device=draws.device)
    shifts = torch.stack(
        [steps / _CANDIDATES_PER_SAMPLE, steps / _PLASTIC_RATIO, steps / _PLASTIC_RATIO**2], -1
    )
    return ((draws[..., None, :, :] + shifts[:, None]) % 1).flatten(-3, -2)


def lattice_draws(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Draws (n, 3) that are not random, and cover a surface more evenly than random ones do."""
    rows, size = torch.arange(n, device=device), 1 << 24  # Integers, since not every device has float64.
    places = [(size // 2 + rows * round(size / _PLASTIC_RATIO**power)) % size for power in (1, 2)]
    return torch.stack([(rows.to(dtype) + 0.5) / n, *(each.to(dtype) / size for each in places)], -1)


def pick_sample_faces(surface: Surface, scales: Tensor | None, face_offsets: Tensor, draws: Tensor) -> Tensor:
    """(..., n) the face of each draw, chosen by area from its first number; -1 if the mesh has no area."""
    verts = scaled_verts(surface, scales)
    if not is_plain_autograd(verts):  # Plain autograd asks no derivative of an operator that gives indices.
        draws, verts = draws.detach(), verts.detach()
    face_draws = draws[..., 0] if surface.packed else draws[..., None, :, 0]
    picked = pick_faces(face_draws, verts, surface.faces, surface.valid, face_offsets)
    return picked if surface.packed else picked[..., 0, :]


def _select_farthest(surface: Surface, face_idx: Tensor, draws: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The faces and draws of the n candidates that farthest-point sampling picks."""
    triangles = surface.corner_positions(surface.corner_indices(face_idx)).detach()
    # Measured from a corner, so that far from the origin the candidates do not round onto a coarse grid.
    triangles = triangles - triangles[..., :1, :1, :]
    candidates = interpolate_corners(triangles, fold_onto_triangle(draws.detach().to(triangles.dtype)))
    # Sides that overflow leave a face's candidates infinite, and the kernel takes finite points only.
    candidates = candidates.nan_to_num()
    if not candidates.is_cpu:  # On the CPU, `farthest_points` does this itself.
        candidates = to_safe_scale(candidates)
    kept = farthest_points(candidates, None, face_idx.new_zeros(()), n)
    return face_idx.gather(-1, kept), take_rows(draws, kept)
