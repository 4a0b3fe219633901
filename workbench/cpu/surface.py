"""Faces drawn in proportion to their area."""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import flatness
from workbench.cpu.jit import array, kernel, mask_array, signed
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import in_parallel
from workbench.cpu.vectors import cross, dot, has_area, load, minus


def pick_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, draws: Tensor) -> Tensor:
    """See `portable.surface.pick_faces`."""
    positions, corners, mask = array(verts), array(faces), mask_array(valid)
    batch, count, items = len(verts), len(faces), len(verts) * (len(offsets) - 1)
    starts = np.append(np.arange(batch)[:, None] * count + array(offsets)[:-1], batch * count)
    areas, tolerance = np.empty(batch * count), flatness(verts.dtype)
    in_parallel(lambda a, b: _measure(a, b, positions, corners, mask, tolerance, areas), len(areas), 16384)
    totals, guide, scale = (
        np.empty(len(areas), np.int64),
        np.empty(len(areas), np.uint32),
        62 - count.bit_length(),
    )
    in_parallel(
        lambda a, b: _tabulate(a, b, starts, areas, 2.0**scale, totals, guide),
        items,
        32768 * items // len(areas),
    )
    uniforms = array(draws.double()).reshape(items, -1)
    picked = np.empty(uniforms.shape, np.int64)
    in_parallel(lambda a, b: _draw(a, b, starts, totals, guide, uniforms, picked), picked.size, 8192)
    return torch.from_numpy(picked).view(draws.shape)


@kernel
def _measure(
    start: int,
    stop: int,
    verts: np.ndarray,
    faces: np.ndarray,
    valid: np.ndarray,
    tolerance: float,
    areas: np.ndarray,
) -> None:
    count = len(faces)
    for item in range(start // count, (stop - 1) // count + 1):
        for row in range(max(start, item * count), min(stop, (item + 1) * count)):
            areas[row] = 0
            if len(valid) == 0 or valid[row]:
                face = faces[row - item * count]
                a = load(verts[item, face[0]])
                ab, ac = minus(load(verts[item, face[1]]), a), minus(load(verts[item, face[2]]), a)
                normal = cross(ab, ac)
                squared = dot(normal, normal)
                if has_area(squared, ab, ac, tolerance):
                    areas[row] = np.sqrt(squared)


@kernel
def _tabulate(
    start: int,
    stop: int,
    starts: np.ndarray,
    areas: np.ndarray,
    scale: float,
    totals: np.ndarray,
    guide: np.ndarray,
) -> None:
    """Running totals of integer weights, and for each of F equal slices of the total its first face."""
    for item in range(start, stop):
        first, count = starts[item], starts[item + 1] - starts[item]
        largest, total = 0.0, 0
        for row in range(first, first + count):
            largest = areas[row] if areas[row] > largest else largest
        for row in range(first, first + count):
            total += signed(areas[row] / largest * scale) if 0 < largest < np.inf else 0
            totals[row] = total
        if total:
            width, face = total // count + 1, 0
            for cell in range((total - 1) // width + 1):
                while totals[first + face] <= cell * width:
                    face += 1
                guide[first + cell] = face


@kernel
def _draw(
    start: int,
    stop: int,
    starts: np.ndarray,
    totals: np.ndarray,
    guide: np.ndarray,
    uniforms: np.ndarray,
    picked: np.ndarray,
) -> None:
    n = uniforms.shape[1]
    for item in range(start // n, (stop - 1) // n + 1):
        first, count = starts[item], starts[item + 1] - starts[item]
        total = totals[first + count - 1] if count else 0
        width = total // max(count, 1) + 1
        begin, end = max(start - item * n, 0), min(stop - item * n, n)
        # Two passes, so that the cache misses of many draws overlap.
        for i in range(begin, end):
            prefetch(guide, first + signed(uniforms[item, min(i + 32, end - 1)] * count))
            target = min(signed(uniforms[item, i] * total), total - 1)
            picked[item, i] = signed(guide[first + target // width]) if total else -1
        for i in range(begin, end if total else begin):
            prefetch(totals, first + picked[item, min(i + 32, end - 1)])
            target, face = min(signed(uniforms[item, i] * total), total - 1), picked[item, i]
            while totals[first + face] <= target:
                face += 1
            picked[item, i] = face
