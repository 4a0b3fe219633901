"""Differentiable 3D geometry in PyTorch. The public API is the names here, and `workbench.compat`."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from workbench import checkpoints as _checkpoints
from workbench import examples
from workbench.dispatch import use_backend
from workbench.errors import FileFormatError, GeometryError
from workbench.forking import postponing_forks as _postponing_forks
from workbench.mesh import Mesh, MeshBatch, collate
from workbench.ops import (
    ClosestPoints,
    Neighbors,
    PointIndex,
    Samples,
    ball_query,
    chamfer,
    closest_point,
    edge_loss,
    estimate_covariances,
    estimate_normals,
    f_score,
    farthest_points,
    gather,
    knn,
    laplacian_loss,
    laplacian_smooth,
    normal_consistency_loss,
    sample_surface,
    taubin_smooth,
)

if TYPE_CHECKING:
    from workbench.diagnostics import (
        Audit,
        AuditRow,
        GradientFlow,
        NaNOriginError,
        RecordedStep,
        Recorder,
        Repaired,
        Report,
        audit,
        diagnose,
        gradient_flow,
        repair,
        trace_nan,
    )
    from workbench.io import load, save
    from workbench.view import Explorer, Viewer, explore, show

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "AuditRow",
    "ClosestPoints",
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
    "Viewer",
    "audit",
    "ball_query",
    "chamfer",
    "closest_point",
    "collate",
    "diagnose",
    "edge_loss",
    "estimate_covariances",
    "estimate_normals",
    "examples",
    "explore",
    "f_score",
    "farthest_points",
    "gather",
    "gradient_flow",
    "knn",
    "laplacian_loss",
    "laplacian_smooth",
    "load",
    "normal_consistency_loss",
    "repair",
    "sample_surface",
    "save",
    "show",
    "taubin_smooth",
    "trace_nan",
    "use_backend",
]

_checkpoints.allow_our_classes()


def __getattr__(name: str) -> Any:
    # Files, diagnostics and viewers load on first use, so that a training script does not wait for them.
    if name == "compat":
        return _load("compat")
    if name in __all__:
        for part in ("io", "diagnostics", "view"):
            module = _load(part)
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def _load(part: str) -> ModuleType:
    with _postponing_forks():
        return import_module(f"workbench.{part}")


def __dir__() -> list[str]:
    return __all__
