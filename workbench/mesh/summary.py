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

_SHOWN_FIELDS = 8


def summary_html(kind: str, verts: Tensor, topology: Topology, data: Mapping[str, Data]) -> str | None:
    """A few lines of HTML, or None where a pytree has put something other than tensors in the mesh."""
    if not isinstance(verts, Tensor) or verts.ndim < 2 or not verts.is_floating_point():
        return None
    faces, items = topology.faces, topology.vertex_items
    count = verts.shape[-2]
    facts = [counted(count, "point") if faces is None else counted(count, "vertex", "vertices")]
    if faces is not None:
        facts.append(counted(len(faces), "face"))
    if batch := (() if items is None else (len(items.counts),)) + tuple(verts.shape[:-2]):
        facts[-1] += " each" if items is None else " in all"
        facts.insert(0, f"batch of {' x '.join(map(str, batch))}")
    facts += [str(verts.dtype).removeprefix("torch."), str(verts.device)]
    facts += ["requires grad"] * verts.requires_grad

    lines = [f"<strong>{kind}</strong> {escape(', '.join(facts))}"]
    for title, fields in data.items():
        if fields:
            lines.append(escape(f"{title}: {preview(list(fields), _SHOWN_FIELDS)}"))
    if is_concrete(verts):
        lines += _values(verts.detach(), topology)
    return f"<div>{'<br>'.join(lines)}</div>"


def _values(verts: Tensor, topology: Topology) -> list[str]:
    """One pass over a sound mesh, on its own device. Only a few numbers are brought back."""
    faults = []
    points = verts.flatten(0, -2) if verts.numel() else verts.new_zeros(1, 3)
    low, high = points.aminmax(dim=0)
    if not torch.stack([low, high]).isfinite().all():
        bad = nonfinite_points(verts)
        faults.append(
            _located(bad, topology.vertex_items, "NaN or infinite vertex", "NaN or infinite vertices")
        )
        low = verts.masked_fill(bad[..., None], math.inf).flatten(0, -2).amin(0)
        high = verts.masked_fill(bad[..., None], -math.inf).flatten(0, -2).amax(0)
    faces = topology.faces
    if faces is not None and (bad := invalid_faces(faces, verts.shape[-2])).any():
        faults.append(
            _located(bad, topology.face_items, "face with an invalid index", "faces with an invalid index")
        )

    ends = list(zip("xyz", low.tolist(), high.tolist(), strict=True))
    lines = (
        [", ".join(f"{axis} {_span(a, b)}" for axis, a, b in ends)]
        if verts.numel() and math.isfinite(ends[0][1])
        else []
    )
    if faults:
        warning = f'<strong style="color:#e8491d">\N{WARNING SIGN} {"; ".join(faults)}.</strong>'
        lines.append(f"{warning} See where with <code>wb.show(mesh)</code>.")
    return lines


def _span(low: float, high: float) -> str:
    """With enough digits to tell the ends apart, however far from the origin they are."""
    remoteness = max(abs(low), abs(high)) / (high - low) if high > low else 1
    digits = 3 + int(math.log10(min(max(remoteness, 1), 1e13)))
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _located(bad: Tensor, items: Segments | None, singular: str, plural: str) -> str:
    """The count of a mask (..., N), with its first indices or, in a batch, the first items that have any."""
    text = counted(int(bad.sum()), singular, plural)
    if items is None and bad.ndim == 1:
        return f"{text} ({preview(bad.nonzero()[:4, 0].tolist())})"
    hit = bad.any(-1) if items is None else items.owners[bad.reshape(-1, bad.shape[-1]).any(0)].unique()
    places = hit.nonzero().tolist() if items is None else [[item] for item in hit.tolist()]
    names = [place[0] if len(place) == 1 else tuple(place) for place in places[:4]]
    return f"{text} in {'item' if len(places) == 1 else 'items'} {preview(names)}"
