"""The volume of a mesh that is on the host already, for the viewers. It is no torch operator."""

import numpy as np

from workbench.forking import delay_forks


def signed_volume(verts: np.ndarray, faces: np.ndarray, origin: np.ndarray, unit: float) -> float:
    """See `cpu.volume.signed_volume`."""
    with delay_forks():
        from workbench.cpu import volume

    return volume.signed_volume(verts, faces, origin, unit)
