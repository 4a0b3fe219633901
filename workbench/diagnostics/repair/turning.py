"""Which faces to turn over, so that the surface agrees with itself and no solid ends up inside out."""

import torch
from torch import Tensor

from workbench.diagnostics.defects.components import components, first_of
from workbench.diagnostics.defects.connectivity import Connectivity, indices
from workbench.diagnostics.defects.geometry import Survey
from workbench.diagnostics.repair.cavities import may_be_cavities
from workbench.diagnostics.repair.draft import mask_of
from workbench.diagnostics.repair.duplicates import wall_faces
from workbench.diagnostics.repair.thin import area_vectors

# A part with less than this share of its area facing outward is meant to be seen from within, as a room is.
_LEAST_OUTWARD = 0.1
# A part is a solid if its rim is shorter than this many times the root of its area. A hemisphere's is 2.5.
_LONGEST_RIM = 2.0


def faces_to_turn(survey: Survey, flipped: Tensor) -> Tensor:
    """The `flipped` faces or, in a solid of which only those face outward, the others."""
    connectivity = survey.connectivity
    ids = connectivity.proper_ids
    is_flipped = mask_of(flipped, len(connectivity.faces))[ids]
    return _turnable(connectivity, ids[is_flipped ^ _would_face_inward(survey, is_flipped)])


def _would_face_inward(survey: Survey, is_flipped: Tensor) -> Tensor:
    """Mask (P,) of the proper faces of the solids that turning their flipped faces would leave inside out."""
    connectivity = survey.connectivity
    ids, edges = connectivity.proper_ids, connectivity.face_edges
    corners = survey.verts[connectivity.faces[ids]].double()
    counts = ~connectivity.repeats[ids] & corners.isfinite().flatten(1).all(1)
    sides = indices(((connectivity.distinct_uses == 2)[edges] & counts[:, None]).flatten())
    roots = components(len(ids), sides // 3, sides[first_of(edges.flatten()[sides])] // 3)
    firsts, parts = roots.unique(return_inverse=True)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(len(firsts), *values.shape[1:]).index_add_(0, parts[counts], values[counts])

    lengths = (corners.roll(-1, 1) - corners).norm(dim=2)
    rim = total((lengths * (connectivity.distinct_uses != 2)[edges]).sum(1))
    corners = torch.where(is_flipped[:, None, None], corners.flip(1), corners)
    normals = area_vectors(corners) / 2
    areas, middles = normals.norm(dim=1), corners.mean(1)
    area = total(areas)
    centers = total(middles * areas[:, None]) / area[:, None]
    volume = total(((middles - centers[parts]) * normals).sum(1))
    wrong = (volume < 0) & (rim < _LONGEST_RIM * area.sqrt())
    wrong &= total(areas * is_flipped) >= _LEAST_OUTWARD * area
    if wrong.any():
        items = torch.zeros_like(firsts)
        if survey.owners is not None:
            items = survey.owners[connectivity.faces[ids[firsts], 0]]
        wrong &= ~may_be_cavities(corners[counts], parts[counts], items, wrong)
    return wrong[parts] & counts


def _turnable(connectivity: Connectivity, flipped: Tensor) -> Tensor:
    """The `flipped` faces, but for those of a wall and the clusters that would clash more than they do.

    A small sheet between non-manifold edges may be mostly wrong, so that its minority is the right side.
    """
    flipped = flipped[~wall_faces(connectivity)[flipped]]
    before = connectivity.flow(~connectivity.invalid)
    after = before - 2 * connectivity.flow(mask_of(flipped, len(connectivity.faces)))
    edges = connectivity.face_edges[torch.searchsorted(connectivity.proper_ids, flipped)].flatten()
    sides, firsts = torch.arange(len(edges)), first_of(edges)
    clusters = components(len(flipped), sides // 3, firsts // 3)
    harm = (after.abs() - before.abs())[edges] * (firsts == sides)
    return flipped[torch.zeros_like(flipped).index_add_(0, clusters[sides // 3], harm)[clusters] <= 0]
