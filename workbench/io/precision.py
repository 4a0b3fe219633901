"""The dtype that a file's vertices get."""

import numpy as np
import torch
from torch import Tensor

# The share of a shape's radius by which rounding may move a vertex. float32 moves one by up to 6e-8 of its
# distance from the origin, so this is reached a few hundred radii out.
_VISIBLE_SHIFT = 2e-5
_SAMPLE_SIZE = 20_000
_SAMPLE_ITEMS = 64


def with_precision(items: list[np.ndarray], dtype: torch.dtype | None) -> list[Tensor]:
    """Each item's vertices (..., V, 3) as `dtype`, or else as float32 if that keeps all their shapes."""
    exact = [torch.from_numpy(verts) for verts in items]
    rounded = [verts.to(dtype or torch.float32) for verts in exact]
    overflows = any((new.isinf() & old.isfinite()).any() for old, new in zip(exact, rounded, strict=True))
    if dtype is None and (overflows or any(map(float32_distorts, items))):
        return [verts.double() for verts in exact]
    if overflows:
        raise ValueError(f"load: some coordinates are too large for {dtype}. Leave dtype out, or widen it.")
    return rounded


def float32_distorts(verts: np.ndarray) -> bool:
    """Whether rounding to float32 would visibly move the points (..., V, D)."""
    if verts.dtype == np.float32 or verts.size == 0:
        return False
    if verts.ndim > 2:
        items = verts.reshape(-1, *verts.shape[-2:])
        return any(map(float32_distorts, items[:: len(items) // _SAMPLE_ITEMS + 1]))
    sample = verts[:: len(verts) // _SAMPLE_SIZE + 1]
    # Scanners write (0, 0, 0) for a missing return, and that can be most of a file.
    sample = sample[np.isfinite(sample).all(1) & sample.any(1)]
    if len(sample) == 0:
        return False
    # Medians, so that a stray vertex neither sets the size nor decides by its own rounding.
    distances = np.abs(sample - np.median(sample, axis=0)).max(1)
    radius = np.median(distances) or distances.max() or np.abs(sample).max()
    bulk = sample[distances <= 4 * radius]
    return bool(np.abs(bulk - bulk.astype(np.float32)).max(initial=0) > _VISIBLE_SHIFT * radius)
