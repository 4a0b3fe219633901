"""One scale for colors, however a file stores them."""

import numpy as np

# Floats from 0 to 1 overshoot a little when they have been filtered or learned.
_LARGEST_UNIT_VALUE = 2


def unit_colors(rgb: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """Float32 colors from 0 to 1: (V, 3), or (V, 4) if `alpha` (V,) makes any vertex transparent."""
    colors = _unit(rgb)
    if alpha is not None and ((opacity := _unit(alpha)) < 1).any():
        return np.column_stack([colors, opacity])
    return colors


def _unit(values: np.ndarray) -> np.ndarray:
    peak = values[np.isfinite(values)].max(initial=0)
    if values.dtype.kind == "f" and peak < _LARGEST_UNIT_VALUE:
        return values.astype(np.float32)
    return (values / (65535 if values.dtype == np.uint16 or peak > 255 else 255)).astype(np.float32)


def as_colors(values: np.ndarray | None) -> np.ndarray | None:
    """`unit_colors` of an array (V, 3) or (V, 4), and None for anything else."""
    if values is None or values.shape[1:] not in [(3,), (4,)] or values.dtype == bool:
        return None
    return unit_colors(values[:, :3], values[:, 3] if values.shape[1] == 4 else None)
