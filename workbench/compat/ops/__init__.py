"""`pytorch3d.ops`: neighbors, sampling, normals, alignment, smoothing, subdivision and Laplacians."""

from workbench.compat import _missing
from workbench.compat.ops.ball_query import ball_query
from workbench.compat.ops.knn import knn_gather, knn_points
from workbench.compat.ops.laplacian_matrices import cot_laplacian, laplacian, norm_laplacian
from workbench.compat.ops.mesh_face_areas_normals import mesh_face_areas_normals
from workbench.compat.ops.mesh_filtering import taubin_smoothing
from workbench.compat.ops.packed_to_padded import packed_to_padded, padded_to_packed
from workbench.compat.ops.points_alignment import corresponding_points_alignment, iterative_closest_point
from workbench.compat.ops.points_normals import (
    estimate_pointcloud_local_coord_frames,
    estimate_pointcloud_normals,
)
from workbench.compat.ops.sample_farthest_points import sample_farthest_points
from workbench.compat.ops.sample_points_from_meshes import sample_points_from_meshes
from workbench.compat.ops.subdivide_meshes import SubdivideMeshes

__all__ = [
    "SubdivideMeshes",
    "ball_query",
    "corresponding_points_alignment",
    "cot_laplacian",
    "estimate_pointcloud_local_coord_frames",
    "estimate_pointcloud_normals",
    "iterative_closest_point",
    "knn_gather",
    "knn_points",
    "laplacian",
    "mesh_face_areas_normals",
    "norm_laplacian",
    "packed_to_padded",
    "padded_to_packed",
    "sample_farthest_points",
    "sample_points_from_meshes",
    "taubin_smoothing",
]

__getattr__ = _missing.missing_name_handler(__name__)
