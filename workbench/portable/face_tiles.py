"""Every query against every face of its mesh, in tiles of bounded size."""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench.portable.vectors import TILE, tile_multiplier


def face_tiles(
    query: Tensor, verts: Tensor, faces: Tensor, valid: Tensor | None, offsets: Tensor
) -> Iterator[tuple[slice, int, Tensor, Tensor]]:
    """The arguments are those of `closest_faces`.

    Yields:
        R rows of the flattened queries, the first of W consecutive faces in each one's own mesh, those faces'
        corners (R, W, 3, 3), and which of them (R, W) exist and are valid.
    """
    batch, meshes, queries, _ = query.shape
    total, counts, device = batch * meshes * queries, offsets.diff(), query.device
    longest = len(faces) if meshes == 1 else int(counts.max())
    width = min(longest, TILE // 16)
    height = TILE * tile_multiplier(device) // 16 // width
    for row in range(0, total, height):
        item = torch.arange(row, min(row + height, total), device=device)[:, None] // queries
        for column in range(0, longest, width):
            local = torch.arange(column, column + width, device=device)
            allowed = local < counts[item % meshes]
            packed = (offsets[item % meshes] + local) * allowed
            if valid is not None:
                allowed &= valid[item // meshes, packed]
            yield slice(row, row + height), column, verts[item[..., None] // meshes, faces[packed]], allowed
