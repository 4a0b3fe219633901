"""The workbench: one 3D view of a mesh, with its panels."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import traitlets

from workbench.diagnostics.defects import worst_severity
from workbench.diagnostics.repair import DEFAULT_FIXES, FIXES
from workbench.diagnostics.snapshots import snapshot
from workbench.mesh import Mesh
from workbench.ops.options import WEIGHTINGS
from workbench.view.model.batch import Batch, MeshOrPath, as_item, read_mesh
from workbench.view.model.geometry import Geometry
from workbench.view.model.inputs import Values
from workbench.view.model.selection import facing_camera
from workbench.view.panels import losses, tuning
from workbench.view.panels.code import Arguments, look_up
from workbench.view.panels.defects import next_repairs
from workbench.view.panels.sidebar import TABS, sidebar
from workbench.view.panels.smoother import METHODS
from workbench.view.panels.state import BEFORE, MESH, TARGET, ExplorerState, settle
from workbench.view.panels.step_gradients import Loss
from workbench.view.panels.workspace import Workspace
from workbench.view.render import markup
from workbench.view.render.notices import Notices
from workbench.view.render.presenter import Computed
from workbench.view.scene.reduction import MAX_FACES
from workbench.view.widgets.base import BaseViewer, Per
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.checks import check_report_keys
from workbench.view.widgets.controls import Controls, Widget, row
from workbench.view.widgets.display import is_live
from workbench.view.widgets.idle import IdleWork
from workbench.view.widgets.precompiling import precompile_panels
from workbench.view.widgets.traits import Checked, Choice, Count, Finite


def explore(
    mesh: MeshOrPath,
    *,
    loss: Loss | None = None,
    target: MeshOrPath | None = None,
    max_faces: int = MAX_FACES,
) -> "Explorer":
    """Open the explorer on a mesh: see its defects, neighbors, samples and gradients, and smooth it live.

    The mesh may be broken. Operators run on its valid part (`nan_policy="omit"`), and the rest is marked.

    Args:
        mesh: A mesh, a point cloud, a batch or a path. A batch opens on its first item with errors, or
            else with warnings.
        loss: Takes the smoothed `Mesh` and returns a scalar, or a dict of scalars that are summed. Its
            gradient flows back through the smoothing to the input's vertices.
        target: A mesh, points or a path, which is drawn translucent. Offers the chamfer distance to it as a
            loss, and a button that tunes the filter to it. A target with faces counts as its surface.
        max_faces: A mesh with more faces, or a cloud with 2.5 times as many points, is drawn reduced.

    Example:
        >>> lab = wb.explore(wb.examples.noisy(wb.examples.sphere(2)))
        >>> lab.steps = 20
        >>> lab
        Explorer(162 vertices, 320 faces; k=16, lam=0.5, mu=-0.53, steps=20)
        >>> print(lab.code.splitlines()[-1])
        result = wb.taubin_smooth(given.mesh, lam=0.5, mu=-0.53, steps=20)
    """
    return Explorer(mesh, loss=loss, target=target, max_faces=max_faces)


class Explorer(BaseViewer[ExplorerState]):
    """The viewer with sliders that `explore` opens. Leave it at the end of a cell to display it.

    Every control is a trait, linked to it both ways. These are its own; the rest are as in `Viewer`. Its
    structures are "mesh", "target", and "before", which `layout = "grid"` draws beside the smoothed mesh.

    Attributes:
        panel: The open panel: "defects", "neighbors", "sampling", "smoothing" or "gradients".
        k: The number of neighbors shown, and smoothed over if `graph` is "knn".
        lam, mu, steps, weighting: As in `taubin_smooth`. The implicit filter has a `lam` of its own,
            at first 10, which this trait holds while that is the method.
        sigma: As in `bilateral_smooth`.
        pin: None or "boundary".
        method: "taubin", "laplacian", "implicit" or, for a mesh with faces, "bilateral".
        graph: Smooth over the mesh's "edges", or over the k nearest: "knn". A cloud has only the latter.
        before: Whether the input is drawn, rather than the smoothed mesh.
        repairs: The report keys that `repair` fixes before anything else. True stands for its defaults.
        fill_holes, max_hole_edges: Whether `fill_holes` runs after those repairs, and its `max_edges`.
        normals: Whether the Neighbors panel draws normals.
        outliers, outlier_sigma: Whether that panel marks what `find_outliers` finds with k, and its `sigma`.
        sampling, num_samples: "random", "even" or "farthest", and how many.
        loss: A function, or "chamfer", "laplacian", "edge" or "normal_consistency". Assigning a function
            evaluates it again, even if it is the same.
    """

    panel = Choice(list(TABS.values()), ExplorerState.panel).tag(setting=True)
    k = Count(ExplorerState.k, least=1).tag(setting=True)
    lam = Finite(ExplorerState.lam).tag(setting=True)
    mu = Finite(ExplorerState.mu).tag(setting=True)
    sigma = Finite(ExplorerState.sigma).tag(setting=True)
    steps = Count(ExplorerState.steps, least=0).tag(setting=True)
    method = Choice(list(METHODS), ExplorerState.method).tag(setting=True)
    weighting = Choice(WEIGHTINGS, ExplorerState.weighting).tag(setting=True)
    pin = Choice(["boundary"], None, allow_none=True).tag(setting=True)
    graph = Choice(["edges", "knn"], ExplorerState.graph).tag(setting=True)
    before = traitlets.Bool(False).tag(setting=True)
    repairs = Checked(()).tag(setting=True)
    fill_holes = traitlets.Bool(False).tag(setting=True)
    max_hole_edges = Count(None, least=3, allow_none=True).tag(setting=True)
    normals = traitlets.Bool(False).tag(setting=True)
    outliers = traitlets.Bool(ExplorerState.outliers).tag(setting=True)
    outlier_sigma = Finite(ExplorerState.outlier_sigma).tag(setting=True)
    sampling = Choice(["random", "even", "farthest"], ExplorerState.sampling).tag(setting=True)
    num_samples = Count(ExplorerState.num_samples, least=1).tag(setting=True)
    loss = Checked(ExplorerState.loss).tag(setting=True)

    def __init__(
        self,
        mesh: MeshOrPath,
        *,
        loss: Loss | None = None,
        target: MeshOrPath | None = None,
        max_faces: int = MAX_FACES,
    ) -> None:
        super().__init__("explore", ExplorerState(), max_faces)
        if loss is not None and not callable(loss):
            raise TypeError(
                f"explore: loss must be a function of the mesh, not a {type(loss).__name__}. "
                "Pass it as loss=lambda mesh: ..."
            )
        whole, title = read_mesh("explore", mesh)
        batch, targets = Batch(whole), None if target is None else Batch(read_mesh("explore", target)[0])
        if targets is not None and targets.shape not in ((), batch.shape):
            own = f"has batch shape {batch.shape}" if batch.shape else "is not a batch"
            raise ValueError(
                f"explore: target has batch shape {targets.shape}, but the mesh {own}. "
                "Pass one target, or one for each item."
            )
        self._workspace = Workspace(batch, title, targets)
        self._idle_work = IdleWork(self._lock, lambda: self._redraw(force=True))
        self._own_names = (MESH, BEFORE) if targets is None else (MESH, BEFORE, TARGET)
        for name in self._own_names:
            self._add_handle(name)

        with self._batch(), self.cross_validation_lock:
            self.item = as_item(batch.first)
            geometry = self._workspace.geometry(replace(self._state, item=self.item))
            self.structure, self.up = MESH, geometry.mesh.up_axis or "z"
            self.selected = facing_camera(geometry, geometry.frame, geometry.frame.homes[self.up])
            severity = worst_severity(geometry.defects)
            if loss is not None:
                self.loss, self.panel = loss, "gradients"
            elif severity == "error" or (severity == "warning" and target is None):
                self.panel = "defects"
            if loss is None and target is not None:
                self.loss = "chamfer"
        if self.error is not None and self._snapshot.described is None:
            raise self.error  # There is no view to show it in.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "loss" and callable(value) and value == self.loss:
            self.recompute()
        super().__setattr__(name, value)

    @property
    def result(self) -> Mesh:
        """The smoothed mesh, as the operator returns it. Raises if the operator refuses the settings."""
        with self._lock, self._notice.watching():
            outcome = self._workspace.smooth(self._asked())
        if outcome.error is not None:
            raise outcome.error
        assert outcome.value is not None
        # A copy, so that editing it does not change what is shown or what the next call returns.
        return snapshot(outcome.value).to(self._workspace.batch.device)

    @property
    def code(self) -> str:
        """The Python that computes `result`, and what the open panel shows. It runs as it is."""
        return self._current().computed.code

    @staticmethod
    def arguments(key: str) -> Arguments:
        """Copies of the `mesh`, `target` and `loss` of the workbench whose `code` has this key."""
        return look_up(key)

    def recompute(self) -> None:
        """Evaluate the loss again, as after changing a weight that it reads."""
        with self._batch():
            self._state = replace(self._state, evaluation=self._state.evaluation + 1)

    def tune(self) -> None:
        """Set the method's `lam`, `mu` or `sigma` for the least chamfer distance from result to target.

        They stay between the sliders' ends and stable. They are left as they are if nothing does better.
        """
        with self._batch():
            state = self._asked()
            geometry, target = self._workspace.geometry(state), self._workspace.target(state)
            if target is None:
                raise ValueError(
                    "tune: there is no target. Open the workbench with wb.explore(mesh, target=...)."
                )
            best = state.smoother(is_cloud=geometry.is_cloud)
            if best.steps == 0:
                raise ValueError("tune: with steps=0, the other settings change nothing. Set steps first.")
            start = least = tuning.distance(best, geometry.mesh, target)
            try:
                for done, (smoother, distance) in enumerate(tuning.trials(best, geometry.mesh, target), 1):
                    if distance < least:
                        best, least = smoother, distance
                    self._show_text(tuning=markup.note(f"Round {done} of {tuning.num_trials(best)}"))
            finally:
                self._show_text(tuning="")
            for name in {"lam", "mu", "sigma"}.intersection(METHODS[best.method].options):
                setattr(self, name, getattr(best, name))
            self._state = replace(self._state, tuning=(best, f"Chamfer {start:.3g} → {least:.3g}"))

    def remove(self, name: str) -> None:
        """Take out a mesh or cloud that `add` put in."""
        self._check_not_own("remove", name)
        super().remove(name)

    def close(self) -> None:
        with self._lock:
            super().close()
            self._idle_work.submit(None)

    def __repr__(self) -> str:
        names = [name for name in ("lam", "mu", "sigma", "steps") if name in METHODS[self.method].options]
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in ("k", *names))
        return f"Explorer({', '.join(self._current().details)}; {settings})"

    def _accept(
        self, function: str, things: Mapping[str, Any], values: Values, vectors: Values, per: Per
    ) -> None:
        for name in things:
            self._check_not_own(function, name)
        super()._accept(function, things, values, vectors, per)

    def _check_not_own(self, function: str, name: str) -> None:
        if name in self._own_names:
            raise ValueError(
                f"{function}: {name!r} is the workbench's own. To hide it, set lab[{name!r}].visible = False."
            )

    def _prepare(
        self, state: ExplorerState, changed: Set[str]
    ) -> tuple[ExplorerState, Mapping[str, Geometry]]:
        workspace = self._workspace
        state = settle(state, changed, workspace.geometry(state), has_target=workspace.has_target)
        added = self._sources.structures(state.item, None, None)
        return state, workspace.geometries(state) | {name: each.geometry for name, each in added.items()}

    def _compute(self, state: ExplorerState, notices: Notices) -> Computed:
        added = self._sources.structures(state.item, None, None)
        computed = self._workspace.compute(state, added, notices)
        absent = [f"{name} has no item {state.item}." for name in self._sources.names if name not in added]
        return replace(computed, notes=computed.notes + absent)

    def _term_names(self) -> list[str] | None:
        described = self._snapshot.described
        if described is None or described.gradient is None or self._snapshot.state.loss != self.loss:
            return None
        return list(described.gradient.terms)

    def _lay_out(self, controls: Controls, canvas: Canvas) -> list[Widget]:
        # On a CUDA device the panels run Triton's kernels, which only that device can compile.
        if is_live() and self._workspace.batch.device.type != "cuda":
            geometries = self._workspace.geometries(self._state)
            precompile_panels(
                geometries[MESH].mesh, geometries[TARGET].mesh if TARGET in geometries else None
            )
        controls.after_redraw(lambda snapshot: self._idle_work.submit(snapshot.computed.idle_work))
        side = sidebar(controls, self._workspace.panels, self._act)
        return [row("body wb-tall", canvas, side), controls.readout("code")]

    def _on_k(self, k: int) -> None:
        """While smoothing follows the edges, K acts only in the Neighbors panel, so this opens that."""
        if k >= 1:
            self.k = k
            if self.graph == "edges":
                self.panel = "neighbors"

    def _on_smooth_over_knn(self) -> None:
        self.graph, self.panel = "knn", "smoothing"

    def _on_stage(self, stage: bool | str) -> None:
        self.layout, self.before = "grid" if stage == "both" else "overlay", stage is True

    def _on_fix(self, *keys: str) -> None:
        """Without keys, it fixes whatever does no harm, until nothing of that is left for a second click."""
        self.repairs = (*self.repairs, *keys)
        while not keys and (
            more := next_repairs(self._workspace.geometry(self._asked()).defects, self.repairs)
        ):
            self.repairs = (*self.repairs, *more)

    def _on_fill_holes(self) -> None:
        self.fill_holes = True

    def _on_undo(self) -> None:
        self.repairs, self.fill_holes = (), False

    def _on_tune(self) -> None:
        self.tune()

    def _on_recompute(self) -> None:
        self.recompute()

    @traitlets.validate("graph")
    def _check_graph(self, proposal: traitlets.Bunch) -> str:
        if proposal.value == "edges" and self._workspace.geometry(self._state).is_cloud:
            raise traitlets.TraitError('graph must be "knn" for a point cloud, which has no edges.')
        return proposal.value

    @traitlets.validate("method")
    def _check_method(self, proposal: traitlets.Bunch) -> str:
        if proposal.value == "bilateral" and self._workspace.geometry(self._state).is_cloud:
            raise traitlets.TraitError('method cannot be "bilateral" for a point cloud, which has no faces.')
        return proposal.value

    @traitlets.validate("sigma")
    def _check_sigma(self, proposal: traitlets.Bunch) -> float:
        if proposal.value <= 0:
            raise traitlets.TraitError(f"sigma must be positive, not {proposal.value}.")
        return proposal.value

    @traitlets.validate("repairs")
    def _check_repairs(self, proposal: traitlets.Bunch) -> tuple[str, ...]:
        if isinstance(proposal.value, bool):
            return check_report_keys("repairs", DEFAULT_FIXES if proposal.value else (), FIXES)
        return check_report_keys("repairs", proposal.value, FIXES)

    @traitlets.validate("outlier_sigma")
    def _check_outlier_sigma(self, proposal: traitlets.Bunch) -> float:
        if proposal.value < 0:
            raise traitlets.TraitError(f"outlier_sigma must be at least 0, not {proposal.value}.")
        return proposal.value

    @traitlets.validate("loss")
    def _check_loss(self, proposal: traitlets.Bunch) -> Any:
        is_cloud, loss = self._workspace.geometry(self._state).is_cloud, proposal.value
        names = losses.offered(is_cloud=is_cloud, has_target=self._workspace.has_target)
        if not callable(loss) and not (isinstance(loss, str) and loss in names):
            raise traitlets.TraitError(
                f"loss must be a function of the mesh or one of {names}, not {loss!r}."
            )
        return loss
