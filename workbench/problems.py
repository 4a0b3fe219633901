"""The messages of every `GeometryError` that an operator raises about its input's values."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import counted, preview
from workbench.errors import GeometryError


class _Problem(NamedTuple):
    """Fields: {item} what is at fault, {which} its bad elements, {shown} how to show it, {size} a bound."""

    text: str
    singular: str = ""  # Empty where the whole item is at fault, rather than some of its elements.
    plural: str | None = None


_SEE = 'See them with wb.show({shown}), list them with wb.diagnose({shown}), or pass nan_policy="omit".'
_TRACE = 'See them with wb.show({shown}), find their source with wb.trace_nan(), or pass nan_policy="omit".'

_PROBLEMS = {
    "nonfinite_vertices": _Problem(
        "{item} has {which}.\n" + _TRACE, "non-finite vertex", "non-finite vertices"
    ),
    "invalid_index_faces": _Problem(
        "{item} has {which}.\n" + _SEE, "face with an index out of range", "faces with an index out of range"
    ),
    "nonfinite_points": _Problem(
        "{item} has {which}.\nFind their source with wb.trace_nan(), give lengths if they are padding, or "
        'pass nan_policy="omit".',
        "non-finite point",
    ),
    "nonfinite_rows": _Problem(
        '{item} has {which} among those asked for.\nPass nan_policy="omit" for zeros there, or "propagate".',
        "non-finite row",
    ),
    "nonfinite_values": _Problem("{item} has {which}.", "non-finite value"),
    "index": _Problem("{item} has {which} for {size} rows.", "entry out of range", "entries out of range"),
    "gathered_index": _Problem(
        "{item} has {which} for {size} rows.\nCheck that batch_dims counts the dimensions before the rows. "
        "For values that are packed as a MeshBatch's verts are, pass packed_as=batch.",
        "entry out of range",
        "entries out of range",
    ),
    "item_index": _Problem(
        "{item} has {which} for that item's rows.\nIndices into a MeshBatch count within their own item.",
        "entry out of range",
        "entries out of range",
    ),
    "length": _Problem("{item} is not between 0 and {size}, the padded number of points."),
    "start": _Problem("{item} is not the index of one of its cloud's points."),
    "uniforms": _Problem("{item} has {which}.", "row outside [0, 1)", "rows outside [0, 1)"),
    "weights": _Problem("{item} has {which}.", "negative or non-finite value"),
    "no_weight": _Problem("{item} sums to zero, so there is no weighted mean."),
    "no_points": _Problem(
        "{item} is empty: it has no point to measure from or to.\nLeave it out of the batch."
    ),
    "no_faces": _Problem("{item} has no usable face.\nCheck it with wb.diagnose({shown})."),
    "no_area": _Problem(
        "{item} has zero area, so there is no surface to sample.\nCheck it with wb.diagnose({shown})."
    ),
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
        problem: Which of the known problems it is.
        name: The argument at fault.
        size: The bound that was broken, for the problems that state one.
    """
    mask = bad.cpu()
    if labels is not None:
        mask, labels = torch.broadcast_tensors(mask, labels.cpu())
    starts = [0, mask.shape[-1]] if offsets is None else offsets.tolist()
    totals = torch.nn.functional.pad(mask.cumsum(-1), (1, 0))[..., starts].diff()
    is_bad_item = totals[..., 0] > 0 if offsets is None else totals > 0
    positions = [tuple(place) for place in is_bad_item.nonzero().tolist()]
    first = positions[0]
    row, segment = (first, 0) if offsets is None else (first[:-1], first[-1])
    indices = mask[row][starts[segment] : starts[segment + 1]].nonzero()[:, 0].tolist()
    if labels is not None:
        indices = labels[row][indices].unique().tolist()
    items = [place[0] if len(place) == 1 else place for place in positions if place]

    kind = _PROBLEMS[problem]
    if items:
        where = f"{items[0]} of {len(is_bad_item) if is_bad_item.ndim == 1 else tuple(is_bad_item.shape)}"
        item, shown = f"mesh {where}" if name == "mesh" else f"{name}, item {where},", f"batch{list(first)}"
    else:
        item, shown = "the mesh" if name == "mesh" else name, name
    which = f"{counted(len(indices), kind.singular, kind.plural)} ({preview(indices)})"
    summary, *advice = kind.text.format(item=item, which=which, shown=shown, size=size).split("\n")
    if len(items) > 1:
        summary += f" The same goes for {counted(len(items) - 1, 'more item')} ({preview(items[1:])})."
    message = "\n".join([f"{function}: {summary}", *advice])
    return GeometryError(message, items=items, indices=indices if kind.singular else ())
