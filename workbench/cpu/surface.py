"""Faces drawn in proportion to their area, by inverting the cumulative area with a guide table."""

import numpy as np
import torch
from torch import Tensor

from workbench.checks import flatness_tolerance
from workbench.cpu.jit import as_array, as_flat_mask, kernel, signed
from workbench.cpu.simd import prefetch
from workbench.cpu.threads import parallel_for
from workbench.cpu.vectors import as_vector, cross, dot, has_area, subtract


def pick_faces(verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor, draws: Tensor) -> Tensor:
    """See `portable.surface.pick_faces`."""
    positions, corners, mask = as_array(verts), as_array(faces), as_flat_mask(valid)
    batch, count, items = len(verts), len(faces), len(verts) * (len(offsets) - 1)
    starts = np.append(np.arange(batch)[:, None] * count + as_array(offsets)[:-1], batch * count)
    areas, tolerance = np.empty(batch * count), flatness_tolerance(verts.dtype)
    parallel_for(
        lambda a, b: _face_areas(a, b, positions, corners, mask, tolerance, areas), len(areas), 16384
    )
    cumulative, guide = np.empty(len(areas), np.int64), np.empty(len(areas), np.uint32)
    max_weight = 2.0 ** (62 - count.bit_length())
    parallel_for(
        lambda a, b: _build_tables(a, b, starts, areas, max_weight, cumulative, guide),
        items,
        32768 * items // len(areas),
    )
    uniforms = as_array(draws.double()).reshape(items, -1)
    picked = np.empty(uniforms.shape, np.int64)
    parallel_for(
        lambda a, b: _look_up_faces(a, b, starts, cumulative, guide, uniforms, picked), picked.size, 8192
    )
    return torch.from_numpy(picked).view(draws.shape)


@kernel
def _face_areas(
    start: int,
    stop: int,
    verts: np.ndarray,
    faces: np.ndarray,
    valid: np.ndarray,
    tolerance: float,
    areas: np.ndarray,
) -> None:
    """Write twice each face's area into `areas` (N F,), or 0 for a face that is masked or degenerate."""
    count = len(faces)
    for item in range(start // count, (stop - 1) // count + 1):
        for row in range(max(start, item * count), min(stop, (item + 1) * count)):
            areas[row] = 0
            if len(valid) == 0 or valid[row]:
                face = faces[row - item * count]
                a = as_vector(verts[item, face[0]])
                ab = subtract(as_vector(verts[item, face[1]]), a)
                ac = subtract(as_vector(verts[item, face[2]]), a)
                normal = cross(ab, ac)
                squared = dot(normal, normal)
                if has_area(squared, ab, ac, tolerance):
                    areas[row] = np.sqrt(squared)


@kernel
def _build_tables(
    start: int,
    stop: int,
    starts: np.ndarray,
    areas: np.ndarray,
    max_weight: float,
    cumulative: np.ndarray,
    guide: np.ndarray,
) -> None:
    """Fill `cumulative` and `guide`, both (N F,), for the meshes `start:stop`, whose faces begin at `starts`.

    `cumulative` is the running total of the faces' integer weights. `guide` divides a mesh's total into as
    many equal intervals as it has faces, and holds the first face in each, which saves a binary search.
    """
    for item in range(start, stop):
        first, count = starts[item], starts[item + 1] - starts[item]
        largest, total = 0.0, 0
        for row in range(first, first + count):
            largest = areas[row] if areas[row] > largest else largest
        for row in range(first, first + count):
            total += signed(areas[row] / largest * max_weight) if 0 < largest < np.inf else 0
            cumulative[row] = total
        if total:
            width, face = total // count + 1, 0
            for cell in range((total - 1) // width + 1):
                while cumulative[first + face] <= cell * width:
                    face += 1
                guide[first + cell] = face


@kernel
def _look_up_faces(
    start: int,
    stop: int,
    starts: np.ndarray,
    cumulative: np.ndarray,
    guide: np.ndarray,
    uniforms: np.ndarray,
    picked: np.ndarray,
) -> None:
    """Write the face for each of the flat draws `start:stop` of `uniforms` (N S, n) into `picked`."""
    n = uniforms.shape[1]
    for item in range(start // n, (stop - 1) // n + 1):
        first, count = starts[item], starts[item + 1] - starts[item]
        total = cumulative[first + count - 1] if count else 0
        width = total // max(count, 1) + 1
        begin, end = max(start - item * n, 0), min(stop - item * n, n)
        # Two passes, so that the cache misses of many draws overlap.
        for i in range(begin, end):
            prefetch(guide, first + signed(uniforms[item, min(i + 32, end - 1)] * count))
            target = min(signed(uniforms[item, i] * total), total - 1)
            picked[item, i] = signed(guide[first + target // width]) if total else -1
        for i in range(begin, end if total else begin):
            prefetch(cumulative, first + picked[item, min(i + 32, end - 1)])
            target, face = min(signed(uniforms[item, i] * total), total - 1), picked[item, i]
            while cumulative[first + face] <= target:
                face += 1
            picked[item, i] = face
