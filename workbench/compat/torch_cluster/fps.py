"""Farthest-point sampling of a share of each item."""

from collections.abc import Sequence

import torch
from torch import Tensor

from workbench.compat.torch_cluster._arguments import as_batch, as_cloud, as_rows
from workbench.dispatch.eager_only import outside_graphs
from workbench.dispatch.memory import check_memory
from workbench.dispatch.packed_farthest import counts_for_ratio, farthest_packed
from workbench.mesh.tensors import as_indices
from workbench.ops.guard import NanGuard

_FLOAT32_MARGIN = 1 + 2.0**-20  # More than a product's rounding error.


@outside_graphs
def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Rows of `src` (N, ...) that spread out: each is the farthest from its item's earlier picks.

    The result is one vector, item after item.

    Args:
        batch: (N,) the item of each point, in ascending order.
        ratio: The share of each item to pick, by default 0.5, or a tensor with one for each item. The count
            is its product with the item's size in float32, rounded up. Past the item's last point, its first
            row repeats.
        random_start: Start each item from a point drawn by torch's global generator, and not from its first.
        batch_size: The number of items, including any empty ones at the end.
        ptr: (B + 1,) where each item starts, and then where the last ends. It takes the place of `batch`.

    Example:
        >>> fps(torch.tensor([0.0, 1.0, 5.0, 2.0, 7.0]), ptr=[0, 3, 5], random_start=False)
        tensor([0, 2, 3])
    """
    guard, first_row = NanGuard("fps", "raise"), 0
    src = as_rows("fps", "src", src.flatten(1) if isinstance(src, Tensor) and src.ndim > 2 else src)
    if ptr is None:
        item_ids = as_batch("fps", "batch", batch, src, batch_size)
    else:
        bounds = _as_bounds(ptr, src)
        first_row, batch_size = int(bounds[0]), len(bounds) - 1
        src, item_ids = (
            src[first_row : int(bounds[-1])],
            torch.repeat_interleave(bounds.diff()).to(src.device),
        )
    coords = as_cloud(guard, "farthest_points", "src", src, item_ids).raw
    if item_ids is None:
        item_ids, batch_size = src.new_zeros(len(src), dtype=torch.int64), 1
    sizes = item_ids.bincount(minlength=batch_size or 0).cpu()
    ratios = _as_ratios(0.5 if ratio is None else ratio, len(sizes))
    if len(src) == 0:
        return item_ids.new_empty(0)
    check_memory(8 * int((sizes.double() * ratios).sum()), src.device, "fps: the indices")
    counts = (sizes.float() * ratios).ceil().long()
    start = torch.zeros_like(sizes)
    if random_start:
        draws = torch.rand(len(sizes), dtype=coords.dtype, device=coords.device).cpu()
        start = (draws * sizes).long().minimum(sizes - 1)
    return _pick(coords, item_ids, sizes, start, counts, float(ratios.max())) + first_row


def _pick(
    coords: Tensor, item_ids: Tensor, sizes: Tensor, start: Tensor, counts: Tensor, ratio: float
) -> Tensor:
    """`counts` rows of each item. The operator takes one count and one ratio, so it may pick some more."""
    n, ratio = int(counts.max()), min(ratio * _FLOAT32_MARGIN, 1.0)
    picks = farthest_packed(coords, None, item_ids, start, n, ratio)
    num_picked = counts_for_ratio(sizes, ratio).clamp(max=n)
    if torch.equal(num_picked, counts):
        return picks
    items = torch.repeat_interleave(counts)
    steps = torch.arange(len(items)) - (counts.cumsum(0) - counts)[items]
    # The picks are followed by each item's first row, for the steps past its last point.
    rows = torch.cat([picks, (sizes.cumsum(0) - sizes).to(picks.device)])
    slots = (num_picked.cumsum(0) - num_picked)[items] + steps
    return rows[torch.where(steps < num_picked[items], slots, len(picks) + items)]


def _as_bounds(ptr: Tensor | Sequence[int], src: Tensor) -> Tensor:
    bounds = as_indices(ptr, "fps: ptr", src.device).cpu()
    if bounds.ndim != 1 or len(bounds) == 0:
        raise RuntimeError(f"fps: ptr must have shape (B + 1,), not {tuple(bounds.shape)}.")
    if bounds[0] < 0 or bounds[-1] > len(src) or (bounds.diff() < 0).any():
        raise RuntimeError(f"fps: ptr must ascend, and lie between 0 and the {len(src)} rows of src.")
    return bounds


def _as_ratios(ratio: Tensor | float, num_items: int) -> Tensor:
    """One float32 ratio, or one for each item, on the CPU."""
    ratios = torch.as_tensor(ratio, dtype=torch.float32, device="cpu").detach().flatten()
    if len(ratios) not in (1, num_items):
        raise RuntimeError(f"fps: ratio has {len(ratios)} entries, for {num_items} items.")
    if not (ratios.isfinite() & (ratios >= 0)).all():
        raise ValueError(f"fps: ratio must be finite and at least 0, not {ratio}.")
    return ratios
