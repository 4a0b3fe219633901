"""The differentiable operators and losses. Kernels choose indices; torch computes the values from them.

An operator converts its arguments (`cloud.as_points`, `surface.as_surface`), applies `nan_policy` to them
with a `guard.NanGuard`, calls a kernel through `dispatch`, and returns its results through the guard. Some
operators also have a fused path, which computes the same results in fewer torch operators. It is taken only
in ordinary forward and backward passes, and never under a transform or a tracer.
"""

from workbench.ops.bilateral import bilateral_smooth
from workbench.ops.chamfer import chamfer, f_score
from workbench.ops.closest import ClosestPoints, closest_point
from workbench.ops.comparison import Comparison, compare
from workbench.ops.farthest import farthest_points
from workbench.ops.gather import gather
from workbench.ops.holes import fill_holes
from workbench.ops.implicit import implicit_smooth
from workbench.ops.interpolation import knn_interpolate
from workbench.ops.intersections import self_intersections
from workbench.ops.mesh_geometry import face_areas, face_normals, vertex_normals
from workbench.ops.mesh_losses import edge_loss, laplacian_loss, normal_consistency_loss
from workbench.ops.neighbors import Neighbors, ball_query, knn
from workbench.ops.normals import estimate_covariances, estimate_normals
from workbench.ops.outliers import find_outliers
from workbench.ops.point_graphs import knn_graph, radius_graph
from workbench.ops.point_index import PointIndex
from workbench.ops.samples import Samples
from workbench.ops.sampling import sample_surface
from workbench.ops.signed import signed_distance
from workbench.ops.smoothing import laplacian_smooth, taubin_smooth
from workbench.ops.subdivision import subdivide
from workbench.ops.voxels import voxel_downsample

__all__ = [
    "ClosestPoints",
    "Comparison",
    "Neighbors",
    "PointIndex",
    "Samples",
    "ball_query",
    "bilateral_smooth",
    "chamfer",
    "closest_point",
    "compare",
    "edge_loss",
    "estimate_covariances",
    "estimate_normals",
    "f_score",
    "face_areas",
    "face_normals",
    "farthest_points",
    "fill_holes",
    "find_outliers",
    "gather",
    "implicit_smooth",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "laplacian_loss",
    "laplacian_smooth",
    "normal_consistency_loss",
    "radius_graph",
    "sample_surface",
    "self_intersections",
    "signed_distance",
    "subdivide",
    "taubin_smooth",
    "vertex_normals",
    "voxel_downsample",
]
