"""Merging vertices that are at exactly the same position."""

import numpy as np

from workbench.io.contents import Contents


def welded(contents: Contents) -> Contents:
    """Keep the first vertex at each position, in order and with its data.

    Non-finite vertices have no position, so each is kept. Indices that were out of range stay so.
    """
    verts, faces, vertex_data = contents
    order = np.lexsort(verts.T)
    ordered = verts[order]
    is_first = ~np.isfinite(ordered).all(1)
    is_first[:1] = True
    is_first[1:] |= (ordered[1:] != ordered[:-1]).any(1)

    first_copy = np.empty_like(order)
    first_copy[order] = order[is_first][is_first.cumsum() - 1]
    kept = first_copy == np.arange(len(verts))
    valid = (faces >= 0) & (faces < len(verts))
    faces = faces.copy()
    faces[valid] = (kept.cumsum() - 1)[first_copy[faces[valid]]]
    return Contents(verts[kept], faces, {name: values[kept] for name, values in vertex_data.items()})
