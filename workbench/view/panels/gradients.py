"""The gradient of a loss on the smoothed mesh with respect to the input."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from workbench.view import losses, markup, palette
from workbench.view.model.arrays import Floats, as_array
from workbench.view.panels.step_gradients import Loss, backflow
from workbench.view.chart import Axis, Band, Curve, chart
from workbench.view.widgets.controls import Controls, Options, Readout, Widget, labeled, row
from workbench.view.gradient import Gradient, Term
from workbench.view.widgets.outcome import Latest
from workbench.view.panels.panel import Contribution, Situation

if TYPE_CHECKING:
    from workbench.view.explorer import Explorer


class GradientsPanel:
    """`terms` names the terms of the loss, once it has run."""

    def __init__(self, lab: "Explorer", offered: Callable[[], Options]) -> None:
        self._lab, self._offered = lab, offered
        self._latest: Latest[tuple[Gradient, dict[str | None, Floats]]] = Latest()
        self.readout = Readout()
        self.terms: list[str] | None = None

    def widgets(self, controls: Controls) -> list[Widget]:
        return [
            labeled("Loss", controls.menu("loss", self._offered)),
            labeled(
                "Show", row("toggles", controls.toggle("color", "Color"), controls.toggle("lines", "Lines"))
            ),
            controls.readout(self.readout, "gradients", buttons=True),
        ]

    def draw(self, now: Situation) -> Contribution:
        lab, self.terms = self._lab, None
        if now.result is None:
            self.readout.html = markup.note("There is no gradient without a smoothed mesh.")
            return Contribution()
        smoother = now.smoother
        k = lab.k if now.subject.is_cloud else None
        loss, lines = lab.loss, ["return loss(smoothed)"]
        if isinstance(loss, str):
            loss, lines = losses.built_in(loss, k, now.target, now.policy)
        code = [
            "def objective(m):",
            f"    smoothed = {smoother.code('m', now.policy)}",
            *(f"    {line}" for line in lines),
            f"flow = wb.gradient_flow(objective, {now.source})",
        ]
        settings = now.subject, smoother, lab.loss
        found = now.notices.take("The loss", self._latest.get(settings, lambda: _differentiate(loss, now)))
        if found is None:
            self.readout.html = markup.note("There is no gradient, because of the error.")
            return Contribution(code=code)

        gradient, norms = found
        self.terms = list(gradient.terms)
        if lab.term not in (None, *self.terms):
            now.notices.warnings.append(f"The loss has no term {lab.term!r}, so this is the whole of it.")
        self.readout.html = gradient.table(lab.term) + _by_step(norms.get(lab.term, norms[None]))
        contribution = gradient.draw(now.placement, lab.term, lines=lab.lines)
        contribution.code = code
        return contribution


def _differentiate(loss: Loss, now: Situation) -> tuple[Gradient, dict[str | None, Floats]]:
    found = backflow(loss, now.smoother, now.subject.mesh)
    flow = found.flow
    terms = {str(name): Term(flow.losses[name].item(), as_array(grad)) for name, grad in flow.terms.items()}
    total = Term(sum(loss.item() for loss in flow.losses.values()), as_array(flow.grad))
    return Gradient(total, terms, flow.conflicts), found.norms


def _by_step(norms: Floats) -> str:
    """The chart of the gradient's norm at the mesh after each step."""
    steps = len(norms) - 1
    heading = markup.title("Gradient norm at each step")
    if steps == 0:
        return heading + markup.note(f"{norms[0]:.3g}, with no smoothing to flow through.")
    broken = np.flatnonzero(~np.isfinite(norms))
    bands = [Band(broken[0] - 0.5, broken[-1] + 0.5, "fault", "non-finite")] if len(broken) else []
    curve = Curve(np.arange(steps + 1.0), norms, palette.CURVES[0])
    drawn = chart([curve], Axis(0, steps, [0, steps]), Axis.holding(norms), bands, "input ← step ← loss")
    ends = f"{norms[-1]:.3g} at the loss, {norms[0]:.3g} at the input."
    return heading + drawn + markup.note(ends)
