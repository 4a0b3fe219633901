"""Point cloud arguments: converting them to tensors, checking their shapes, and applying `nan_policy`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from workbench.checks import nonfinite_points
from workbench.dispatch.batching import Shape, batch_shape, broadcast_shapes
from workbench.dispatch.items import item_has_any
from workbench.dispatch.modes import is_tracing
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh, is_mesh
from workbench.mesh.pyg_interop import is_pyg, pyg_nodes
from workbench.mesh.tensors import TensorLike, as_floats, as_indices
from workbench.mesh.topology import Segments
from workbench.ops.guard import NanGuard
from workbench.ops.items import as_item_ids, validate_item_ids
from workbench.ops.masks import fill_nan, mask_and, mask_or, masked
from workbench.ops.options import compute_dtype
from workbench.ops.samples import Samples

PointsLike: TypeAlias = TensorLike | Samples | MeshLike


class PointsArg(NamedTuple):
    """A point cloud argument as tensors, before its values are validated. The names are for errors."""

    name: str
    coords: Tensor
    lengths: Tensor | None
    lengths_name: str
    item_ids: Tensor | None = None

    @property
    def batch_name(self) -> str:
        return self.lengths_name.replace("lengths", "batch")


@dataclass
class Cloud:
    """Points after `validate_points`.

    Attributes:
        raw: (..., P, D) as given, bad values and padding included.
        valid: (..., P) the points to use; None for all.
        nan_rows: (..., P) under "propagate", the points whose results and gradients must be NaN.
        item_ids: (P,) the caller's `batch` vector, if the rows are packed items.
    """

    raw: Tensor
    valid: Tensor | None = None
    nan_rows: Tensor | None = None
    item_ids: Tensor | None = None

    @property
    def batch(self) -> Shape:
        return batch_shape((self.raw, 2), (self.valid, 1))

    def masked_coords(self) -> Tensor:
        """The points (..., P, D), with zeros in place of those that are not valid."""
        coords = self.raw if self.nan_rows is None else fill_nan(self.raw, self.nan_rows, 1)
        return masked(coords, self.valid, 1)

    def valid_mask(self) -> Tensor:
        """`valid` (..., P), as a tensor even if it is None."""
        return self.raw.new_ones(self.raw.shape[:-1], dtype=torch.bool) if self.valid is None else self.valid


def as_points(
    function: str,
    name: str,
    value: PointsLike,
    lengths: TensorLike | None = None,
    lengths_name: str = "lengths",
    *,
    like: Tensor | None = None,
    batch: TensorLike | None = None,
) -> PointsArg:
    """Convert the argument `name` of `function`. Lists and arrays take the device and dtype of `like`."""
    if isinstance(value, Samples):
        value = value.points
    elif is_mesh(value):
        mesh = as_faceless_mesh(function, name, value)
        value = mesh.verts
        if isinstance(mesh, MeshBatch):
            if lengths is not None:
                raise ValueError(
                    f"{function}: {name} is a MeshBatch, which knows its {lengths_name} already."
                )
            value, lengths = packed_to_padded(mesh.verts, mesh.segments()[0]), mesh.num_verts
    elif not isinstance(value, Tensor) and isinstance(getattr(value, "points", None), Tensor):
        value = getattr(value, "points", None)
    coords = as_floats(value, f"{function}: {name}", dtype=None if like is None else compute_dtype(like))
    if coords.ndim < 2 or coords.shape[-1] == 0:
        hint = " For a single point, use point[None]." if coords.ndim == 1 and len(coords) else ""
        raise ValueError(f"{function}: {name} must have shape (..., P, D), not {tuple(coords.shape)}.{hint}")
    if like is not None and not isinstance(value, Tensor):
        coords = coords.to(like.device)
    if lengths is not None:
        lengths = as_indices(lengths, f"{function}: {lengths_name}", coords.device)
        if not broadcasts_to(lengths.shape, coords.shape[:-2]):
            raise ValueError(
                f"{function}: {lengths_name} must have one entry for each batch item of {name}, of shape "
                f"{tuple(coords.shape[:-2])}, not {tuple(lengths.shape)}."
            )
    points = PointsArg(name, coords, lengths, lengths_name)
    if batch is None:
        return points
    if lengths is not None:
        raise ValueError(
            f"{function}: {points.batch_name} is for packed rows, but {name} has {lengths_name} or is a "
            "MeshBatch. Give only one of the two."
        )
    return PointsArg(
        name, coords, None, lengths_name, as_item_ids(function, points.batch_name, batch, name, coords)
    )


def unpack_pyg(value: PointsLike, batch: TensorLike | None) -> tuple[PointsLike, TensorLike | None]:
    """Points and their `batch` vector, where an object of PyTorch Geometric gives its `pos` and its own."""
    if not is_pyg(value):
        return value, batch
    pos, own_batch = pyg_nodes(value)
    return pos, own_batch if batch is None else batch


def _unpack_pyg_pair(
    function: str, names: tuple[str, str], values: tuple[Any, Any], batches: tuple[Any, Any]
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """`unpack_pyg` for two clouds. Beside a padded batch, a packed one stays whole, to be padded too."""
    for name, value in zip(names, values, strict=True):
        if is_pyg(value) and getattr(value, "face", None) is not None:
            raise TypeError(
                f"{function}: {name} must be points, but it is a mesh with faces. Pass its pos and its batch "
                "for its vertices, or wb.sample_surface(mesh, n) for its surface."
            )
    (a, a_batch), (b, b_batch) = unpack_pyg(values[0], batches[0]), unpack_pyg(values[1], batches[1])
    if (a_batch is None) != (b_batch is None):
        name, unbatched = (names[0], a) if a_batch is None else (names[1], b)
        if as_points(function, name, unbatched).coords.ndim > 2:
            return values, batches
    return (a, b), (a_batch, b_batch)


def as_faceless_mesh(function: str, name: str, value: MeshLike) -> Mesh | MeshBatch:
    """`as_mesh`, for an argument that must be a point cloud or a batch of them."""
    mesh = as_mesh(value)
    if mesh.faces is not None and len(mesh.faces):
        # A batch's own verts are packed, so they would pass for one cloud.
        verts = "wb.MeshBatch(mesh.verts for mesh in batch)" if isinstance(mesh, MeshBatch) else "mesh.verts"
        raise TypeError(
            f"{function}: {name} must be points, but it is a mesh with faces. Pass {verts} for its "
            "vertices, or wb.sample_surface(mesh, n) for its surface."
        )
    return mesh


def as_points_pair(
    function: str,
    names: tuple[str, str],
    values: tuple[Any, Any],
    lengths: tuple[Any, Any],
    batches: tuple[Any, Any] = (None, None),
) -> tuple[PointsArg, PointsArg]:
    """Convert two arguments that are measured against each other, to one device and dtype."""
    if is_pyg(values[0]) or is_pyg(values[1]):
        values, batches = _unpack_pyg_pair(function, names, values, batches)
    if (batches[0] is None) != (batches[1] is None):
        raise ValueError(
            f"{function}: give both {names[0]}_batch and {names[1]}_batch, or neither. Without them, all the "
            "rows are one cloud."
        )

    def convert(i: int, like: PointsArg | None) -> PointsArg:
        coords = None if like is None else like.coords
        return as_points(
            function, names[i], values[i], lengths[i], f"{names[i]}_lengths", like=coords, batch=batches[i]
        )

    # A tensor is converted first, so that a list or an array can follow its device and dtype.
    is_swapped = isinstance(values[0], list | tuple) or isinstance(values[1], Tensor)
    first_position, second_position = (1, 0) if is_swapped else (0, 1)
    first = convert(first_position, None)
    second = convert(second_position, first)
    if second.coords.dtype == torch.float64 and first.coords.dtype != torch.float64:
        # Convert again rather than cast, since integers would have lost digits in float32.
        first = convert(first_position, second)
    a, b = (second, first) if is_swapped else (first, second)
    check_compatible(function, a.name, a.coords, b.name, b.coords, tuple(b.coords.shape[:-2]))
    dtype = compute_dtype(a.coords, b.coords)
    return to_compute_dtype(a, dtype), to_compute_dtype(b, dtype)


def check_compatible(function: str, a_name: str, a: Tensor, b_name: str, b: Tensor, b_batch: Shape) -> None:
    """Raise unless points `a` can be measured against points `b`, whose batch shape is `b_batch`."""
    if a.device != b.device:
        raise ValueError(f"{function}: {a_name} is on {a.device}, but {b_name} is on {b.device}.")
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"{function}: {a_name} has {a.shape[-1]} coordinates a point, but {b_name} has {b.shape[-1]} "
            f"(shapes {tuple(a.shape)} and {tuple(b.shape)})."
        )
    broadcast_batches(function, a_name, a.shape[:-2], b_name, b_batch)


def broadcast_batches(function: str, name: str, batch: Shape, other_name: str, other_batch: Shape) -> Shape:
    """The broadcast of two arguments' batch shapes, or an error that names both."""
    try:
        return broadcast_shapes(batch, other_batch)
    except ValueError:
        raise ValueError(
            f"{function}: the batch shapes of {name}, {tuple(batch)}, and of {other_name}, "
            f"{tuple(other_batch)}, do not broadcast."
        ) from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to `target` without enlarging it."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size == 1 or size == target_size for size, target_size in pairs)


