"""How one change of a view's state brings others with it. `changed` names the fields that the user set."""

from collections.abc import Mapping, Set
from dataclasses import asdict, replace
from typing import Any, TypeVar

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.batch import Batch, Item, as_item
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.selection import as_selected, find_rows
from workbench.view.model.state import Style, ViewState
from workbench.view.model.structure import Structure

State = TypeVar("State", bound=ViewState)
Structures = Mapping[str, Structure]


def follow_batch(item: Item, previous: Batch | None, batch: Batch) -> Item:
    """The item to show of a batch that replaces another. It stays, unless an item has just gone bad."""
    if batch is previous:
        return item
    if previous is None or previous.shape != batch.shape:
        return as_item(batch.first)
    has_gone_bad = batch.shape and batch.with_errors and not previous.with_errors
    return as_item(batch.first) if has_gone_bad else item


def follow_selection(state: State, changed: Set[str], geometries: Mapping[str, Geometry]) -> State:
    """Keep `structure`, `defect` and `selected` in step with each other and with what exists."""
    if state.structure not in geometries:
        state = replace(state, structure=next(iter(geometries), None), selected=None, defect=None)
    if changed & {"item", "structure"} and "selected" not in changed:
        state = replace(state, selected=None)
    if state.structure is None:
        return state
    geometry = geometries[state.structure]

    if state.defect is not None:
        key, position = state.defect
        if position >= len(geometry.defects.get(key, ())):
            state = replace(state, defect=None)
        elif "defect" in changed:
            element = DEFECTS[key].element
            selected = as_selected((element, geometry.user_ids(element, geometry.defects[key][position])))
            marks = tuple(each for each in DEFECTS if each in state.marks or each == key)
            return replace(state, selected=selected, marks=marks, needs_flight=True)
        elif changed & {"selected", "item", "structure"}:
            state = replace(state, defect=None)

    if state.selected and state.selected[0] != "sample" and find_rows(geometry, state.selected) is None:
        state = replace(state, selected=None)
    return state


def follow_quantities(state: State, changed: Set[str], previous: Structures, structures: Structures) -> State:
    """Choose the default quantities when new ones have come, or when the chosen ones have gone."""
    changes: dict[str, Any] = {}
    each = structures.values()
    defaults = {
        "quantity": [structure.default_coloring for structure in each],
        "vector_quantity": [structure.default_vectors for structure in each],
    }
    offered = {"quantity": coloring_names(structures), "vector_quantity": vector_names(structures)}
    for field, is_vectors in ("quantity", False), ("vector_quantity", True):
        is_gone = getattr(state, field) not in (None, *offered[field])
        has_news = _featured_names(structures, is_vectors) - _featured_names(previous, is_vectors)
        if is_gone or (has_news and field not in changed):
            changes[field] = next((default.name for default in defaults[field] if default), None)
    return replace(state, **changes)


def coloring_names(structures: Structures) -> list[str]:
    return list(dict.fromkeys(name for each in structures.values() for name in each.colorings))


def vector_names(structures: Structures) -> list[str]:
    return list(dict.fromkeys(name for each in structures.values() for name in each.vector_fields))


def _featured_names(structures: Structures, is_vectors: bool) -> set[str]:
    quantities = [
        quantity for each in structures.values() for quantity in (*each.featured, each.default_coloring)
    ]
    return {each.name for each in quantities if each and (each.kind == "vectors") == is_vectors}


def choose_styles(state: State, styles: Mapping[str, Style]) -> State:
    """The state with these styles. Each field in which they differ from its own is the user's choice."""
    chosen = {(name, field) for name, field in state.chosen_styles if name in styles}
    for name, style in styles.items():
        old = asdict(state.styles[name])
        chosen |= {(name, field) for field, value in asdict(style).items() if value != old[field]}
    return replace(state, styles=styles, chosen_styles=frozenset(chosen))


def follow_styles(state: State, defaults: Mapping[str, Style]) -> State:
    """Move each field of a style to its default, unless the user has chosen it."""
    styles = dict(state.styles)
    for name, default in defaults.items():
        chosen = [field for owner, field in state.chosen_styles if owner == name]
        styles[name] = replace(default, **{field: getattr(styles[name], field) for field in chosen})
    return replace(state, styles=styles)


def follow_up_axis(state: State, previous: Structures, structures: Structures) -> State:
    """Stand the view upright when a mesh comes whose file says which way is up."""
    old, new = (
        next(filter(None, (each.geometry.mesh.up_axis for each in group.values())), None)
        for group in (previous, structures)
    )
    if new is None or new in (old, state.up):
        return state
    return replace(state, up=new, camera=None, flight=state.flight + 1)


def follow_frame(
    state: State, changed: Set[str], previous: Structures, structures: Structures, fitted: Frame
) -> State:
    """Keep the frame while it shows everything well enough, so that growth and shrinkage can be seen.

    `fitted` is the frame that just holds the visible structures.
    """
    has_other_names = previous.keys() != structures.keys()
    is_first_extent = fitted.has_extent and not state.frame.has_extent
    if "item" in changed or is_first_extent or (has_other_names and state.camera is None):
        return replace(state, frame=fitted)
    is_same_scene = not has_other_names and all(
        each.continues or each.frame is previous[name].frame for name, each in structures.items()
    )
    least, most = (0.25, 1.8) if is_same_scene else (0.4, 1.35)
    if state.frame.shows(fitted, least=least, most=most):
        return state
    if state.camera is not None and (has_other_names or "styles" in changed):
        # A camera is placed within its frame, so one that was close to something would now face empty space.
        camera = replace(fitted.homes[state.up], eye=state.camera.eye)
        state = replace(state, camera=camera, flight=state.flight + 1, is_close_up=False)
    return replace(state, frame=fitted)
