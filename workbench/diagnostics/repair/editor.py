"""Getting rid of faces without opening the surface: by rounds of local edits, or as whole clusters."""

from collections.abc import Callable

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import components, first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.defects.geometry import MIXER
from workbench.diagnostics.repair.draft import Draft, mask_of
from workbench.diagnostics.repair.edits import FLIP, VARIANTS, Edits, Region

# Edits that wait for each other in a longer chain than this are left undone, which keeps the time linear.
_MOST_ROUNDS = 64


def loose_faces(connectivity: Connectivity, unwanted: Tensor) -> Tensor:
    """Mask (F,) of the `unwanted` faces (F,) that can just be dropped, since no surface is opened by it.

    They go in connected clusters, such as a fin or a whole body. A face without edges can always go.
    """
    ids = indices(unwanted[connectivity.proper_ids])
    edges = connectivity.face_edges[ids].flatten()
    before = connectivity.edge_uses[edges]
    after = before - edges.bincount()[edges]
    opened = (after == 1) | ((after % 2 == 1) & (before % 2 == 0))
    owners = torch.arange(len(edges)) // 3
    clusters = components(len(ids), owners, first_of(edges) // 3)
    needed = mask_of(clusters[owners[opened]], len(ids))[clusters]
    return unwanted.index_fill(0, connectivity.proper_ids[ids[needed]], False)


def edit_away(
    draft: Draft, is_target: Callable[[Tensor], Tensor], propose: Callable[[Region, Tensor, Tensor], Edits]
) -> Tensor:
    """Edit the surface until no more edits are proposed.

    Args:
        is_target: Takes numbers of the draft's faces, and gives the mask of those that should go.
        propose: Takes a region, the draft's numbers (N,) of its faces, and the region's numbers of the
            targets. Gives edits that would each be acceptable alone.

    Returns:
        For each face (F,) that the draft had, the last action on it, or -1.
    """
    connectivity = draft.survey.connectivity
    joined, count = connectivity.joined_faces.clamp(min=0), connectivity.num_verts
    editable = mask_of(connectivity.proper_ids, len(joined))
    actions, gone = torch.full((len(joined),), -1), torch.zeros_like(editable)
    # Chance keeps chains of conflicts short. It depends on the item alone, so that a batch changes nothing.
    items = draft.pack.face_items
    luck = (draft.face_ids - items.offsets[items.owners[draft.face_ids]] + 1) * MIXER
    luck = (luck ^ (luck >> 32)) * MIXER
    draft.keep_faces(torch.arange(len(joined)))  # Copies, which can be edited in place

    def around(faces: Tensor) -> Tensor:
        return indices(mask_of(faces, count)[joined].any(1) & editable)

    waiting = connectivity.proper_ids
    for _ in range(_MOST_ROUNDS):
        targets = waiting[is_target(waiting)]
        if len(targets) == 0:
            break
        ids = around(joined[targets])
        named = draft.faces[ids]
        region = Region(joined[ids], named, draft.input.verts[draft.vertex_map[named]])
        proposed = propose(region, ids, torch.searchsorted(ids, targets))
        edits = region.independent(proposed, luck[ids])
        faces = ids[edits.face]
        touched = torch.cat([joined[faces], joined[ids[proposed.edit // VARIANTS]]])
        joined[faces] = edits.moved(joined[ids])
        _apply(draft, ids, edits.rows(edits.kept))
        actions[faces] = edits.action
        gone[faces], editable[faces] = ~edits.kept, edits.kept
        waiting = around(touched)
    draft.drop_faces(indices(gone))
    draft.changed()
    return actions


def _apply(draft: Draft, ids: Tensor, edits: Edits) -> None:
    """Write the new faces into the draft, whose numbers for the region's faces are `ids`."""
    faces, hosts, named = ids[edits.face], ids[edits.corner // 3], draft.faces[ids]
    new = edits.moved(named)
    # Across a seam, the host needs a vertex with its own side's data. Faces that shared one still do.
    apart = indices(~edits.shared)
    old = torch.where(edits.action == FLIP, -1, named.flatten()[edits.corner])[apart]
    leaders, copy = first_of(edits.edit[apart] * (len(draft.vertex_map) + 1) + old).unique(
        return_inverse=True
    )
    leaders = apart[leaders]
    copies = draft.copy_vertices(named.flatten()[edits.donor[leaders]], draft.face_map[hosts[leaders]])
    new[apart, edits.corner[apart] % 3] = copies[copy]

    draft.faces[faces] = new
    draft.corner_map[faces] = edits.moved(draft.corner_map[ids])
    draft.face_map[faces] = draft.face_map[hosts]
    draft.turned[faces] = draft.turned[hosts]
