"""The workbench: one 3D view of a mesh, with its panels."""

import base64
import math
import threading
from typing import Any

import ipywidgets
import numpy as np
import plotly.graph_objects as go
import traitlets

from workbench.mesh import Mesh
from workbench.view import markup
from workbench.view.canvas import Canvas
from workbench.view.controls import styled
from workbench.view.figure import plotly_figure
from workbench.view.frame import Floats, Frame
from workbench.view.outcome import Outcome, attempt
from workbench.view.panels.defects import DefectsPanel
from workbench.view.panels.gradients import GradientsPanel, Loss
from workbench.view.panels.neighbours import NeighboursPanel
from workbench.view.panels.smoothing import SmoothingPanel
from workbench.view.placement import Placement
from workbench.view.scene import Scene
from workbench.view.still import still
from workbench.view.subject import Source, Subject, as_array


def explore(mesh: Source, *, loss: Loss | None = None, target: Source | None = None) -> "Explorer":
    """Open the workbench on a mesh: see its defects, neighbours and gradients, and smooth it live.

    The mesh may be broken. Operators run on its sound part (`nan_policy="omit"`), and the rest is marked.

    Args:
        mesh: A mesh, a point cloud or a path. A batch opens on its first item with errors.
        loss: Takes the smoothed `Mesh` and returns a scalar, or a dict of scalars that are summed. Its
            gradient flows back through the smoothing to the input's vertices.
        target: A mesh, points or a path. Offers the chamfer distance to its vertices as the loss. With
            neither `loss` nor `target`, the loss is the roughness that the smoothing leaves.

    Example:
        >>> lab = wb.explore(wb.examples.noisy(wb.examples.sphere(2)))
        >>> lab.steps = 20
        >>> lab
        Explorer(162 vertices, 320 faces; k=16, lam=0.5, mu=-0.53, steps=20)
        >>> lab.result
        Mesh(verts=(162, 3), faces=(320, 3))
    """
    return Explorer(mesh, loss=loss, target=target)


