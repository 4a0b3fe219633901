"""`Recorder`: keeping a training run, to see afterwards where it diverged."""

from workbench.diagnostics.recorder.history import RecordedStep
from workbench.diagnostics.recorder.recorder import Recorder, loss_curves, run_status

__all__ = ["RecordedStep", "Recorder", "loss_curves", "run_status"]
