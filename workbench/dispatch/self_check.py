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
    """What decides the binaries behind a call. With a `method`, `f` is checked as `f_by(method, ...)`."""

    dtype: torch.dtype
    dims: int = 3
    method: str = ""
    k: int = 0


class RandomInputs:
    """Random CPU tensors, the same each time, that leave torch's global generator alone."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._generator = dtype, torch.Generator("cpu").manual_seed(0)

    def integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self._generator, device="cpu")

    def lattice(self, *shape: int, side: int = 8) -> Tensor:
        """Sevenths, so that the arithmetic rounds."""
        return self.integers(side, *shape).to(self._dtype) / 7

    def mask(self, *shape: int) -> Tensor:
        return self.integers(8, *shape) > 0


def by_first_argument(module: ModuleType, first: Tensor, *_: Any) -> Variant:
    """Most kernels have a binary for each dtype, and at most one for three axes and one for any number."""
    return Variant(first.dtype, 3 if first.shape[-1] == 3 else 2)


class SelfCheck(NamedTuple):
    """How to check one kernel.

    Attributes:
        arguments: Makes the kernel's arguments, on the CPU.
        variant: From the module in `cuda/` and a call's arguments, what to check; None for no launch.
        usual: The variants that the operators use by default, which `workbench info` checks.
        slack: The error allowed, in epsilons of the dtype.
        through: Another kernel of the module, which runs this one and is compared in its place.
    """

    arguments: Callable[[RandomInputs, Variant], tuple[Any, ...]]
    variant: Callable[..., Variant | None] = by_first_argument
    usual: tuple[Variant, ...] = (Variant(torch.float32),)
    slack: int = 0
    through: Callable[..., Any] | None = None


def passes(
    check: SelfCheck, portable: Callable[..., Any], module: ModuleType, variant: Variant, device: torch.device
) -> bool:
    """Whether the twin of `portable` in `module` gives its results. This synchronizes."""
    if variant.method:
        twin = partial(getattr(module, f"{portable.__name__}_by"), variant.method)
    else:
        twin = getattr(module, portable.__name__)
    args = check.arguments(RandomInputs(variant.dtype), variant)
    actual = _as_tuple(twin(*map_tensors(lambda tensor: tensor.to(device), args)))
    expected = _as_tuple(portable(*args))
    return all(_agree(a.cpu(), b, check.slack) for a, b in zip(actual, expected, strict=True))


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else result


def _agree(actual: Tensor, expected: Tensor, slack: int) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not slack or not expected.is_floating_point():
        return torch.equal(actual, expected)
    tolerance = slack * torch.finfo(expected.dtype).eps
    return torch.allclose(actual, expected, tolerance, tolerance, equal_nan=True)
