"""The options that operators share, and checks of the arguments that are not geometry."""

import numbers
import operator
from math import inf
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

NanPolicy: TypeAlias = Literal["raise", "omit", "propagate"]
Metric: TypeAlias = Literal["euclidean", "sqeuclidean", "cityblock"]
Weighting: TypeAlias = Literal["uniform", "inverse_distance", "cotangent"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]

NAN_POLICIES = ("raise", "omit", "propagate")
METRICS = ("euclidean", "sqeuclidean", "cityblock")
WEIGHTINGS = ("uniform", "inverse_distance", "cotangent")
REDUCTIONS = ("mean", "sum", "none")


def check_choice(function: str, name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{function}: {name} must be one of {choices}, not {value!r}.")


def as_count(function: str, name: str, value: Any, minimum: int) -> int:
    """A whole number that is at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | torch.SymInt):
        if isinstance(value, bool) or not hasattr(value, "__index__") or _is_non_integer_tensor(value):
            raise TypeError(f"{function}: {name} must be an integer, not {value!r}.")
        value = operator.index(value)
    if value < minimum:
        raise ValueError(f"{function}: {name} must be at least {minimum}, not {value}.")
    if not torch.compiler.is_compiling() and value >= 2**62:
        raise ValueError(f"{function}: {name} is too large for any tensor: {value}.")
    return value


def as_number(
    function: str, name: str, value: Any, *, minimum: float = -inf, may_be_infinite: bool = False
) -> float:
    """A real number that is at least `minimum`. A tensor passes only if no gradient would be lost."""
    if isinstance(value, Tensor) and value.numel() == 1 and not value.requires_grad:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | float | numbers.Real | torch.SymFloat):
        raise TypeError(f"{function}: {name} must be a plain number, not {value!r}.")
    number = float(value)
    if not (number >= minimum and number > -inf and (may_be_infinite or number < inf)):
        expected = "a number" if may_be_infinite else "a finite number"
        bound = f" of at least {minimum:g}" if minimum > -inf else ""
        raise ValueError(f"{function}: {name} must be {expected}{bound}, not {number}.")
    return number


def compute_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any of the tensors is, and otherwise float32."""
    return torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32


def _is_non_integer_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.numel() != 1)
