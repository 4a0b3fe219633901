"""Running code whose errors and warnings belong in the widget: a callback's own would show nowhere."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What a computation returned, or else what it raised, and what it warned of."""

    value: T | None = None
    error: Exception | None = None
    warnings: tuple[str, ...] = ()


def attempt(compute: Callable[[], T]) -> Outcome[T]:
    value, error = None, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            value = compute()
        except Exception as raised:
            error = raised
    return Outcome(value, error, tuple(str(warning.message) for warning in caught))


class Latest(Generic[T]):
    """The outcome for the latest settings, so that a control which they do not depend on costs nothing."""

    def __init__(self) -> None:
        self._held: tuple[object, Outcome[T]] | None = None

    def get(self, settings: object, compute: Callable[[], T]) -> Outcome[T]:
        if self._held is None or self._held[0] != settings:
            self._held = settings, attempt(compute)
        return self._held[1]
