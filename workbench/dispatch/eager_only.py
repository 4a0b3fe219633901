"""How an operator whose output size depends on the values refuses vmap and graphs, and nothing else."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from workbench.dispatch.custom_op import LIBRARY
from workbench.torch_internals import break_graph, is_fake, is_transform_active

P = ParamSpec("P")
R = TypeVar("R")

_NO_GRAPH = (
    "{}: the size of its result depends on the values, so it cannot run in a compiled or exported graph. "
    "Call it outside the graph, and pass its result in."
)


def outside_graphs(function: Callable[P, R]) -> Callable[P, R]:
    """Make `torch.compile` run this function eagerly, between two graphs. With `fullgraph=True` it raises."""
    message = _NO_GRAPH.format(function.__name__)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        break_graph(message)
        return torch.compiler.disable(function)(*args, **kwargs)

    return call


def require_eager(function: str, *tensors: Tensor, allow_vmap: bool = False) -> None:
    """Raise unless the values of these tensors can set a size. Taking derivatives does not prevent that.

    `allow_vmap` is for a size that follows from the faces alone, which all mapped items share.
    """
    if torch.jit.is_tracing() or any(tensor.is_meta or is_fake(tensor) for tensor in tensors):
        raise RuntimeError(_NO_GRAPH.format(function))
    if not allow_vmap:
        refuse_vmap(function, *tensors)


def refuse_vmap(function: str, *tensors: Tensor) -> None:
    """Raise if vmap maps over any of these tensors, whose values set the size of the function's result."""
    if is_transform_active():
        for tensor in tensors:
            torch.ops.workbench.require_unmapped(tensor.detach(), function)


def _refuse_vmap(_info: Any, _in_dims: Any, _tensor: Tensor, function: str) -> Any:
    raise RuntimeError(
        f"{function}: the size of its result depends on the values, so vmap cannot map over its input. "
        "Pass it the whole batch, or a wb.MeshBatch."
    )


# Only an operator can tell whether any of several nested transforms maps over a tensor.
LIBRARY.define("require_unmapped(Tensor values, str function) -> Tensor")
LIBRARY.impl("require_unmapped", lambda values, _: values.new_zeros(()), "CompositeExplicitAutograd")
torch.library.register_vmap("workbench::require_unmapped", _refuse_vmap, lib=LIBRARY)
