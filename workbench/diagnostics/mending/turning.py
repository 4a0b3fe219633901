"""Which flipped faces are safe to turn over."""

import torch
from torch import Tensor

from workbench.diagnostics.components import components, first_of
from workbench.diagnostics.connectivity import Connectivity
from workbench.diagnostics.mending.draft import mask_of
from workbench.diagnostics.mending.duplicates import wall_faces


def turnable(connectivity: Connectivity, flipped: Tensor) -> Tensor:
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
