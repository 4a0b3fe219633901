"""The error that `trace_nan` raises, and the text of its messages and hints."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.checkpoints import public_class
from workbench.checks import preview
from workbench.diagnostics.tracing.call_sites import CallSite
from workbench.diagnostics.tracing.origin import Origin

_SQRT_SLOPE_HINT = "A square root's slope is infinite at 0. Clamp its argument, or use squared values."
_ARCCOS_SLOPE_HINT = (
    "Its slope is infinite at -1 and 1. Clamp the argument strictly inside them, or use atan2."
)
_POSITIVE_ARGUMENT_HINT = "Keep the argument above 0, with clamp_min or a small constant."
_COSINE_RANGE_HINT = "Rounding can carry a cosine past 1. Clamp it strictly inside -1 and 1, or use atan2."
_ZERO_DIVISOR_HINT = "Keep the divisor away from 0 with clamp_min, as F.normalize does for vectors."
_MASKED_ROW_HINT = (
    "A row that is -inf throughout has no softmax. Leave at least one entry of each row unmasked."
)
_EQUAL_EIGENVALUES_HINT = (
    "It has no derivative where two eigenvalues or singular values are equal, as on a flat patch."
)
_TOO_FEW_VALUES_HINT = (
    "The spread of one value, or of none, is undefined. Check the count first, or pass correction=0."
)
_EMPTY_INPUT_HINT = (
    "It was given no values, as happens when a mask selects none. Divide a sum by count.clamp_min(1)."
)
_MISSING_NEIGHBOR_HINT = (
    "A missing neighbor's distance is inf. Lower k, or mask the distances where idx is -1."
)

UNTRACED_NAN_HINT = (
    "It dates from before the block, from NumPy, a file, torch.empty or an untraced backward pass, "
    "or was written on purpose. If it is the NaN that you are after, start tracing earlier."
)

_NEIGHBOR_SEARCHES = ("knn", "ball_query", "PointIndex.knn", "PointIndex.ball_query")

# Advice by the name of the operator, or of the autograd node without its trailing number.
_HINTS = {
    **dict.fromkeys(
        ["sqrt", "rsqrt", "log", "log2", "log10", "LogBackward", "RsqrtBackward"], _POSITIVE_ARGUMENT_HINT
    ),
    **dict.fromkeys(["acos", "asin"], _COSINE_RANGE_HINT),
    **dict.fromkeys(
        ["div", "addcdiv", "reciprocal", "DivBackward", "ReciprocalBackward"], _ZERO_DIVISOR_HINT
    ),
    **dict.fromkeys(["_softmax", "_log_softmax"], _MASKED_ROW_HINT),
    **dict.fromkeys(["AcosBackward", "AsinBackward"], _ARCCOS_SLOPE_HINT),
    **dict.fromkeys(["LinalgEighBackward", "LinalgSvdBackward"], _EQUAL_EIGENVALUES_HINT),
    "SqrtBackward": _SQRT_SLOPE_HINT,
    "pow": "A negative number has no fractional power. Clamp the base, or take its abs().",
    "exp": "Subtract the largest value first, or use logsumexp, softmax or softplus.",
}


@public_class()
class NaNOriginError(FloatingPointError):
    """`trace_nan` saw an operator make a NaN out of values that were not NaN.

    Attributes:
        op: The operator, such as "sqrt", or in a backward pass the autograd node, such as "SqrtBackward0".
        phase: "forward" or "backward".
        inputs: Copies of the tensors and numbers that the operator read, as they were before it ran.
        indices: (n, ndim) the elements of its result that it made NaN.
        filename, lineno: The user's line. For a backward pass, that of the matching forward call.

    Example:
        >>> try:
        ...     with wb.trace_nan():
        ...         torch.tensor([4.0, -1.0]).sqrt()
        ... except wb.NaNOriginError as error:
        ...     error.op, error.phase, error.inputs, error.indices
        ('sqrt', 'forward', (tensor([ 4., -1.]),), tensor([[1]]))
    """

    # Defaults, because a DataLoader rebuilds a worker's error from its message alone.
    op: str = ""
    phase: str = ""
    inputs: tuple[Any, ...] = ()
    indices: Tensor = torch.empty(0, 0, dtype=torch.int64)
    filename: str | None = None
    lineno: int | None = None


def make_error(
    origin: Origin,
    nan_mask: Tensor,
    inputs: Sequence[Any],
    *,
    has_infinity: bool,
    infinity_origin: Origin | None,
) -> NaNOriginError:
    """The error for the NaN that an operator made out of `inputs`.

    Args:
        nan_mask: The elements of its output that it made NaN.
        has_infinity: Whether an infinite input led to the NaN.
        infinity_origin: The origin of that infinity, if it was traced.
    """
    indices = nan_mask.nonzero()
    phase = "forward" if origin.node is None else "backward"
    lines = [f"{origin.name} made NaN in the {phase} pass.", *_stack_lines(origin)]
    if nan_mask.ndim:
        first_indices = preview([str(index) for index in indices[:4].tolist()])
        lines.append(f"NaN at {len(indices):,} of its {tuple(nan_mask.shape)} elements: {first_indices}")
    lines.append(f"It computed {origin.expression}.")
    if has_infinity:
        lines += _infinity_source_lines(infinity_origin, already_shown=origin.forward_site)
    # The infinity is the earlier cause, so advice about it comes first.
    infinity_hint = None if infinity_origin is None else _hint(infinity_origin)
    if hint := infinity_hint or _hint(origin) or _too_few_values_hint(origin.op, inputs):
        lines.append(hint)

    error = NaNOriginError("\n".join(lines))
    error.op = origin.name
    error.phase = phase
    error.inputs = tuple(inputs)
    error.indices = indices
    if line := origin.site.primary_line():
        error.filename, error.lineno = line.filename, line.lineno
    return error


def describe_infinity(origin: Origin | None) -> list[str]:
    """Lines that say where an infinity came from, and what to do about it."""
    lines = _infinity_source_lines(origin)
    if origin is not None and (hint := _hint(origin)):
        lines.append(hint)
    return lines


def untraced_nan_warning(origin: Origin) -> str:
    """The warning for an operator that computes with a NaN which no traced operator made."""
    first_line = f"trace_nan: {origin.name} was given a NaN that no traced operator made."
    return "\n".join([first_line, *_stack_lines(origin), UNTRACED_NAN_HINT])


def _infinity_source_lines(
    infinity_origin: Origin | None, already_shown: CallSite | None = None
) -> list[str]:
    if infinity_origin is None:
        return ["The infinity was there before tracing began."]
    source = (
        _neighbor_search_name(infinity_origin)
        or f"{infinity_origin.name}, which computed {infinity_origin.expression}"
    )
    lines = [f"The infinity came from {source}."]
    if infinity_origin.forward_site != already_shown:
        lines += _stack_lines(infinity_origin, with_callers=False)
    return lines


def _neighbor_search_name(origin: Origin) -> str | None:
    """The search that the user called, if any. The operators inside it would mean nothing to them."""
    function = origin.running_site.public_function
    return f"wb.{function}" if origin.node is None and function in _NEIGHBOR_SEARCHES else None


def _hint(origin: Origin) -> str | None:
    if _neighbor_search_name(origin):
        return _MISSING_NEIGHBOR_HINT
    if origin.node:
        return _HINTS.get(origin.node.rstrip("0123456789"))
    return _HINTS.get(origin.op.removeprefix("_foreach_").rstrip("_"))


def _too_few_values_hint(op: str, inputs: Sequence[Any]) -> str | None:
    """Advice for a statistic, such as a mean or a variance, that was given too few values."""
    values = inputs[0] if inputs else None
    if not isinstance(values, Tensor) or not values.isfinite().all():
        return None
    if op in ("std", "var", "std_mean", "var_mean") and (values.numel() <= 1 or 1 in values.shape):
        return _TOO_FEW_VALUES_HINT
    return _EMPTY_INPUT_HINT if values.numel() == 0 else None


def _stack_lines(origin: Origin, *, with_callers: bool = True) -> list[str]:
    """The user's line with its source and, if asked for, the library line inside it and its callers."""
    primary_line = origin.site.primary_line()
    lines: list[str] = []
    for line in origin.site.lines:
        if line == primary_line and len(lines) < 2:  # A recursive function has the same line more than once.
            lines += [f"  {line.location()}", f"    {line.source()}"]
        elif with_callers:
            lines.append(f"  {'called from' if lines else 'inside'} {line.location()}")
    if origin.forward_site is None and with_callers:
        lines.append("  Its forward call was not traced. Put the forward pass in the block to see that line.")
    return [line for line in lines if line.strip()]
