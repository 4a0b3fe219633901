"""The record of one operator call that made a NaN or an infinity."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.checks import counted
from workbench.diagnostics.tracing.calls import Operand
from workbench.diagnostics.tracing.sites import Site

_SHOWN_OPERANDS = 4


@dataclass(frozen=True, kw_only=True)
class Origin:
    """It holds no tensors, so that it can be kept for as long as its infinity lives.

    Attributes:
        op: The operator.
        node: The autograd node that ran it, or None in the forward pass.
        site: The forward code at fault. None for a node that was made before tracing began.
        running: The code that was running. In a backward pass that is usually the call of `backward`.
        example: The values that went in, in words.
        harmless: Whether to say nothing of it, nor of any NaN that follows from it.
    """

    op: str
    node: str | None
    site: Site | None
    running: Site
    example: str
    harmless: bool


def first_element(mask: Tensor) -> tuple[int, ...]:
    """Where a mask is first set, without listing every such place."""
    flat, place = int(mask.flatten().byte().argmax()), []
    for size in reversed(mask.shape):
        flat, index = divmod(flat, size)
        place.append(index)
    return tuple(reversed(place))


def values_at(operands: list[Operand], shape: torch.Size, place: tuple[int, ...]) -> list[complex]:
    """What an elementwise operator read for one element of its result."""
    return [x.expand(shape)[place].item() if isinstance(x, Tensor) else x for x, _ in operands]


def call_in_words(op: str, values: list[complex]) -> str:
    return f"{op}({', '.join(f'{value:.7g}' for value in values)})"


def operands_in_words(op: str, operands: list[Operand]) -> str:
    words = [_in_words(x) if isinstance(x, Tensor) else f"{x:.7g}" for x, _ in operands[:_SHOWN_OPERANDS]]
    return f"{op}({'; '.join([*words, '...'] if len(operands) > _SHOWN_OPERANDS else words)})"


def _in_words(tensor: Tensor) -> str:
    kind = f"{str(tensor.dtype).removeprefix('torch.')} {tuple(tensor.shape)}"
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return kind
    low, high = tensor.aminmax()
    infinite = int(tensor.isinf().sum())
    return f"{kind} from {low:.4g} to {high:.4g}" + (
        f", {counted(infinite, 'infinity', 'infinities')}" if infinite else ""
    )
