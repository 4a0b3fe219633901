"""`pytorch3d.structures`: batches of meshes and of clouds, as lists, packed or padded."""

from workbench.compat.structures.meshes import Meshes, join_meshes_as_batch
from workbench.compat.structures.pointclouds import Pointclouds

__all__ = ["Meshes", "Pointclouds", "join_meshes_as_batch"]
