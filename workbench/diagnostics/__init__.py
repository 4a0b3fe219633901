"""What is wrong with a mesh, its gradients or a training run, as plain data."""

from workbench.diagnostics.auditing import audit
from workbench.diagnostics.diagnosis import diagnose
from workbench.diagnostics.flow import GradientFlow
from workbench.diagnostics.gradients import gradient_flow
from workbench.diagnostics.history import RecordedStep
from workbench.diagnostics.recorder import Recorder
from workbench.diagnostics.repairing import Repaired, repair
from workbench.diagnostics.report import Report
from workbench.diagnostics.rows import Audit, AuditRow
from workbench.diagnostics.tracing import NaNOriginError, trace_nan

__all__ = [
    "Audit",
    "AuditRow",
    "GradientFlow",
    "NaNOriginError",
    "RecordedStep",
    "Recorder",
    "Repaired",
    "Report",
    "audit",
    "diagnose",
    "gradient_flow",
    "repair",
    "trace_nan",
]
