"""Differentiable 3D geometry in PyTorch. The public API is the names here, and `workbench.compat`."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from workbench import checkpoints as _checkpoints
from workbench import examples
from workbench.dispatch import use_backend
from workbench.errors import FileFormatError, GeometryError
from workbench.fitting import SmoothDeformation, UniformAdam
from workbench.forking import delay_forks as _delay_forks
from workbench.mesh import Mesh, MeshBatch, collate
from workbench.ops import (
    ClosestPoints,
    Comparison,
    Neighbors,
    PointIndex,
    Samples,
    ball_query,
    bilateral_smooth,
    chamfer,
    closest_point,
    compare,
    edge_loss,
    estimate_covariances,
    estimate_normals,
    f_score,
    face_areas,
    face_normals,
    farthest_points,
    fill_holes,
    find_outliers,
    gather,
    implicit_smooth,
    knn,
    knn_graph,
    knn_interpolate,
    laplacian_loss,
    laplacian_smooth,
    normal_consistency_loss,
    radius_graph,
    sample_surface,
    self_intersections,
    signed_distance,
    subdivide,
    taubin_smooth,
    vertex_normals,
    voxel_downsample,
)

if TYPE_CHECKING:
    from workbench.diagnostics.audit import Audit, AuditRow, audit
    from workbench.diagnostics.defects import Report, diagnose
    from workbench.diagnostics.gradient_flow import GradientFlow, gradient_flow
    from workbench.diagnostics.recorder import RecordedStep, Recorder
    from workbench.diagnostics.repair import Repaired, repair
    from workbench.diagnostics.tracing import NaNOriginError, trace_nan
    from workbench.io.load import load
    from workbench.io.save import save
    from workbench.view import Explorer, Viewer, explore, show

__version__ = "0.2.0"

__all__ = [
    "Audit",
    "AuditRow",
    "ClosestPoints",
    "Comparison",
    "Explorer",
    "FileFormatError",
    "GeometryError",
    "GradientFlow",
    "Mesh",
    "MeshBatch",
    "NaNOriginError",
    "Neighbors",
    "PointIndex",
    "RecordedStep",
    "Recorder",
    "Repaired",
    "Report",
    "Samples",
    "SmoothDeformation",
    "UniformAdam",
    "Viewer",
    "audit",
    "ball_query",
    "bilateral_smooth",
    "chamfer",
    "closest_point",
    "collate",
    "compare",
    "diagnose",
    "edge_loss",
    "estimate_covariances",
    "estimate_normals",
    "examples",
    "explore",
    "f_score",
    "face_areas",
    "face_normals",
    "farthest_points",
    "fill_holes",
    "find_outliers",
    "gather",
    "gradient_flow",
    "implicit_smooth",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "laplacian_loss",
    "laplacian_smooth",
    "load",
    "normal_consistency_loss",
    "radius_graph",
    "repair",
    "sample_surface",
    "save",
    "self_intersections",
    "show",
    "signed_distance",
    "subdivide",
    "taubin_smooth",
    "trace_nan",
    "use_backend",
    "vertex_normals",
    "voxel_downsample",
]

# Files, diagnostics and viewers load on first use, so that a training script does not pay for their import.
_LAZY_EXPORTS = {
    "io": ("load", "save"),
    "diagnostics.audit": ("Audit", "AuditRow", "audit"),
    "diagnostics.defects": ("Report", "diagnose"),
    "diagnostics.gradient_flow": ("GradientFlow", "gradient_flow"),
    "diagnostics.recorder": ("RecordedStep", "Recorder"),
    "diagnostics.repair": ("Repaired", "repair"),
    "diagnostics.tracing": ("NaNOriginError", "trace_nan"),
    "view": ("Explorer", "Viewer", "explore", "show"),
}

_checkpoints.install_removed_modules()
_checkpoints.allow_weights_only_loading()


def __getattr__(name: str) -> Any:
    if name == "compat":
        return _import_subpackage("compat")
    for package, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(_import_subpackage(package), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def _import_subpackage(name: str) -> ModuleType:
    with _delay_forks():
        return import_module(f"workbench.{name}")


def __dir__() -> list[str]:
    return __all__
