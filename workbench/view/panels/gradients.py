"""The gradient of a loss on the smoothed mesh with respect to the input."""

from typing import Any

import numpy as np

from workbench.view.model.arrays import Floats, as_array
from workbench.view.model.gradient import Gradient, Term
from workbench.view.panels import losses
from workbench.view.panels.panel import PanelInput, PanelOutput
from workbench.view.panels.state import MESH
from workbench.view.panels.step_gradients import Loss, step_gradients
from workbench.view.render import markup, summaries
from workbench.view.render.charts import Band, Curve, line_chart
from workbench.view.render.content import Spec
from workbench.view.render.notices import Latest
from workbench.view.render.presenter import Snapshot
from workbench.view.scene import palette
from workbench.view.widgets.controls import Controls, Options, Widget, labeled, styled


class GradientsPanel:
    def __init__(self, *, has_target: bool) -> None:
        self._has_target = has_target
        self._latest: Latest[tuple[Gradient, dict[str | None, Floats]]] = Latest()

    def widgets(self, controls: Controls) -> list[Widget]:
        recompute = styled(controls.button("Recompute", "recompute"), "quiet")
        is_own = controls.only_if(lambda snapshot: callable(snapshot.state.loss), recompute)
        return [labeled("Loss", controls.menu("loss", self._loss_options), is_own)]

    def compute(self, given: PanelInput) -> PanelOutput:
        state, smoother, names = given.state, given.smoother, given.names
        if given.result is None:
            return PanelOutput(html=markup.note("There is no gradient without a smoothed mesh."))
        loss, lines = state.loss, ["return given.loss(smoothed)"]
        if isinstance(loss, str):
            loss, lines = losses.built_in(
                loss, state.k if given.geometry.is_cloud else None, given.target, names.policy
            )
        code = [
            "def objective(m):",
            f"    smoothed = {smoother.code('m', names.policy)}",
            *(f"    {line}" for line in lines),
            f"flow = wb.gradient_flow(objective, {names.mesh})",
        ]
        inputs = given.geometry, smoother, state.loss, state.evaluation
        found = given.notices.take("The loss", self._latest.get(inputs, lambda: _differentiate(loss, given)))
        if found is None:
            return PanelOutput(html=markup.note("There is no gradient, because of the error."), code=code)

        gradient, norms_by_term = found
        if state.term not in (None, *gradient.terms):
            given.notices.warnings.append(f"The loss has no term {state.term!r}, so this is the whole of it.")
        term = gradient.term(state.term)
        norms = norms_by_term[term.name]
        html = summaries.term_table(gradient, state.term)
        html += summaries.largest_gradients(MESH, given.geometry, term, state.selected)
        html += markup.title("Gradient norm at each step")
        if len(norms) == 1:
            summary = markup.note(f"{norms[0]:.3g}, with no smoothing to flow through.")
            return PanelOutput(gradient=gradient, html=html, summary=summary, code=code)
        summary = markup.note(f"{norms[-1]:.3g} at the loss, {norms[0]:.3g} at the input.")
        return PanelOutput(gradient=gradient, html=html, chart=_step_chart(norms), summary=summary, code=code)

    def _loss_options(self, snapshot: Snapshot[Any]) -> Options:
        is_cloud, own = snapshot.computed.structures[MESH].geometry.is_cloud, snapshot.state.own_loss
        built_in = {
            losses.LABELS[name]: name
            for name in losses.offered(is_cloud=is_cloud, has_target=self._has_target)
        }
        return built_in if own is None else {"Your loss": own, **built_in}


def _differentiate(loss: Loss, given: PanelInput) -> tuple[Gradient, dict[str | None, Floats]]:
    found = step_gradients(loss, given.smoother, given.geometry.mesh)
    flow = found.flow
    terms = {
        str(name): Term(flow.losses[name].item(), as_array(grad), str(name))
        for name, grad in flow.terms.items()
    }
    total = Term(sum(loss.item() for loss in flow.losses.values()), as_array(flow.grad))
    return Gradient(total, terms, flow.conflicts), found.norms


def _step_chart(norms: Floats) -> Spec:
    """The gradient's norm at the mesh after each step."""
    nonfinite = np.flatnonzero(~np.isfinite(norms))
    bands = [Band(nonfinite[0] - 0.5, nonfinite[-1] + 0.5, "fault", "non-finite")] if len(nonfinite) else []
    curve = Curve(np.arange(float(len(norms))), norms, palette.CURVES[0])
    return line_chart(
        [curve], x_name="input ← step ← loss", y_name="norm", x_range=(0, len(norms) - 1), bands=bands
    )
