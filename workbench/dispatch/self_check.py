"""The comparison with `portable/`, on a tiny input, that a Triton kernel must pass before it is used.

A self-check runs the very binaries that a call is about to use, so it compiles little else.
Inputs lie on a lattice, where ties are many and a wrong order shows.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.host import map_tensors


class Variant(NamedTuple):
    """The properties of a call that decide which compiled Triton binaries it uses.

    Attributes:
        method: The algorithm, for a kernel `f` that has several. It is checked as `f_by(method, ...)`.
    """

    dtype: torch.dtype
    dims: int = 3
    method: str = ""
    k: int = 0


class RandomInputs:
    """Random CPU tensors, the same each time, that leave torch's global generator alone."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._generator = dtype, torch.Generator("cpu").manual_seed(0)

    def integers(self, high: int, *shape: int) -> Tensor:
        """Integers from 0 to `high` - 1."""
        return torch.randint(high, shape, generator=self._generator, device="cpu")

    def lattice(self, *shape: int, side: int = 8) -> Tensor:
        """Multiples of 1/7, so that ties are common and the arithmetic rounds."""
        return self.integers(side, *shape).to(self._dtype) / 7

    def mask(self, *shape: int) -> Tensor:
        """A mask with about seven in eight entries set."""
        return self.integers(8, *shape) > 0


def default_variant(module: ModuleType, first: Tensor, *_: Any) -> Variant:
    """The variant by the first argument's dtype, and by whether it has three coordinates."""
    return Variant(first.dtype, 3 if first.shape[-1] == 3 else 2)


class SelfCheck(NamedTuple):
    """How to check one kernel.

    Attributes:
        arguments: Makes the kernel's arguments, on the CPU.
        variant: Returns the `Variant` of a call, given the module in `cuda/` and the call's arguments; None
            if the call launches nothing.
        common_variants: Those that the operators use by default, which `workbench info` checks.
        tolerance_eps: The error allowed, in epsilons of the dtype.
        checked_via: Another kernel of the module, which calls this one and is compared in its place.
    """

    arguments: Callable[[RandomInputs, Variant], tuple[Any, ...]]
    variant: Callable[..., Variant | None] = default_variant
    common_variants: tuple[Variant, ...] = (Variant(torch.float32),)
    tolerance_eps: int = 0
    checked_via: Callable[..., Any] | None = None


def passes(
    check: SelfCheck, portable: Callable[..., Any], module: ModuleType, variant: Variant, device: torch.device
) -> bool:
    """Whether the Triton kernel in `module` gives the results of `portable`. This synchronizes."""
    if variant.method:
        kernel = partial(getattr(module, f"{portable.__name__}_by"), variant.method)
    else:
        kernel = getattr(module, portable.__name__)
    args = check.arguments(RandomInputs(variant.dtype), variant)
    actual = _as_tuple(kernel(*map_tensors(lambda tensor: tensor.to(device), args)))
    expected = _as_tuple(portable(*args))
    return all(_agree(a.cpu(), b, check.tolerance_eps) for a, b in zip(actual, expected, strict=True))


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else result


def _agree(actual: Tensor, expected: Tensor, tolerance_eps: int) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not tolerance_eps or not expected.is_floating_point():
        return torch.equal(actual, expected)
    tolerance = tolerance_eps * torch.finfo(expected.dtype).eps
    return torch.allclose(actual, expected, tolerance, tolerance, equal_nan=True)
