"""Catching the gradient of a tensor on its way through `backward`."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor


class Watch:
    """The latest gradient of one tensor, which outlives `zero_grad`, clipping and unscaling.

    Attributes:
        grad: None until a backward pass, and again after `take`.
        scaler: The gradient scaler whose scale is noted at each backward pass, since `update` changes it.
    """

    def __init__(self) -> None:
        self.grad: Tensor | None = None
        self.scaler: Any = None
        self._scale: float | None = None
        self._tensor: Callable[[], Tensor | None] = lambda: None
        self._unhook: Callable[[], object] = lambda: None

    def follow(self, tensor: Tensor) -> None:
        """Follow this tensor in place of the last. Neither keeps the other alive."""
        if self._tensor() is tensor:
            return
        self._unhook()
        self.grad, self._tensor = None, weakref.ref(tensor)
        me = weakref.proxy(self)
        if tensor.is_leaf:
            handle = tensor.register_post_accumulate_grad_hook(lambda leaf: me._catch(leaf.grad, add=False))
        else:
            handle = tensor.register_hook(lambda grad: me._catch(grad, add=True))
        self._unhook = weakref.finalize(self, handle.remove)

    def take(self) -> tuple[Tensor | None, float | None]:
        """The gradient since the last call, and the scaler's scale at that time if it is known."""
        taken, self.grad, self._scale = (self.grad, self._scale), None, None
        return taken

    def _catch(self, grad: Tensor | None, *, add: bool) -> None:
        if grad is not None:
            grad = grad.detach().to_dense()
            self.grad = self.grad + grad if add and self.grad is not None else grad.clone()
            self._scale = None if self.scaler is None else self.scaler.get_scale()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, ()  # A hook belongs to the tensor of one process.
