"""`repair`: removing defects. The fixes edit indices only, and `assembly` then gathers positions and data."""

from workbench.diagnostics.repair.repairing import Repaired, repair

__all__ = ["Repaired", "repair"]
