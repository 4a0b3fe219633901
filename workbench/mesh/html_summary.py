"""What a notebook shows for a bare Mesh or MeshBatch: its size and extent, and any NaN or invalid index."""

import math
from collections.abc import Mapping
from html import escape

import torch
from torch import Tensor

from workbench.checks import counted, invalid_faces, nonfinite_points, preview
from workbench.dispatch.modes import is_concrete
from workbench.mesh.attributes import Data
from workbench.mesh.topology import Segments, Topology

_MAX_FIELDS_SHOWN = 8


def summary_html(class_name: str, verts: Tensor, topology: Topology, data: Mapping[str, Data]) -> str | None:
    """A few lines of HTML, or None if a pytree function has put something other than tensors in the mesh.

    `data` holds the vertex data and the face data, each under its title.
    """
    if not isinstance(verts, Tensor) or verts.ndim < 2 or not verts.is_floating_point():
        return None
    lines = [f"<strong>{class_name}</strong> {escape(_describe_size_and_type(verts, topology))}"]
    for title, fields in data.items():
        if fields:
            lines.append(escape(f"{title}: {preview(list(fields), _MAX_FIELDS_SHOWN)}"))
    if is_concrete(verts):
        lines += _bounds_and_defect_lines(verts.detach(), topology)
    return f"<div>{'<br>'.join(lines)}</div>"


def _describe_size_and_type(verts: Tensor, topology: Topology) -> str:
    if topology.faces is None:
        parts = [counted(verts.shape[-2], "point")]
    else:
        parts = [counted(verts.shape[-2], "vertex", "vertices"), counted(len(topology.faces), "face")]
    batch_shape = list(verts.shape[:-2])
    if topology.vertex_segments is not None:
        batch_shape.insert(0, len(topology.vertex_segments.counts))
    if batch_shape:
        parts[-1] += " each" if topology.vertex_segments is None else " in all"
        parts.insert(0, f"batch of {' x '.join(map(str, batch_shape))}")
    parts += [str(verts.dtype).removeprefix("torch."), str(verts.device)]
    if verts.requires_grad:
        parts.append("requires grad")
    return ", ".join(parts)


def _bounds_and_defect_lines(verts: Tensor, topology: Topology) -> list[str]:
    """The bounding box and a warning of any defect. A valid mesh takes one pass, on its own device."""
    defects = []
    points = verts.flatten(0, -2) if verts.numel() else verts.new_zeros(1, 3)
    low, high = points.aminmax(dim=0)
    if not torch.stack([low, high]).isfinite().all():
        mask = nonfinite_points(verts)
        nouns = "NaN or infinite vertex", "NaN or infinite vertices"
        defects.append(_describe_mask(mask, topology.vertex_segments, *nouns))
        low = verts.masked_fill(mask[..., None], math.inf).flatten(0, -2).amin(0)
        high = verts.masked_fill(mask[..., None], -math.inf).flatten(0, -2).amax(0)
    if topology.faces is not None and (mask := invalid_faces(topology.faces, verts.shape[-2])).any():
        nouns = "face with an invalid index", "faces with an invalid index"
        defects.append(_describe_mask(mask, topology.face_segments, *nouns))

    lines = []
    lows, highs = low.tolist(), high.tolist()
    if verts.numel() and math.isfinite(lows[0]):
        ranges = map(_format_range, lows, highs)
        lines.append(", ".join(f"{axis} {text}" for axis, text in zip("xyz", ranges, strict=True)))
    if defects:
        warning = f'<strong style="color:#e8491d">\N{WARNING SIGN} {"; ".join(defects)}.</strong>'
        lines.append(f"{warning} See where with <code>wb.show(mesh)</code>.")
    return lines


def _format_range(low: float, high: float) -> str:
    """The range with enough digits to tell its ends apart, however far from the origin they are."""
    magnitude_over_width = max(abs(low), abs(high)) / (high - low) if high > low else 1
    digits = 3 + int(math.log10(min(max(magnitude_over_width, 1), 1e13)))
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _describe_mask(mask: Tensor, segments: Segments | None, singular: str, plural: str) -> str:
    """The count of a mask (..., N), with its first indices or, in a batch, the first items that have any."""
    text = counted(int(mask.sum()), singular, plural)
    if segments is not None:
        rows = mask.reshape(-1, mask.shape[-1]).any(0)
        items = segments.item_ids[rows].unique().tolist()
    elif mask.ndim > 1:
        items = [index[0] if len(index) == 1 else tuple(index) for index in mask.any(-1).nonzero().tolist()]
    else:
        return f"{text} ({preview(mask.nonzero()[:4, 0].tolist())})"
    return f"{text} in {'item' if len(items) == 1 else 'items'} {preview(items[:4])}"
