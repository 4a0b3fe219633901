"""The messages of every `GeometryError` that an operator raises about its input's values."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.checks import counted, preview
from workbench.errors import GeometryError


class _Problem(NamedTuple):
    """The wording of one kind of error.

    Attributes:
        text: A template. {item} is the argument or batch item at fault, {elements} counts and lists its bad
            elements, {expression} is Python code for that item, and {size} is the bound that was broken.
        singular: The noun for one bad element. Empty where the whole item is at fault.
        is_packed: Whether the elements are rows under a batch vector, whose `labels` are their items.
    """

    text: str
    singular: str = ""
    plural: str | None = None
    is_packed: bool = False


_DIAGNOSE_ADVICE = (
    "See them with wb.show({expression}), list them with wb.diagnose({expression}), "
    'or pass nan_policy="omit".'
)
_TRACE_ADVICE = (
    'See them with wb.show({expression}), find their source with wb.trace_nan(), or pass nan_policy="omit".'
)

# Exported programs store these keys, as arguments of the operator that raises, so they never change.
_PROBLEMS = {
    "nonfinite_vertices": _Problem(
        "{item} has {elements}.\n" + _TRACE_ADVICE, "non-finite vertex", "non-finite vertices"
    ),
    "invalid_index_faces": _Problem(
        "{item} has {elements}.\n" + _DIAGNOSE_ADVICE,
        "face with an index out of range",
        "faces with an index out of range",
    ),
    "nonfinite_points": _Problem(
        "{item} has {elements}.\nFind their source with wb.trace_nan(), give lengths if they are padding, or "
        'pass nan_policy="omit".',
        "non-finite point",
    ),
    "nonfinite_rows": _Problem(
        "{item} has {elements} among those asked for.\n"
        'Pass nan_policy="omit" for zeros there, or "propagate".',
        "non-finite row",
    ),
    "nonfinite_values": _Problem("{item} has {elements}.", "non-finite value"),
    "index": _Problem("{item} has {elements} for {size} rows.", "entry out of range", "entries out of range"),
    "gathered_index": _Problem(
        "{item} has {elements} for {size} rows.\n"
        "Check that batch_dims counts the dimensions before the rows. "
        "For values that are packed as a MeshBatch's verts are, pass packed_as=batch.",
        "entry out of range",
        "entries out of range",
    ),
    "item_index": _Problem(
        "{item} has {elements} for that item's rows.\nIndices into a MeshBatch count within their own item.",
        "entry out of range",
        "entries out of range",
    ),
    "length": _Problem("{item} is not between 0 and {size}, the padded number of points."),
    "start": _Problem("{item} is not the index of one of its cloud's points."),
    "uniforms": _Problem("{item} has {elements}.", "row outside [0, 1)", "rows outside [0, 1)"),
    "weights": _Problem("{item} has {elements}.", "negative or non-finite value"),
    "no_weight": _Problem("{item} sums to zero, so there is no weighted mean."),
    "no_points": _Problem(
        "{item} is empty: it has no point to measure from or to.\nLeave it out of the batch."
    ),
    "no_faces": _Problem("{item} has no usable face.\nCheck it with wb.diagnose({expression})."),
    "no_area": _Problem(
        "{item} has zero area, so there is no surface to sample.\nCheck it with wb.diagnose({expression})."
    ),
    "unsorted_batch": _Problem(
        "{item} must be sorted, with items numbered from 0, but has {elements}.\n"
        "Put the rows in order first: order = {expression}.argsort(stable=True).",
        "entry that is negative or below the one before",
        "entries that are negative or below the one before",
    ),
    "packed_nonfinite_points": _Problem(
        '{item} has {elements}.\nFind their source with wb.trace_nan(), or pass nan_policy="omit".',
        "non-finite point",
        is_packed=True,
    ),
    "packed_no_points": _Problem(
        "{item} is empty: it has no point to measure from or to.\nLeave it out of both clouds.",
        is_packed=True,
    ),
    "packed_no_weight": _Problem("{item} sums to zero, so there is no weighted mean.", is_packed=True),
    "packed_viewpoint": _Problem(
        "{item} has {elements}, but viewpoint has only {size} rows.\nGive one viewpoint, "
        "one for each item or one for each point.",
        "point of a later item",
        "points of later items",
    ),
    "packed_start": _Problem("{item} is not between 0 and that item's number of points.", is_packed=True),
    "changed": _Problem("{item} has been changed in place since it was indexed.\nBuild a new wb.PointIndex."),
}


def geometry_error(
    bad: Tensor,
    offsets: Tensor | None,
    labels: Tensor | None,
    function: str,
    problem: str,
    name: str,
    size: int,
) -> GeometryError:
    """The error for a mask (..., M) of bad elements, of which at least one is set.

    Args:
        offsets: (S + 1,) where each item starts, if the elements are packed.
        labels: (..., M) the index by which the caller knows each element, if that is not its position.
        function: The public function that refuses.
        problem: A key of `_PROBLEMS`.
        name: The argument at fault.
        size: The bound that was broken, for the problems that state one.
    """
    mask = bad.cpu()
    if labels is not None:
        mask, labels = torch.broadcast_tensors(mask, labels.cpu())
    wording = _PROBLEMS[problem]
    if wording.is_packed:
        assert labels is not None
        items, indices = _packed_rows(mask, labels)
        item, expression = f"{name}, item {items[0]},", name
    else:
        items, indices, item, expression = _locate(mask, offsets, labels, name)
    elements = f"{counted(len(indices), wording.singular, wording.plural)} ({preview(indices)})"
    text = wording.text.format(item=item, elements=elements, expression=expression, size=size)
    summary, *advice = text.split("\n")
    if len(items) > 1:
        summary += f" The same goes for {counted(len(items) - 1, 'more item')} ({preview(items[1:])})."
    message = "\n".join([f"{function}: {summary}", *advice])
    return GeometryError(message, items=items, indices=indices if wording.singular else ())


def _packed_rows(mask: Tensor, item_ids: Tensor) -> tuple[list[Any], list[int]]:
    """The items that have bad rows, and the rows of the first of them."""
    items = item_ids[mask].unique().tolist()
    return items, (mask & (item_ids == items[0])).nonzero()[:, -1].unique().tolist()


def _locate(
    mask: Tensor, offsets: Tensor | None, labels: Tensor | None, name: str
) -> tuple[list[Any], list[int], str, str]:
    """The items that have bad elements. Then, for the first: those elements, its name, and code for it."""
    starts = [0, mask.shape[-1]] if offsets is None else offsets.tolist()
    bad_counts = torch.nn.functional.pad(mask.cumsum(-1), (1, 0))[..., starts].diff()
    is_bad_item = bad_counts[..., 0] > 0 if offsets is None else bad_counts > 0
    positions = [tuple(place) for place in is_bad_item.nonzero().tolist()]
    first_item = positions[0]
    row, segment = (first_item, 0) if offsets is None else (first_item[:-1], first_item[-1])
    indices = mask[row][starts[segment] : starts[segment + 1]].nonzero()[:, 0].tolist()
    if labels is not None:
        indices = labels[row][indices].unique().tolist()
    items = [place[0] if len(place) == 1 else place for place in positions if place]
    if not items:
        return items, indices, "the mesh" if name == "mesh" else name, name
    where = f"{items[0]} of {len(is_bad_item) if is_bad_item.ndim == 1 else tuple(is_bad_item.shape)}"
    item = f"mesh {where}" if name == "mesh" else f"{name}, item {where},"
    return items, indices, item, f"batch{list(first_item)}"
