"""A k-d tree with 32 children to a node, one for each lane of a warp, built on the device by sorting.

Each round sorts every segment of the points along its own longest axis and cuts it into equal quarters.
Splitting by rank needs no grid, so clusters, lines and far outliers collapse nothing, and the tree's shape
depends on the number of points alone: it needs no pointers, and no size has to be read back from the device.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from workbench.cuda.launch import ceil_div

FAN = 32
LEVELS = 4
MOST_POINTS = 1 << 24  # An index is then exact as a float32, and the levels suffice.


class Tree(NamedTuple):
    """One tree for each batch item. Node i of a level has the nodes or points FAN i to FAN i + 31 below it.

    Attributes:
        coords: (N, leaves, D, FAN) the points. Those that are not sound come last, at infinity.
        ids: (N, leaves, FAN) int32, their indices; -1 where there is no point.
        boxes: (N, groups, 2 D + 1, FAN) the LEVELS end to end from the top, each in groups of siblings. A box
            is its lower corner, minus its upper corner, and the first index in it; all infinite if empty.
    """

    coords: Tensor
    ids: Tensor
    boxes: Tensor


def build(points: Tensor, sound: Tensor | None) -> Tree:
    """For `points` (N, P, D) with P at most MOST_POINTS."""
    items, count, dims = points.shape
    leaves = ceil_div(count, FAN)
    columns = _as_boxes(points, sound)
    sizes = _segment_sizes(count)
    if sizes:
        columns = pad(columns, (0, -count % sizes[0]), value=torch.inf)
        for size in (columns.shape[-1], *sizes[:-1]):
            columns = _sort_segments(columns.view(len(columns), -1, size), dims)
    else:
        columns = pad(columns, (0, FAN - count), value=torch.inf)
    columns = columns.view(len(columns), items, -1, FAN)[:, :, :leaves]
    levels, boxes = [], columns
    for _ in range(LEVELS):
        boxes = boxes.amin(-1)
        boxes = pad(boxes, (0, -boxes.shape[-1] % FAN), value=torch.inf).unflatten(-1, (-1, FAN))
        levels.append(boxes.permute(1, 2, 0, 3))
    return Tree(
        columns[:dims].permute(1, 2, 0, 3).contiguous(),
        columns[-1].nan_to_num(posinf=-1).int().contiguous(),
        torch.cat(levels[::-1], 1).contiguous(),
    )


def _as_boxes(points: Tensor, sound: Tensor | None) -> Tensor:
    """(2 D + 1, N, P) each point as a box. The box around several is then their plain minimum."""
    items, count, _ = points.shape
    coords = points.permute(2, 0, 1)
    ids = torch.arange(count, device=points.device).to(points.dtype)
    columns = torch.cat([coords, -coords, ids.expand(1, items, count)])
    return (columns if sound is None else torch.where(sound, columns, torch.inf)).contiguous()


def _segment_sizes(count: int) -> list[int]:
    """The size of the pieces that each round leaves. The last two rounds halve, for rounder leaves."""
    sizes, size = [], FAN
    while size < count:
        sizes.append(size)
        size *= 2 if size < 4 * FAN else 4
    return sizes[::-1]


def _sort_segments(columns: Tensor, dims: int) -> Tensor:
    """Stable, so that copies of one point stay in index order and the search can skip the later ones."""
    box = columns.amin(-1, keepdim=True)
    longest = (box[:dims] + box[dims:-1]).argmin(0, keepdim=True)
    order = columns.gather(0, longest.expand(1, *columns.shape[1:])).argsort(stable=True)
    return columns.gather(2, order.expand_as(columns))
