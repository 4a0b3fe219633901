"""Finding the operator and the line that make a NaN, in any PyTorch code."""

from workbench.diagnostics.tracing.error import NaNOriginError
from workbench.diagnostics.tracing.modes import trace_nan

__all__ = ["NaNOriginError", "trace_nan"]
