"""The record of an operator call that made a NaN or an infinity, and the text that shows its operands."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import counted
from workbench.diagnostics.tracing.call_sites import CallSite
from workbench.diagnostics.tracing.calls import Operand, TorchOperator

_MAX_SHOWN_OPERANDS = 4


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a NaN or an infinity was made. It holds no tensors, so keeping it costs little memory.

    Attributes:
        op: The operator's name.
        node: The name of the autograd node that ran it, or None in the forward pass.
        forward_site: The forward code at fault. None for a node that was created before tracing began.
        running_site: The code that was running. In a backward pass that is usually the call of `backward`.
        expression: The call with its values, such as "div(0, 0) at [3]". Empty where no message shows it.
        is_harmless: Whether to report neither this value nor any NaN that follows from it.
    """

    op: str
    node: str | None
    forward_site: CallSite | None
    running_site: CallSite
    expression: str
    is_harmless: bool

    @property
    def name(self) -> str:
        """What a message calls it: the autograd node in a backward pass, and otherwise the operator."""
        return self.node or self.op

    @property
    def site(self) -> CallSite:
        """The best call site that is known."""
        return self.forward_site or self.running_site


class CallSummary(NamedTuple):
    """What an operator computed where its output first is NaN or infinite.

    Attributes:
        expression: The call as text.
        scalars: The value of each operand at that element. None if the operator is not elementwise.
    """

    expression: str
    scalars: list[complex] | None


def summarize_call(op: TorchOperator, operands: list[Operand], mask: Tensor) -> CallSummary:
    """Summarize a call at the first element of its output where `mask` is true."""
    values = [operand.value for operand in operands]
    if not op.is_elementwise_for(operands, mask.shape):
        texts = [_describe_operand(value) for value in values[:_MAX_SHOWN_OPERANDS]]
        if len(values) > _MAX_SHOWN_OPERANDS:
            texts.append("...")
        return CallSummary(f"{op.name}({'; '.join(texts)})", None)
    index = _first_true_index(mask)
    scalars = [_element_at(value, mask.shape, index) for value in values]
    expression = f"{op.name}({', '.join(f'{scalar:.7g}' for scalar in scalars)})"
    if index:
        expression += f" at {list(index)}"
    return CallSummary(expression, scalars)


def _first_true_index(mask: Tensor) -> tuple[int, ...]:
    """The first row of `mask.nonzero()`, without listing all the others."""
    flat_index = int(mask.flatten().byte().argmax())
    coordinates = []
    for size in reversed(mask.shape):
        flat_index, coordinate = divmod(flat_index, size)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


def _element_at(value: Tensor | complex, shape: torch.Size, index: tuple[int, ...]) -> complex:
    return value.expand(shape)[index].item() if isinstance(value, Tensor) else value


def _describe_operand(value: Tensor | complex) -> str:
    """A number, or a tensor's dtype, shape and range."""
    if not isinstance(value, Tensor):
        return f"{value:.7g}"
    text = f"{str(value.dtype).removeprefix('torch.')} {tuple(value.shape)}"
    if not value.is_floating_point() or value.numel() == 0:
        return text
    low, high = value.aminmax()
    text += f" from {low:.4g} to {high:.4g}"
    if num_infinite := int(value.isinf().sum()):
        text += f", {counted(num_infinite, 'infinity', 'infinities')}"
    return text
