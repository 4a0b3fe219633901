"""The kinds of trait that viewers have, where traitlets' own take too much or too little."""

import math
import operator
from collections.abc import Collection
from typing import Any

import traitlets


class Checked(traitlets.TraitType[Any, Any]):
    """A trait that only its validator limits. `traitlets.Any` would let None through unseen."""


class Choice(traitlets.Enum[Any]):
    """One of some names. `traitlets.Enum` would compare an array with each of them, and fail."""

    def validate(self, obj: Any, value: Any) -> Any:
        return super().validate(obj, value) if isinstance(value, str) else self.error(obj, value)


class Count(traitlets.TraitType[int, Any]):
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
        raise traitlets.TraitError(
            f"{self.name} must be an integer of at least {self._least}, not {value!r}."
        )


class Finite(traitlets.TraitType[float, Any]):
    """A finite number of Python, NumPy or torch."""

    def validate(self, obj: Any, value: Any) -> float:
        try:
            number = value.item() if hasattr(value, "item") else value
            if not isinstance(number, bool) and math.isfinite(number):
                return float(number)
        except (OverflowError, RuntimeError, TypeError, ValueError):
            pass
        raise traitlets.TraitError(f"{self.name} must be one finite number, not {value!r}.")


def as_integer(value: Any) -> int:
    """`operator.index`, except that True and False raise TypeError too."""
    if isinstance(value, bool):
        raise TypeError(value)
    return operator.index(value)


def report_keys(trait: str, value: Any, known: Collection[str]) -> tuple[str, ...]:
    """One report key or a collection of them, as a tuple in the order of those `known`."""
    try:
        keys = {value} if isinstance(value, str) else set(value)
    except TypeError:
        keys = {value}
    if unknown := keys - set(known):
        raise traitlets.TraitError(
            f"{trait} takes report keys among {', '.join(known)}; got {unknown.pop()!r}."
        )
    return tuple(key for key in known if key in keys)
