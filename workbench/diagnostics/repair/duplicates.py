"""Which duplicate faces are spare, and which are the two sides of a wall."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import components, first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.repair.draft import mask_of


def spare_faces(connectivity: Connectivity) -> Tensor:
    """Mask (F,) of the duplicates that can go. One copy of each face stays, or two if it is part of a wall.

    Of two copies that face opposite ways, the one that agrees with its neighbors stays.
    """
    spare, ids = connectivity.repeats.clone(), connectivity.proper_ids
    copies = indices(spare[ids])
    if len(copies) == 0:
        return spare
    originals, group = torch.searchsorted(ids, connectivity.originals[ids[copies]]).unique(
        return_inverse=True
    )
    winding = connectivity.rising.sum(1)
    opposed = winding[copies] != winding[originals[group]]
    two_sided = mask_of(group[opposed], len(originals))
    # The other side is the first opposed copy, or else the first copy.
    ranks = copies + len(ids) * ~opposed
    others = torch.empty_like(originals).scatter_reduce_(0, group, ranks, "amin", include_self=False) % len(
        ids
    )

    walls = _walls(connectivity, originals, two_sided)
    swapped = two_sided & ~walls
    if swapped.any():
        swapped &= _faces_backward(connectivity, originals)
    spare[ids[others[walls | swapped]]] = False
    spare[ids[originals[swapped]]] = True
    return spare


def wall_faces(connectivity: Connectivity) -> Tensor:
    """Mask (F,) of the faces of which two copies are needed."""
    originals = connectivity.originals
    return originals[~spare_faces(connectivity)].bincount(minlength=len(originals))[originals] > 1


def _faces_backward(connectivity: Connectivity, originals: Tensor) -> Tensor:
    """Mask (G,) of the repeated faces that are wound against their neighbors."""
    edges = connectivity.face_edges[originals]
    # As many faces should run along an edge one way as the other. Amid other repeats, that says nothing.
    others = connectivity.flow(~torch.isin(connectivity.originals, connectivity.proper_ids[originals]))
    excess = (others[edges] * (2 * connectivity.rising[originals] - 1)).sum(1)
    flipped = torch.isin(connectivity.proper_ids[originals], connectivity.flipped)
    return torch.where(excess == 0, flipped, excess > 0)


def _walls(connectivity: Connectivity, originals: Tensor, two_sided: Tensor) -> Tensor:
    """Mask (G,) of the repeated faces whose sheet closes the surface along its rim only by being double.

    Such are the wall that two bodies share, and a fin or a leaf with a front and a back.
    """
    edges = connectivity.face_edges[originals]
    uses = connectivity.distinct_uses[edges]
    doubled = edges.flatten().bincount()[edges]
    inner = (uses == 2) & (doubled == 2)
    sides = indices(inner.flatten())
    sheets = components(len(originals), sides // 3, first_of(edges.flatten())[sides] // 3)

    def in_sheet(mask: Tensor) -> Tensor:
        return mask_of(sheets[mask], len(sheets))[sheets]

    continues_as_single = in_sheet(((uses % 2 == 0) & (doubled % 2 == 1)).any(1))
    meets_others = in_sheet(((uses % 2 == 1) & (uses > doubled)).any(1))
    has_back = in_sheet(two_sided) & in_sheet(~inner.all(1))
    return ~continues_as_single & (meets_others | has_back)
