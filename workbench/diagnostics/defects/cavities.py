"""Telling a cavity, whose faces should point inward, from a solid that only lies among other solids."""

import math

import torch
from torch import Tensor

from workbench.diagnostics.defects.indexing import mask_to_indices

# Several points of each part are tested, since a part that only overlaps another is not a cavity.
_SAMPLES_PER_PART = 4
# The winding number of a closed surface is 1 inside it, 1/2 on it and 0 outside.
_MIN_INSIDE_WINDING_NUMBER = 0.75
# Comparing this many pairs of boxes costs as much as testing one part against one face.
_BOX_PAIRS_PER_FACE = 25
_BOX_PAIRS_PER_CHUNK = 1 << 20


def may_be_cavity(
    triangles: Tensor, face_parts: Tensor, part_item_ids: Tensor, query_mask: Tensor, max_pairs: float
) -> Tensor:
    """Mask (N,) of the queried parts that lie inside an odd number of other parts.

    If there are too many to test, the smallest ones count as cavities if their bounding boxes allow it.

    Args:
        triangles: (F, 3, 3), oriented consistently within each part.
        face_parts: (F,) the part of each triangle.
        part_item_ids: (N,) the batch item of each part. A part can only be a cavity in its own item.
        query_mask: (N,) the parts to test.
        max_pairs: The limit on the number of tested parts times the number of faces.
    """
    part_index, shape = face_parts[:, None].expand(-1, 3), (len(part_item_ids), 3)
    box_min = triangles.new_full(shape, torch.inf).scatter_reduce_(0, part_index, triangles.amin(1), "amin")
    box_max = triangles.new_full(shape, -torch.inf).scatter_reduce_(0, part_index, triangles.amax(1), "amax")
    is_cavity = query_mask & _is_nested_on_each_axis(box_min, box_max, part_item_ids)
    candidates = mask_to_indices(is_cavity)
    largest_first = candidates[(box_max - box_min)[candidates].sum(1).argsort(descending=True, stable=True)]

    def has_enclosing_box(parts: Tensor) -> Tensor:
        """Mask (n, N) of the parts whose boxes hold those of some parts (n,)."""
        encloses = part_item_ids == part_item_ids[parts, None]
        for low, high in zip(box_min.T, box_max.T, strict=True):
            encloses &= (low < low[parts, None]) & (high > high[parts, None])
        return encloses

    compared = largest_first[: math.ceil(_BOX_PAIRS_PER_FACE * max_pairs / len(part_item_ids))]
    for parts in compared.split(math.ceil(_BOX_PAIRS_PER_CHUNK / len(part_item_ids))):
        is_cavity[parts] = has_enclosing_box(parts).any(1)

    tested = compared[is_cavity[compared]][: math.ceil(max_pairs / len(face_parts))]
    sample_numbers = torch.arange(_SAMPLES_PER_PART, device=triangles.device)
    for part in tested:
        faces = mask_to_indices(face_parts == part)
        samples = triangles[faces[sample_numbers * len(faces) // _SAMPLES_PER_PART]].mean(1)
        outer_faces = mask_to_indices(has_enclosing_box(part[None])[0, face_parts])
        outer_triangles, outer_parts = triangles[outer_faces], face_parts[outer_faces]
        is_cavity[part] = all(_count_parts_around(x, outer_triangles, outer_parts) % 2 == 1 for x in samples)
    return is_cavity


def _is_nested_on_each_axis(box_min: Tensor, box_max: Tensor, item_ids: Tensor) -> Tensor:
    """Mask (N,) of the boxes (N, 3) that on each axis lie strictly within some other box of their item."""
    is_nested = torch.ones_like(item_ids, dtype=torch.bool)
    for bounds in torch.stack([box_min.T, box_max.T], 1):
        # The bounds become ranks, offset by item, so that one sweep serves all the items.
        low, high = bounds.unique(return_inverse=True)[1] + item_ids * bounds.numel()
        sorted_low, order = low.sort()
        highest_before = torch.cat([high.new_full((1,), -1), high[order].cummax(0).values])
        is_nested &= highest_before[torch.searchsorted(sorted_low, low)] > high
    return is_nested


def _count_parts_around(point: Tensor, triangles: Tensor, face_parts: Tensor) -> int:
    """How many parts contain a point (3,), according to their generalized winding numbers."""
    offsets = triangles - point
    offsets = offsets / offsets.abs().amax(2, keepdim=True)  # Or the squares might overflow.
    a, b, c = (offsets / offsets.norm(dim=2, keepdim=True)).unbind(1)
    half_solid_angles = (a * torch.linalg.cross(b, c)).sum(1).atan2(1 + (a * b + b * c + c * a).sum(1))
    winding_numbers = face_parts.bincount(half_solid_angles) / math.tau
    return int((winding_numbers.abs() > _MIN_INSIDE_WINDING_NUMBER).sum())
