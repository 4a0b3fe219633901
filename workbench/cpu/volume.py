"""The volume that a mesh encloses."""

import numpy as np

from workbench.cpu.jit import inline, kernel
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import Vector, as_vector, cross, dot, subtract

# Each block of faces has its own sum, so that the total does not depend on the number of threads.
_BLOCK = 8192


def signed_volume(verts: np.ndarray, faces: np.ndarray, origin: np.ndarray, unit: float) -> float:
    """The total volume, in `unit` cubed, of the tetrahedra between an origin (3,) and faces (F, 3).

    The faces must all be valid indices into `verts` (V, 3). It is positive if they face away from the origin.
    """
    verts, faces = np.ascontiguousarray(verts), np.ascontiguousarray(faces)
    sums = np.zeros(-(-len(faces) // _BLOCK))
    parallel_for(lambda a, b: _sum_blocks(a, b, verts, faces, origin, 1 / unit, sums), len(sums), 4)
    with np.errstate(over="ignore", invalid="ignore"):
        return float(sums.sum()) / 6


@inline
def _relative(row: np.ndarray, origin: Vector, scale: float) -> Vector:
    x, y, z = subtract(as_vector(row), origin)
    return x * scale, y * scale, z * scale


@kernel
def _sum_blocks(
    start: int,
    stop: int,
    verts: np.ndarray,
    faces: np.ndarray,
    origin: np.ndarray,
    scale: float,
    sums: np.ndarray,
) -> None:
    """Write into `sums` the total of the triple products of each block's corners."""
    apex = as_vector(origin)
    for block in range(start, stop):
        total = 0.0
        for face in range(block * _BLOCK, min((block + 1) * _BLOCK, len(faces))):
            a = _relative(verts[faces[face, 0]], apex, scale)
            b = _relative(verts[faces[face, 1]], apex, scale)
            c = _relative(verts[faces[face, 2]], apex, scale)
            total += dot(a, cross(b, c))
        sums[block] = total
