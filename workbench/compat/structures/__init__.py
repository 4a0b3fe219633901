"""`pytorch3d.structures`: batches of meshes and of clouds, as lists, packed or padded."""

from workbench.compat import _missing
from workbench.compat.structures.meshes import Meshes, join_meshes_as_batch, join_meshes_as_scene
from workbench.compat.structures.pointclouds import (
    Pointclouds,
    join_pointclouds_as_batch,
    join_pointclouds_as_scene,
)
from workbench.compat.structures.utils import list_to_packed, list_to_padded, packed_to_list, padded_to_list

__all__ = [
    "Meshes",
    "Pointclouds",
    "join_meshes_as_batch",
    "join_meshes_as_scene",
    "join_pointclouds_as_batch",
    "join_pointclouds_as_scene",
    "list_to_packed",
    "list_to_padded",
    "packed_to_list",
    "padded_to_list",
]

__getattr__ = _missing.missing_name_handler(__name__)
