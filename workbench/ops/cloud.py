"""Points as operators see them: converted, in the dtype of the computation, and screened for bad values."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.dispatch.batching import Shape, batch_of, broadcast
from workbench.dispatch.modes import is_tracing
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.convert import is_mesh
from workbench.mesh.tensors import TensorLike, as_floats, as_indices
from workbench.mesh.topology import Segments
from workbench.ops.guard import NanGuard
from workbench.ops.masks import fill_nan, mask_and, masked
from workbench.ops.options import compute_dtype
from workbench.ops.samples import Samples

PointsLike: TypeAlias = TensorLike | Samples | MeshLike


class Points(NamedTuple):
    """One argument, converted but not yet screened."""

    name: str
    coords: Tensor
    lengths: Tensor | None
    lengths_name: str


@dataclass
class Cloud:
    """Screened points.

    Attributes:
        raw: (..., P, D) as given, bad values and padding included.
        valid: (..., P) the points to use; None for all.
        nan_rows: (..., P) under "propagate", the points whose results and gradients must be NaN.
    """

    raw: Tensor
    valid: Tensor | None = None
    nan_rows: Tensor | None = None

    @property
    def batch(self) -> Shape:
        return batch_of((self.raw, 2), (self.valid, 1))

    def coords(self) -> Tensor:
        """The points, with zeros in place of those that are not sound."""
        return masked(
            self.raw if self.nan_rows is None else fill_nan(self.raw, self.nan_rows, 1), self.valid, 1
        )

    def mask(self) -> Tensor:
        """`valid`, as a tensor in every case."""
        return self.raw.new_ones(self.raw.shape[:-1], dtype=torch.bool) if self.valid is None else self.valid


def as_points(
    function: str,
    name: str,
    thing: PointsLike,
    lengths: TensorLike | None = None,
    lengths_name: str = "lengths",
    *,
    beside: Tensor | None = None,
) -> Points:
    """Convert an argument. Lists and arrays follow the tensor that they are used `beside`."""
    if isinstance(thing, Samples):
        thing = thing.points
    elif is_mesh(thing):
        mesh = as_cloud(function, name, thing)
        thing = mesh.verts
        if isinstance(mesh, MeshBatch):
            if lengths is not None:
                raise ValueError(
                    f"{function}: {name} is a MeshBatch, which knows its {lengths_name} already."
                )
            thing, lengths = pad(mesh.verts, mesh.segments()[0]), mesh.num_verts
    elif not isinstance(thing, Tensor) and isinstance(getattr(thing, "points", None), Tensor):
        thing = getattr(thing, "points", None)
    coords = as_floats(thing, f"{function}: {name}", dtype=None if beside is None else compute_dtype(beside))
    if coords.ndim < 2 or coords.shape[-1] == 0:
        hint = " For a single point, use point[None]." if coords.ndim == 1 and len(coords) else ""
        raise ValueError(f"{function}: {name} must have shape (..., P, D), not {tuple(coords.shape)}.{hint}")
    if beside is not None and not isinstance(thing, Tensor):
        coords = coords.to(beside.device)
    if lengths is not None:
        lengths = as_indices(lengths, f"{function}: {lengths_name}", coords.device)
        if not fits(lengths.shape, coords.shape[:-2]):
            raise ValueError(
                f"{function}: {lengths_name} must have one entry for each batch item of {name}, of shape "
                f"{tuple(coords.shape[:-2])}, not {tuple(lengths.shape)}."
            )
    return Points(name, coords, lengths, lengths_name)


def as_cloud(function: str, name: str, thing: MeshLike) -> Mesh | MeshBatch:
    """A mesh or batch that must have no faces."""
    mesh = as_mesh(thing)
    if mesh.faces is not None and len(mesh.faces):
        # A batch's own verts are packed, so they would pass for one cloud.
        verts = "wb.MeshBatch(mesh.verts for mesh in batch)" if isinstance(mesh, MeshBatch) else "mesh.verts"
        raise TypeError(
            f"{function}: {name} must be points, but it is a mesh with faces. Pass {verts} for its "
            "vertices, or wb.sample_surface(mesh, n) for its surface."
        )
    return mesh


def as_pair(
    function: str, names: tuple[str, str], things: tuple[Any, Any], lengths: tuple[Any, Any]
) -> tuple[Points, Points]:
    """Two arguments that are measured against each other, in one dtype."""
    order = (1, 0) if isinstance(things[0], list | tuple) or isinstance(things[1], Tensor) else (0, 1)
    i, j = order
    first = as_points(function, names[i], things[i], lengths[i], f"{names[i]}_lengths")
    second = as_points(function, names[j], things[j], lengths[j], f"{names[j]}_lengths", beside=first.coords)
    if second.coords.dtype == torch.float64 != first.coords.dtype:  # Integers must not pass through float32.
        first = as_points(function, names[i], things[i], lengths[i], first.lengths_name, beside=second.coords)
    a, b = (second, first) if i else (first, second)
    check_compatible(function, a.name, a.coords, b.name, b.coords, tuple(b.coords.shape[:-2]))
    dtype = compute_dtype(a.coords, b.coords)
    return in_dtype(a, dtype), in_dtype(b, dtype)


def check_compatible(function: str, name: str, a: Tensor, other: str, b: Tensor, batch: Shape) -> None:
    """That points `a` can be measured against `b`, whose batch shape is `batch`."""
    if a.device != b.device:
        raise ValueError(f"{function}: {name} is on {a.device}, but {other} is on {b.device}.")
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"{function}: {name} has {a.shape[-1]} coordinates a point, but {other} has {b.shape[-1]} "
            f"(shapes {tuple(a.shape)} and {tuple(b.shape)})."
        )
    common_batch(function, name, a.shape[:-2], other, batch)


def common_batch(function: str, name: str, batch: Shape, other: str, other_batch: Shape) -> Shape:
    try:
        return broadcast(batch, other_batch)
    except ValueError:
        raise ValueError(
            f"{function}: the batch shapes of {name}, {tuple(batch)}, and of {other}, {tuple(other_batch)}, "
            "do not broadcast."
        ) from None


def fits(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size == 1 or size == wanted for size, wanted in pairs)


def in_dtype(points: Points, dtype: torch.dtype | None = None) -> Points:
    dtype = dtype or compute_dtype(points.coords)
    if points.coords.dtype == dtype:
        return points
    return Points(points.name, points.coords.to(dtype), points.lengths, points.lengths_name)


def pad(packed: Tensor, items: Segments) -> Tensor:
    """Packed rows (..., T, C) as (..., N, longest, C), padded with zeros."""
    rows, real = items.padded_rows()
    return masked(packed.index_select(-2, rows.flatten()).unflatten(-2, rows.shape), real, 1)


def validate_points(guard: NanGuard, points: Points, *, independent: bool = False) -> Cloud:
    """Apply the lengths and the policy.

    Under "propagate" a bad point spoils its whole item, since it might have been anyone's neighbor. Points
    that are `independent`, as queries are, spoil only their own results.
    """
    coords, real = points.coords, None
    if points.lengths is not None:
        count = coords.shape[-2]
        lengths = points.lengths.expand(coords.shape[:-2])
        guard.raise_or_mark_items(
            (lengths < 0) | (lengths > count), "length", points.lengths_name, size=count
        )
        real = torch.arange(count, device=coords.device) < lengths[..., None]

    def refuse() -> None:
        guard.raise_if_any(mask_and(real, nonfinite_points(coords)), "nonfinite_points", points.name)

    # Padding may hold NaN, so there the bounds alone cannot refuse.
    if guard.is_within_or_deferred(coords, refuse) if real is None else guard.is_known_within(coords):
        return Cloud(coords, real)
    if guard.policy == "raise":
        refuse()
        if not is_tracing():  # A compiled graph may run the kernel before the check.
            return Cloud(coords, real)
    bad = mask_and(real, nonfinite_points(coords))
    if guard.policy != "propagate":
        return Cloud(coords, mask_and(real, ~bad))
    if not independent:
        guard.mark_nan(bad.any(-1))
        bad = mask_and(real, bad.any(-1, keepdim=True).expand_as(bad))
    return Cloud(coords, mask_and(real, ~bad), bad)
