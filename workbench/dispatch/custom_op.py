"""Registering functions as torch operators in the `workbench` namespace, with one vmap rule for them all.

Exported programs store each operator's name and argument names, so a schema never changes, even where the
Python function has other names. In the schemas, `sound` is the `valid` mask and `wanted` is `query_mask`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

LIBRARY = torch.library.Library("workbench", "DEF")


def custom_op(
    schema: str,
    *,
    fake: Callable[..., Any],
    core_dims: Sequence[int | None],
    batched_result: bool = True,
    capturable: bool = True,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make the decorated function the body of a torch operator, and return that operator.

    The body always sees plain tensors with real values, under any transform and inside any compiled graph.

    Args:
        schema: The operator's name and signature. Its tensors come first.
        fake: Returns empty results of the right shapes, for tracing.
        core_dims: For each tensor, how many trailing dimensions belong to one item. The ones before those are
            batch dimensions, which the body broadcasts. None is for a tensor that cannot have any.
        batched_result: Whether the results lead with the batch dimensions.
        capturable: Whether a CUDA graph may hold it: it neither synchronizes nor keeps a tensor.
    """

    def register(body: Callable[..., Any]) -> Callable[..., Any]:
        name = LIBRARY.define(schema, tags=() if capturable else (torch.Tag.cudagraph_unsafe,))
        op = getattr(torch.ops.workbench, name).default
        LIBRARY.impl(name, body, "CompositeExplicitAutograd")
        torch.library.register_fake(op, fake, lib=LIBRARY)
        torch.library.register_vmap(op, partial(_vmap, op, core_dims, batched_result), lib=LIBRARY)
        return op

    return register


def _vmap(
    op: Callable[..., Any],
    core_dims: Sequence[int | None],
    batched_result: bool,
    _info: Any,
    in_dims: Sequence[int | None],
    *args: Any,
) -> tuple[Any, int | None]:
    """The mapped dimension becomes the first batch dimension. Unmapped arguments broadcast without a copy."""
    tensors = [
        (i, args[i], in_dims[i], core_ndim) for i, core_ndim in enumerate(core_dims) if args[i] is not None
    ]
    batch_ndim = 0  # The most batch dimensions of any argument, not counting the mapped one.
    for _, tensor, dim, core_ndim in tensors:
        if core_ndim is not None:
            unmapped_ndim = tensor.ndim if dim is None else tensor.ndim - 1
            batch_ndim = max(batch_ndim, unmapped_ndim - core_ndim)
    aligned = list(args)
    for i, tensor, dim, core_ndim in tensors:
        if dim is None:
            continue
        if core_ndim is None:
            raise ValueError(
                "vmap cannot map over faces, because its items share one topology. Map over the vertices "
                "alone (in_dims=None for the faces), or put the meshes into a wb.MeshBatch."
            )
        moved: Tensor = tensor.movedim(dim, 0)
        missing_ndim = 1 + batch_ndim + core_ndim - moved.ndim
        aligned[i] = moved[(slice(None), *[None] * missing_ndim)]
    return op(*aligned), 0 if batched_result else None
