"""Running a CPU kernel on the tensors of another device: its arguments go to the host, its results back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

# The host's copies of the views of one storage, by their layout.
_Copies = dict[tuple[object, ...], Tensor]

_constant_copies = WeakIdKeyDictionary()  # From storage to _Copies.


def mark_constant(*tensors: Tensor | None) -> None:
    """Promise that these tensors' memory is never written again, so that the host may keep its copies."""
    for tensor in tensors:
        if tensor is not None and not tensor.is_cpu:
            _constant_copies.setdefault(tensor.untyped_storage(), {})


def run_on_host(kernel: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """`kernel(*args)`, with the results on the device of `args[0]`. This synchronizes.

    A tensor that is passed twice arrives as one, which is how the search recognizes a self-query.
    """
    call_copies = WeakIdKeyDictionary()

    def to_host(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage in _constant_copies:
            return _copy(tensor, _constant_copies[storage])
        return _copy(tensor, call_copies.setdefault(storage, {}))

    device = args[0].device
    return map_tensors(lambda tensor: tensor.to(device), kernel(*map_tensors(to_host, args)))


def _copy(tensor: Tensor, copies: _Copies) -> Tensor:
    """A CPU copy of `tensor`, reused from `copies` if possible. Expanded dimensions are not transferred."""
    compact = tensor.detach()[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]
    axes = [(size, stride) for size, stride in zip(compact.shape, compact.stride(), strict=True) if size != 1]
    layout = compact.dtype, compact.storage_offset(), *axes
    if layout not in copies:
        copies[layout] = compact.to("cpu", memory_format=torch.contiguous_format)
    return copies[layout].view(compact.shape).expand(tensor.shape)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Apply `function` to each tensor in nested tuples and lists, but not in named tuples such as a tree."""
    if type(value) in (tuple, list):
        return type(value)(map_tensors(function, part) for part in value)
    return function(value) if isinstance(value, Tensor) else value
