"""Surface samples, placed within the faces that were drawn for them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.cuda.launch import Kernel, ceil_div, clamp_index, program_index
from workbench.cuda.vectors import (
    cross,
    divide_vector,
    load_triangle,
    load_vector,
    norm,
    store_vector,
    subtract,
    to_float64,
)

_BLOCK = tl.constexpr(128)
_WORK = 1024 * _BLOCK.value  # Some float64 arithmetic for each lane.


def place_samples(
    verts: Tensor, faces: Tensor, offsets: Tensor, picked: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """See `portable.samples.place_samples`."""
    points, bary, normals = (verts.new_empty(draws.shape) for _ in range(3))
    corners, n = torch.empty_like(points, dtype=torch.int64), picked.shape[-1]
    _place_samples.launch(
        picked.numel() // n * ceil_div(n, _BLOCK.value),
        _WORK,
        *(part.contiguous() for part in (verts, faces, offsets, picked, draws.double())),
        *(points, bary, normals, corners, verts.shape[-2], len(faces), len(offsets) - 1, n),
        warps=4,
    )
    return points, bary, normals, corners


@Kernel
def _place_samples(
    first_program: tl.int64,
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
    """Each lane turns one face of `picked` (N, S, n) and two `draws` into a row of the outputs (N, S, n, 3).

    A block stays within one of the N * S rows. A sample without a face gets NaN, and -1 for its corners.
    """
    program, blocks = program_index(first_program), tl.cdiv(n, _BLOCK)
    row, column = program // blocks, program % blocks * _BLOCK + tl.arange(0, _BLOCK)
    in_bounds, offset = column < n, (row * n + column) * 3
    local_face = tl.load(picked + row * n + column, in_bounds, -1)
    has_face, cloud = local_face >= 0, verts + row // meshes * num_verts * 3
    face = load_vector(
        faces + clamp_index(tl.load(offsets + row % meshes) + local_face, num_faces) * 3, has_face
    )
    a, b, c = load_triangle(cloud, num_verts, face, has_face)

    u = tl.load(draws + offset + 1, in_bounds, 0).to(verts.dtype.element_ty)
    v = tl.load(draws + offset + 2, in_bounds, 0).to(verts.dtype.element_ty)
    rest = 1 - u - v
    u, v = tl.where(rest < 0, 1 - u, u), tl.where(rest < 0, 1 - v, v)
    ab, ac = subtract(b, a), subtract(c, a)
    point = a[0] + (u * ab[0] + v * ac[0]), a[1] + (u * ab[1] + v * ac[1]), a[2] + (u * ab[2] + v * ac[2])
    # The face was drawn by this very product, so its square is neither 0 nor infinite.
    normal = cross(subtract(to_float64(b), to_float64(a)), subtract(to_float64(c), to_float64(a)))

    store_vector(points + offset, _fill_missing(point, has_face, float("nan")), in_bounds)
    store_vector(bary + offset, _fill_missing((tl.abs(rest), u, v), has_face, float("nan")), in_bounds)
    store_vector(
        normals + offset,
        _fill_missing(divide_vector(normal, norm(normal)), has_face, float("nan")),
        in_bounds,
    )
    store_vector(corners + offset, _fill_missing(face, has_face, -1), in_bounds)


@triton.jit
def _fill_missing(a: tl.tuple, has_face: tl.tensor, FILLER: tl.constexpr) -> tl.tuple:
    return (
        tl.where(has_face, a[0], FILLER),
        tl.where(has_face, a[1], FILLER),
        tl.where(has_face, a[2], FILLER),
    )
