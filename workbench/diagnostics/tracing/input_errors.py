"""Adding the source of the bad values to the error with which an operator of ours rejects its input."""

import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from workbench.diagnostics.tracing.calls import OperatorCall, float_values, is_plain_tensor
from workbench.diagnostics.tracing.error import UNTRACED_NAN_HINT, describe_infinity
from workbench.diagnostics.tracing.origin import Origin
from workbench.errors import GeometryError

# The operator that raises `GeometryError` where a mask, its first argument, is true.
RAISING_OP = "workbench::refuse"

# `torch.isfinite` reaches a dispatch mode either as itself or as the other two.
_FINITENESS_TESTS = ("isfinite", "eq", "ne")
_ADVICE_TO_TRACE = re.compile(r"(?P<verb>Find|find) their source with wb\.trace_nan\(\), (?P<next_letter>\w)")


class InputErrorExplainer:
    """Follows each boolean mask back to the non-finite tensor that it was computed from.

    The operator that raises sees only a mask of the bad rows, and not their values.
    """

    def __init__(self) -> None:
        self._mask_sources: WeakKeyDictionary[UntypedStorage, Tensor] = WeakKeyDictionary()

    def record_call(self, call: OperatorCall, result: Any) -> None:
        """Remember the source of `result`, if it is a mask that derives from non-finite values."""
        if not is_plain_tensor(result) or result.dtype != torch.bool:
            return
        is_finiteness_test = call.op.name in _FINITENESS_TESTS
        for argument in call.args:
            if is_finiteness_test and (values := float_values(argument)) is not None:
                source = None if values.isfinite().all() else values
            else:
                source = self._source_of(argument)
            if source is not None:
                self._mask_sources[result.untyped_storage()] = source
                return

    def explain(
        self, error: GeometryError, mask: Tensor, infinities: Mapping[UntypedStorage, Origin]
    ) -> None:
        """Rewrite the error's message: its advice to trace the values gives way to what is known of them."""
        values = self._source_of(mask)
        if values is None or "non-finite" not in str(error):
            return
        origin = infinities.get(values.untyped_storage())
        if values.shape[: mask.ndim] == mask.shape:
            values = values[mask]  # Padding may hold anything.
        first_line, *advice = _ADVICE_TO_TRACE.sub(_letter_after_advice, str(error)).split("\n")
        lines = [first_line]
        if values.isinf().any():
            lines += ["They hold an infinity.", *describe_infinity(origin)]
        if values.isnan().any():
            lines += ["They hold a NaN that no traced operator made.", UNTRACED_NAN_HINT]
        error.args = ("\n".join([*lines, *advice]),)

    def _source_of(self, mask: Any) -> Tensor | None:
        if not self._mask_sources or not is_plain_tensor(mask):
            return None
        return self._mask_sources.get(mask.untyped_storage())


def _letter_after_advice(match: re.Match[str]) -> str:
    """The letter after the advice, as a capital if it now starts the sentence."""
    return match["next_letter"].upper() if match["verb"] == "Find" else match["next_letter"]
