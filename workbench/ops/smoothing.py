"""Taubin and Laplacian smoothing."""

import warnings
from dataclasses import replace
from typing import Literal, TypeAlias, TypedDict, Unpack, overload

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.batching import batch_shape
from workbench.dispatch.indexing import scatter_sum, take_rows
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.tensors import TensorLike, as_floats, as_indices, as_tensor
from workbench.ops.cloud import broadcast_batches, broadcasts_to
from workbench.ops.graph import Graph, MeshGraph, fixed_weights, neighbor_graph
from workbench.ops.guard import NanGuard
from workbench.ops.local_frame import local_frame
from workbench.ops.masks import fill_nan, masked
from workbench.ops.options import (
    WEIGHTINGS,
    NanPolicy,
    Weighting,
    as_count,
    as_number,
    check_choice,
    compute_dtype,
)
from workbench.ops.seams import any_copy, mean_of_copies
from workbench.ops.smoothing_steps import StepHook, run_steps
from workbench.ops.surface import Surface, require_faces, validate_mesh

Rate: TypeAlias = float | TensorLike  # `lam` or `mu`: how far a half step moves towards the neighbors' mean.
Pin: TypeAlias = Literal["boundary"] | TensorLike | None


class _Options(TypedDict, total=False):
    lam: Rate
    steps: int
    weighting: Weighting
    pin: Pin
    k: int | None
    nan_policy: NanPolicy


