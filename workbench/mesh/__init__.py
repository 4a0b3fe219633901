"""Meshes, batches of them, and conversion from whatever users hold."""

from workbench.mesh import pytree as pytree  # Importing it registers the containers.
from workbench.mesh.batch import MeshBatch
from workbench.mesh.collation import collate
from workbench.mesh.convert import MeshLike, as_mesh
from workbench.mesh.mesh import Mesh

__all__ = ["Mesh", "MeshBatch", "MeshLike", "as_mesh", "collate"]
