"""The explorer's own settings, and how one change of them brings others with it."""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Any

from workbench.view.model.geometry import Geometry
from workbench.view.model.selection import facing_camera
from workbench.view.model.state import ViewState
from workbench.view.panels import losses
from workbench.view.panels.smoother import METHODS, Smoother
from workbench.view.panels.step_gradients import Loss

# The names of the explorer's structures: its mesh, the input beside it in a grid, and the target.
MESH, BEFORE, TARGET = "mesh", "before", "target"

_IMPLICIT_LAM = 10.0
# These decide the mesh that every panel gets.
_MENDING_FIELDS = {"repairs", "fill_holes", "max_hole_edges"}
# A change of any of these ends a look at the input that the user did not ask for.
_RESULT_FIELDS = {"lam", "mu", "sigma", "steps", "method", "weighting", "pin", "graph", *_MENDING_FIELDS}


@dataclass(frozen=True)
class ExplorerState(ViewState):
    """The fields down to `loss` are the explorer's traits of the same names.

    Attributes:
        own_loss: The function that the user last gave, which stays on offer.
        evaluation: Counts the requests to evaluate the loss again, since it may read more than its argument.
        is_before_automatic: Whether `before` was turned on by a flight to a defect.
        is_lam_implicit: Whether `lam` is the implicit filter's, which is on another scale than the others'.
        other_lam: The value of the other kind, which comes back with its method.
        tuning: The settings that tuning chose, and how it went in plain text.
    """

    panel: str = "smoothing"
    k: int = 16
    lam: float = 0.5
    mu: float = -0.53
    sigma: float = 0.35
    steps: int = 10
    method: str = "taubin"
    weighting: str = "uniform"
    pin: str | None = None
    graph: str = "edges"
    before: bool = False
    repairs: tuple[str, ...] = ()
    fill_holes: bool = False
    max_hole_edges: int | None = None
    normals: bool = False
    outliers: bool = True
    outlier_sigma: float = 2.0
    sampling: str = "random"
    num_samples: int = 2000
    loss: Any = "laplacian"

    own_loss: Loss | None = None
    evaluation: int = 0
    is_before_automatic: bool = False
    is_lam_implicit: bool = False
    other_lam: float = _IMPLICIT_LAM
    tuning: tuple[Smoother, str] | None = None

    @property
    def draws_input(self) -> bool:
        """Whether the mesh is drawn as it was before smoothing. A grid has a cell of its own for that."""
        return self.before and self.layout != "grid"

    def smoother(self, *, is_cloud: bool) -> Smoother:
        """The call that the settings stand for."""
        applies = {"pin": not is_cloud, "k": is_cloud or self.graph == "knn"}
        names = [name for name in METHODS[self.method].options if applies.get(name, True)]
        return Smoother(self.method, **{name: getattr(self, name) for name in names})


def settle(state: ExplorerState, changed: Set[str], geometry: Geometry, *, has_target: bool) -> ExplorerState:
    """The state with the consequences of the `changed` fields, for this mesh."""
    if geometry.is_cloud:
        state = replace(state, graph="knn")
    if state.method == "bilateral" and state.graph == "knn":  # It needs faces, so the later choice wins.
        is_chosen = "method" in changed and not geometry.is_cloud
        state = replace(state, graph="edges") if is_chosen else replace(state, method="taubin")
    state = _swap_lam(state, changed)
    if changed & _MENDING_FIELDS and "defect" not in changed:
        state = replace(state, defect=None)
    if state.structure == BEFORE and state.layout != "grid":
        state = replace(state, structure=MESH)

    if callable(state.loss):
        state = replace(state, own_loss=state.loss)
    elif state.loss not in losses.offered(is_cloud=geometry.is_cloud, has_target=has_target):
        state = replace(state, loss="laplacian")
    if "loss" in changed and "term" not in changed:
        state = replace(state, term=None)

    if state.tuning and ("item" in changed or state.tuning[0] != state.smoother(is_cloud=geometry.is_cloud)):
        state = replace(state, tuning=None)
    if changed & {"marks", "defect", *_MENDING_FIELDS} or ("panel" in changed and state.panel == "defects"):
        state = replace(state, hides_crowds=False)
    elif changed & {"panel", *_RESULT_FIELDS}:
        state = replace(state, hides_crowds=True)
    return _settle_before(_show_neighbors(state, changed, geometry), changed)


def _swap_lam(state: ExplorerState, changed: Set[str]) -> ExplorerState:
    """On a change to or from the implicit filter, bring back the `lam` that this kind of filter last had."""
    is_implicit = state.method == "implicit"
    if is_implicit == state.is_lam_implicit:
        return state
    state = replace(state, is_lam_implicit=is_implicit)
    # Above 1 an explicit filter is unstable, so such a value was set for the implicit one.
    if "lam" in changed or (is_implicit and state.lam > 1):
        return replace(state, other_lam=ExplorerState.lam if is_implicit else _IMPLICIT_LAM)
    return replace(state, lam=state.other_lam, other_lam=state.lam)


def _show_neighbors(state: ExplorerState, changed: Set[str], geometry: Geometry) -> ExplorerState:
    """Where K changes nothing else, it needs a selected vertex, whose neighbors are drawn."""
    has_other_effect = state.graph == "knn" or state.panel == "neighbors"
    if "k" not in changed or has_other_effect or changed & {"selected", "defect", "item", "structure"}:
        return state
    if state.structure == MESH and state.selected and state.selected[0] == "vertex":
        return replace(state, defect=None)
    selected = facing_camera(geometry, state.frame, state.current_camera)
    return replace(state, structure=MESH, selected=selected, defect=None, is_close_up=False)


def _settle_before(state: ExplorerState, changed: Set[str]) -> ExplorerState:
    """Draw the input on a flight to a defect, until the user turns to the result again."""
    turns_to_result = changed & _RESULT_FIELDS or ("panel" in changed and state.panel == "smoothing")
    if "before" in changed:
        return replace(state, is_before_automatic=False)
    if state.is_before_automatic and turns_to_result:
        return replace(state, before=False, is_before_automatic=False)
    if state.defect is not None and "defect" in changed and not state.before:
        # Smoothing would have pulled a sliver or a duplicate apart.
        return replace(state, before=True, is_before_automatic=True)
    return state
