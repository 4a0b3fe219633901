"""The dtype that a file's vertices get."""

import numpy as np
import torch
from torch import Tensor

# The share of a shape's radius by which rounding may move a vertex. float32 moves one by up to 6e-8 of its
# distance from the origin, so this is reached a few hundred radii out.
_VISIBLE_SHIFT = 2e-5
_SAMPLE_SIZE = 20_000


def with_precision(verts: np.ndarray, dtype: torch.dtype | None) -> Tensor:
    """Vertices (V, 3) as `dtype`, or else as the smaller of float32 and float64 that keeps their shape."""
    exact = torch.from_numpy(verts)
    rounded = exact.to(dtype or torch.float32)
    overflows = bool((rounded.isinf() & exact.isfinite()).any())
    if dtype is None:
        return exact if overflows or _float32_distorts(verts) else rounded
    if overflows:
        raise ValueError(f"load: some coordinates are too large for {dtype}. Leave dtype out, or widen it.")
    return rounded


def _float32_distorts(verts: np.ndarray) -> bool:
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