@overload
def taubin_smooth(mesh: MeshBatch, *, mu: Rate = ..., **options: Unpack[_Options]) -> MeshBatch: ...  # type: ignore[overload-overlap]
@overload
def taubin_smooth(mesh: MeshLike, *, mu: Rate = ..., **options: Unpack[_Options]) -> Mesh: ...
def taubin_smooth(
    mesh: MeshLike,
    *,
    lam: Rate = 0.5,
    mu: Rate = -0.53,
    steps: int = 10,
    weighting: Weighting = "uniform",
    pin: Pin = None,
    k: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Mesh | MeshBatch:
    """Remove noise without shrinking: `x += lam * (mean - x)`, then the same with `mu`, `steps` times.

    `mean` is the weighted mean of a vertex's neighbors; a vertex without any stays where it is. A wave
    with Laplacian eigenvalue e, from 0 to 2, is scaled by `((1 - lam e) (1 - mu e)) ** steps`. Numbers that
    would amplify the finest waves give a RuntimeWarning. Differentiable in the vertices, through the weights
    too, and in `lam` and `mu`.

    The copies of a vertex along a mesh's `seams` move as one. Pinning any pins them all, and their `lam` and
    `mu` are averaged.

    Args:
        lam: A number, or a tensor that broadcasts against (..., V, 1).
        mu: Likewise. It is negative, and a little larger than `lam` in size.
        weighting: "uniform"; "inverse_distance", rebuilt at every half step; or "cotangent", clamped at 0
            and computed once from the input.
        pin: Vertices that stay exactly as they are: a mask (..., V), indices, or "boundary". For a MeshBatch,
            a mask and indices refer to its packed `verts`.
        k: Smooth over the symmetrized k-nearest-neighbor graph of the input, not over edges. A point cloud
            needs this.
        nan_policy: "omit" smooths over the valid faces and leaves non-finite vertices as they are. Under
            "propagate", NaN spreads by one ring of neighbors at each half step.

    Returns:
        A MeshBatch for a MeshBatch, and otherwise a Mesh, with the same faces and vertex data.

    Example:
        >>> noisy = wb.examples.noisy(wb.examples.sphere())
        >>> radii = wb.taubin_smooth(noisy).verts.norm(dim=-1)
        >>> bool(radii.std() < noisy.verts.norm(dim=-1).std() / 2), round(radii.mean().item(), 2)
        (True, 1.0)
    """
    return _smooth(
        NanGuard("taubin_smooth", nan_policy), mesh, {"lam": lam, "mu": mu}, steps, weighting, pin, k
    )


@overload
def laplacian_smooth(mesh: MeshBatch, **options: Unpack[_Options]) -> MeshBatch: ...  # type: ignore[overload-overlap]
@overload
def laplacian_smooth(mesh: MeshLike, **options: Unpack[_Options]) -> Mesh: ...
def laplacian_smooth(
    mesh: MeshLike,
    *,
    lam: Rate = 0.5,
    steps: int = 10,
    weighting: Weighting = "uniform",
    pin: Pin = None,
    k: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Mesh | MeshBatch:
    """Smooth a mesh by moving each vertex toward the mean of its neighbors, which also shrinks the shape.

    Each of the `steps` is `x += lam * (mean - x)`. The other arguments are as in `taubin_smooth`.

    Example:
        >>> triangle = ([[0, 0, 0], [4, 0, 0], [0, 4, 0]], [[0, 1, 2]])
        >>> wb.laplacian_smooth(triangle, lam=0.5, steps=1).verts[0]
        tensor([1., 1., 0.])
    """
    return _smooth(NanGuard("laplacian_smooth", nan_policy), mesh, {"lam": lam}, steps, weighting, pin, k)


def smooth_with_hook(
    mesh: Mesh,
    after_step: StepHook,
    *,
    lam: float,
    mu: float | None = None,
    steps: int,
    weighting: Weighting = "uniform",
    pin: Pin = None,
    k: int | None = None,
) -> Mesh | MeshBatch:
    """For the viewers: `taubin_smooth` or, without `mu`, `laplacian_smooth`, under `nan_policy="omit"`.

    A chain of single steps would not do, since each would rebuild the weights and neighbors of the input.
    """
    guard = NanGuard("laplacian_smooth" if mu is None else "taubin_smooth", "omit")
    named_rates: dict[str, Rate] = {"lam": lam} if mu is None else {"lam": lam, "mu": mu}
    return _smooth(guard, mesh, named_rates, steps, weighting, pin, k, after_step)


def _smooth(
    guard: NanGuard,
    value: MeshLike,
    named_rates: dict[str, Rate],
    steps: int,
    weighting: Weighting,
    pin: Pin,
    k: int | None,
    after_step: StepHook | None = None,
) -> Mesh | MeshBatch:
    mesh = as_mesh(value)
    steps = as_count(guard.function, "steps", steps, 0)
    check_graph_options(guard.function, mesh, weighting, k)
    rate_tensors = [rate for rate in named_rates.values() if isinstance(rate, Tensor) and rate.ndim]
    dtype = compute_dtype(mesh.verts, *rate_tensors)
    with guard.deferred_checks():
        surface = validate_mesh(guard, mesh, dtype, keep_nan_verts=k is None)
        rates = _as_rates(guard, named_rates, surface)
        mesh_graph = MeshGraph(surface) if k is None else None
        pinned = as_pinned(guard, pin, mesh, surface, mesh_graph)
    seams = surface.topology.seams
    frame = local_frame(surface.verts, surface.topology.vertex_segments)
    graph: Graph | None = mesh_graph
    if graph is None:
        graph = neighbor_graph(replace(surface, verts=frame.verts), as_count(guard.function, "k", k, 1))
    if k is not None and guard.policy == "propagate" and surface.bad_verts is not None:
        # A non-finite vertex might have been any other's neighbor.
        guard.mark_nan(surface.sum_over_verts(surface.bad_verts.long()) > 0)

    if seams is not None:
        rates = [rate if rate.shape[-1] == 1 else rate_over_copies(rate, seams) for rate in rates]
        pinned = None if pinned is None else any_copy(pinned, seams)
    x = frame.verts.expand(*batch_shape((surface.verts, 2), *[(rate, 1) for rate in rates]), -1, -1)
    weights = fixed_weights(graph, weighting, dtype)
    x = run_steps(x, graph, weights, weighting == "inverse_distance", rates, pinned, steps, after_step)
    return smoothed_mesh(guard, mesh, surface, frame.to_global(x), pinned)


def check_graph_options(function: str, mesh: Mesh | MeshBatch, weighting: Weighting, k: int | None) -> None:
    check_choice(function, "weighting", weighting, WEIGHTINGS)
    if k is None:
        require_faces(function, mesh, "Or pass k, such as k=8, to smooth over the nearest neighbors.")
    elif weighting == "cotangent":
        raise ValueError(f"{function}: cotangent weights come from faces, so they cannot be used with k.")


def smoothed_mesh(
    guard: NanGuard, mesh: Mesh | MeshBatch, surface: Surface, x: Tensor, pinned: Tensor | None
) -> Mesh | MeshBatch:
    """`mesh` at the positions `x` of its first copies, with bad vertices back and `nan_policy` applied."""
    seams, dtype = surface.topology.seams, x.dtype
    if seams is not None:
        x = take_rows(x, seams)
        x = x if pinned is None else torch.where(pinned[..., None], mesh.verts.to(dtype), x)
    if surface.bad_verts is not None:
        x = torch.where(surface.bad_verts[..., None], mesh.verts.detach().to(dtype), x)
    if guard.nan_items is not None:
        x = fill_nan(x, surface.broadcast_to_verts(guard.nan_items), 1)
    return mesh.with_verts(x)


def rate_over_copies(rate: Tensor, seams: Tensor) -> Tensor:
    """A per-vertex rate (..., V), averaged over the copies of each vertex."""
    return mean_of_copies(rate[..., None], seams)[..., 0]


def _as_rates(guard: NanGuard, named_rates: dict[str, Rate], surface: Surface) -> list[Tensor]:
    """Each of lam and mu as (..., 1) or (..., V)."""
    verts, rates, scalar_rates = surface.verts, [], {}
    for name, value in named_rates.items():
        if isinstance(value, Tensor | list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            rates.append(as_rate_tensor(guard, name, value, surface, verts.dtype))
        else:
            number = value.item() if isinstance(value, np.ndarray) else value
            scalar_rates[name] = as_number(guard.function, name, number)
            rates.append(verts.new_ones(1) * scalar_rates[name])
    mu = scalar_rates.get("mu", 0)
    if mu > 0:
        raise ValueError(
            f"{guard.function}: mu must be negative here, as in Taubin's paper, but it is {mu}. "
            f"trimesh's nu has the opposite sign: pass mu={-mu}."
        )
    # Dynamo cannot trace a warning.
    if len(scalar_rates) == len(named_rates) and not torch.compiler.is_dynamo_compiling():
        _warn_if_unstable(guard.function, scalar_rates)
    return rates


def as_rate_tensor(
    guard: NanGuard, name: str, value: TensorLike, surface: Surface, dtype: torch.dtype
) -> Tensor:
    """A rate that broadcasts against (..., V, 1), as (..., 1) or (..., V), with `nan_policy` applied."""
    verts = surface.verts
    rate = as_floats(value, f"{guard.function}: {name}", dtype=dtype).to(verts.device, dtype)
    if not broadcasts_to(rate.shape[-2:], (verts.shape[-2], 1)):
        per_item = ".repeat_interleave(batch.num_verts)[:, None]" if surface.packed else "[:, None, None]"
        raise ValueError(
            f"{guard.function}: {name} must broadcast against (..., {verts.shape[-2]}, 1), but its shape is "
            f"{tuple(rate.shape)}. Use {name}[:, None] for one value a vertex, or {name}{per_item} "
            "for one a batch item."
        )
    broadcast_batches(guard.function, name, rate.shape[:-2], "the vertices", verts.shape[:-2])
    rate = rate.reshape(1) if rate.ndim < 2 else rate[..., 0]
    if guard.is_known_within(rate):
        return rate
    bad = ~rate.detach().isfinite()
    if guard.policy == "raise":
        guard.raise_if_any(bad, "nonfinite_values", name)
    return masked(rate, ~bad) if guard.policy == "omit" else fill_nan(rate, bad, 0)


def _warn_if_unstable(function: str, scalar_rates: dict[str, float]) -> None:
    gain = abs((1 - 2 * scalar_rates["lam"]) * (1 - 2 * scalar_rates.get("mu", 0)))
    if gain > 1:
        settings = " and ".join(f"{name}={value:g}" for name, value in scalar_rates.items())
        rule = "|(1 - 2 lam)(1 - 2 mu)| <= 1" if "mu" in scalar_rates else "lam between 0 and 1"
        warnings.warn(
            f"{function}: the filter is unstable with {settings}: each step multiplies the finest noise "
            f"by up to {gain:.3g}. Keep {rule}.",
            RuntimeWarning,
            stacklevel=5,
        )


def as_pinned(
    guard: NanGuard, pin: Pin, mesh: Mesh | MeshBatch, surface: Surface, graph: MeshGraph | None
) -> Tensor | None:
    """The `pin` argument as a mask (..., V); None if nothing is pinned."""
    if pin is None:
        return None
    if isinstance(pin, str):
        check_choice(guard.function, "pin, as a string,", pin, ("boundary",))
        require_faces(guard.function, mesh, "Without faces there is no boundary: pin a mask or indices.")
        return (MeshGraph(surface) if graph is None else graph).boundary()
    shape, count = surface.verts.shape[:-1], surface.verts.shape[-2]
    selection = as_tensor(list(pin) if isinstance(pin, set | range) else pin, f"{guard.function}: pin")
    if (
        selection.dtype == torch.bool
        and selection.shape[-1:] == (count,)
        and broadcasts_to(selection.shape, shape)
    ):
        return selection.to(surface.verts.device)
    if selection.dtype == torch.uint8 and selection.shape[-1:] == (count,):
        raise ValueError(
            f"{guard.function}: a uint8 pin could be a mask or indices. Pass pin.bool() or pin.long()."
        )
    if selection.dtype == torch.bool or selection.ndim > 1:
        raise ValueError(
            f"{guard.function}: pin must be a mask of shape {tuple(shape)} or a flat list of indices, not "
            f"{selection.dtype} of shape {tuple(selection.shape)}."
        )
    indices = as_indices(selection, f"{guard.function}: pin", surface.verts.device).flatten()
    out_of_range = (indices < -count) | (indices >= count)
    guard.raise_or_mark(out_of_range, "index", "pin", size=count)
    indices = torch.where(indices < 0, indices + count, indices)
    rows = torch.where(out_of_range, count, indices)  # Those out of range go to a spare last row.
    return scatter_sum(torch.ones_like(rows), rows, count + 1)[:count] > 0
