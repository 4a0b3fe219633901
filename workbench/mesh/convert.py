"""The conversion with which every function accepts a mesh."""

from workbench.mesh.batch import MeshBatch
from workbench.mesh.mesh import Mesh
from workbench.mesh.mesh_like import MeshLike, as_mesh_or_items


def as_mesh(value: MeshLike) -> Mesh | MeshBatch:
    """A Mesh or MeshBatch from one of those, `(verts, faces)`, points, or another library's object."""
    if isinstance(value, Mesh | MeshBatch):
        return value
    converted = as_mesh_or_items(value)
    return converted if isinstance(converted, Mesh) else MeshBatch(converted)
