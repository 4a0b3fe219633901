"""From batch dimensions that broadcast to the one flat batch that the backends take."""

from collections.abc import Sequence
from math import prod

from torch import Tensor

Shape = tuple[int, ...]


def broadcast(*shapes: Sequence[int]) -> Shape:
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


def batch_of(*tensors: tuple[Tensor | None, int]) -> Shape:
    """The common batch shape of tensors, each with the number of trailing dimensions that are its own."""
    return broadcast(*[tensor.shape[: tensor.ndim - core] for tensor, core in tensors if tensor is not None])


def flatten(tensor: Tensor, batch: Shape, core: int, *, may_share: bool = False) -> Tensor:
    """(N, ...) with a row for each batch item or, if it `may_share` and all items are the same, just one."""
    own = tensor.shape[tensor.ndim - core :]
    if may_share and prod(tensor.shape[: tensor.ndim - core]) == 1:
        return reshaped(tensor, (1, *own))
    if tensor.shape[: tensor.ndim - core] != batch:
        tensor = tensor.expand((*batch, *own))
    return reshaped(tensor, (prod(batch), *own))


def reshaped(tensor: Tensor, shape: Shape) -> Tensor:
    """`tensor.reshape(shape)`, without the operator where it would change nothing."""
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def flatten_optional(
    tensor: Tensor | None, batch: Shape, core: int, *, may_share: bool = False
) -> Tensor | None:
    return None if tensor is None else flatten(tensor, batch, core, may_share=may_share)


class QueryGroups:
    """Groups queries by the cloud or mesh that they ask about, so that each of those is indexed once.

    Batch dimensions along which the subject is shared fold into the query dimension.
    """

    def __init__(self, subjects: Shape, questions: Shape, count: int) -> None:
        self._batch, self._count = broadcast(subjects, questions), count
        subjects = (1,) * (len(self._batch) - len(subjects)) + subjects
        self._order = sorted(range(len(self._batch)), key=lambda axis: subjects[axis] != self._batch[axis])
        self._subjects, self._reordered = prod(subjects), self._order != sorted(self._order)

    def group(self, tensor: Tensor, core: int) -> Tensor:
        """(..., Q, ...) as (subjects, questions about each, ...). `core` counts Q and what follows it."""
        own, rank = tensor.shape[tensor.ndim - core :], len(self._batch)
        if tensor.shape[: tensor.ndim - core] != self._batch:
            tensor = tensor.expand(*self._batch, *own)
        if self._reordered:
            tensor = tensor.permute(*self._order, *range(rank, rank + core))
        return reshaped(tensor, (self._subjects, prod(self._batch) // self._subjects * own[0], *own[1:]))

    def ungroup(self, tensor: Tensor) -> Tensor:
        """The inverse of `group`."""
        rank = len(self._batch)
        tensor = reshaped(
            tensor, (*[self._batch[axis] for axis in self._order], self._count, *tensor.shape[2:])
        )
        if self._reordered:
            tensor = tensor.permute(
                *[self._order.index(axis) for axis in range(rank)], *range(rank, tensor.ndim)
            )
        return tensor.contiguous()
