"""Faces drawn in proportion to their area."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from workbench.checks import flatness
from workbench.cuda.launch import Kernel, ceil_div, clamped, optional, program_number, selected
from workbench.cuda.vectors import cross, dot, has_area, load_vector, minus, widened

_BLOCK = tl.constexpr(256)
_WORK = 1024 * _BLOCK.value  # Some float64 arithmetic and a binary search for each lane.


def pick_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, draws: Tensor) -> Tensor:
    """See `portable.surface.pick_faces`."""
    (batch, meshes, n), count, offsets = draws.shape, len(faces), offsets.contiguous()
    areas = verts.new_empty((batch, count), dtype=torch.float64)
    largest = faces.new_zeros((batch, meshes), dtype=torch.int64)
    programs = batch * ceil_div(count, _BLOCK.value)
    _measure.launch(
        programs,
        _WORK,
        *(verts.contiguous(), faces.contiguous(), optional(valid, torch.bool, verts.device), offsets),
        *(areas, largest, verts.shape[1], count, meshes),
        FLATNESS=flatness(verts.dtype),
        warps=8,
    )
    weights = torch.empty_like(areas, dtype=torch.int64)
    scale = 1 << 62 - count.bit_length()
    _weigh.launch(programs, _WORK, areas, largest, offsets, weights, count, meshes, scale, warps=8)
    picked = weights.new_empty(draws.shape)
    _draw.launch(
        batch * meshes * ceil_div(n, _BLOCK.value),
        _WORK,
        *(weights.cumsum(1), offsets, draws.double().contiguous(), picked, count, meshes, n),
        warps=8,
    )
    return picked


@Kernel
def _measure(
    first: tl.int64,
    verts: tl.tensor,
    faces: tl.tensor,
    valid: tl.tensor,
    offsets: tl.tensor,
    areas: tl.tensor,
    largest: tl.tensor,
    num_verts: tl.int64,
    count: tl.int64,
    meshes: tl.int64,
    FLATNESS: tl.constexpr,
) -> None:
    """Twice each face's area, and the bits of each mesh's largest. A maximum is the same in any order."""
    item, rows = _block_of(program_number(first), count)
    using, positions = selected(valid, item * count + rows, rows < count), verts + item * num_verts * 3
    a = _corner(positions, faces + rows * 3, using, num_verts)
    ab = minus(_corner(positions, faces + rows * 3 + 1, using, num_verts), a)
    ac = minus(_corner(positions, faces + rows * 3 + 2, using, num_verts), a)
    normal = cross(ab, ac)
    squared = dot(normal, normal)
    area = tl.where(has_area(squared, ab, ac, FLATNESS), tl.sqrt(squared), 0)
    tl.store(areas + item * count + rows, area, rows < count)

    # Most blocks lie within one mesh, and need a single atomic operation.
    bits, owners = area.to(tl.int64, bitcast=True), _owners(offsets, meshes, rows)
    leading, row = tl.min(owners, 0), largest + item * meshes
    tl.atomic_max(row + leading, tl.max(tl.where(owners == leading, bits, 0), 0), sem="relaxed")
    tl.atomic_max(row + owners, bits, using & (owners != leading), sem="relaxed")


@Kernel
def _weigh(
    first: tl.int64,
    areas: tl.tensor,
    largest: tl.tensor,
    offsets: tl.tensor,
    weights: tl.tensor,
    count: tl.int64,
    meshes: tl.int64,
    scale: tl.int64,
) -> None:
    """Integer weights, `scale` for a mesh's largest face."""
    item, rows = _block_of(program_number(first), count)
    area = tl.load(areas + item * count + rows, rows < count, 0)
    most = tl.load(largest + item * meshes + _owners(offsets, meshes, rows)).to(tl.float64, bitcast=True)
    share = tl.where((most > 0) & (most < float("inf")), area / most, 0)
    tl.store(weights + item * count + rows, (share * scale.to(tl.float64)).to(tl.int64), rows < count)


@Kernel
def _draw(
    first: tl.int64,
    totals: tl.tensor,
    offsets: tl.tensor,
    draws: tl.tensor,
    picked: tl.tensor,
    count: tl.int64,
    meshes: tl.int64,
    n: tl.int64,
) -> None:
    """Each lane finds one draw among its mesh's part of the running `totals` (N, F)."""
    row, samples = _block_of(program_number(first), n)
    running = totals + row // meshes * count
    start = clamped(tl.load(offsets + row % meshes), count + 1)
    stop = clamped(tl.load(offsets + row % meshes + 1), count + 1)
    before = tl.load(running + start - 1, start > 0, 0)
    total = tl.load(running + stop - 1, stop > 0, 0) - before
    along = tl.load(draws + row * n + samples, samples < n, 0) * total.to(tl.float64)
    targets = before + tl.minimum(along.to(tl.int64), total - 1)
    face = _count_at_most(running + start, stop - start - 1, targets)
    tl.store(picked + row * n + samples, tl.where(total > 0, face, -1), samples < n)


@triton.jit
def _block_of(program: tl.tensor, width: tl.tensor) -> tl.tuple:
    """A program's row, and its block of the row's `width` columns."""
    blocks = tl.cdiv(width, _BLOCK)
    return program // blocks, program % blocks * _BLOCK + tl.arange(0, _BLOCK)


@triton.jit
def _owners(offsets: tl.tensor, meshes: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return _count_at_most(offsets + 1, meshes - 1, rows)


@triton.jit
def _count_at_most(ascending: tl.tensor, length: tl.tensor, targets: tl.tensor) -> tl.tensor:
    """A binary search whose steps depend on the length alone."""
    counts = tl.zeros(targets.shape, tl.int64)
    while length > 0:
        half = (length + 1) // 2
        counts += tl.where(tl.load(ascending + counts + half - 1) <= targets, half, 0)
        length -= half
    return counts


@triton.jit
def _corner(verts: tl.tensor, index: tl.tensor, using: tl.tensor, num_verts: tl.tensor) -> tl.tuple:
    at = verts + clamped(tl.load(index, using, 0), num_verts) * 3
    return widened(load_vector(at, using))
