"""Deciding which duplicate faces are redundant, and which are the two sides of a wall.

A *wall* is a sheet of faces that closes the surface only because it is there twice. Examples are the wall
that two bodies share, and a fin or a leaf with a front and a back.
"""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import connected_components
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import first_occurrence, indices_to_mask, mask_to_indices


def is_redundant_face(connectivity: Connectivity) -> Tensor:
    """Mask (F,) of the copies of faces that can be dropped. One copy of each stays, or two in a wall.

    Of two copies with opposite orientations, the one that agrees with its neighbors stays.
    """
    is_redundant = connectivity.is_duplicate_face.clone()
    proper_ids = connectivity.proper_face_ids
    duplicates = mask_to_indices(is_redundant[proper_ids])
    if len(duplicates) == 0:
        return is_redundant
    # Equal faces form G groups. `duplicates`, `firsts` and `seconds` index the proper faces.
    first_of_duplicate = torch.searchsorted(proper_ids, connectivity.first_equal_face[proper_ids[duplicates]])
    firsts, groups = first_of_duplicate.unique(return_inverse=True)
    # Three vertices make two ascending halfedges in one orientation, and one in the other.
    orientations = connectivity.is_ascending.sum(1)
    is_opposed = orientations[duplicates] != orientations[firsts[groups]]
    is_two_sided = indices_to_mask(groups[is_opposed], len(firsts))
    # The second face of a group is its first duplicate with the opposite orientation, or else its first.
    ranks = torch.where(is_opposed, duplicates, duplicates + len(proper_ids))
    lowest_ranks = torch.empty_like(firsts).scatter_reduce_(0, groups, ranks, "amin", include_self=False)
    seconds = lowest_ranks % len(proper_ids)

    is_wall = _is_wall_group(connectivity, firsts, is_two_sided)
    prefers_second = is_two_sided & ~is_wall
    if prefers_second.any():
        prefers_second &= _opposes_neighbors(connectivity, firsts)
    is_redundant[proper_ids[seconds[is_wall | prefers_second]]] = False
    is_redundant[proper_ids[firsts[prefers_second]]] = True
    return is_redundant


def is_wall_face(connectivity: Connectivity) -> Tensor:
    """Mask (F,) of the faces of which two copies are needed."""
    first_equal = connectivity.first_equal_face
    num_needed = first_equal[~is_redundant_face(connectivity)].bincount(minlength=len(first_equal))
    return num_needed[first_equal] > 1


def _opposes_neighbors(connectivity: Connectivity, firsts: Tensor) -> Tensor:
    """Mask (G,) of the groups whose first face (G,) is oriented against its neighbors."""
    first_ids = connectivity.proper_face_ids[firsts]
    # A face that agrees with its neighbors runs along its edges in the opposite direction to them.
    balance = connectivity.halfedge_balance(~torch.isin(connectivity.first_equal_face, first_ids))
    signs = 2 * connectivity.is_ascending[firsts] - 1
    disagreement = (balance[connectivity.face_edges[firsts]] * signs).sum(1)
    # Where the neighbors have duplicates too, the majority of the component decides.
    is_flipped = torch.isin(first_ids, connectivity.flipped_faces)
    return torch.where(disagreement == 0, is_flipped, disagreement > 0)


def _is_wall_group(connectivity: Connectivity, firsts: Tensor, is_two_sided: Tensor) -> Tensor:
    """Mask (G,) of the groups of equal faces that are part of a wall.

    Args:
        firsts: (G,) the first face of each group, among the proper faces.
        is_two_sided: Mask (G,) of the groups that have both orientations.
    """
    edges = connectivity.face_edges[firsts]
    # At each of those edges (G, 3): how many distinct faces it has, and how many of them have duplicates.
    unique_face_counts = connectivity.unique_faces_per_edge[edges]
    group_counts = edges.flatten().bincount()[edges]
    is_interior_edge = (unique_face_counts == 2) & (group_counts == 2)
    interior = mask_to_indices(is_interior_edge.flatten())
    first_on_edge = first_occurrence(edges.flatten())[interior]
    sheets = connected_components(len(firsts), interior // 3, first_on_edge // 3)

    def any_in_sheet(group_mask: Tensor) -> Tensor:
        return indices_to_mask(sheets[group_mask], len(sheets))[sheets]

    # Where an edge has an even number of faces with one copy of the sheet, a second copy would open it.
    has_even_count = unique_face_counts % 2 == 0
    needs_one_copy = has_even_count & (group_counts % 2 == 1)
    needs_two_copies = ~has_even_count & (unique_face_counts > group_counts)
    is_closed_by_one_copy = any_in_sheet(needs_one_copy.any(1))
    is_closed_by_two_copies = any_in_sheet(needs_two_copies.any(1))
    is_two_sided_open_sheet = any_in_sheet(is_two_sided) & any_in_sheet(~is_interior_edge.all(1))
    return ~is_closed_by_one_copy & (is_closed_by_two_copies | is_two_sided_open_sheet)
