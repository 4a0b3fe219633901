"""Letting `torch.load`, with its default `weights_only=True`, rebuild our results.

torch must know each class beforehand, but importing them all would make `import workbench` three times as
slow. So it is given a stand-in under each stored name, which imports the class when a checkpoint has one.
"""

from importlib import import_module
from typing import Any

from torch.serialization import add_safe_globals

from workbench.forking import delay_forks

# By module, under every name that a release has stored. A file chooses these classes' arguments and state,
# so list only those that hold plain data: none may open a file, or call or import what it is given.
_CLASSES = {
    "compat.io.obj_io": ("Faces", "Properties"),
    "compat.ops.knn": ("KNN",),
    "compat.structures.meshes": ("Meshes",),
    "compat.structures.pointclouds": ("Pointclouds",),
    "diagnostics.faults": ("Growth", "Judge", "Start"),
    "diagnostics.flow": ("GradientFlow",),
    "diagnostics.growth": ("Growth", "Rise", "Yardstick"),
    "diagnostics.history": ("Curve", "Frames", "Point", "RecordedStep"),
    "diagnostics.recorder": ("Recorder",),
    "diagnostics.repairing": ("Repaired",),
    "diagnostics.report": ("Findings", "Report"),
    "diagnostics.rows": ("Audit", "AuditRow"),
    "diagnostics.tracing.error": ("NaNOriginError",),
    "diagnostics.verdict": ("Spike", "Turn", "Verdict"),
    "diagnostics.watching": ("Watch",),
    "errors": ("FileFormatError", "GeometryError"),
    "ops.index": ("PointIndex",),
}


def allow_our_classes() -> None:
    """Those that `import workbench` defines anyway, such as `Mesh`, may also register themselves."""
    for module, names in _CLASSES.items():
        for name in names:
            stand_in = _stand_in(f"workbench.{module}", name)
            add_safe_globals([stand_in, _aliased(stand_in, "stand-in")])


def _aliased(cls: type, role: str) -> tuple[type, str]:
    """torch allows one class for each name. Under a name of its own, this one cannot displace another."""
    return cls, f"{cls.__module__}.{cls.__name__} ({role})"


def _stand_in(module: str, name: str) -> type:
    """A class of the same full name. A pickle makes an object by calling either it or its `__new__`."""

    def real() -> Any:
        with delay_forks():
            cls = getattr(import_module(module), name)
        # torch checks the new object's own class before it restores its state.
        add_safe_globals([_aliased(cls, "itself")])
        return cls

    class Calling(type):
        def __call__(cls, *args: Any) -> Any:
            return real()(*args)

    def new(_: type, *args: Any) -> Any:
        cls = real()
        return cls.__new__(cls, *args)

    return Calling(name, (), {"__module__": module, "__new__": new})
