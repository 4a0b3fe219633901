"""`gradient_flow`: the gradient that each term of a loss sends to each vertex."""

from workbench.diagnostics.gradient_flow.gradients import gradient_flow
from workbench.diagnostics.gradient_flow.result import GradientFlow

__all__ = ["GradientFlow", "gradient_flow"]
