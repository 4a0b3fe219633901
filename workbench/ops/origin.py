"""A local origin for iterating on a shape that lies far from the global one, as georeferenced data does.

There, a step is rounded to the coarse spacing of the coordinates, and short steps are lost altogether.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.dispatch.rows import take_rows
from workbench.mesh.topology import Segments

_SAMPLES = 32
_MOST_STRAYS = 4
_REMOTENESS = 8  # Distance from the origin over size. Nearer than this, a shift gains less than three bits.


class Recentered(NamedTuple):
    """Vertices (..., V, 3) relative to `origin`, and what the subtraction rounded off any stray ones."""

    verts: Tensor
    origin: Tensor | None = None
    remainder: Tensor | None = None

    def restored(self, moved: Tensor) -> Tensor:
        """Global positions again. A vertex that has not moved gets its own back."""
        if self.origin is None or self.remainder is None:
            return moved
        return moved + self.origin + self.remainder


def recentered(verts: Tensor, items: Segments | None) -> Recentered:
    """Each item shifted by its median, along the axes on which it is remote."""
    if verts.numel() == 0:
        return Recentered(verts)
    given = verts.detach()
    origin = _remote_medians(take_rows(given, _sample_rows(given, items)).unflatten(-2, (-1, _SAMPLES)))
    if origin.is_cpu and is_concrete(origin) and not origin.any():
        return Recentered(verts)
    if items is not None:
        origin = take_rows(origin, items.owners)
    local = verts - origin
    return Recentered(local, origin, given - (local.detach() + origin))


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
