"""The error that `trace_nan` raises, and its wording."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from workbench.checkpoints import public_class
from workbench.checks import preview
from workbench.diagnostics.tracing.origin import Origin
from workbench.diagnostics.tracing.sites import Site

_ROOT = "A square root's slope is infinite at 0. Clamp its argument, or use squared values."
_ANGLE = "Its slope is infinite at -1 and 1. Clamp the argument strictly inside them, or use atan2."
_ZERO = "Keep the argument above 0, with clamp_min or a small constant."
_RANGE = "Rounding can carry a cosine past 1. Clamp it strictly inside -1 and 1, or use atan2."
_DIVISOR = "Keep the divisor away from 0 with clamp_min, as F.normalize does for vectors."
_MASKED = "A row that is -inf throughout has no softmax. Leave at least one entry of each row unmasked."
_EIGEN = "It has no derivative where two eigenvalues or singular values are equal, as on a flat patch."
_FEW = "The spread of one value, or of none, is undefined. Check the count first, or pass correction=0."
_EMPTY = "It was given no values, as happens when a mask selects none. Divide a sum by count.clamp_min(1)."
_MISSING = "A missing neighbor's distance is inf. Lower k, or mask the distances where idx is -1."

UNSEEN_NAN = (
    "It dates from before the block, from NumPy, a file, torch.empty or an untraced backward pass, "
    "or was written on purpose. If it is the NaN that you are after, start tracing earlier."
)

_SEARCHES = ("knn", "ball_query", "PointIndex.knn", "PointIndex.ball_query")

# By operator, or by autograd node without its number.
_HINTS = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "LogBackward", "RsqrtBackward"], _ZERO),
    **dict.fromkeys(["acos", "asin"], _RANGE),
    **dict.fromkeys(["div", "addcdiv", "reciprocal", "DivBackward", "ReciprocalBackward"], _DIVISOR),
    **dict.fromkeys(["_softmax", "_log_softmax"], _MASKED),
    **dict.fromkeys(["AcosBackward", "AsinBackward"], _ANGLE),
    **dict.fromkeys(["LinalgEighBackward", "LinalgSvdBackward"], _EIGEN),
    "SqrtBackward": _ROOT,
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


def error_for(origin: Origin, made: Tensor, inputs: Sequence[Any], infinity: Origin | bool) -> NaNOriginError:
    """`made` masks the new NaN. `infinity` is the origin of one that fed it, or else whether any did."""
    indices, phase = made.nonzero(), "forward" if origin.node is None else "backward"
    places = [str(place) for place in indices[:4].tolist()]
    lines = [f"{origin.node or origin.op} made NaN in the {phase} pass.", *_trail(origin)]
    if made.ndim:
        lines.append(f"NaN at {len(indices):,} of its {tuple(made.shape)} elements: {preview(places)}")
    lines.append(f"It computed {origin.example}.")
    if infinity:
        lines += _source_of(infinity if isinstance(infinity, Origin) else None, shown=origin.site)
    causes = [origin, infinity] if isinstance(infinity, Origin) else [origin]
    lines += [hint for cause in causes if (hint := _hint(cause))][-1:] or _count_hint(origin.op, inputs)

    error = NaNOriginError("\n".join(lines))
    error.op, error.phase, error.inputs, error.indices = (
        origin.node or origin.op,
        phase,
        tuple(inputs),
        indices,
    )
    if line := (origin.site or origin.running).line():
        error.filename, error.lineno = line.filename, line.lineno
    return error


def infinity_in_words(origin: Origin | None) -> list[str]:
    """Where an infinity came from, and what to do about it."""
    hint = origin and _hint(origin)
    return [*_source_of(origin), *([hint] if hint else [])]


def inherited_nan(origin: Origin) -> str:
    """The warning for a NaN that is computed with, but was made out of the tracer's sight."""
    opening = f"trace_nan: {origin.node or origin.op} was given a NaN that no traced operator made."
    return "\n".join([opening, *_trail(origin), UNSEEN_NAN])


def _source_of(infinity: Origin | None, shown: Site | None = None) -> list[str]:
    """`shown` is a site that the message has given already."""
    if infinity is None:
        return ["The infinity was there before tracing began."]
    maker = _search_behind(infinity) or f"{infinity.node or infinity.op}, which computed {infinity.example}"
    trail = [] if infinity.site == shown else _trail(infinity, callers=False)
    return [f"The infinity came from {maker}.", *trail]


def _search_behind(origin: Origin) -> str | None:
    """The search that the user called, whose inner operators would mean nothing to them."""
    function = origin.running.function
    return f"wb.{function}" if origin.node is None and function in _SEARCHES else None


def _hint(origin: Origin) -> str | None:
    if _search_behind(origin):
        return _MISSING
    name = (
        origin.node.rstrip("0123456789") if origin.node else origin.op.removeprefix("_foreach_").rstrip("_")
    )
    return _HINTS.get(name)


def _count_hint(op: str, inputs: Sequence[Any]) -> list[str]:
    """For a statistic of too few values."""
    values = inputs[0] if inputs else None
    if not isinstance(values, Tensor) or not values.isfinite().all():
        return []
    if op in ("std", "var", "std_mean", "var_mean") and (values.numel() <= 1 or 1 in values.shape):
        return [_FEW]
    return [_EMPTY] if values.numel() == 0 else []


def _trail(origin: Origin, *, callers: bool = True) -> list[str]:
    site = origin.site or origin.running
    main = site.line()
    trail: list[str] = []
    for line in site.lines:
        if line == main and not trail[1:]:
            trail += [f"  {line.place()}", f"    {line.source()}"]
        elif callers:
            trail.append(f"  {'called from' if trail else 'inside'} {line.place()}")
    if origin.site is None and callers:
        trail.append("  Its forward call was not traced. Put the forward pass in the block to see that line.")
    return [text for text in trail if text.strip()]