def to_compute_dtype(points: PointsArg, dtype: torch.dtype | None = None) -> PointsArg:
    """The argument in `dtype`, or by default in the `compute_dtype` of its coordinates."""
    dtype = dtype or compute_dtype(points.coords)
    if points.coords.dtype == dtype:
        return points
    return PointsArg(
        points.name, points.coords.to(dtype), points.lengths, points.lengths_name, points.item_ids
    )


def packed_to_padded(packed: Tensor, segments: Segments) -> Tensor:
    """Packed rows (..., T, C) as (..., N, longest, C), padded with zeros."""
    rows, unpadded = segments.padded_rows()
    return masked(packed.index_select(-2, rows.flatten()).unflatten(-2, rows.shape), unpadded, 1)


def validate_points(guard: NanGuard, points: PointsArg, *, are_queries: bool = False) -> Cloud:
    """Apply the lengths and the `nan_policy`.

    Under "propagate" a non-finite point makes its whole batch item NaN, since it might have been any query's
    neighbor. With `are_queries`, it makes only its own result NaN.
    """
    coords, item_ids, unpadded = points.coords, points.item_ids, None
    if item_ids is not None:
        validate_item_ids(guard, item_ids, points.batch_name)
    if points.lengths is not None:
        count = coords.shape[-2]
        lengths = points.lengths.expand(coords.shape[:-2])
        out_of_range = (lengths < 0) | (lengths > count)
        guard.raise_or_mark_items(out_of_range, "length", points.lengths_name, size=count)
        unpadded = torch.arange(count, device=coords.device) < lengths[..., None]

    def raise_nonfinite() -> None:
        problem = "nonfinite_points" if item_ids is None else "packed_nonfinite_points"
        guard.raise_if_any(
            mask_and(unpadded, nonfinite_points(coords)), problem, points.name, labels=item_ids
        )

    if unpadded is None:
        is_finite = guard.is_within_or_deferred(coords, raise_nonfinite)
    else:  # Padding may hold NaN, so a failed check of the bounds is no error yet.
        is_finite = guard.is_known_within(coords)
    if is_finite:
        return Cloud(coords, unpadded, None, item_ids)
    if guard.policy == "raise":
        raise_nonfinite()
        if not is_tracing():  # A compiled graph needs the mask, as it may run the kernel before the check.
            return Cloud(coords, unpadded, None, item_ids)
    bad = mask_and(unpadded, nonfinite_points(coords))
    if guard.policy != "propagate":
        return Cloud(coords, mask_and(unpadded, ~bad), None, item_ids)
    if not are_queries and item_ids is not None:
        bad = item_has_any(bad, item_ids, item_ids)
    elif not are_queries:
        guard.mark_nan(bad.any(-1))
        bad = mask_and(unpadded, bad.any(-1, keepdim=True).expand_as(bad))
    return Cloud(coords, mask_and(unpadded, ~bad), bad, item_ids)


def raise_or_mark_rows(guard: NanGuard, cloud: Cloud, bad: Tensor, problem: str, name: str) -> None:
    """`guard.raise_or_mark` for a mask (..., P) of the cloud's rows. Packed items are marked in the cloud."""
    if cloud.item_ids is None:
        guard.raise_or_mark(bad, problem, name)
    elif guard.policy == "propagate":
        bad = bad.expand(*bad.shape[:-1], len(cloud.item_ids))
        cloud.nan_rows = mask_or(cloud.nan_rows, item_has_any(bad, cloud.item_ids, cloud.item_ids))
    else:
        guard.raise_if_any(
            bad, problem, name, labels=cloud.item_ids if problem.startswith("packed") else None
        )


def packed_nan_rows(query: Cloud, points: Cloud) -> Tensor | None:
    """The queries (..., Q) whose results are NaN: their own `nan_rows`, and those of bad packed items."""
    if points.nan_rows is None or points.item_ids is None or query.item_ids is None:
        return query.nan_rows
    return mask_or(query.nan_rows, item_has_any(points.nan_rows, points.item_ids, query.item_ids))
