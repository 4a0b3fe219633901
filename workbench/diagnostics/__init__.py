"""What is wrong with a mesh or with its gradients, as plain data."""

from workbench.diagnostics.diagnosis import diagnose
from workbench.diagnostics.gradients import GradientFlow, gradient_flow
from workbench.diagnostics.report import Report

__all__ = ["GradientFlow", "Report", "diagnose", "gradient_flow"]
