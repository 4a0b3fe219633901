"""Capturing the gradient of a tensor during `backward`."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor


class GradientHook:
    """Keeps a copy of one tensor's latest gradient, which `zero_grad`, clipping and unscaling cannot change.

    Attributes:
        scaler: A gradient scaler, or None. Its scale is read during each backward pass, because
            `scaler.update()` may have changed it by the time that the step is logged.
    """

    def __init__(self) -> None:
        self.scaler: Any = None
        self._grad: Tensor | None = None
        self._loss_scale: float | None = None
        self._tensor_ref: Callable[[], Tensor | None] = lambda: None
        self._remove_hook: Callable[[], object] = lambda: None

    def attach(self, tensor: Tensor) -> None:
        """Hook this tensor in place of the previous one. Neither it nor this object keeps the other alive."""
        if self._tensor_ref() is tensor:
            return
        self._remove_hook()
        self._grad = None
        self._tensor_ref = weakref.ref(tensor)
        weak_self = weakref.proxy(self)
        if tensor.is_leaf:
            handle = tensor.register_post_accumulate_grad_hook(
                lambda leaf: weak_self._store(leaf.grad, accumulate=False)
            )
        else:
            handle = tensor.register_hook(lambda grad: weak_self._store(grad, accumulate=True))
        self._remove_hook = weakref.finalize(self, handle.remove)

    def pop(self) -> tuple[Tensor | None, float | None]:
        """Return and forget the gradient and the loss scale at that time. Each is None if there was none."""
        grad, loss_scale = self._grad, self._loss_scale
        self._grad = self._loss_scale = None
        return grad, loss_scale

    def _store(self, grad: Tensor | None, *, accumulate: bool) -> None:
        if grad is None:
            return
        grad = grad.detach().to_dense()
        if accumulate and self._grad is not None:
            self._grad = self._grad + grad
        else:
            self._grad = grad.clone()
        self._loss_scale = None if self.scaler is None else self.scaler.get_scale()
