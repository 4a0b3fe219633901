"""What the explorer computes for a state: the mended and smoothed mesh, its panel, and their code."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.diagnostics.defects import worst_severity
from workbench.diagnostics.repair import DEFAULT_FIXES, Repaired, repair
from workbench.mesh import Mesh
from workbench.view.model.arrays import NO_INDICES, Floats, as_array, finite_rows
from workbench.view.model.batch import Batch, ItemIndex
from workbench.view.model.cache import Cache
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.structure import Structure
from workbench.view.panels.code import CodeNames, Registration, checksum, register
from workbench.view.panels.defects import DefectsPanel
from workbench.view.panels.gradients import GradientsPanel
from workbench.view.panels.holes import fill_code, filled_geometry
from workbench.view.panels.neighbors import NeighborsPanel
from workbench.view.panels.panel import Panel, PanelInput
from workbench.view.panels.sampling import SamplingPanel
from workbench.view.panels.smoothing import SmoothingPanel
from workbench.view.panels.state import BEFORE, MESH, TARGET, ExplorerState
from workbench.view.panels.target import Target
from workbench.view.render import markup
from workbench.view.render.notices import Latest, Notices, Outcome
from workbench.view.render.presenter import Computed
from workbench.view.scene.body import default_styles
from workbench.view.scene.layers import Cell

# A slider must not set off a neighbor graph with more edges than this, or than 32 for each vertex.
_MAX_EDGES = 8_000_000


class Workspace:
    """An explorer's mesh and target, and its panels. It keeps the latest results, and no settings."""

    def __init__(self, batch: Batch, title: str, targets: Batch | None) -> None:
        self.batch, self._title, self._targets = batch, title, targets
        self.has_target = targets is not None
        self._checksum = checksum(batch, targets)
        # Code that has been copied keeps working for as long as the explorer lives.
        self._registrations: set[Registration] = set()
        self._cache = Cache()
        self._smoothed: Latest[Mesh] = Latest()
        self._neighbors = NeighborsPanel()
        self.panels: dict[str, Panel] = {
            "defects": DefectsPanel(),
            "neighbors": self._neighbors,
            "sampling": SamplingPanel(),
            "smoothing": SmoothingPanel(has_target=self.has_target),
            "gradients": GradientsPanel(has_target=self.has_target),
        }

    def geometry(self, state: ExplorerState) -> Geometry:
        """The chosen item, after the chosen repairs and filling, on the device that it came from."""

        def choose() -> tuple[Mesh, Repaired | None]:
            mesh = self.batch[self.batch.index(state.item)].to(self.batch.device)
            return mesh, repair(mesh, fix=state.repairs) if state.repairs else None

        def prepare() -> Geometry:
            mesh, repaired = self._cache.get("repair", (state.item, state.repairs), choose)
            if state.fill_holes:
                return filled_geometry(mesh, repaired, state.max_hole_edges)
            if repaired is None:
                return Geometry(mesh)
            assert isinstance(repaired.mesh, Mesh)
            return Geometry(repaired.mesh, repaired=repaired)

        filling = state.fill_holes and (state.max_hole_edges,)
        return self._cache.get("geometry", (state.item, state.repairs, filling), prepare)

    def geometries(self, state: ExplorerState) -> dict[str, Geometry]:
        """Those of its structures, by name."""
        found = dict.fromkeys((MESH, BEFORE) if state.layout == "grid" else (MESH,), self.geometry(state))
        if (targets := self._targets) is not None:
            index = self._target_index(state)
            found[TARGET] = self._cache.get("target geometry", (index,), lambda: Geometry(targets[index]))
        return found

    def target(self, state: ExplorerState) -> Target | None:
        if self._targets is None:
            return None
        geometry, mesh = self.geometry(state), self.geometries(state)[TARGET].mesh
        code = f"given.target{_subscripts(self._target_index(state))}"
        return self._cache.get(
            "target", (geometry,), lambda: Target(mesh.to(self.batch.device), code, geometry.mesh)
        )

    def smooth(self, state: ExplorerState) -> Outcome[Mesh]:
        geometry = self.geometry(state)
        smoother = state.smoother(is_cloud=geometry.is_cloud)
        return self._smoothed.get((geometry, smoother), lambda: smoother(geometry.mesh))

    def compute(self, state: ExplorerState, added: Mapping[str, Structure], notices: Notices) -> Computed:
        """`added` are the structures that the user has added, which are drawn as they are."""
        geometry = self.geometry(state)
        smoother, result = state.smoother(is_cloud=geometry.is_cloud), self._result(state, notices)
        given = PanelInput(state, geometry, smoother, result, self.target(state), self._names(state), notices)
        output, near = self.panels[state.panel].compute(given), self._neighbors.around_selection(given)

        verts, frame = (
            (geometry.verts, geometry.frame) if state.draws_input else self._place(geometry, result)
        )
        mesh = Structure(
            MESH, geometry, verts, frame, output.quantities, output.gradient, state.term, title=self._title
        )
        structures = {
            name: Structure(name, each, each.verts, each.frame)
            for name, each in self.geometries(state).items()
        }
        structures |= {MESH: mesh, **added}
        others = [name for name in structures if name not in (MESH, BEFORE)]
        cells: tuple[Cell, ...] = (Cell("", (MESH, *others)),)
        if state.layout == "grid":
            cells = Cell("Before", (BEFORE, *others)), Cell("After smoothing", (MESH, *others))
        styles = default_styles(structures, structures.keys() - set(others), is_color_on=state.color)

        code = self._code(given, output.code)
        html = {"panel": output.html, "summary": output.summary, "code": markup.code(code)}
        if state.tuning is not None:
            html["tuning"] = markup.note(state.tuning[1])
        return Computed(
            structures,
            cells,
            MESH,
            styles,
            {
                MESH: lambda placement: output.annotate(placement) + near.annotate(placement),
                BEFORE: near.annotate,
            },
            self.batch,
            html=html,
            chart=output.chart,
            lists_defects=state.panel == "defects",
            facts=near.facts,
            describe_sample=output.describe_sample,
            notes=["This is the input, before smoothing."] if state.draws_input else [],
            code=code,
            idle_work=output.idle_work,
        )

    def _target_index(self, state: ExplorerState) -> ItemIndex:
        return self.batch.index(state.item) if self._targets is not None and self._targets.shape else ()

    def _result(self, state: ExplorerState, notices: Notices) -> Mesh | None:
        geometry = self.geometry(state)
        smoother, num_verts = state.smoother(is_cloud=geometry.is_cloud), len(geometry.verts)
        max_k = max(_MAX_EDGES // max(num_verts, 1), 32)
        needs_graph = smoother.steps or (geometry.is_cloud and state.panel == "gradients")
        if needs_graph and min(smoother.k or 0, num_verts) > max_k:
            notices.warnings.append(
                f"Smoothing over more than {max_k:,} neighbors is too slow to follow a slider here, so "
                "this is the input. Lower K, or read lab.result, which smooths with any K."
            )
            return None
        if smoother.steps and _has_linked_far_vertex(geometry, is_knn=smoother.k is not None):
            notices.warnings.append(
                "Smoothing pulls the neighbors of a far vertex after it, so the result has a spike. "
                "Repair the far vertices in the Defects panel."
            )
        return notices.take("Smoothing", self.smooth(state))

    def _place(self, geometry: Geometry, result: Mesh | None) -> tuple[Floats, Frame]:
        """The result's positions and frame. That is the input's, so that shrinkage shows, while it fits."""

        def place() -> tuple[Floats, Frame]:
            verts = geometry.verts if result is None else as_array(result.verts)
            is_held = geometry.frame.holds(verts)
            has_left = not is_held.all() and 2 * is_held.sum() < finite_rows(verts).sum()
            return verts, Frame.around(verts) if has_left else geometry.frame

        return self._cache.get("place", (geometry, result), place)

    def _names(self, state: ExplorerState) -> CodeNames:
        geometry = self.geometry(state)
        policy = ', nan_policy="omit"' if worst_severity(geometry.defects) == "error" else ""
        names = CodeNames(self._unfilled_name(state), policy, is_repaired=bool(state.repairs))
        if (patches := geometry.patches) is None:
            return names
        ids = f"{patches.first_id}, {patches.first_id + len(patches.rows)}"
        new_ids = f"torch.arange({ids}, device=filled.faces.device)"
        return replace(names, mesh="filled", face_map=f"torch.cat([{names.face_map}, {new_ids}])")

    def _unfilled_name(self, state: ExplorerState) -> str:
        return "repaired.mesh" if state.repairs else f"given.mesh{_subscripts(self.batch.index(state.item))}"

    def _code(self, given: PanelInput, panel_lines: list[str]) -> str:
        state, names = given.state, given.names
        registration = register(self._checksum, self.batch, self._targets, state.own_loss)
        self._registrations.add(registration)
        lines = [f'given = wb.Explorer.arguments("{registration.key}")  # what this workbench was given']
        if state.repairs:
            fix = (
                ""
                if set(state.repairs) == set(DEFAULT_FIXES)
                else f", fix={list(state.repairs)}".replace("'", '"')
            )
            lines.append(f"repaired = wb.repair(given.mesh{_subscripts(self.batch.index(state.item))}{fix})")
            lines.append("original = repaired.vertex_map  # for each vertex below, its index in your mesh")
        if given.geometry.patches is not None:
            lines.append(fill_code(self._unfilled_name(state), state.max_hole_edges, names.policy))
        lines.append(f"result = {given.smoother.code(names.mesh, names.policy)}")
        imports = (
            "torch, workbench as wb" if any("torch." in line for line in panel_lines) else "workbench as wb"
        )
        return "\n".join([f"import {imports}", *lines, *panel_lines])


def _subscripts(index: ItemIndex) -> str:
    return "".join(f"[{i}]" for i in index)


def _has_linked_far_vertex(geometry: Geometry, *, is_knn: bool) -> bool:
    """Whether a far vertex has neighbors. Over the K nearest, even one that is in no face has."""
    far, unreferenced = (
        geometry.defects.get(key, NO_INDICES) for key in ("far_vertices", "unreferenced_vertices")
    )
    return len(far) > 0 if is_knn else not np.isin(far, unreferenced).all()
