"""The edges at which the surface doubles back on itself."""

import math

import torch
from torch import Tensor

from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.indexing import indices_to_mask, mask_to_indices, select_rows
from workbench.diagnostics.defects.triangles import in_chunks, unit_normals

# The faces at a folded edge enclose a smaller angle than this. On a flat surface they enclose 180 degrees.
_MAX_FOLD_DEGREES = 20


def find_folded_edges(verts: Tensor, connectivity: Connectivity, degenerate_faces: Tensor) -> Tensor:
    """The sorted edges (n, 2) whose two faces nearly lie on each other, whichever way each is oriented."""
    edge_ids, face_a, face_b, is_consistent = connectivity.hinges
    if len(edge_ids) == 0:
        return connectivity.edges[:0]
    coordinates, proper_ids = verts.T.contiguous(), connectivity.proper_face_ids
    faces = select_rows(connectivity.faces, proper_ids)
    normals = in_chunks(lambda chunk: unit_normals(coordinates, chunk), faces)
    # A degenerate face has no direction. Like one that is not finite, it gives NaN, which compares as false.
    is_degenerate = indices_to_mask(degenerate_faces, len(connectivity.faces))
    normals = normals.index_fill_(1, mask_to_indices(select_rows(is_degenerate, proper_ids)), torch.nan)

    def cosine(a: Tensor, b: Tensor) -> Tensor:
        return normals.gather(1, a.expand(3, -1)).mul_(normals.gather(1, b.expand(3, -1))).sum(0)

    cosines = in_chunks(cosine, face_a, face_b)
    is_folded = torch.where(is_consistent, -cosines, cosines) > math.cos(math.radians(_MAX_FOLD_DEGREES))
    return connectivity.unjoined_edges(indices_to_mask(edge_ids[is_folded], len(connectivity.edges)))
