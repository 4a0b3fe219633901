"""`pytorch3d.ops`: neighbors, sampling, smoothing and Laplacians."""

from workbench.compat import _missing
from workbench.compat.ops.ball_query import ball_query
from workbench.compat.ops.knn import knn_gather, knn_points
from workbench.compat.ops.laplacian_matrices import cot_laplacian, laplacian, norm_laplacian
from workbench.compat.ops.mesh_face_areas_normals import mesh_face_areas_normals
from workbench.compat.ops.mesh_filtering import taubin_smoothing
from workbench.compat.ops.sample_farthest_points import sample_farthest_points
from workbench.compat.ops.sample_points_from_meshes import sample_points_from_meshes

__all__ = [
    "ball_query",
    "cot_laplacian",
    "knn_gather",
    "knn_points",
    "laplacian",
    "mesh_face_areas_normals",
    "norm_laplacian",
    "sample_farthest_points",
    "sample_points_from_meshes",
    "taubin_smoothing",
]

__getattr__ = _missing.missing_name_handler(__name__)
