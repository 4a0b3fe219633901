"""Meshes, batches of them, and conversion from whatever users hold."""

from workbench.mesh import pytree as pytree  # Importing it registers the classes as pytrees.
from workbench.mesh.batch import MeshBatch
from workbench.mesh.collation import collate
from workbench.mesh.convert import as_mesh
from workbench.mesh.mesh import Mesh
from workbench.mesh.mesh_like import MeshLike, is_mesh

__all__ = ["Mesh", "MeshBatch", "MeshLike", "as_mesh", "collate", "is_mesh"]
