"""`nan_policy`: what one call of an operator does about bad values.

Everything here is a mask, so the same code runs eagerly, under vmap and in a compiled graph. A mask of None
means "known to be all sound", which keeps the common case free of extra passes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete, is_plain_autograd, is_tracing
from workbench.dispatch.refusal import refuse
from workbench.dispatch.scaling import is_extreme
from workbench.mesh.topology import Segments
from workbench.ops.options import NAN_POLICIES, Reduction, check_choice


class _Deferred(NamedTuple):
    """A scalar on a device that must lie strictly between two bounds, and what raises if it does not.

    `ends_range` marks the largest of some floats, whose least is the check before it.
    """

    value: Tensor
    low: float
    high: float
    refuse: Callable[[], None]
    ends_range: bool = False


class Screen:
    """Raises on the problems of one call or, under "propagate", collects the batch items that they spoil.

    Every result must leave through `finish`. That turns spoilt items into NaN, and it ties the result to the
    checks, which a compiler would otherwise delete as unused.

    Attributes:
        saw_extremes: Whether a device has shown coordinates at a scale that only the host can search.
    """

    def __init__(self, function: str, nan_policy: str) -> None:
        check_choice(function, "nan_policy", nan_policy, NAN_POLICIES)
        self.function, self.policy = function, nan_policy
        self.spoilt: Tensor | None = None
        self.saw_extremes = False
        self._deferred: list[_Deferred] | None = None

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Under "raise", read all of this block's checks back from the device at its end, in one transfer.

        Until then the values are unchecked, so the block must clamp any that it uses as indices.
        """
        checks: list[_Deferred] = []
        self._deferred = checks if self.policy == "raise" else None
        try:
            yield
        finally:  # After another error too, since a check that came before it takes precedence.
            self._deferred = None
            values = torch.stack([check.value for check in checks]).tolist() if checks else []
            for i, (check, value) in enumerate(zip(checks, values, strict=True)):
                if not check.low < value < check.high:
                    check.refuse()
                if check.ends_range:
                    self._note_range(values[i - 1], value, check.value)

    def defers(self, tensor: Tensor) -> bool:
        """Whether checks of this tensor wait for the end of a `deferring` block."""
        return self._deferred is not None and not tensor.is_cpu and is_concrete(tensor)

    def can_look_at(self, tensor: Tensor) -> bool:
        """Whether to inspect values from Python now. "propagate" promises never to wait for a device."""
        may_synchronize = self.policy != "propagate" and self._deferred is None
        return is_concrete(tensor) and (tensor.is_cpu or may_synchronize)

    def propagates_unchecked(self, tensor: Tensor) -> bool:
        """Whether NaN has to reach the results without anyone knowing if this tensor has bad values."""
        return self.policy == "propagate" and not self.can_look_at(tensor)

    def sees_within(self, tensor: Tensor, low: float = -torch.inf, high: float = torch.inf) -> bool:
        """True if one quick pass shows all values strictly between the bounds: by default, finite."""
        if not self.can_look_at(tensor):
            return False
        if tensor.numel() == 0:
            return True
        bounds = _bounds(tensor)
        # Each read waits for a device, so there the two come back together.
        least, most = [x.item() for x in bounds] if tensor.is_cpu else torch.stack(bounds).tolist()
        self._note_range(least, most, tensor)
        return low < least and most < high

    def assumes_within(
        self, tensor: Tensor, refuse: Callable[[], None], low: float = -torch.inf, high: float = torch.inf
    ) -> bool:
        """As `sees_within`, but True where the check is deferred. `refuse` then raises if it was not so."""
        if self._deferred is None or not self.defers(tensor):
            return self.sees_within(tensor, low, high)
        if tensor.numel() == 0:
            return True
        least, most = _bounds(tensor)
        self._deferred.append(_Deferred(least, low, torch.inf, refuse))
        if tensor.is_floating_point():
            self._deferred.append(_Deferred(most, low, high, refuse, ends_range=True))
        elif high < torch.inf:  # An index may be read back beside floats, which keep only its sign exactly.
            self._deferred.append(_Deferred(most - high, -torch.inf, 0, refuse))
        return True

    def refuse(
        self,
        bad: Tensor,
        problem: str,
        name: str,
        *,
        items: Segments | None = None,
        labels: Tensor | None = None,
        size: int = 0,
    ) -> None:
        """Raise, whatever the policy, if any element of `bad` (..., M) is set."""
        offsets = None if items is None else items.offsets
        details = bad, offsets, labels, self.function, problem, name, size
        if self._deferred is not None and self.defers(bad):
            self._deferred.append(_Deferred(bad.any(), -1, 1, partial(refuse, *details)))
            return
        failed = refuse(*details)
        if is_tracing():
            self.spoil(failed)

    def reject(self, bad: Tensor, problem: str, name: str, *, size: int = 0) -> None:
        """For elements (..., M) that cannot be left out: raise, or under "propagate" spoil their items."""
        if self.policy == "propagate":
            self.spoil(bad.any(-1))
        else:
            self.refuse(bad, problem, name, size=size)

    def reject_items(self, bad: Tensor, problem: str, name: str, *, size: int = 0) -> None:
        """As `reject`, for whole items (...)."""
        self.reject(bad[..., None], problem, name, size=size)

    def spoil(self, items: Tensor) -> None:
        self.spoilt = items if self.spoilt is None else self.spoilt | items

    def finish(self, result: Tensor, core: int, rows: Tensor | None = None) -> Tensor:
        """`result`, which has `core` dimensions after the batch, with NaN or -1 in the spoilt items.

        `rows` marks more, along the first of those dimensions.
        """
        if self.spoilt is not None:
            result = poison(result, self.spoilt, core)
        return result if rows is None else poison(result, rows, core - 1)

    def reduce(self, losses: Tensor, reduction: Reduction) -> Tensor:
        """`finish` for one loss per item, and then the reduction over the items."""
        losses = self.finish(losses, 0)
        if reduction == "mean" and losses.numel() == 0 and self.policy != "propagate":
            raise ValueError(f"{self.function}: the batch is empty, so it has no mean.")
        if reduction == "none" or losses.ndim == 0:
            return losses
        return losses.sum() if reduction == "sum" else losses.mean()

    def _note_range(self, least: float, most: float, tensor: Tensor) -> None:
        if not tensor.is_cpu and is_extreme(max(-least, most), tensor.dtype):
            self.saw_extremes = True


