"""`trace_nan`: finding the operator and the line that make a NaN, in any PyTorch code.

`modes` intercepts every torch operator and hands it to the `NaNTracer`, which checks its outputs. `calls`
tells what the operator read and wrote, and `call_sites` which line of the user's ran it. Together they make
an `Origin`, from which `error` writes the message. This has nothing to do with the tracing that
`torch.compile` does.
"""

from workbench.diagnostics.tracing.error import NaNOriginError
from workbench.diagnostics.tracing.modes import trace_nan

__all__ = ["NaNOriginError", "trace_nan"]
