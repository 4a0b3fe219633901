"""Telling where the bad values came from, when one of this package's operators refuses them."""

import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from workbench.diagnostics.tracing.calls import Call, floats_of, is_plain
from workbench.diagnostics.tracing.error import UNSEEN_NAN, infinity_in_words
from workbench.diagnostics.tracing.origin import Origin
from workbench.errors import GeometryError

_TESTS = ("isfinite", "eq", "ne")  # `isfinite` reaches us as itself, or as the other two.
_ADVICE = re.compile(r"(Find|find) their source with wb\.trace_nan\(\), (\w)")


class Refusals:
    """An operator refuses by a mask, so this follows each mask back to the values that it was made from."""

    def __init__(self) -> None:
        self._tested: WeakKeyDictionary[UntypedStorage, Tensor] = WeakKeyDictionary()

    def follow(self, call: Call, result: Any) -> None:
        if not is_plain(result) or result.dtype != torch.bool:
            return
        for operand in call.args:
            if (values := self._values_behind(operand, is_test=call.op.name in _TESTS)) is not None:
                self._tested[result.untyped_storage()] = values
                return

    def explain(self, error: GeometryError, bad: Tensor, infinities: Mapping[UntypedStorage, Origin]) -> None:
        """Put what is known of the values that `bad` masks in place of the advice to trace them."""
        values = self._values_behind(bad, is_test=False)
        if values is None or "non-finite" not in str(error):
            return
        origin = infinities.get(values.untyped_storage())
        if values.shape[: bad.ndim] == bad.shape:
            values = values[bad]  # Padding may hold anything.
        fault, *advice = _ADVICE.sub(_without_advice, str(error)).split("\n")
        lines = [fault]
        if values.isinf().any():
            lines += ["They hold an infinity.", *infinity_in_words(origin)]
        if values.isnan().any():
            lines += ["They hold a NaN that no traced operator made.", UNSEEN_NAN]
        error.args = ("\n".join([*lines, *advice]),)

    def _values_behind(self, operand: Any, *, is_test: bool) -> Tensor | None:
        if is_test and (values := floats_of(operand)) is not None:
            return None if values.isfinite().all() else values
        return self._tested.get(operand.untyped_storage()) if self._tested and is_plain(operand) else None


def _without_advice(match: re.Match[str]) -> str:
    return match[2].upper() if match[1] == "Find" else match[2]
