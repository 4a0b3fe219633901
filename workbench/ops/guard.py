"""`nan_policy`: what one call of an operator does about non-finite values and indices out of range.

Checks are expressed as masks, so the same code runs eagerly, under vmap and in a compiled graph. A mask of
None means that everything is known to be valid, which keeps the common case free of extra passes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.dispatch.extremes import extremes
from workbench.dispatch.modes import is_concrete, is_plain_autograd, is_tracing
from workbench.dispatch.scaling import is_extreme_scale
from workbench.dispatch.value_errors import raise_if_any
from workbench.mesh.topology import Segments
from workbench.ops.masks import fill_nan
from workbench.ops.options import NAN_POLICIES, Reduction, check_choice

JUST_BELOW_ZERO = -5e-324  # As a strict lower bound, it admits 0 and no negative number.


class _DeferredCheck(NamedTuple):
    """A scalar on a device that must lie strictly between two bounds.

    Attributes:
        on_failure: Raises the error.
        is_maximum: Whether `value` is the maximum of a float tensor, whose minimum is the previous check.
    """

    value: Tensor
    low: float
    high: float
    on_failure: Callable[[], None]
    is_maximum: bool = False


class NanGuard:
    """Applies `nan_policy` to one call: it raises on bad input, or marks the batch items that become NaN.

    Every result must be returned through `finish` or `reduce`. They fill the marked items with NaN, and they
    make the result depend on the checks, which a compiler would otherwise delete as unused.

    Attributes:
        function: The name of the public function, for error messages.
        nan_items: (...) the batch items whose results must be NaN; None if there are none.
        has_extreme_scale: Whether a check found coordinates on a device whose squares would overflow or
            underflow. Only the CPU kernels can search those.
    """

    def __init__(self, function: str, nan_policy: str) -> None:
        check_choice(function, "nan_policy", nan_policy, NAN_POLICIES)
        self.function, self.policy = function, nan_policy
        self.nan_items: Tensor | None = None
        self.has_extreme_scale = False
        self._deferred: list[_DeferredCheck] | None = None

    @contextmanager
    def deferred_checks(self) -> Iterator[None]:
        """Under "raise", read all of this block's checks from the device at its end, synchronizing once.

        Until then the values are unchecked, so the block must clamp any that it uses as indices.
        """
        checks: list[_DeferredCheck] = []
        self._deferred = checks if self.policy == "raise" else None
        try:
            yield
        finally:  # After another error too, since a check that came before it takes precedence.
            self._deferred = None
            values = torch.stack([check.value for check in checks]).tolist() if checks else []
            for i, (check, value) in enumerate(zip(checks, values, strict=True)):
                if not check.low < value < check.high:
                    check.on_failure()
                if check.is_maximum:
                    self._record_scale(values[i - 1], value, check.value)

    def is_deferred(self, tensor: Tensor) -> bool:
        """Whether checks of this tensor are put off until the end of a `deferred_checks` block."""
        return self._deferred is not None and not tensor.is_cpu and is_concrete(tensor)

    def can_read(self, tensor: Tensor) -> bool:
        """Whether Python may read this tensor's values now. "propagate" never synchronizes a device."""
        may_synchronize = self.policy != "propagate" and self._deferred is None
        return is_concrete(tensor) and (tensor.is_cpu or may_synchronize)

    def skips_checks(self, tensor: Tensor) -> bool:
        """Whether this tensor goes unchecked, so that the arithmetic itself must carry NaN to the results."""
        return self.policy == "propagate" and not self.can_read(tensor)

    def is_known_within(self, tensor: Tensor, low: float = -torch.inf, high: float = torch.inf) -> bool:
        """Whether the values can be read now, and are all strictly between the bounds: by default, finite."""
        if not self.can_read(tensor):
            return False
        if tensor.numel() == 0:
            return True
        # Each read from a device synchronizes, so its two bounds are read in one transfer.
        lowest, highest = extremes(tensor) if tensor.is_cpu else torch.stack(_min_and_max(tensor)).tolist()
        self._record_scale(lowest, highest, tensor)
        return low < lowest and highest < high

    def is_within_or_deferred(
        self, tensor: Tensor, on_failure: Callable[[], None], low: float = -torch.inf, high: float = torch.inf
    ) -> bool:
        """As `is_known_within`, but also True if the check is deferred. It may then call `on_failure`."""
        if self._deferred is None or not self.is_deferred(tensor):
            return self.is_known_within(tensor, low, high)
        if tensor.numel() == 0:
            return True
        lowest, highest = _min_and_max(tensor)
        self._deferred.append(_DeferredCheck(lowest, low, torch.inf, on_failure))
        if tensor.is_floating_point():
            self._deferred.append(_DeferredCheck(highest, low, high, on_failure, is_maximum=True))
        elif high < torch.inf:
            # Stacking with floats may round a large integer, but keeps the sign of this difference.
            self._deferred.append(_DeferredCheck(highest - high, -torch.inf, 0, on_failure))
        return True

    def raise_if_any(
        self,
        bad: Tensor,
        problem: str,
        name: str,
        *,
        segments: Segments | None = None,
        labels: Tensor | None = None,
        size: int = 0,
    ) -> None:
        """Raise, whatever the policy, if any of `bad` (..., M) is set. See `problems.geometry_error`."""
        offsets = None if segments is None else segments.offsets
        details = bad, offsets, labels, self.function, problem, name, size
        if self._deferred is not None and self.is_deferred(bad):
            self._deferred.append(_DeferredCheck(bad.any(), -1, 1, partial(raise_if_any, *details)))
            return
        failed = raise_if_any(*details)
        if is_tracing():  # `failed` is always False. It is marked so that the results depend on the check.
            self.mark_nan(failed)

    def raise_or_mark(self, bad: Tensor, problem: str, name: str, *, size: int = 0) -> None:
        """For bad elements (..., M) that cannot be omitted: raise, or under "propagate" mark their items."""
        if self.policy == "propagate":
            self.mark_nan(bad.any(-1))
        else:
            self.raise_if_any(bad, problem, name, size=size)

    def raise_or_mark_items(self, bad: Tensor, problem: str, name: str, *, size: int = 0) -> None:
        """As `raise_or_mark`, for a mask (...) of whole batch items."""
        self.raise_or_mark(bad[..., None], problem, name, size=size)

    def mark_nan(self, segments: Tensor) -> None:
        """Add a mask (...) of batch items to `nan_items`."""
        self.nan_items = segments if self.nan_items is None else self.nan_items | segments

    def finish(self, result: Tensor, core_dims: int, nan_rows: Tensor | None = None) -> Tensor:
        """`result` with NaN, or -1 for integers, in the `nan_items`.

        Args:
            core_dims: The number of dimensions of `result` after its batch dimensions.
            nan_rows: (..., M) single rows to fill as well, along the first of those dimensions.
        """
        if self.nan_items is not None:
            result = fill_nan(result, self.nan_items, core_dims)
        return result if nan_rows is None else fill_nan(result, nan_rows, core_dims - 1)

    def reduce(self, losses: Tensor, reduction: Reduction) -> Tensor:
        """`finish` for one loss per batch item, and then the reduction over the items."""
        losses = self.finish(losses, 0)
        if reduction == "mean" and losses.numel() == 0 and self.policy != "propagate":
            raise ValueError(f"{self.function}: the batch is empty, so it has no mean.")
        if reduction == "none" or losses.ndim == 0:
            return losses
        return losses.sum() if reduction == "sum" else losses.mean()

    def _record_scale(self, lowest: float, highest: float, tensor: Tensor) -> None:
        """Set `has_extreme_scale` if the minimum and maximum of `tensor` call for it."""
        if not tensor.is_cpu and is_extreme_scale(max(-lowest, highest), tensor.dtype):
            self.has_extreme_scale = True


def _min_and_max(tensor: Tensor) -> tuple[Tensor, Tensor]:
    # `no_grad` costs no operator, but it does not stop forward mode or a transform. Those need `detach`.
    with torch.no_grad():
        return (tensor if is_plain_autograd(tensor) else tensor.detach()).aminmax()
