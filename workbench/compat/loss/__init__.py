"""`pytorch3d.loss`: distances between clouds and meshes, and the regularizers of a mesh."""

from workbench.compat import _missing
from workbench.compat.loss.chamfer import chamfer_distance
from workbench.compat.loss.mesh_edge_loss import mesh_edge_loss
from workbench.compat.loss.mesh_laplacian_smoothing import mesh_laplacian_smoothing
from workbench.compat.loss.mesh_normal_consistency import mesh_normal_consistency
from workbench.compat.loss.point_mesh_distance import point_mesh_edge_distance, point_mesh_face_distance

__all__ = [
    "chamfer_distance",
    "mesh_edge_loss",
    "mesh_laplacian_smoothing",
    "mesh_normal_consistency",
    "point_mesh_edge_distance",
    "point_mesh_face_distance",
]

__getattr__ = _missing.missing_name_handler(__name__)
