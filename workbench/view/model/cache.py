"""Remembering the latest result of a computation, so that a setting which it does not depend on is free."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class Cache:
    """Holds one result for each slot."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[tuple[Any, ...], Any]] = {}

    def get(self, slot: Hashable, inputs: tuple[Any, ...], compute: Callable[[], T]) -> T:
        """The slot's result, computed again unless the inputs are equal. Arrays are compared by identity."""
        entry = self._entries.get(slot)
        if entry is None or len(entry[0]) != len(inputs) or not all(map(_is_same, entry[0], inputs)):
            self._entries[slot] = entry = inputs, compute()
        return entry[1]

    def latest(self, slot: Hashable) -> Any:
        """The slot's result, whatever its inputs were. None if it has none."""
        return self._entries[slot][1] if slot in self._entries else None


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    return not isinstance(old, np.ndarray) and not isinstance(new, np.ndarray) and old == new
