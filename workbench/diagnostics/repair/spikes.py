"""Removing far vertices without leaving a hole: a spike is collapsed onto its base."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import components, first_of
from workbench.diagnostics.defects.connectivity import indices
from workbench.diagnostics.defects.geometry import DEGENERATE, Survey, thinness
from workbench.diagnostics.repair.draft import Actions, Draft, mask_of
from workbench.diagnostics.repair.editor import edit_away, loose_faces
from workbench.diagnostics.repair.edits import Edits, Region, following
from workbench.diagnostics.repair.thin import area_vectors


def remove_far_vertices(draft: Draft, found: Tensor) -> Actions:
    """Drop the far vertices that no surface needs, and collapse each of the others into a near neighbor."""
    far = draft.vertex_map[found[~_in_backdrops(draft.survey, found)[found]]]
    was_far = mask_of(far, len(draft.input.verts))

    def is_far(vertices: Tensor) -> Tensor:
        return was_far[draft.vertex_map[vertices]] & (vertices >= 0)

    def propose(region: Region, _: Tensor, targets: Tensor) -> Edits:
        return Edits.cat([region.ears(targets), _flattest_collapses(region, is_far(region.named), targets)])

    draft.drop_faces(indices(loose_faces(draft.survey.connectivity, is_far(draft.faces).any(1))))
    draft.drop_vertices(indices(was_far[draft.vertex_map] & ~draft.referenced))
    needed = torch.isin(far, draft.vertex_map)
    if needed.any():
        with draft.leaving_no_orphans():
            edit_away(draft, lambda ids: is_far(draft.faces[ids]).any(1), propose)
    return {"dropped": far[~needed], "collapsed": far[needed & ~torch.isin(far, draft.vertex_map)]}


def _in_backdrops(survey: Survey, far: Tensor) -> Tensor:
    """Mask (V,) of the separate parts that are far because they are large, as a ground plane or a sky is."""
    connectivity, verts = survey.connectivity, survey.verts.double()
    count, is_far = len(verts), mask_of(far, len(verts))
    own, joined = connectivity.valid_faces, connectivity.joined_faces[connectivity.valid_ids]
    # Each corner is linked to the copy that it is joined to, and that to the first of its face.
    ends = torch.cat([own.flatten(), joined[:, :1].expand(-1, 3).flatten()])
    parts = components(count, joined.flatten().repeat(2), ends)
    rows = parts[:, None].expand(-1, 3)
    low, high = (verts.scatter_reduce(0, rows, verts, reduce)[parts] for reduce in ("amin", "amax"))

    is_near = ~is_far & verts.isfinite().all(1)
    owners = torch.zeros_like(parts) if survey.owners is None else survey.owners
    centers = verts.new_zeros(int(owners.max()) + 1 if count else 0, 3)
    centers.index_add_(0, owners[is_near], verts[is_near])
    centers /= owners[is_near].bincount(minlength=len(centers))[:, None]
    surrounds = ((low + high) / 2 - centers[owners]).norm(dim=1) < (high - low).norm(dim=1) / 2
    return surrounds & ~mask_of(parts[~is_far], count)[parts]


def _flattest_collapses(region: Region, is_far: Tensor, targets: Tensor) -> Edits:
    """For each far vertex, the collapse that covers its base with the least area, and so does not fold."""
    corners = (3 * targets[:, None] + torch.arange(3)).flatten()
    sources, donors = corners.repeat(2), torch.cat([following(corners), following(corners, 2)])
    inward = is_far.flatten()[sources] & ~is_far.flatten()[donors]
    edits = region.collapses(sources[inward], donors[inward])

    new, settled = edits.moved(region.points), edits.kept & ~edits.moved(is_far).any(1)
    area = edits.total(torch.where(settled, area_vectors(new.double()).norm(dim=1), 0))
    flat = edits.total((settled & (thinness(new) == DEGENERATE)).long())
    order = area.argsort(stable=True)
    order = order[flat[order].argsort(stable=True)]
    edits = edits.rows(order[area[order].isfinite()])
    return edits.rows(edits.edit == edits.edit[first_of(region.faces.flatten()[edits.corner])])
