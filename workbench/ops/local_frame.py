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
from workbench.dispatch.scaling import magnitudes, median_magnitude
from workbench.mesh.topology import Segments
from workbench.ops.mesh_scale import max_unscaled_size, normalizing_scale

_NUM_SAMPLES = 32  # The vertices of each item from which its position and size are estimated.
_MAX_OUTLIERS = 4  # How many of those may lie far from the rest.
# A shape's distance from the origin over its size. Nearer than this, a shift gains less than three bits.
_MIN_OFFSET_RATIO = 8


class LocalFrame(NamedTuple):
    """Vertices (..., V, 3) in a local frame: `(original - origin) * scale`.

    Attributes:
        origin: None if the vertices are the original ones.
        remainder: What that formula rounded off the vertices that lie far from the origin.
    """

    verts: Tensor
    origin: Tensor | None = None
    scale: Tensor | float = 1.0
    remainder: Tensor | float = 0.0

    def to_global(self, moved: Tensor) -> Tensor:
        """Local positions back in the original frame. A vertex that has not moved returns exactly."""
        return moved if self.origin is None else moved / self.scale + self.origin + self.remainder


def local_frame(verts: Tensor, segments: Segments | None) -> LocalFrame:
    """Each item shifted by its median on the axes where it lies far out, and scaled by a power of two."""
    if verts.numel() == 0:
        return LocalFrame(verts)
    detached = verts.detach()
    can_read = detached.is_cpu and is_concrete(detached)
    if can_read and segments is None and _needs_no_frame(detached):
        return LocalFrame(verts)
    samples = take_rows(detached, _sample_rows(detached, segments)).unflatten(-2, (-1, _NUM_SAMPLES))
    origin = _origins(samples)
    scale = normalizing_scale(median_magnitude(magnitudes(samples)))[..., None]
    if can_read and not origin.any() and (scale == 1).all():
        return LocalFrame(verts)
    if segments is not None:
        origin, scale = take_rows(origin, segments.item_ids), take_rows(scale, segments.item_ids)
    local = (verts - origin) * scale
    return LocalFrame(local, origin, scale, detached - (local.detach() / scale + origin))


def _needs_no_frame(verts: Tensor) -> bool:
    """A quick test for the usual case: of moderate size, and on both sides of the origin on each axis."""
    count, bound = verts.shape[-2], max_unscaled_size(verts.dtype)
    samples = np.sort(verts.numpy()[..., np.arange(_NUM_SAMPLES) * count // _NUM_SAMPLES, :], -2)
    low, high = samples[..., _MAX_OUTLIERS, :], samples[..., -1 - _MAX_OUTLIERS, :]
    return bool(((low < -1 / bound) & (high > 1 / bound)).all() and np.abs(samples).max() < bound)


def _sample_rows(verts: Tensor, segments: Segments | None) -> Tensor:
    """Evenly spaced rows of each item, end to end."""
    steps, count = torch.arange(_NUM_SAMPLES, device=verts.device), verts.shape[-2]
    if segments is None:
        return steps * count // _NUM_SAMPLES
    rows = segments.offsets[:-1, None] + steps * segments.offsets.diff()[:, None] // _NUM_SAMPLES
    return rows.clamp(max=count - 1).flatten()


def _origins(samples: Tensor) -> Tensor:
    """(..., 3) the median of `samples` (..., M, 3) on the axes where they all lie far out, and otherwise 0.

    Zero rows are ignored, because scanners and `nan_policy="omit"` put zeros for missing points.
    """
    present = samples.isfinite().all(-1, keepdim=True) & (samples != 0).any(-1, keepdim=True)
    middle = present.sum(-2, keepdim=True) // 2
    ordered = torch.where(present, samples, torch.inf).sort(dim=-2).values
    median = ordered.gather(-2, middle.expand(*middle.shape[:-1], 3))
    outliers = present & ((samples - median).abs() * _MIN_OFFSET_RATIO > median.abs())
    is_far = median.isfinite() & (outliers.sum(-2, keepdim=True) <= _MAX_OUTLIERS)
    return torch.where(is_far, median, 0)[..., 0, :]
