"""`Recorder`: keeping a training run, to see afterwards where it diverged.

`divergence` checks each step, with a detector from `explosion` for each measure. `status` combines the
results into the state of the run, and `history` decides which steps are kept. These terms are used:

- A *measure* is the mesh's size, the loss, or the largest component of the gradient.
- An *explosion* is a measure that exceeds its baseline from early in the run by a given factor.
- A *surge* is exponential growth by that factor which is not an explosion yet. If it becomes one, the
  explosion is dated from the start of the surge.
- A *spike* is an explosion from which the run has recovered.
- A step is *bad* if it is non-finite or part of an explosion. Its *fault* is the text that says why.
- A *record* is a `RecordedStep`, as opposed to the step's number.
"""

from workbench.diagnostics.recorder.history import RecordedStep
from workbench.diagnostics.recorder.recorder import Recorder, loss_curves, run_status

__all__ = ["RecordedStep", "Recorder", "loss_curves", "run_status"]
