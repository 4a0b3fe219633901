"""Merging the vertices at one position, wherever that leaves a manifold."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import components, first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.repair.cutting import cut_corners
from workbench.diagnostics.repair.draft import Draft, mask_of


def joined_by_position(draft: Draft) -> Connectivity:
    """The surface if all vertices at one position were a seam."""
    later, first = draft.survey.copies
    count = len(draft.vertex_map)
    return Connectivity(draft.faces, count, torch.arange(count).index_put_((later,), first))


def weld(draft: Draft) -> Tensor:
    """Merge copies into the first of them, and return the input's numbers of those that are gone."""
    targets = _targets(draft)
    merged = targets != torch.arange(len(targets))
    gone = draft.vertex_map[merged]
    used = indices(merged & draft.referenced)
    draft.welded[draft.vertex_map[used]] = draft.vertex_map[targets[used]]
    if draft.seams is not None:
        everyone = torch.arange(len(targets)).repeat(2)
        draft.seams = components(len(targets), everyone, torch.cat([targets, first_of(draft.seams)]))
    draft.faces = torch.where(draft.faces >= 0, targets[draft.faces], -1)
    draft.keep_vertices(indices(~merged))
    return gone


def _targets(draft: Draft) -> Tensor:
    """The vertex (V,) that each one is merged into: copies merge if their faces form one fan."""
    surface = joined_by_position(draft)
    places, count = surface.seams, surface.num_verts
    assert places is not None
    named = draft.faces[surface.proper_ids].flatten()
    partners = named
    if len(named):
        corners = cut_corners(draft.survey.verts, surface)
        manifold = Connectivity(corners, int(corners.max()) + 1)
        partners = named[first_of(manifold.fans(manifold.face_edges).flatten())]
    # A copy that is no part of the surface joins one that is, if there is any.
    anchors = places.scatter_reduce(0, places[named], named, "amin", include_self=False)
    loose = indices(~mask_of(named, count))
    links = [torch.stack([named, partners]), torch.stack([loose, anchors[places[loose]]])]
    if (joined := draft.survey.connectivity.joined) is not None:
        tangled = indices(_tangled(draft)[joined] & (places[joined] == places))
        links.append(torch.stack([tangled, joined[tangled]]))
    return components(count, *torch.cat(links, 1))


def _tangled(draft: Draft) -> Tensor:
    """Mask (V,) of the ends of non-manifold edges that seams have made, and that welding is to keep whole.

    Pairing an odd number of faces would open the surface. And a cut that is asked for comes later, on record.
    """
    connectivity = draft.survey.connectivity
    uses = connectivity.edge_uses
    whole = (uses > 2) & ((uses % 2 == 1) | ("nonmanifold_edges" in draft.asked))
    return mask_of(connectivity.edges[whole], connectivity.num_verts)
