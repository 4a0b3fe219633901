"""The kinds of trait that viewers have, and the checks on what users assign to them."""

import difflib
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import traitlets
from traitlets import TraitError

from workbench.view.model.batch import Batch, Item, as_integer, as_item
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.selection import Defect, Selected, as_selected, exists
from workbench.view.model.state import CLIP_NORMALS, Clip
from workbench.view.scene.colormaps import as_hex, ramp_of

_Value = TypeVar("_Value")

if TYPE_CHECKING:
    _Trait = traitlets.TraitType[_Value, Any]
else:

    class _Trait(traitlets.TraitType, Generic[_Value]):
        """`TraitType` takes no type arguments in traitlets 5.7, which Colab has."""


class Settings(traitlets.HasTraits):
    """Refuses to set an unknown name, since `lab.colour = False` would otherwise do nothing, silently."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            names = sorted(trait for trait in self.trait_names() if trait != "error")
            near = difflib.get_close_matches(name.lower(), names, 1)
            advice = f"Did you mean {near[0]!r}?" if near else f"Its settings are {', '.join(names)}."
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}. {advice}")
        super().__setattr__(name, value)


class Checked(_Trait[Any]):
    """A trait that only its validator limits. `traitlets.Any` would let None through unseen."""


class Choice(traitlets.Enum):
    """One of some names. `traitlets.Enum` would compare an array with each of them, and fail."""

    def validate(self, obj: Any, value: Any) -> Any:
        return super().validate(obj, value) if isinstance(value, str) else self.error(obj, value)


class Count(_Trait[int]):
    """An integer of Python, NumPy or torch, from `least` up."""

    def __init__(self, default: int, *, least: int) -> None:
        super().__init__(default)
        self._least = least

    def validate(self, obj: Any, value: Any) -> int:
        try:
            if (count := as_integer(value)) >= self._least:
                return count
        except TypeError:
            pass
        raise TraitError(f"{self.name} must be an integer of at least {self._least}, not {value!r}.")


class Finite(_Trait[float]):
    """A finite number of Python, NumPy or torch."""

    def validate(self, obj: Any, value: Any) -> float:
        if (number := _as_finite(value)) is None:
            raise TraitError(f"{self.name} must be one finite number, not {value!r}.")
        return number


class Share(_Trait[float]):
    """A number from 0 to 1."""

    def validate(self, obj: Any, value: Any) -> float:
        if (number := _as_finite(value)) is None or not 0 <= number <= 1:
            raise TraitError(f"{self.name} must be a number from 0 to 1, not {value!r}.")
        return number


class Color(_Trait[str]):
    """A color that matplotlib knows. A name stays as it was written, and anything else becomes "#rrggbb"."""

    def validate(self, obj: Any, value: Any) -> str:
        try:
            written = as_hex(value.tolist() if hasattr(value, "tolist") else value)
        except (TypeError, ValueError):
            raise TraitError(
                f'{self.name} must be a name such as "orange", "#rrggbb", or red, green and blue from 0 '
                f"to 1, not {value!r}."
            ) from None
        return value if isinstance(value, str) else written


def _as_finite(value: Any) -> float | None:
    try:
        number = value.item() if hasattr(value, "item") else value
        return float(number) if not isinstance(number, bool) and math.isfinite(number) else None
    except (OverflowError, RuntimeError, TypeError, ValueError):
        return None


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


def check_item(value: Any, batch: Batch | None) -> Item:
    if batch is None or not batch.shape:
        if value is not None:
            raise TraitError(f"item must be None, for this is no batch; got {value!r}.")
        return None
    try:
        return as_item(batch.index(value))
    except (IndexError, TypeError):
        raise TraitError(f"item must index a batch of shape {batch.shape}; got {value!r}.") from None


def check_defect(value: Any, geometry: Geometry | None) -> Defect | None:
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


def check_selected(value: Any, geometry: Geometry | None) -> Selected | None:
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


def check_cmap(value: Any) -> Any:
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


def check_limits(value: Any) -> tuple[float | None, float | None] | None:
    if value is None:
        return None
    try:
        given = [] if isinstance(value, str) else list(value)
    except TypeError:
        given = []
    limits = [_as_finite(limit) for limit in given]
    if len(limits) == 2 and all((a is None) == (b is None) for a, b in zip(given, limits, strict=True)):
        low, high = limits
        if low is None or high is None or low < high:
            return None if low is None and high is None else (low, high)
    raise TraitError(
        f"limits must be None or (low, high), with low < high and None for an automatic end, not {value!r}."
    )


def check_clip(value: Any, frame: Frame) -> Clip | None:
    """A bare axis puts the plane through the middle of the frame."""
    if value is None:
        return None
    if isinstance(value, str) and value in CLIP_NORMALS:
        return value, float(frame.center[np.abs(CLIP_NORMALS[value]).argmax()])
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], str)
    if is_pair and value[0] in CLIP_NORMALS and (position := _as_finite(value[1])) is not None:
        return value[0], position
    raise TraitError(
        f"clip must be None, an axis among {list(CLIP_NORMALS)}, or (axis, coordinate), not {value!r}."
    )
