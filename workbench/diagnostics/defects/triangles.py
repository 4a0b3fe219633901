"""The shape of single triangles: their area, and whether they are slivers or degenerate."""

from collections.abc import Callable

import torch
from torch import Tensor

from workbench.checks import degenerate_triangles
from workbench.diagnostics.defects.indexing import mask_to_indices

# The classes of triangle, from best to worst. Slivers and degenerate triangles together are called thin.
WELL_SHAPED, SLIVER, DEGENERATE = range(3)

# The temporaries of this many faces fit in the CPU's cache.
FACES_PER_CHUNK = 1 << 16

# A triangle is thin if its height is at most this fraction of its longest side.
_MAX_THIN_HEIGHT_RATIO = 0.01


def area_normals(triangles: Tensor) -> Tensor:
    """The normals (N, 3) of triangles (N, 3, 3), each with a length of twice the triangle's area."""
    return torch.linalg.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def classify_triangles(triangles: Tensor) -> Tensor:
    """The class (N,) of each of the triangles (N, 3, 3): `WELL_SHAPED`, `SLIVER` or `DEGENERATE`."""
    faces = torch.arange(3 * len(triangles), device=triangles.device).view(-1, 3)
    thin = mask_to_indices(is_thin(triangles.reshape(-1, 3).T.contiguous(), faces))
    thin_classes = torch.where(degenerate_triangles(triangles[thin]), DEGENERATE, SLIVER)
    return torch.full_like(faces[:, 0], WELL_SHAPED).index_put_((thin,), thin_classes)


def is_thin(coordinates: Tensor, faces: Tensor) -> Tensor:
    """Mask (F,) of the faces (F, 3) that are slivers or degenerate.

    `coordinates` (3, V) are the transposed vertices, since torch vectorizes along the last dimension.
    """
    _, u, v, _ = scaled_sides(coordinates, faces)
    twice_area = sum((u[i - 1] * v[i] - u[i] * v[i - 1]).square() for i in range(3)) ** 0.5
    ab_squared, ac_squared, bc_squared = (side.square().sum(0) for side in (u, v, u - v))
    # A non-finite corner gives NaN, which compares as false.
    return twice_area <= _MAX_THIN_HEIGHT_RATIO * ab_squared.maximum(ac_squared).maximum(bc_squared)


def unit_normals(coordinates: Tensor, faces: Tensor) -> Tensor:
    """The normals (3, F) of faces (F, 3), from `coordinates` (3, V). NaN for a face that has none."""
    _, u, v, _ = scaled_sides(coordinates, faces)
    normals = transposed_cross(u, v)
    return normals.div_(normals.square().sum(0).sqrt_())


def scaled_sides(coordinates: Tensor, faces: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each face's first corner (3, F), its two sides (3, F) from there divided by its size, and that size.

    Scaling each face to a size of about 1 keeps the squares from overflowing or underflowing.
    """
    a, b, c = (coordinates.gather(1, corner.expand(3, -1)) for corner in faces.T)
    u, v = b.sub_(a), c.sub_(a)
    size = u.abs().maximum(v.abs()).amax(0)
    divisor = size.masked_fill(size == 0, 1)
    return a, u.div_(divisor), v.div_(divisor), size


def transposed_cross(u: Tensor, v: Tensor) -> Tensor:
    """The cross products (3, N) of vectors (3, N)."""
    return torch.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)])


def in_chunks(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """The result (..., N) of a function that treats each of its arguments' N rows by itself."""
    if arguments[0].device.type != "cpu":
        return function(*arguments)
    chunks = zip(*(argument.split(FACES_PER_CHUNK) for argument in arguments), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks], -1)
