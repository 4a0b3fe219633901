"""The workbench: one 3D view of a mesh, with its panels."""

import os
from typing import Any

import traitlets

from workbench.diagnostics.defects import worst_severity
from workbench.diagnostics.repair import DEFAULT_FIXES, FIXES, repair
from workbench.diagnostics.snapshots import snapshot
from workbench.mesh import Mesh
from workbench.ops.options import WEIGHTINGS
from workbench.view import inspector, losses, markup, tuning
from workbench.view.model.arrays import Floats, as_array
from workbench.view.panels.step_gradients import Loss
from workbench.view.base import BaseViewer
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.controls import Controls, Readout, Widget, row
from workbench.view.items import Items, Source, public, read
from workbench.view.widgets.outcome import Latest, Notices, Outcome
from workbench.view.panels.defects import DefectsPanel, next_repairs
from workbench.view.panels.gradients import GradientsPanel
from workbench.view.panels.neighbors import NeighborsPanel
from workbench.view.panels.panel import Contribution, Panel, Situation
from workbench.view.panels.sampling import SamplingPanel
from workbench.view.panels.sidebar import TABS, sidebar
from workbench.view.panels.smoothing import SmoothingPanel
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import MAX_FACES
from workbench.view.panels.smoother import Smoother
from workbench.view.subject import Subject
from workbench.view.panels.target import Target
from workbench.view.widgets.traits import Checked, Choice, Count, Finite, report_keys

# These end a look at the input that the user did not ask for.
_SMOOTHING = {"lam", "mu", "steps", "method", "weighting", "pin", "graph"}
# A slider must not set off a neighbor graph with more edges than this, or than 32 for each vertex.
_MOST_EDGES = 8_000_000


def explore(
    mesh: Source, *, loss: Loss | None = None, target: Source | None = None, max_faces: int = MAX_FACES
) -> "Explorer":
    """Open the workbench on a mesh: see its defects, neighbors, samples and gradients, and smooth it live.

    The mesh may be broken. Operators run on its sound part (`nan_policy="omit"`), and the rest is marked.

    Args:
        mesh: A mesh, a point cloud, a batch or a path. A batch opens on its first item with errors, or
            else with warnings.
        loss: Takes the smoothed `Mesh` and returns a scalar, or a dict of scalars that are summed. Its
            gradient flows back through the smoothing to the input's vertices.
        target: A mesh, points or a path. Offers the chamfer distance to it as a loss, and a button that
            tunes `lam` and `mu` to it. A target with faces counts as its surface.
        max_faces: A mesh with more faces, or a cloud with over a quarter as many points, is drawn reduced.

    Example:
        >>> lab = wb.explore(wb.examples.noisy(wb.examples.sphere(2)))
        >>> lab.steps = 20
        >>> lab
        Explorer(162 vertices, 320 faces; k=16, lam=0.5, mu=-0.53, steps=20)
        >>> print(lab.code)
        result = wb.taubin_smooth(mesh, lam=0.5, mu=-0.53, steps=20)
    """
    return Explorer(mesh, loss=loss, target=target, max_faces=max_faces)


