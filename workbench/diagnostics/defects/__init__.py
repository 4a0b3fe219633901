"""`diagnose`: finding the defects of a mesh."""

from workbench.diagnostics.defects.diagnosis import diagnose
from workbench.diagnostics.defects.report import Report

__all__ = ["Report", "diagnose"]
