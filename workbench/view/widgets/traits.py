"""The kinds of trait that viewers have, where traitlets' own take too much or too little."""

import difflib
import math
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import traitlets
from traitlets import TraitError

from workbench.view.model.batch import as_integer
from workbench.view.scene.colormaps import as_hex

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

    def __init__(self, default: int | None, *, least: int, allow_none: bool = False) -> None:
        super().__init__(default, allow_none=allow_none)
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
        if (number := as_finite(value)) is None:
            raise TraitError(f"{self.name} must be one finite number, not {value!r}.")
        return number


class Share(_Trait[float]):
    """A number from 0 to 1."""

    def validate(self, obj: Any, value: Any) -> float:
        if (number := as_finite(value)) is None or not 0 <= number <= 1:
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


def as_finite(value: Any) -> float | None:
    """One finite number of Python, NumPy or torch as a float, and None for anything else."""
    try:
        number = value.item() if hasattr(value, "item") else value
        return float(number) if not isinstance(number, bool) and math.isfinite(number) else None
    except (OverflowError, RuntimeError, TypeError, ValueError):
        return None
