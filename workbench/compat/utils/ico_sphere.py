"""The icosphere, numbered as PyTorch3D numbers it, since trained weights and saved offsets depend on that."""

import torch
from torch import Tensor

from workbench.compat.ops import SubdivideMeshes
from workbench.compat.structures import Meshes
from workbench.dispatch.memory import check_memory
from workbench.ops.numerics import normalize
from workbench.ops.options import as_count

_SHORT, _LONG = 0.5257, 0.8507  # The golden rectangle's half sides, to the digits that PyTorch3D has.
_BYTES_PER_FACE = 200  # At the peak, with the connectivity of the level before.

# The five faces around vertex 0 and the five beyond them; then the same for vertex 3, opposite.
_BANDS = [
    [(0, 11, 5), (0, 5, 1), (0, 1, 7), (0, 7, 10), (0, 10, 11)],
    [(1, 5, 9), (5, 11, 4), (11, 10, 2), (10, 7, 6), (7, 1, 8)],
    [(3, 9, 4), (3, 4, 2), (3, 2, 6), (3, 6, 8), (3, 8, 9)],
    [(4, 9, 5), (2, 4, 11), (6, 2, 10), (8, 6, 7), (9, 8, 1)],
]


def ico_sphere(level: int = 0, device: torch.device | str | None = None) -> Meshes:
    """The unit sphere as an icosahedron whose faces are split in four, `level` times.

    Example:
        >>> ico_sphere(2)
        Meshes(len=1, verts=(162, 3), faces=(320, 3))
    """
    level = as_count("ico_sphere", "level", level, 0)
    check_memory(20 * 4 ** min(level, 32) * _BYTES_PER_FACE, torch.device("cpu"), f"ico_sphere({level})")
    sphere = Meshes([_corners()], [torch.tensor(_BANDS, device="cpu").flatten(0, 1)])
    for _ in range(level):
        finer = SubdivideMeshes()(sphere)
        sphere = Meshes([normalize(finer.verts_packed())], finer.faces_list())
    return sphere if device is None else sphere.to(device)


def _corners() -> Tensor:
    """Three golden rectangles at right angles."""
    rectangle = [[x, y, 0] for y in (_LONG, -_LONG) for x in (-_SHORT, _SHORT)]
    return torch.cat(
        [torch.tensor(rectangle, dtype=torch.float32, device="cpu").roll(i, 1) for i in range(3)]
    )
