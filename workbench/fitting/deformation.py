"""A mesh whose vertices are moved by smoothed offsets."""

from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from workbench.checkpoints import public_class
from workbench.dispatch.indexing import take_rows
from workbench.mesh import Mesh, MeshBatch, MeshLike, as_mesh
from workbench.mesh.tensors import as_floats, as_tensor
from workbench.ops.guard import NanGuard
from workbench.ops.implicit import SmoothingSystem
from workbench.ops.masks import fill_nan, masked
from workbench.ops.numerics import safe_norm
from workbench.ops.options import NanPolicy, Weighting, as_number, compute_dtype
from workbench.ops.seams import is_first_copy
from workbench.ops.smoothing import Pin, Rate

_ARRAYS = list, tuple, np.ndarray


@public_class()
class SmoothDeformation(nn.Module):
    """A mesh to be fitted. Calling it returns the mesh, moved by `scale` times its smoothed `offsets`.

    The smoothing is that of `implicit_smooth`, and it spreads each vertex's gradient over its surroundings.
    Neighbors therefore move together, and the loss needs no regularizer. Train it with `UniformAdam`: Adam
    rescales each coordinate by itself, which makes the steps rough again.

    The mesh is a constant, and gets no gradient. Its faces, seams and data are kept, and the copies along a
    seam move as the first of them does.

    Args:
        mesh: The starting shape: a mesh, a batch or, with `k`, a point cloud.
        lam: The stiffness. A pull on one vertex reaches about `sqrt(lam)` edges far. It may be a tensor that
            broadcasts against (..., V, 1), and it is trained too if it is an `nn.Parameter`.
        scale: The length of an offset of 1. By default that is each item's radius, the median distance of its
            vertices from their median, so that one learning rate suits a mesh in any unit.
        weighting: As in `implicit_smooth`, and so are `pin`, `k` and `nan_policy`. Weights and neighbors are
            those of the starting shape, and pinned vertices never move.

    Attributes:
        offsets: The parameter (V, 3), which starts at 0. A batch has an `nn.ParameterList` with one for each
            item, so that `UniformAdam` fits each as it would alone.
        verts: The starting positions (..., V, 3). They and `scale` are in the `state_dict`.

    Example:
        >>> sphere = wb.examples.sphere(2)
        >>> target = sphere.verts * torch.tensor([1.5, 1.0, 0.5])
        >>> deform = wb.SmoothDeformation(sphere, lam=10)
        >>> optimizer = wb.UniformAdam(deform.parameters())
        >>> for _ in range(100):
        ...     optimizer.zero_grad()
        ...     wb.chamfer(deform().verts, target).backward()
        ...     optimizer.step()
        >>> bool(wb.closest_point(target, deform()).dists.mean() < 0.01)
        True
    """

    offsets: nn.Parameter | nn.ParameterList
    verts: Tensor
    scale: Tensor
    lam: Rate
    pin: Pin

    def __init__(
        self,
        mesh: MeshLike,
        *,
        lam: Rate = 100.0,
        scale: float | None = None,
        weighting: Weighting = "uniform",
        pin: Pin = None,
        k: int | None = None,
        nan_policy: NanPolicy = "raise",
    ) -> None:
        super().__init__()
        start = as_mesh(mesh).detach()
        verts = start.verts.to(compute_dtype(start.verts), copy=True)
        self.mesh = start.with_verts(verts)
        self.weighting, self.k, self.nan_policy = weighting, k, nan_policy
        self._keep("lam", as_floats(lam, "SmoothDeformation: lam") if isinstance(lam, _ARRAYS) else lam)
        self._keep("pin", as_tensor(pin, "SmoothDeformation: pin") if isinstance(pin, _ARRAYS) else pin)
        self._system(NanGuard("SmoothDeformation", nan_policy), self.mesh)  # Bad arguments raise at once.

        items = _split_items(self.mesh, verts)
        self.register_buffer("verts", verts)
        self.register_buffer("scale", _radii(self.mesh) if scale is None else _as_scale(scale, verts))
        offsets = [nn.Parameter(item.new_zeros(item.shape)) for item in items]
        is_single = isinstance(start, Mesh) and verts.ndim == 2
        self.offsets = offsets[0] if is_single else nn.ParameterList(offsets)

    def forward(self) -> Mesh | MeshBatch:
        """The deformed mesh, which is a MeshBatch for a MeshBatch. NaN in the offsets spreads to it."""
        if self.mesh.verts.device != self.verts.device:  # `Module.to` moves only parameters and buffers.
            self.mesh = self.mesh.to(self.verts.device)
        mesh, guard = self.mesh.with_verts(self.verts), NanGuard("SmoothDeformation", self.nan_policy)
        system = self._system(guard, mesh)
        surface, offsets = system.surface, self._all_offsets().to(system.surface.verts.dtype)
        moves = system.solve(offsets if system.pinned is None else masked(offsets, ~system.pinned, 1))
        if mesh.seams is not None:
            moves = take_rows(moves, mesh.seams)
        if surface.bad_verts is not None:
            moves = masked(moves, ~surface.bad_verts, 1)
        verts = self.verts + moves * surface.broadcast_to_coords(self.scale)
        if guard.nan_items is not None:
            verts = fill_nan(verts, surface.broadcast_to_verts(guard.nan_items), 1)
        return mesh.with_verts(verts)

    def extra_repr(self) -> str:
        lam = f"Tensor{tuple(self.lam.shape)}" if isinstance(self.lam, Tensor) else self.lam
        return f"{self.mesh}, lam={lam}"

    def _system(self, guard: NanGuard, mesh: Mesh | MeshBatch) -> SmoothingSystem:
        return SmoothingSystem(guard, mesh, self.lam, self.weighting, self.pin, self.k, None)

    def _keep(self, name: str, value: object) -> None:
        """Store an option. A tensor follows the module to another device."""
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            self.register_buffer(name, value.to(self.mesh.verts.device), persistent=False)
        else:
            setattr(self, name, value)

    def _all_offsets(self) -> Tensor:
        if isinstance(self.offsets, Tensor):
            return self.offsets
        return torch.cat([*self.offsets]).view_as(self.verts) if len(self.offsets) else self.verts


