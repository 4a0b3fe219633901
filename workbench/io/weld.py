"""Merging vertices that are at exactly the same position."""

import numpy as np

from workbench.dispatch.seams import first_copies
from workbench.io.contents import Contents
from workbench.mesh.tensors import as_tensor


def weld_vertices(contents: Contents) -> Contents:
    """Keep the first vertex at each position, in order and with its data.

    Non-finite vertices have no position, so each is kept. Indices that were out of range stay so.
    """
    verts, faces = contents.verts, contents.faces
    if verts.ndim > 2:
        raise ValueError("load: the items of this batch share their faces, so none can be welded alone.")
    first_copy = first_copies(as_tensor(verts, "verts")).numpy()
    is_first = first_copy == np.arange(len(verts))
    if len(verts):
        new_faces = (is_first.cumsum() - 1)[first_copy].take(faces, mode="clip")
        faces = np.where((faces >= 0) & (faces < len(verts)), new_faces, faces)
    vertex_data = {name: values[is_first] for name, values in contents.vertex_data.items()}
    return contents._replace(verts=verts[is_first], faces=faces, vertex_data=vertex_data, seams=None)
