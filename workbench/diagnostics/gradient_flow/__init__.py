"""`gradient_flow`: the gradient that each term of a loss sends to each vertex."""

from workbench.diagnostics.gradient_flow.gradients import gradient_flow
from workbench.diagnostics.gradient_flow.result import GradientFlow, flow_snapshot

__all__ = ["GradientFlow", "flow_snapshot", "gradient_flow"]
