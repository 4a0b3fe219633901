"""Converting batch dimensions that broadcast into the one flat batch dimension that the backends take.

A tensor's core dimensions are the trailing ones that belong to one item, such as (P, D) for points. All
dimensions before them are batch dimensions.
"""

from collections.abc import Sequence
from math import prod

from torch import Tensor

Shape = tuple[int, ...]


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """As `torch.broadcast_shapes`, at a tenth of its cost."""
    result: list[int] = []
    for axis in range(-max([len(shape) for shape in shapes]), 0):
        size = 1
        for shape in shapes:
            if len(shape) >= -axis and shape[axis] != 1:
                if size != 1 and size != shape[axis]:
                    raise ValueError(f"The batch shapes {[tuple(s) for s in shapes]} do not broadcast.")
                size = shape[axis]
        result.append(size)
    return tuple(result)


def batch_shape(*tensors: tuple[Tensor | None, int]) -> Shape:
    """The broadcast batch shape of tensors, each paired with its number of core dimensions."""
    shapes = [tensor.shape[: tensor.ndim - core_dims] for tensor, core_dims in tensors if tensor is not None]
    return broadcast_shapes(*shapes)


def flatten(tensor: Tensor, batch: Shape, core_dims: int, *, allow_shared: bool = False) -> Tensor:
    """`tensor` broadcast to `batch`, with its batch dimensions flattened into one.

    With `allow_shared`, a tensor that all items share keeps a batch dimension of 1 and is not expanded.
    """
    core_shape = tensor.shape[tensor.ndim - core_dims :]
    if allow_shared and prod(tensor.shape[: tensor.ndim - core_dims]) == 1:
        return reshape_if_needed(tensor, (1, *core_shape))
    if tensor.shape[: tensor.ndim - core_dims] != batch:
        tensor = tensor.expand((*batch, *core_shape))
    return reshape_if_needed(tensor, (prod(batch), *core_shape))


def reshape_if_needed(tensor: Tensor, shape: Shape) -> Tensor:
    """`tensor.reshape(shape)`, without the operator where it would change nothing."""
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def flatten_optional(
    tensor: Tensor | None, batch: Shape, core_dims: int, *, allow_shared: bool = False
) -> Tensor | None:
    """`flatten`, which passes None through."""
    return None if tensor is None else flatten(tensor, batch, core_dims, allow_shared=allow_shared)


class QueryGroups:
    """Groups queries by their target, the cloud or mesh that they search, so that it is indexed once.

    Batch dimensions along which the target is shared are folded into the query dimension. For example,
    queries (8, Q, 3) against one cloud become (1, 8 Q, 3).
    """

    def __init__(self, target_batch: Shape, query_batch: Shape, num_queries: int) -> None:
        self._batch, self._num_queries = broadcast_shapes(target_batch, query_batch), num_queries
        target_batch = (1,) * (len(self._batch) - len(target_batch)) + target_batch
        is_shared = [size != batch_size for size, batch_size in zip(target_batch, self._batch, strict=True)]
        self._order = sorted(range(len(self._batch)), key=is_shared.__getitem__)  # The shared axes go last.
        self._is_reordered = self._order != sorted(self._order)
        self._num_targets = prod(target_batch)

    def group(self, tensor: Tensor, core_dims: int) -> Tensor:
        """(..., Q, ...) as (targets, queries of each, ...). `core_dims` counts Q and what follows it."""
        core_shape, batch_ndim = tensor.shape[tensor.ndim - core_dims :], len(self._batch)
        if tensor.shape[: tensor.ndim - core_dims] != self._batch:
            tensor = tensor.expand(*self._batch, *core_shape)
        if self._is_reordered:
            tensor = tensor.permute(*self._order, *range(batch_ndim, batch_ndim + core_dims))
        queries_per_target = prod(self._batch) // self._num_targets * core_shape[0]
        return reshape_if_needed(tensor, (self._num_targets, queries_per_target, *core_shape[1:]))

    def ungroup(self, tensor: Tensor) -> Tensor:
        """The inverse of `group`."""
        batch_ndim = len(self._batch)
        reordered_batch = [self._batch[axis] for axis in self._order]
        tensor = reshape_if_needed(tensor, (*reordered_batch, self._num_queries, *tensor.shape[2:]))
        if self._is_reordered:
            inverse_order = [self._order.index(axis) for axis in range(batch_ndim)]
            tensor = tensor.permute(*inverse_order, *range(batch_ndim, tensor.ndim))
        return tensor.contiguous()
