"""Each face's neighbors across its sides, cached with the edges."""

import torch
from torch import Tensor

from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.graph import cached_for_faces, face_edges, joined_faces
from workbench.dispatch.host import mark_constant

NUM_NEIGHBORS = 9


def _empty_neighbors(faces: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    shape = faces.shape[0], NUM_NEIGHBORS
    return faces.new_empty(shape, dtype=torch.int32), faces.new_empty(shape, dtype=torch.int8)


@custom_op(
    "face_neighbors(Tensor faces, Tensor? seams, SymInt num_verts, bool traced) -> (Tensor, Tensor)",
    fake=_empty_neighbors,
    core_dims=(None, None),
    capturable=False,
)
def face_neighbors(faces: Tensor, seams: Tensor | None, num_verts: int, traced: bool) -> tuple[Tensor, ...]:
    """The three faces across each face's sides, and the six across their other sides.

    Unlike the faces around its corners, those are few however many meet at a vertex. At an edge with more
    than two faces, the first is paired with the last, and all others with the first. `traced` is as in
    `mesh_graph`.

    Returns:
        Their indices (F, 9) in int32, and signs (F, 9) in int8: 1 for a face that is wound as this one is,
        -1 for one that is wound against it, and 0 where there is no face.
    """
    faces = faces if seams is None else joined_faces(faces, seams)
    parts = cached_for_faces(faces, num_verts, "face neighbors", lambda: _find_neighbors(faces, num_verts))
    return tuple(part.clone() for part in parts) if traced else parts


def _find_neighbors(faces: Tensor, num_verts: int) -> tuple[Tensor, Tensor]:
    edge = face_edges(faces, num_verts, False).flatten() + 1  # Sides that are no edge share slot 0.
    side = torch.arange(len(edge), device=faces.device)
    first, last = (
        side.new_zeros(len(edge) + 1).scatter_reduce_(0, edge, side, end, include_self=False)[edge]
        for end in ("amin", "amax")
    )
    across = torch.where(side == first, last, first)
    is_ascending = (faces < faces.roll(-1, 1)).flatten()
    face = across // 3
    has_face = (edge > 0) & (face != side // 3)
    # Two faces that are wound alike run along their common edge in opposite directions.
    sign = ((is_ascending != is_ascending[across]).to(torch.int8) * 2 - 1) * has_face
    onward = [3 * face + (across + turn) % 3 for turn in (1, 2)]
    face = face.int()
    neighbors = torch.stack([face, *(face[each] for each in onward)], 1).view(-1, NUM_NEIGHBORS)
    signs = torch.stack([sign, *(sign * sign[each] for each in onward)], 1).view(-1, NUM_NEIGHBORS)
    mark_constant(neighbors, signs)
    return neighbors, signs
