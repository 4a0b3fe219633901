"""Small helpers for masks, indices and labels."""

import torch
from torch import Tensor

# An odd 64-bit constant. Multiplying by it mixes the low bits of an integer into the high ones.
HASH_MULTIPLIER = 0x2545F4914F6CDD1D

# `first_occurrence` uses a lookup table of up to this many entries for each label.
_MAX_TABLE_ENTRIES_PER_LABEL = 8


def mask_to_indices(mask: Tensor) -> Tensor:
    """The sorted indices at which a mask (N,) is true."""
    return mask.nonzero()[:, 0]


def indices_to_mask(indices: Tensor, size: int) -> Tensor:
    """A mask (size,) that is true at the indices, which may have any shape."""
    mask = torch.zeros(size, dtype=torch.bool, device=indices.device)
    return mask.index_fill_(0, indices.flatten(), True)


def select_rows(values: Tensor, indices: Tensor) -> Tensor:
    """`values[indices]` for sorted, distinct indices, with no copy if those are all the rows, as is usual."""
    return values if len(indices) == len(values) else values.index_select(0, indices)


def first_occurrence(labels: Tensor) -> Tensor:
    """For each of the integer labels (N,), the index of the first label that equals it.

    Example:
        >>> first_occurrence(torch.tensor([7, 3, 7, 3, 5]))
        tensor([0, 1, 0, 1, 4])
    """
    indices = torch.arange(len(labels), device=labels.device)
    if len(labels) == 0:
        return indices
    # Small labels can index the table directly, which saves a sort.
    if labels.min() < 0 or labels.max() > _MAX_TABLE_ENTRIES_PER_LABEL * len(labels):
        labels = labels.unique(return_inverse=True)[1]
    table = indices.new_full((int(labels.max()) + 1,), len(labels))
    return table.scatter_reduce_(0, labels, indices, "amin")[labels]


def sorted_union(*parts: Tensor) -> Tensor:
    """The sorted union of several tensors of indices (n,), or of edges (n, 2)."""
    together = torch.cat(parts)
    return together.unique() if together.ndim == 1 else together.unique(dim=0)


def index_dtype(size: int) -> torch.dtype:
    """The smaller of int32 and int64 that can index `size` elements. int32 halves the memory traffic."""
    return torch.int32 if size < 2**31 else torch.int64