class Explorer(BaseViewer):
    """The workbench that `explore` opens. Leave it at the end of a cell to display it.

    Every control is a trait, linked to it both ways. These are its own; the rest are as in `Viewer`.

    Attributes:
        panel: The open panel: "defects", "neighbors", "sampling", "smoothing" or "gradients".
        k: The number of neighbors shown, and smoothed over if `graph` is "knn".
        lam, mu, steps, weighting: As in `taubin_smooth`.
        pin: None or "boundary".
        method: "taubin" or "laplacian".
        graph: Smooth over the mesh's "edges", or over the k nearest: "knn". A cloud has only the latter.
        before: Whether the input is drawn, rather than the smoothed mesh.
        repairs: The report keys that `repair` fixes before anything else. True stands for its defaults.
        normals: Whether the Neighbors panel draws normals.
        sampling, num_samples: "random", "even" or "farthest", and how many.
        loss: A function, or "chamfer", "laplacian", "edge" or "normal_consistency".
    """

    panel = Choice(list(TABS.values()), "smoothing").tag(setting=True)
    k = Count(16, least=1).tag(setting=True)
    lam = Finite(0.5).tag(setting=True)
    mu = Finite(-0.53).tag(setting=True)
    steps = Count(10, least=0).tag(setting=True)
    method = Choice(["taubin", "laplacian"], "taubin").tag(setting=True)
    weighting = Choice(WEIGHTINGS, "uniform").tag(setting=True)
    pin = Choice(["boundary"], None, allow_none=True).tag(setting=True)
    graph = Choice(["edges", "knn"], "edges").tag(setting=True)
    before = traitlets.Bool(False).tag(setting=True)
    repairs = Checked(()).tag(setting=True)
    normals = traitlets.Bool(False).tag(setting=True)
    sampling = Choice(["random", "even", "farthest"], "random").tag(setting=True)
    num_samples = Count(2000, least=1).tag(setting=True)
    loss = Checked("laplacian").tag(setting=True)

    _can_repair = True

    def __init__(
        self,
        mesh: Source,
        *,
        loss: Loss | None = None,
        target: Source | None = None,
        max_faces: int = MAX_FACES,
    ) -> None:
        super().__init__("explore", max_faces)
        if loss is not None and not callable(loss):
            raise TypeError(
                f"explore: loss must be a function of the mesh, not a {type(loss).__name__}. "
                "Pass it as loss=lambda mesh: ..."
            )
        self._items = Items(*read("explore", mesh))
        self._targets = None if target is None else Items(read("explore", target)[0])
        if self._targets is not None and self._targets.shape not in ((), self._items.shape):
            mine = f"has batch shape {self._items.shape}" if self._items.shape else "is not a batch"
            raise ValueError(
                f"explore: target has batch shape {self._targets.shape}, but the mesh {mine}. "
                "Pass one target, or one for each item."
            )
        self._loading = [
            f"{name} = wb.load({os.fspath(source)!r})"
            for name, source in (("mesh", mesh), ("target", target))
            if isinstance(source, str | os.PathLike)
        ]
        self._own_loss, self._code = loss, ""
        self._smoothed: Latest[Mesh] = Latest()
        self._result: Mesh | None = None
        self._tuned: Smoother | None = None
        self._listing = Readout()
        self._repairing = DefectsPanel(self, self._defects, self._next_repairs)
        self._neighbors = NeighborsPanel(self)
        self._smoothing = SmoothingPanel(lambda: self._subject.is_cloud, has_target=target is not None)
        self._gradients = GradientsPanel(self, self._losses)
        self._panels: dict[str, Panel] = {
            "defects": self._repairing,
            "neighbors": self._neighbors,
            "sampling": SamplingPanel(self),
            "smoothing": self._smoothing,
            "gradients": self._gradients,
        }

        with self._holding(redraw=True):
            self.item = public(self._items.first)
            self._choose_subject()
            subject = self._subject
            self.loss = loss if loss is not None else "laplacian" if target is None else "chamfer"
            self.selected = inspector.facing_camera(subject.verts, subject.frame)
            if loss is not None:
                self.panel = "gradients"
            elif worst_severity(subject.found) == "error" or (
                worst_severity(subject.found) == "warning" and target is None
            ):
                self.panel = "defects"
            # Smoothing drags an outlier's neighbors out of sight after it.
            self.before = self._before_for_now = "far_vertices" in subject.found

    @property
    def result(self) -> Mesh:
        """The smoothed mesh, as the operator returns it. Raises if the operator refuses the settings."""
        with self._lock:
            outcome = self._smooth()
        if outcome.error is not None:
            raise outcome.error
        assert outcome.value is not None
        # A copy, so that editing it does not change what is shown or what the next call returns.
        return snapshot(outcome.value).to(self._items.device)

    @property
    def code(self) -> str:
        """The Python that computes `result`, and what the open panel shows, from `mesh`."""
        return self._code

    def tune(self) -> None:
        """Set `lam` and `mu` by gradient descent on the chamfer distance from the result to the target.

        They stay between the sliders' ends and stable. They are left as they are if nothing does better.
        """
        with self._holding():
            if self._target is None:
                raise ValueError(
                    "tune: there is no target. Open the workbench with wb.explore(mesh, target=...)."
                )
            if self.steps == 0:
                raise ValueError("tune: with steps=0, lam and mu change nothing. Set steps first.")
            mesh, target, progress = self._subject.mesh, self._target, self._smoothing.tuning
            best = self._smoother
            start = least = tuning.distance(best, mesh, target)
            try:
                for done, (smoother, distance) in enumerate(tuning.descend(best, mesh, target), 1):
                    if distance < least:
                        best, least = smoother, distance
                    progress.html = markup.note(f"Round {done} of {tuning.ROUNDS}")
            finally:
                progress.html = markup.note(f"Chamfer {start:.3g} → {least:.3g}")
            self.lam, self.mu = best.lam, self.mu if best.mu is None else best.mu
            self._tuned = best

    def __repr__(self) -> str:
        settings = f"k={self.k}, lam={self.lam}, mu={self.mu}, steps={self.steps}"
        return f"Explorer({', '.join(self._details())}; {settings})"

    @property
    def _smoother(self) -> Smoother:
        """The call that the settings now stand for."""
        cloud = self._subject.is_cloud
        mu = self.mu if self.method == "taubin" else None
        k = self.k if cloud or self.graph == "knn" else None
        return Smoother(self.lam, mu, self.steps, self.weighting, None if cloud else self.pin, k)

    def _smooth(self) -> Outcome[Mesh]:
        smoother, subject = self._smoother, self._subject
        return self._smoothed.get((subject, smoother), lambda: smoother(subject.mesh))

    def _losses(self) -> dict[str, Any]:
        """The losses on offer, by their labels."""
        names = losses.offered(cloud=self._subject.is_cloud, target=self._target is not None)
        own = {} if self._own_loss is None else {"Your loss": self._own_loss}
        return own | {losses.LABELS[name]: name for name in names}

    def _choose_subject(self) -> None:
        place, device = self._items.place(self.item), self._items.device
        index = "".join(f"[{i}]" for i in place)
        mesh, repaired = self._items[place].to(device), None
        self._source, self._preparing = f"mesh{index}", []
        self._repairing.repaired.html = ""
        if self.repairs:
            repaired = repair(mesh, fix=self.repairs)
            assert isinstance(repaired.mesh, Mesh)
            fix = "" if set(self.repairs) == set(DEFAULT_FIXES) else f", fix={list(self.repairs)}"
            self._preparing = [f"repaired = wb.repair({self._source}{fix}).mesh".replace("'", '"')]
            mesh, self._source = repaired.mesh, "repaired"
            self._repairing.tell(repaired)
        self._subject = Subject(mesh, self._max_faces, repaired=repaired)
        self._target: Target | None = None
        if (targets := self._targets) is not None:
            target = targets[place if targets.shape else ()]
            code = f"target{index if targets.shape else ''}"
            self._target = Target(target.to(device), code, mesh)

    def _react(self, changed: set[str]) -> None:
        if changed & {"item", "repairs"}:
            self._choose_subject()
        if "repairs" in changed and "defect" not in changed:
            self.defect = None
        if "item" in changed and "selected" not in changed:
            self.selected = None
        if self._subject.is_cloud:
            self.graph = "knn"
        if callable(self.loss):
            self._own_loss = self.loss
        elif self.loss not in self._losses().values():
            self.loss = "laplacian"
        if "loss" in changed:
            self._gradients.terms = None
            self.term = self.term if "term" in changed else None
        self._choose_before_or_after(changed)
        if self._tuned != self._smoother or "item" in changed:
            self._smoothing.tuning.html = ""

    def _choose_before_or_after(self, changed: set[str]) -> None:
        """Draw the input on a flight to a defect, until the user turns to the smoothing again."""
        smoothing = changed & _SMOOTHING or ("panel" in changed and self.panel == "smoothing")
        if "before" in changed:
            self._before_for_now = False
        elif self._before_for_now and smoothing:
            self.before = self._before_for_now = False
        elif self.defect is not None and ("defect" in changed or self._must_fly) and not self.before:
            # Smoothing would have pulled a sliver or a duplicate apart.
            self.before = self._before_for_now = True

    def _positions(self, notices: Notices) -> Floats:
        subject, smoother = self._subject, self._smoother
        most = max(_MOST_EDGES // max(len(subject.verts), 1), 32)
        wanted = smoother.steps or (subject.is_cloud and self.panel == "gradients")
        if wanted and min(smoother.k or 0, len(subject.verts)) > most:
            self._result = None
            notices.warnings.append(
                f"Smoothing over more than {most:,} neighbors is too slow to follow a slider here, so "
                "this is the input. Lower K, or read lab.result, which smooths with any K."
            )
        else:
            self._result = notices.take("Smoothing", self._smooth())
        return subject.verts if self.before or self._result is None else as_array(self._result.verts)

    def _contribute(self, placement: Placement, notices: Notices) -> Contribution:
        policy = ', nan_policy="omit"' if worst_severity(self._subject.found) == "error" else ""
        now = Situation(
            self._subject,
            placement,
            self._smoother,
            self._result,
            self._target,
            notices,
            self._source,
            policy,
        )
        added = self._panels[self.panel].draw(now)
        near = self._neighbors.around_selection(now)
        added.drawing += near.drawing
        added.facts += near.facts
        smoothing = f"result = {self._smoother.code(self._source, policy)}"
        self._code = "\n".join([*self._loading, *self._preparing, smoothing, *added.code])
        self._listing.html = markup.code(self._code)
        return added

    def _terms(self) -> list[str] | None:
        return self._gradients.terms if self._drawn.get("loss") == self.loss else None

    def _lists_defects(self) -> bool:
        return self.panel == "defects"

    def _printed(self) -> tuple[str, str]:
        return self._panels[self.panel].readout.html, self._listing.html

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        side = sidebar(self, controls, self._panels)
        return [row("body wb-tall", canvas, side), controls.readout(self._listing, "code")]

    def _next_repairs(self) -> tuple[str, ...]:
        return next_repairs(self._subject.found, self.repairs)

    def _on_fix(self, *keys: str) -> None:
        self.repairs = (*self.repairs, *(keys or self._next_repairs()))

    def _on_undo(self) -> None:
        self.repairs = ()

    def _on_tune(self) -> None:
        self.tune()

    @traitlets.validate("graph")
    def _check_graph(self, proposal: traitlets.Bunch) -> str:
        if proposal.value == "edges" and self._subject.is_cloud:
            raise traitlets.TraitError('graph must be "knn" for a point cloud, which has no edges.')
        return proposal.value

    @traitlets.validate("repairs")
    def _check_repairs(self, proposal: traitlets.Bunch) -> tuple[str, ...]:
        keys = proposal.value
        return report_keys(
            "repairs", (DEFAULT_FIXES if keys else ()) if isinstance(keys, bool) else keys, FIXES
        )

    @traitlets.validate("loss")
    def _check_loss(self, proposal: traitlets.Bunch) -> Any:
        names = losses.offered(cloud=self._subject.is_cloud, target=self._target is not None)
        if not callable(proposal.value) and not (isinstance(proposal.value, str) and proposal.value in names):
            raise traitlets.TraitError(
                f"loss must be a function of the mesh or one of {names}, not {proposal.value!r}."
            )
        return proposal.value