def _bounds(tensor: Tensor) -> tuple[Tensor, Tensor]:
    with torch.no_grad():  # This saves an operator, but does not stop forward mode.
        return (tensor if is_plain_autograd(tensor) else tensor.detach()).aminmax()


def poison(values: Tensor, bad: Tensor, trailing: int) -> Tensor:
    """NaN, or -1 for integers, where `bad` is set; it lacks the `trailing` last dimensions of `values`.

    A product rather than a selection, so that the derivatives there are NaN too, not a plausible zero.
    """
    bad = with_trailing(bad, trailing)
    if not values.is_floating_point():
        return values.masked_fill(bad, -1)
    return values * torch.where(bad, torch.nan, values.new_ones(()))


def with_trailing(values: Tensor, count: int) -> Tensor:
    """`values` in a shape that broadcasts against one with `count` more dimensions at its end."""
    return values.view(*values.shape, *[1] * count) if count and values.ndim else values


def nan_where(bad: Tensor, dtype: torch.dtype) -> Tensor:
    """NaN where `bad` is set and 1 elsewhere: a factor by which a backward pass marks its result.

    It is made in the forward pass, where `trace_nan` takes it for a marker and not for a fault.
    """
    return bad.new_ones(bad.shape, dtype=dtype).masked_fill_(bad, torch.nan)


def both(a: Tensor | None, b: Tensor) -> Tensor:
    """The intersection of two masks, of which the first may be None for all."""
    return b if a is None else a & b


def keep(values: Tensor, sound: Tensor | None, trailing: int = 0) -> Tensor:
    """Zeros, with no gradient, outside the mask; it lacks the `trailing` last dimensions of `values`."""
    return values if sound is None else torch.where(with_trailing(sound, trailing), values, 0)
