"""Draws faces in proportion to their area. The weights are integers, so their sums are exact in any order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.cuda.launch import Kernel, ceil_div, clamp_index, load_mask, program_index, tensor_or_null
from workbench.cuda.vectors import cross, dot, has_area, load_vector, subtract, to_float64

_BLOCK = tl.constexpr(256)
_WORK = 1024 * _BLOCK.value  # Some float64 arithmetic and a binary search for each lane.


def pick_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, draws: Tensor) -> Tensor:
    """See `portable.surface.pick_faces`."""
    (batch, meshes, n), count, offsets = draws.shape, len(faces), offsets.contiguous()
    areas = verts.new_empty((batch, count), dtype=torch.float64)
    max_area_bits = faces.new_zeros((batch, meshes), dtype=torch.int64)
    programs = batch * ceil_div(count, _BLOCK.value)
    _face_areas.launch(
        programs,
        _WORK,
        *(verts.contiguous(), faces.contiguous(), tensor_or_null(valid, torch.bool, verts.device), offsets),
        *(areas, max_area_bits, verts.shape[1], count, meshes),
        FLATNESS=flatness_tolerance(verts.dtype),
        warps=8,
    )
    weights = torch.empty_like(areas, dtype=torch.int64)
    scale = 1 << 62 - count.bit_length()
    _integer_weights.launch(
        programs, _WORK, areas, max_area_bits, offsets, weights, count, meshes, scale, warps=8
    )
    picked = weights.new_empty(draws.shape)
    _draw_faces.launch(
        batch * meshes * ceil_div(n, _BLOCK.value),
        _WORK,
        *(weights.cumsum(1), offsets, draws.double().contiguous(), picked, count, meshes, n),
        warps=8,
    )
    return picked


@Kernel
def _face_areas(
    first_program: tl.int64,
    verts: tl.tensor,
    faces: tl.tensor,
    valid: tl.tensor,
    offsets: tl.tensor,
    areas: tl.tensor,
    max_area_bits: tl.tensor,
    num_verts: tl.int64,
    count: tl.int64,
    meshes: tl.int64,
    FLATNESS: tl.constexpr,
) -> None:
    """Write twice each face's area to `areas` (N, F), and each mesh's maximum to `max_area_bits` (N, S)."""
    item, rows = _program_block(program_index(first_program), count)
    is_used, positions = load_mask(valid, item * count + rows, rows < count), verts + item * num_verts * 3
    a = _load_corner(positions, faces + rows * 3, is_used, num_verts)
    ab = subtract(_load_corner(positions, faces + rows * 3 + 1, is_used, num_verts), a)
    ac = subtract(_load_corner(positions, faces + rows * 3 + 2, is_used, num_verts), a)
    normal = cross(ab, ac)
    squared = dot(normal, normal)
    area = tl.where(has_area(squared, ab, ac, FLATNESS), tl.sqrt(squared), 0)
    tl.store(areas + item * count + rows, area, rows < count)

    # Most blocks lie within one mesh, and need a single atomic operation.
    bits, mesh_ids = area.to(tl.int64, bitcast=True), _mesh_of_face(offsets, meshes, rows)
    first_mesh, row = tl.min(mesh_ids, 0), max_area_bits + item * meshes
    tl.atomic_max(row + first_mesh, tl.max(tl.where(mesh_ids == first_mesh, bits, 0), 0), sem="relaxed")
    tl.atomic_max(row + mesh_ids, bits, is_used & (mesh_ids != first_mesh), sem="relaxed")


@Kernel
def _integer_weights(
    first_program: tl.int64,
    areas: tl.tensor,
    max_area_bits: tl.tensor,
    offsets: tl.tensor,
    weights: tl.tensor,
    count: tl.int64,
    meshes: tl.int64,
    scale: tl.int64,
) -> None:
    """Write `weights` (N, F), in proportion to the areas, with `scale` for a mesh's largest face."""
    item, rows = _program_block(program_index(first_program), count)
    area = tl.load(areas + item * count + rows, rows < count, 0)
    max_area = tl.load(max_area_bits + item * meshes + _mesh_of_face(offsets, meshes, rows)).to(
        tl.float64, bitcast=True
    )
    fraction = tl.where((max_area > 0) & (max_area < float("inf")), area / max_area, 0)
    tl.store(weights + item * count + rows, (fraction * scale.to(tl.float64)).to(tl.int64), rows < count)


@Kernel
def _draw_faces(
    first_program: tl.int64,
    totals: tl.tensor,
    offsets: tl.tensor,
    draws: tl.tensor,
    picked: tl.tensor,
    count: tl.int64,
    meshes: tl.int64,
    n: tl.int64,
) -> None:
    """Each lane finds one of the `draws` (N, S, n) in its mesh's part of the cumulative `totals` (N, F)."""
    row, samples = _program_block(program_index(first_program), n)
    item_totals = totals + row // meshes * count
    start = clamp_index(tl.load(offsets + row % meshes), count + 1)
    stop = clamp_index(tl.load(offsets + row % meshes + 1), count + 1)
    before = tl.load(item_totals + start - 1, start > 0, 0)
    total = tl.load(item_totals + stop - 1, stop > 0, 0) - before
    along = tl.load(draws + row * n + samples, samples < n, 0) * total.to(tl.float64)
    targets = before + tl.minimum(along.to(tl.int64), total - 1)
    face = _count_at_most(item_totals + start, stop - start - 1, targets)
    tl.store(picked + row * n + samples, tl.where(total > 0, face, -1), samples < n)


@triton.jit
def _program_block(program: tl.tensor, width: tl.tensor) -> tl.tuple:
    """A program's row, and its block of the row's `width` columns."""
    blocks = tl.cdiv(width, _BLOCK)
    return program // blocks, program % blocks * _BLOCK + tl.arange(0, _BLOCK)


@triton.jit
def _mesh_of_face(offsets: tl.tensor, meshes: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return _count_at_most(offsets + 1, meshes - 1, rows)


@triton.jit
def _count_at_most(ascending: tl.tensor, length: tl.tensor, targets: tl.tensor) -> tl.tensor:
    """How many values are at most each target, by a binary search whose steps depend only on `length`."""
    counts = tl.zeros(targets.shape, tl.int64)
    while length > 0:
        half = (length + 1) // 2
        counts += tl.where(tl.load(ascending + counts + half - 1) <= targets, half, 0)
        length -= half
    return counts


@triton.jit
def _load_corner(verts: tl.tensor, index: tl.tensor, is_used: tl.tensor, num_verts: tl.tensor) -> tl.tuple:
    pointer = verts + clamp_index(tl.load(index, is_used, 0), num_verts) * 3
    return to_float64(load_vector(pointer, is_used))
