"""`pytorch3d.loss`: chamfer distance and the regularizers of a mesh."""

from workbench.compat import _missing
from workbench.compat.loss.chamfer import chamfer_distance
from workbench.compat.loss.mesh_edge_loss import mesh_edge_loss
from workbench.compat.loss.mesh_laplacian_smoothing import mesh_laplacian_smoothing
from workbench.compat.loss.mesh_normal_consistency import mesh_normal_consistency

__all__ = ["chamfer_distance", "mesh_edge_loss", "mesh_laplacian_smoothing", "mesh_normal_consistency"]

__getattr__ = _missing.missing_name_handler(__name__)
