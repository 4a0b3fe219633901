"""What users may assign to a viewer's traits. Each check returns the value in the trait's own form."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from traitlets import TraitError

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.batch import Batch, Item, as_integer, as_item
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.selection import Defect, Selected, as_selected, exists
from workbench.view.model.state import CLIP_NORMALS, Clip
from workbench.view.model.transitions import coloring_names, vector_names
from workbench.view.render.presenter import Snapshot
from workbench.view.scene.colormaps import ramp_of
from workbench.view.widgets.traits import as_finite

CHECKED_SETTINGS = (
    "item",
    "structure",
    "marks",
    "defect",
    "selected",
    "quantity",
    "vector_quantity",
    "cmap",
    "limits",
    "clip",
)


def check_setting(name: str, value: Any, snapshot: Snapshot[Any], structure: str | None) -> Any:
    """Check one of CHECKED_SETTINGS against what is on show. Selections refer to `structure`."""
    structures = snapshot.computed.structures
    geometry = structures[structure].geometry if structure is not None and structure in structures else None
    checks: dict[str, Callable[[], Any]] = {
        "item": lambda: _check_item(value, snapshot.computed.batch),
        "structure": lambda: check_name(name, value, structures),
        "marks": lambda: check_report_keys(name, value, DEFECTS),
        "defect": lambda: _check_defect(value, geometry),
        "selected": lambda: _check_selected(value, geometry),
        "quantity": lambda: check_name(name, value, coloring_names(structures)),
        "vector_quantity": lambda: check_name(name, value, vector_names(structures)),
        "cmap": lambda: _check_cmap(value),
        "limits": lambda: _check_limits(value),
        "clip": lambda: _check_clip(value, snapshot.arrangement.frame),
    }
    return checks[name]()


def check_report_keys(trait: str, value: Any, known: Collection[str]) -> tuple[str, ...]:
    """One report key or a collection of them, as a tuple in the order of those `known`."""
    try:
        keys = {value} if isinstance(value, str) else set(value)
    except TypeError:
        keys = {value}
    if unknown := keys - set(known):
        raise TraitError(f"{trait} takes report keys among {', '.join(known)}; got {unknown.pop()!r}.")
    return tuple(key for key in known if key in keys)


def check_name(trait: str, value: Any, names: Collection[str]) -> str | None:
    if value is not None and not (isinstance(value, str) and value in names):
        raise TraitError(f"{trait} must be None or one of {list(names)}, not {value!r}.")
    return value


def _check_item(value: Any, batch: Batch | None) -> Item:
    if batch is None or not batch.shape:
        if value is not None:
            raise TraitError(f"item must be None, for this is no batch; got {value!r}.")
        return None
    try:
        return as_item(batch.index(value))
    except (IndexError, TypeError):
        raise TraitError(f"item must index a batch of shape {batch.shape}; got {value!r}.") from None


def _check_defect(value: Any, geometry: Geometry | None) -> Defect | None:
    if value is None:
        return None
    found = {} if geometry is None else geometry.defects
    try:
        key, position = (value, 0) if isinstance(value, str) else value
        return key, range(len(found[key]))[as_integer(position)]
    except (IndexError, KeyError, TypeError, ValueError):
        have = ", ".join(f"{len(rows):,} {key}" for key, rows in found.items()) or "no defects"
        raise TraitError(
            f"defect must be None, a report key or (key, position), not {value!r}. This mesh has {have}."
        ) from None


def _check_selected(value: Any, geometry: Geometry | None) -> Selected | None:
    if value is None:
        return None
    try:
        selected = as_selected(value)
    except (TypeError, ValueError):
        raise TraitError(
            'selected must be None, a vertex\'s index, ("vertex", i), ("face", i), ("edge", (i, j)) or '
            f'("sample", i), not {value!r}.'
        ) from None
    if geometry is None or not exists(geometry, selected):
        where = "an empty scene" if geometry is None else geometry.size
        raise TraitError(f"selected: there is no {selected[0]} {selected[1]} in {where}.")
    return selected


def _check_cmap(value: Any) -> Any:
    if value is None:
        return None
    try:
        stops = ramp_of(value.tolist() if hasattr(value, "tolist") else value)
    except (TypeError, ValueError):
        raise TraitError(
            'cmap must be None, a matplotlib color map or its name, such as "viridis", or a list of colors, '
            f"not {value!r}."
        ) from None
    return value if isinstance(value, str) or callable(value) else stops


def _check_limits(value: Any) -> tuple[float | None, float | None] | None:
    if value is None:
        return None
    try:
        given = [] if isinstance(value, str) else list(value)
    except TypeError:
        given = []
    limits = [as_finite(limit) for limit in given]
    if len(limits) == 2 and all((a is None) == (b is None) for a, b in zip(given, limits, strict=True)):
        low, high = limits
        if low is None or high is None or low < high:
            return None if low is None and high is None else (low, high)
    raise TraitError(
        f"limits must be None or (low, high), with low < high and None for an automatic end, not {value!r}."
    )


def _check_clip(value: Any, frame: Frame) -> Clip | None:
    """A bare axis puts the plane through the middle of the frame."""
    if value is None:
        return None
    if isinstance(value, str) and value in CLIP_NORMALS:
        return value, float(frame.center[np.abs(CLIP_NORMALS[value]).argmax()])
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], str)
    if is_pair and value[0] in CLIP_NORMALS and (position := as_finite(value[1])) is not None:
        return value[0], position
    raise TraitError(
        f"clip must be None, an axis among {list(CLIP_NORMALS)}, or (axis, coordinate), not {value!r}."
    )
