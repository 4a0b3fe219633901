"""Points drawn from a mesh's surface."""

from math import prod

import torch
from torch import Tensor

from workbench.checks import widest_float
from workbench.dispatch.memory import allocate, check_room
from workbench.dispatch.modes import is_concrete, is_tracing
from workbench.dispatch.neighbours import farthest_points
from workbench.dispatch.rows import take_rows
from workbench.dispatch.surface import pick_faces, place_samples
from workbench.mesh import MeshLike, as_mesh
from workbench.mesh.tensors import TensorLike, as_floats
from workbench.ops.cloud import common_batch
from workbench.ops.numerics import unit
from workbench.ops.options import NanPolicy, as_count
from workbench.ops.samples import Samples, blend
from workbench.ops.screen import Screen
from workbench.ops.surface import Surface, area_normals, require_faces, screen_mesh

_CANDIDATES = 8  # For each even sample. More spread the samples little better.
_PLASTIC = 1.324717957244746  # Steps of its inverse powers fill the unit square evenly.
_VALUES_PER_SAMPLE = 48  # Alive at the peak, temporaries included.


def sample_surface(
    mesh: MeshLike,
    n: int,
    *,
    even: bool = False,
    generator: torch.Generator | None = None,
    uniforms: TensorLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Samples:
    """n points from each mesh, uniformly by area. Gradients hold each point's face and weights fixed.

    Args:
        even: Blue noise: keep the n that farthest-point sampling picks from 8 n uniform candidates. Every
            prefix of them is even too.
        generator: The source of randomness; by default, torch's global one.
        uniforms: (..., n, 3) in [0, 1), used instead of any generator. The first column chooses the face,
            and the others the place in it. Sampling is then a pure function, as jacfwd and compile need.
        nan_policy: "omit" samples the faces that are sound. A mesh without area raises even then.

    Example:
        >>> samples = wb.sample_surface(wb.examples.sphere(), 1000)
        >>> samples.points.shape, round(samples.points.norm(dim=-1).mean().item(), 2)
        (torch.Size([1000, 3]), 1.0)
    """
    screen = Screen("sample_surface", nan_policy)
    n = as_count(screen.function, "n", n, 0)
    mesh = as_mesh(mesh)
    require_faces(screen.function, mesh, "To thin out its points, use wb.farthest_points.")
    with screen.deferring():
        surface = screen_mesh(screen, mesh)
        if screen.defers(surface.faces):
            surface.faces = surface.clamped_faces()
        _check_room(surface, n, _CANDIDATES if even else 1)
        draws = _draw(surface, n, generator) if uniforms is None else _as_draws(screen, surface, n, uniforms)
        if even:
            draws = _with_candidates(draws)
        face_idx = _pick(surface, draws)
        _reject_without_area(screen, face_idx)
    if even:
        face_idx, draws = _spread_out(surface, face_idx, draws, n)
    # After choosing even samples, the kernel would save too little to repay its compilation.
    fused = not even and place_samples(draws, surface.verts, surface.faces, surface.face_offsets(), face_idx)
    points, bary, normals, corners = fused or _place(surface, face_idx, draws)
    return Samples(
        screen.finish(points, 2),
        screen.finish(face_idx, 1),
        screen.finish(bary, 2),
        screen.finish(normals, 2),
        corners,
        surface.verts.shape[-2],
        surface.packed,
    )


def _check_room(surface: Surface, n: int, candidates: int) -> None:
    if not is_tracing():
        size = prod(surface.batch) * n * candidates * _VALUES_PER_SAMPLE * surface.verts.element_size()
        check_room(size, surface.verts.device, f"Samples {(*surface.batch, n)}")


def _reject_without_area(screen: Screen, face_idx: Tensor) -> None:
    firsts = face_idx[..., :1]

    def reject() -> None:
        screen.reject_items((firsts < 0).any(-1), "no_area", "mesh")

    if not screen.assumes_within(firsts, reject, -1):
        reject()


def _draw(surface: Surface, n: int, generator: torch.Generator | None) -> Tensor:
    """In float64: float32 has only 2^24 values to tell faces apart."""
    shape, device = (*surface.batch, n, 3), surface.verts.device
    dtype = widest_float(device)
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(
            "sample_surface: generator must be a torch.Generator, such as torch.Generator().manual_seed(0), "
            f"not {type(generator).__name__}."
        )
    source = device if generator is None else generator.device
    if is_concrete(surface.verts) and source.type == "cpu":
        return allocate(shape, dtype, source).uniform_(generator=generator).to(device)
    if generator is None:
        return torch.rand(shape, dtype=dtype, device=device)
    return torch.rand(shape, dtype=dtype, device=source, generator=generator).to(device)


def _as_draws(screen: Screen, surface: Surface, n: int, uniforms: TensorLike) -> Tensor:
    device = surface.verts.device
    draws = as_floats(uniforms, "sample_surface: uniforms", dtype=widest_float(device))
    if draws.ndim < 2 or draws.shape[-2] != n or draws.shape[-1] != 3:
        raise ValueError(f"sample_surface: uniforms must have shape (..., {n}, 3), not {tuple(draws.shape)}.")
    batch = common_batch(screen.function, "uniforms", draws.shape[:-2], "the mesh", surface.batch)
    if surface.packed and batch[-1] != surface.batch[-1]:
        raise ValueError(f"sample_surface: uniforms has {batch[-1]} items, but the MeshBatch has 1.")
    draws = draws.to(device, widest_float(device))
    if not screen.sees_within(draws, -5e-324, 1):
        clamped = draws.nan_to_num().clamp(0, 1 - torch.finfo(draws.dtype).eps / 2)
        screen.reject((clamped != draws).any(-1), "uniforms", "uniforms")
        draws = clamped
    return draws if draws.shape[:-2] == batch else draws.expand(*batch, n, 3)


def _with_candidates(draws: Tensor) -> Tensor:
    """Shifted copies of the draws, modulo 1. Each copy is as uniform as the original."""
    steps = torch.arange(_CANDIDATES, dtype=draws.dtype, device=draws.device)
    shifts = torch.stack([steps / _CANDIDATES, steps / _PLASTIC, steps / _PLASTIC**2], -1)
    return ((draws[..., None, :, :] + shifts[:, None]) % 1).flatten(-3, -2)


def _pick(surface: Surface, draws: Tensor) -> Tensor:
    along = draws.detach()[..., 0] if surface.packed else draws.detach()[..., None, :, 0]
    picked = pick_faces(along, surface.verts.detach(), surface.faces, surface.sound, surface.face_offsets())
    return picked if surface.packed else picked[..., 0, :]


def _weights(draws: Tensor) -> Tensor:
    """Fold the unit square onto the triangle."""
    _, u, v = draws.unbind(-1)
    rest = 1 - u - v
    return torch.where(
        (rest < 0)[..., None], torch.stack([-rest, 1 - u, 1 - v], -1), torch.stack([rest, u, v], -1)
    )


def _place(surface: Surface, face_idx: Tensor, draws: Tensor) -> list[Tensor]:
    """Points, weights, normals and corners."""
    bary, corners = _weights(draws.to(surface.verts.dtype)), surface.corners_of(face_idx)
    triangles = surface.at_corners(corners)
    return [blend(triangles, bary), bary, unit(area_normals(triangles)), corners]


def _spread_out(surface: Surface, face_idx: Tensor, draws: Tensor, n: int) -> tuple[Tensor, Tensor]:
    triangles = surface.at_corners(surface.corners_of(face_idx)).detach()
    candidates = blend(triangles, _weights(draws.detach().to(triangles.dtype)))
    # Sides that overflow leave a face's candidates infinite, and the kernel takes finite points only.
    kept = farthest_points(candidates.nan_to_num(), None, face_idx.new_zeros(()), n)
    return face_idx.gather(-1, kept), take_rows(draws, kept)
