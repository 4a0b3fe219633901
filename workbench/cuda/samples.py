"""Surface samples, placed within the faces that were drawn for them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda.launch import Kernel, ceil_div, clamped, program_number
from workbench.cuda.vectors import (
    cross,
    divided,
    load_triangle,
    load_vector,
    minus,
    norm,
    store_vector,
    widened,
)

_BLOCK = tl.constexpr(128)
_WORK = 1024 * _BLOCK.value  # Some float64 arithmetic for each lane.


def place_samples(
    verts: Tensor, faces: Tensor, offsets: Tensor, picked: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `portable.samples.place_samples`."""
    points, bary, normals = (verts.new_empty(draws.shape) for _ in range(3))
    corners, n = torch.empty_like(points, dtype=torch.int64), picked.shape[-1]
    _place.launch(
        picked.numel() // n * ceil_div(n, _BLOCK.value),
        _WORK,
        *(part.contiguous() for part in (verts, faces, offsets, picked, draws.double())),
        *(points, bary, normals, corners, verts.shape[-2], len(faces), len(offsets) - 1, n),
        warps=4,
    )
    return points, bary, normals, corners


@Kernel
def _place(
    first: tl.int64,
    verts: tl.tensor,
    faces: tl.tensor,
    offsets: tl.tensor,
    picked: tl.tensor,
    draws: tl.tensor,
    points: tl.tensor,
    bary: tl.tensor,
    normals: tl.tensor,
    corners: tl.tensor,
    num_verts: tl.int64,
    num_faces: tl.int64,
    meshes: tl.int64,
    n: tl.int64,
) -> None:
    """A lane places one sample. A block stays within one of the N * S rows of `picked`."""
    program, blocks = program_number(first), tl.cdiv(n, _BLOCK)
    row, column = program // blocks, program % blocks * _BLOCK + tl.arange(0, _BLOCK)
    inside, at = column < n, (row * n + column) * 3
    local = tl.load(picked + row * n + column, inside, -1)
    found, cloud = local >= 0, verts + row // meshes * num_verts * 3
    face = load_vector(faces + clamped(tl.load(offsets + row % meshes) + local, num_faces) * 3, found)
    a, b, c = load_triangle(cloud, num_verts, face, found)

    u = tl.load(draws + at + 1, inside, 0).to(verts.dtype.element_ty)
    v = tl.load(draws + at + 2, inside, 0).to(verts.dtype.element_ty)
    rest = 1 - u - v
    u, v = tl.where(rest < 0, 1 - u, u), tl.where(rest < 0, 1 - v, v)
    ab, ac = minus(b, a), minus(c, a)
    point = a[0] + (u * ab[0] + v * ac[0]), a[1] + (u * ab[1] + v * ac[1]), a[2] + (u * ab[2] + v * ac[2])
    # The face was drawn by this very product, so its square is neither 0 nor infinite.
    normal = cross(minus(widened(b), widened(a)), minus(widened(c), widened(a)))

    store_vector(points + at, _or_else(point, found, float("nan")), inside)
    store_vector(bary + at, _or_else((tl.abs(rest), u, v), found, float("nan")), inside)
    store_vector(normals + at, _or_else(divided(normal, norm(normal)), found, float("nan")), inside)
    store_vector(corners + at, _or_else(face, found, -1), inside)


@triton.jit
def _or_else(a: tl.tuple, found: tl.tensor, FILLER: tl.constexpr) -> tl.tuple:
    return tl.where(found, a[0], FILLER), tl.where(found, a[1], FILLER), tl.where(found, a[2], FILLER)
