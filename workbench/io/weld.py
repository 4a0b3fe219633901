"""Merging vertices that are at exactly the same position."""

import numpy as np

from workbench.dispatch.seams import first_copies
from workbench.io.contents import Contents
from workbench.mesh.tensors import as_tensor


def welded(contents: Contents) -> Contents:
    """Keep the first vertex at each position, in order and with its data.

    Non-finite vertices have no position, so each is kept. Indices that were out of range stay so.
    """
    verts, faces = contents.verts, contents.faces
    first_copy = first_copies(as_tensor(verts, "verts")).numpy()
    kept = first_copy == np.arange(len(verts))
    if len(verts):
        renumbered = (kept.cumsum() - 1)[first_copy].take(faces, mode="clip")
        faces = np.where((faces >= 0) & (faces < len(verts)), renumbered, faces)
    vertex_data = {name: values[kept] for name, values in contents.vertex_data.items()}
    return contents._replace(verts=verts[kept], faces=faces, vertex_data=vertex_data, seams=None)
