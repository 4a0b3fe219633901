"""How far one surface is from another."""

from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checkpoints import public_class
from workbench.checks import widest_float
from workbench.dispatch.hausdorff import climb_distance
from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.dispatch.memory import check_memory
from workbench.dispatch.modes import is_concrete, is_tracing
from workbench.dispatch.scaling import floor_power_of_two
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.ops.cloud import broadcast_batches, packed_to_padded
from workbench.ops.guard import NanGuard
from workbench.ops.masks import mask_and, masked
from workbench.ops.mesh_geometry import normals_and_areas
from workbench.ops.mesh_scale import mesh_scales
from workbench.ops.numerics import cross, dot, safe_divisor, safe_norm
from workbench.ops.options import NanPolicy, as_count, compute_dtype
from workbench.ops.projection import kernel_arguments, project_onto_surface
from workbench.ops.sample_placement import fold_onto_triangle
from workbench.ops.samples import interpolate_corners
from workbench.ops.sampling import check_has_area, lattice_draws, pick_sample_faces
from workbench.ops.surface import Surface, as_surface, require_faces, validate_surface
from workbench.torch_internals import register_namedtuple

_MAX_CLIMBERS = 64  # The farthest samples, from which the Hausdorff distance is searched for.
_BYTES_PER_SAMPLE = 1000  # At the peak, temporaries included.


@public_class()
class Comparison(NamedTuple):
    """What `compare` returns. `wb.show` draws it as an error map.

    Attributes:
        mean: (...) the mean distance from a point of either surface to the other. Each surface counts half.
        rms: (...) the root mean square of the same distances.
        hausdorff: (...) the largest of them.
        normal_error: (...) the mean angle, in degrees, between the normals at both ends of those distances.
        distances: (..., V) from each vertex of the mesh to the reference; inf for one that is omitted. For a
            MeshBatch they are packed, as its `verts` are.
        mesh: The mesh, as it was when it was measured.
    """

    mean: Tensor
    rms: Tensor
    hausdorff: Tensor
    normal_error: Tensor
    distances: Tensor
    mesh: Mesh | MeshBatch

    def __repr__(self) -> str:
        figures = (f"{name}={_format(value)}" for name, value in zip(self._fields[:4], self, strict=False))
        return f"Comparison({', '.join(figures)})"


register_namedtuple(Comparison, serialized_type_name="workbench.Comparison")


def compare(
    mesh: MeshLike,
    reference: MeshLike,
    *,
    samples: int = 100_000,
    one_way: bool = False,
    nan_policy: NanPolicy = "raise",
) -> Comparison:
    """The distances and the angles between two surfaces, which need not have the same faces.

    Samples are spread over each surface by area, without any randomness, and each is measured to the nearest
    point of the other surface. The Hausdorff distance also tries every vertex of a face, and searches around
    the farthest samples. It is a distance that really occurs, so it is never too large.

    Differentiable in the vertices of both, with each sample's face and weights held fixed.

    Args:
        reference: Its batch dimensions broadcast with the mesh's, or with a MeshBatch's items.
        samples: How many there are on each surface.
        one_way: Measure only from the mesh to the reference, as for a scan of a part of it.
        nan_policy: "omit" compares the valid faces. A surface without area raises even then.

    Example:
        >>> floor = wb.Mesh([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        >>> wb.compare(floor.with_verts(floor.verts + torch.tensor([0, 0, 0.5])), floor)
        Comparison(mean=0.5, rms=0.5, hausdorff=0.5, normal_error=0)
    """
    guard = NanGuard("compare", nan_policy)
    samples = as_count(guard.function, "samples", samples, 1)
    mesh, reference = as_mesh(mesh), as_mesh(reference)
    require_faces(guard.function, mesh, "For its distances to a surface, use wb.closest_point.")
    require_faces(guard.function, reference, "To measure against points, use wb.chamfer.")
    # In float32, samples far from the origin would be rounded off their own surface.
    dtype, wide = compute_dtype(mesh.verts, reference.verts), widest_float(mesh.verts.device)
    _check_pair(guard.function, as_surface(mesh), as_surface(reference), samples)
    draws = lattice_draws(samples, wide, mesh.verts.device)
    with guard.deferred_checks():
        ours, our_faces = _validate_and_sample(guard, "mesh", as_surface(mesh, wide), draws)
        theirs, their_faces = _validate_and_sample(guard, "reference", as_surface(reference, wide), draws)

    bary = fold_onto_triangle(draws)
    both = [_measure(ours, our_faces, bary, theirs)]
    if not one_way:
        both.append(_measure(theirs, their_faces, bary, ours))
    dists = torch.cat([each.at_samples for each in both], -1)
    figures = (
        dists.mean(-1),
        safe_norm(dists) / dists.shape[-1] ** 0.5,
        torch.stack([each.largest for each in both]).amax(0),
        torch.stack([each.mean_angle for each in both]).mean(0).rad2deg(),
    )
    mean, rms, hausdorff, normal_error = (guard.finish(figure.to(dtype), 0) for figure in figures)
    distances = guard.finish(both[0].at_verts.to(dtype), 1)
    if (segments := ours.topology.vertex_segments) is not None:
        distances = distances.flatten(-2).index_select(-1, segments.padded_indices())
    # A copy, so that an optimizer's next step does not move the error map.
    return Comparison(mean, rms, hausdorff, normal_error, distances, mesh.with_verts(mesh.verts.clone()))


class _Errors(NamedTuple):
    """From one surface to the other. `at_samples` is (..., n), `at_verts` is padded, and the rest (...)."""

    at_samples: Tensor
    at_verts: Tensor
    largest: Tensor
    mean_angle: Tensor