def _split_items(mesh: Mesh | MeshBatch, values: Tensor) -> list[Tensor]:
    """Each item's rows (V, C) of per-vertex `values` (..., V, C)."""
    rows = values.reshape(prod(values.shape[:-2]), *values.shape[-2:])
    if isinstance(mesh, Mesh):
        return list(rows)
    return [item for row in rows for item in row.split(mesh.segments()[0].counts)]


def _radii(mesh: Mesh | MeshBatch) -> Tensor:
    """For each item, the median distance of its finite vertices from their median. Copies count once."""
    verts = mesh.verts
    is_counted = verts.isfinite().all(-1)
    if mesh.seams is not None:
        is_counted &= is_first_copy(mesh.seams)
    radii = []
    for item, mask in zip(_split_items(mesh, verts), _split_items(mesh, is_counted[..., None]), strict=True):
        points = item[mask[:, 0]]
        distances = safe_norm(points - points.median(0).values) if len(points) else points.new_zeros(1)
        # A collapsed mesh has no size, and counts as the unit sphere.
        radii.append(distances[distances > 0].median() if distances.any() else distances.new_ones(()))
    shape = verts.shape[:-2] if isinstance(mesh, Mesh) else (*verts.shape[:-2], len(mesh))
    return (torch.stack(radii) if radii else verts.new_empty(0)).view(shape)


def _as_scale(scale: float, verts: Tensor) -> Tensor:
    number = as_number("SmoothDeformation", "scale", scale)
    if number <= 0:
        raise ValueError(f"SmoothDeformation: scale must be positive, not {number}.")
    return verts.new_tensor(number)
