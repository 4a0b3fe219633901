"""A local origin and unit for iterating on a shape, so that its position and size do not matter.

Far from the origin, as georeferenced data is, a step is rounded to the coarse spacing of the coordinates, and
short steps are lost altogether. At extreme sizes, squared lengths overflow or underflow.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.indexing import take_rows
from workbench.dispatch.modes import is_concrete
from workbench.dispatch.scaling import magnitudes, median_size
from workbench.mesh.topology import Segments
from workbench.ops.mesh_scale import moderate_bound, moderating_scale

_SAMPLES = 32
_MOST_STRAYS = 4
_REMOTENESS = 8  # Distance from the origin over size. Nearer than this, a shift gains less than three bits.


class LocalFrame(NamedTuple):
    """`verts` (..., V, 3) are `(given - origin) * scale`, which rounds a `remainder` off strays."""

    verts: Tensor
    origin: Tensor | None = None
    scale: Tensor | float = 1.0
    remainder: Tensor | float = 0.0

    def restored(self, moved: Tensor) -> Tensor:
        """Global positions again. A vertex that has not moved gets its own back."""
        return moved if self.origin is None else moved / self.scale + self.origin + self.remainder


def local_frame(verts: Tensor, items: Segments | None) -> LocalFrame:
    """Each item shifted by its median along the axes on which it is remote, and scaled by a power of two."""
    if verts.numel() == 0:
        return LocalFrame(verts)
    given = verts.detach()
    can_look = given.is_cpu and is_concrete(given)
    if can_look and items is None and _is_plainly_ordinary(given):
        return LocalFrame(verts)
    samples = take_rows(given, _sample_rows(given, items)).unflatten(-2, (-1, _SAMPLES))
    origin = _remote_medians(samples)
    scale = moderating_scale(median_size(magnitudes(samples)))[..., None]
    if can_look and not origin.any() and (scale == 1).all():
        return LocalFrame(verts)
    if items is not None:
        origin, scale = take_rows(origin, items.owners), take_rows(scale, items.owners)
    local = (verts - origin) * scale
    return LocalFrame(local, origin, scale, given - (local.detach() / scale + origin))


def _is_plainly_ordinary(verts: Tensor) -> bool:
    """A quick test for the usual case: of moderate size, and on both sides of the origin on each axis."""
    count, bound = verts.shape[-2], moderate_bound(verts.dtype)
    samples = np.sort(verts.numpy()[..., np.arange(_SAMPLES) * count // _SAMPLES, :], -2)
    low, high = samples[..., _MOST_STRAYS, :], samples[..., -1 - _MOST_STRAYS, :]
    return bool(((low < -1 / bound) & (high > 1 / bound)).all() and np.abs(samples).max() < bound)


def _sample_rows(verts: Tensor, items: Segments | None) -> Tensor:
    """Evenly spaced rows of each item, end to end."""
    steps, count = torch.arange(_SAMPLES, device=verts.device), verts.shape[-2]
    if items is None:
        return steps * count // _SAMPLES
    rows = items.offsets[:-1, None] + steps * items.offsets.diff()[:, None] // _SAMPLES
    return rows.clamp(max=count - 1).flatten()


def _remote_medians(samples: Tensor) -> Tensor:
    """(..., 3) from `samples` (..., M, 3). Scanners and `nan_policy="omit"` put zeros for missing points."""
    present = samples.isfinite().all(-1, keepdim=True) & (samples != 0).any(-1, keepdim=True)
    middle = present.sum(-2, keepdim=True) // 2
    ordered = torch.where(present, samples, torch.inf).sort(dim=-2).values
    median = ordered.gather(-2, middle.expand(*middle.shape[:-1], 3))
    strays = present & ((samples - median).abs() * _REMOTENESS > median.abs())
    is_remote = median.isfinite() & (strays.sum(-2, keepdim=True) <= _MOST_STRAYS)
    return torch.where(is_remote, median, 0)[..., 0, :]