class Explorer(traitlets.HasTraits):
    """The workbench that `explore` opens. Leave it at the end of a cell to display it.

    Its settings are traits, linked to the sliders both ways. A value beyond a slider's ends stretches it.

    Attributes:
        k: The number of neighbours shown, and the number that a cloud is smoothed over.
        lam: The factor of each smoothing step.
        mu: The factor of Taubin's inflating half step.
        steps: The number of smoothing steps; 0 shows the input.
        error: What the smoothing or the loss raised at the current settings, or None. Read-only.
    """

    k = traitlets.Int(16, min=1).tag(setting=True)
    lam = traitlets.CFloat(0.5).tag(setting=True)
    mu = traitlets.CFloat(-0.53).tag(setting=True)
    steps = traitlets.Int(10, min=0).tag(setting=True)
    error = traitlets.Instance(Exception, allow_none=True, read_only=True)

    def __init__(self, mesh: Source, *, loss: Loss | None = None, target: Source | None = None) -> None:
        super().__init__()
        if loss is not None and not callable(loss):
            raise TypeError(
                f"explore: loss must be a function of the mesh, not a {type(loss).__name__}. "
                "Pass it as loss=lambda mesh: ..."
            )
        self._subject = subject = Subject(mesh)
        points = None if target is None else subject.counterpart(target)
        self._frame = Frame.around(as_array(subject.mesh.verts))
        self._scene = Scene(self._frame, [])
        # JupyterLab may deliver a control's event on a thread of its own while a cell is running.
        self._lock = threading.RLock()

        self._defects = DefectsPanel(subject)
        self._smoothing = SmoothingPanel(subject, self, self._refresh)
        self._neighbours = NeighboursPanel(subject, self, self._frame)
        self._gradients = GradientsPanel(subject, loss, points, self._refresh)
        self._canvas = Canvas(on_pick=self._select)
        self._messages = styled(ipywidgets.HTML(), "wb-messages")
        self._widget = self._lay_out()

        self.observe(lambda _: self._refresh(), self.trait_names(setting=True))
        self._refresh()

    @property
    def result(self) -> Mesh:
        """The smoothed mesh, as the operator returns it. Raises if the operator refuses the settings."""
        with self._lock:
            outcome = self._smoothing.outcome()
        if outcome.error is not None:
            raise outcome.error
        assert outcome.value is not None
        # A copy, so that editing it does not change what is shown or what the next call returns.
        return outcome.value.with_verts(outcome.value.verts.clone())

    @property
    def figure(self) -> go.Figure:
        """The current 3D view as a new, plain plotly Figure, seen from the first viewpoint."""
        return plotly_figure(self._scene)

    def __repr__(self) -> str:
        subject = ", ".join(filter(None, [self._subject.size, self._subject.origin]))
        return f"Explorer({subject}; k={self.k}, lam={self.lam}, mu={self.mu}, steps={self.steps})"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        live = self._widget._repr_mimebundle_(**options) if self._widget.comm is not None else {}
        picture = base64.b64encode(still(self._scene)).decode()
        return {**live, "text/plain": repr(self), "image/png": picture}

    @traitlets.validate("lam", "mu")
    def _check_finite(self, proposal: traitlets.Bunch) -> float:
        if not math.isfinite(proposal.value):
            raise traitlets.TraitError(f"{proposal.trait.name} must be finite, not {proposal.value}.")
        return proposal.value

    def _lay_out(self) -> ipywidgets.VBox:
        subject = self._subject
        details = " · ".join(filter(None, [subject.size, subject.origin]))
        header = styled(ipywidgets.HTML(markup.header(subject.title, details)), "wb-header")
        stage = styled(ipywidgets.Box([self._canvas, self._messages]), "wb-stage")
        sections = self._defects, self._smoothing, self._neighbours, self._gradients
        panels = styled(ipywidgets.VBox([section.widget for section in sections]), "wb-panels")
        body = styled(ipywidgets.HBox([stage, panels]), "wb-body")
        return styled(ipywidgets.VBox([header, body]), "wb-explorer")

    def _select(self, vertex: int) -> None:
        self._neighbours.vertex = vertex
        self._refresh()

    def _refresh(self) -> None:
        with self._lock:
            drawing = attempt(self._draw)
            outcomes = {**(drawing.value or {}), "The view": drawing}
            errors = {stage: each.error for stage, each in outcomes.items() if each.error is not None}
            warnings = dict.fromkeys(text for each in outcomes.values() for text in each.warnings)
            self._messages.value = "".join(
                [
                    markup.message("error", f"{stage} failed.", _describe(error))
                    for stage, error in errors.items()
                ]
                + [markup.message("warning", "Warning.", text) for text in warnings]
            )
            self.set_trait("error", next(iter(errors.values()), None))

    def _draw(self) -> dict[str, Outcome]:
        """Draw whatever can be computed, and return how each computation went."""
        smoothing = self._smoothing.outcome()
        verts = as_array((self._subject.mesh if smoothing.value is None else smoothing.value).verts)
        placement = Placement(verts, self._subject.faces, self._frame_for(verts))
        smoother = self._smoothing.smoother if smoothing.error is None else None
        gradient, loss = self._gradients.update(placement, smoother)
        selection, search = self._neighbours.update(placement, self.k)
        layers = [
            *placement.body(gradient.levels),
            *gradient.layers,
            *selection,
            *self._defects.update(placement),
        ]
        self._scene = Scene(placement.frame, layers, gradient.scale)
        self._canvas.draw(self._scene)
        return {"Smoothing": smoothing, "The loss": loss, "The neighbour search": search}

    def _frame_for(self, verts: Floats) -> Frame:
        """The input's frame, unless most of the result has left it, as when smoothing is unstable."""
        finite = np.isfinite(verts).all(-1)
        return self._frame if 2 * self._frame.holds(verts).sum() >= finite.sum() else Frame.around(verts)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