def _check_pair(function: str, mesh: Surface, reference: Surface, samples: int) -> None:
    if mesh.verts.device != reference.verts.device:
        raise ValueError(
            f"{function}: the mesh is on {mesh.verts.device}, but reference is on {reference.verts.device}."
        )
    batch = broadcast_batches(function, "the mesh", mesh.batch, "reference", reference.batch)
    if mesh.packed and batch[-1] != mesh.batch[-1]:
        raise ValueError(f"{function}: reference has {batch[-1]} items, but the MeshBatch has 1.")
    if not is_tracing():
        check_memory(
            prod(batch) * samples * _BYTES_PER_SAMPLE, mesh.verts.device, f"Samples {(*batch, samples)}"
        )


def _validate_and_sample(
    guard: NanGuard, name: str, surface: Surface, draws: Tensor
) -> tuple[Surface, Tensor]:
    """The surface with `nan_policy` applied, and the face (..., n) of each draw."""
    surface = validate_surface(guard, surface, name=name)
    if guard.is_deferred(surface.faces):
        surface = surface.with_clamped_faces()
    draws = draws.expand(*surface.batch, -1, -1)
    face_idx = pick_sample_faces(surface, mesh_scales(surface), surface.face_offsets(), draws)
    check_has_area(guard, face_idx, name)
    return surface, face_idx


def _measure(source: Surface, face_idx: Tensor, bary: Tensor, target: Surface) -> _Errors:
    """From the vertices of `source`, and from the samples with these faces (..., n) and weights (n, 3)."""
    count = face_idx.shape[-1]
    triangles = source.corner_positions(source.corner_indices(face_idx))
    verts, is_valid, is_used = _padded_vertices(source)
    nearest = project_onto_surface(interpolate_corners(triangles, bary), face_idx >= 0, target)
    at_samples = safe_norm(nearest.residuals)

    # The farthest place is rarely a sample or a vertex: over a hole, it is equally far from all of the rim.
    farthest = at_samples.detach().topk(min(_MAX_CLIMBERS, count // _MAX_CLIMBERS + 1)).indices
    starts = take_rows(triangles.flatten(-2), farthest).unflatten(-1, (3, 3))
    climbed = _climb(starts.detach(), take_rows(bary, farthest), _samples_on_face(face_idx, farthest), target)
    peaks = interpolate_corners(starts, climbed)
    batch = peaks.shape[:-2]
    others = torch.cat([peaks, verts.expand(*batch, -1, -1)], -2)
    is_real = torch.nn.functional.pad(is_valid, (peaks.shape[-2], 0), value=True)
    at_others = safe_norm(project_onto_surface(others, is_real, target).residuals)
    at_peaks, at_verts = at_others.split([peaks.shape[-2], verts.shape[-2]], -1)
    largest = torch.cat([masked(at_verts, is_used), at_peaks, at_samples], -1).max(-1).values

    angles = _mean_angle(normals_and_areas(triangles)[0], *normals_and_areas(nearest.triangles))
    return _Errors(at_samples, torch.where(is_valid, at_verts, torch.inf), largest, angles)


def _padded_vertices(surface: Surface) -> tuple[Tensor, Tensor, Tensor]:
    """Each item's vertices (..., P, 3), and masks (..., P) of the valid ones and of those on a valid face."""
    verts, count = surface.verts, surface.verts.shape[-2]
    is_valid = mask_and(
        None if surface.bad_verts is None else ~surface.bad_verts, verts.new_ones(count, dtype=torch.bool)
    )
    uses = masked(torch.ones_like(surface.faces), surface.valid, 1).flatten(-2)
    is_used = scatter_sum(uses, surface.faces.flatten(), max(count, 1))[..., :count] > 0
    if (segments := surface.topology.vertex_segments) is None:
        return verts, is_valid, is_used
    rows, is_real = segments.padded_rows()
    return packed_to_padded(verts, segments), is_valid[..., rows] & is_real, is_used[..., rows] & is_real


def _samples_on_face(face_idx: Tensor, chosen: Tensor) -> Tensor:
    """(..., K) how many of the samples (..., n) share their face with each of the `chosen` ones (..., K)."""
    own_faces = take_rows(face_idx[..., None], chosen)
    return (own_faces == face_idx[..., None, :]).sum(-1)


def _climb(triangles: Tensor, bary: Tensor, counts: Tensor, target: Surface) -> Tensor:
    """The weights (..., K, 3) of places near these ones that are farther from the target.

    The search reaches a few times the samples' spacing, which on each face follows from their number.
    """
    corners, verts = kernel_arguments(triangles.flatten(-3, -2), None, target)
    corners = corners.unflatten(-2, (-1, 3))
    widths = floor_power_of_two(5 * counts.to(bary.dtype).rsqrt()).clamp(max=1)
    if not target.packed:
        bary, widths = bary[..., None, :, :], widths[..., None, :]
    climbed = climb_distance(corners, bary, widths, verts, target.faces, target.valid, target.face_offsets())
    return climbed if target.packed else climbed[..., 0, :, :]


def _mean_angle(normals: Tensor, other_normals: Tensor, other_areas: Tensor) -> Tensor:
    """(...) in radians, over the pairs (..., n, 3) in which both faces have a normal."""
    has_angle = (other_areas > 0) & normals.any(-1)
    cosines = torch.where(has_angle, dot(normals, other_normals), 1)
    return safe_norm(cross(normals, other_normals)).atan2(cosines).sum(-1) / safe_divisor(has_angle.sum(-1))


def _format(value: object) -> str:
    is_number = isinstance(value, Tensor) and value.ndim == 0 and is_concrete(value)
    return f"{value:.4g}" if is_number else repr(value)
