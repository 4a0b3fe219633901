"""What `show` and `update` are given, checked and copied: geometry, with values or gradients on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from workbench.diagnostics.defects import Report, report_snapshot
from workbench.diagnostics.gradient_flow import GradientFlow, flow_snapshot
from workbench.diagnostics.recorder import RecordedStep
from workbench.diagnostics.repair import Repaired
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import as_tensor
from workbench.view.model.arrays import Floats, as_array
from workbench.view.gradient import Gradient, Term
from workbench.view.items import Items, Place, read
from workbench.view.scene.layers import Element

_ELEMENTS: tuple[Literal["vertex", "face"], ...] = ("vertex", "face")


@dataclass(frozen=True)
class Quantity:
    """A row for each vertex or face of a whole batch: (..., N), or with a `width` (..., N, width).

    It `is_stored` if it is the vertex or face data of that name.
    """

    name: str
    rows: Tensor
    element: Element
    width: int = 0
    is_stored: bool = False

    def of(self, items: Items, place: Place) -> Floats:
        return as_array(items.rows(self.rows, self.element, place, width=self.width))


@dataclass(frozen=True)
class Exhibit:
    """Its tensors are copies, on whatever device they came from.

    Attributes:
        name: What the header calls it; empty for a plain mesh.
        grad: (..., V, 3) the gradient of a loss, if there is one.
        terms: The gradient of each term of that loss, if they are known.
        losses: The value of each term.
    """

    whole: Mesh | MeshBatch
    name: str = ""
    values: Quantity | None = None
    vectors: Quantity | None = None
    grad: Tensor | None = None
    terms: Mapping[str, Tensor] = field(default_factory=dict)
    losses: Mapping[str, Tensor | float] = field(default_factory=dict)
    flow: GradientFlow | None = None

    def gradient(self, items: Items, place: Place) -> Gradient | None:
        """One item's part of the gradient."""
        if self.grad is None:
            return None

        def term(value: float | None, grad: Tensor) -> Term:
            return Term(value, as_array(items.rows(grad, "vertex", place, width=3)))

        total = sum(map(float, self.losses.values())) if self.losses else None
        terms = {str(name): term(float(self.losses[name]), grad) for name, grad in self.terms.items()}
        return Gradient(term(total, self.grad), terms, {} if self.flow is None else self.flow.conflicts)


def exhibit(function: str, thing: Any, values: Any, vectors: Any, per: Any, shown: Exhibit | None) -> Exhibit:
    """Check the arguments of `show` or `update`. `shown` lends its faces to bare vertices, or stands in."""
    if per not in (None, "vertex", "face"):
        raise ValueError(f'{function}: per must be "vertex" or "face", not {per!r}.')
    extras: dict[str, Any] = {}
    if isinstance(thing, GradientFlow):
        whole, name = flow_snapshot(thing), "Gradient flow"
        extras = {"grad": thing.grad, "terms": thing.terms, "losses": thing.losses, "flow": thing}
    elif isinstance(thing, RecordedStep):
        whole, name, extras = thing.mesh, f"Step {thing.step}", {"grad": thing.grad, "losses": thing.losses}
    elif isinstance(thing, Report):
        whole, name = report_snapshot(thing), ""
    elif isinstance(thing, Repaired):
        whole, name = thing.mesh.map_tensors(_copy), ""
    elif thing is None and shown is not None:
        whole, name = shown.whole, shown.name if shown.grad is None else ""
    else:
        whole, name = read(function, thing)
        if (
            shown is not None
            and isinstance(thing, Tensor | np.ndarray)
            and thing.shape == shown.whole.verts.shape
        ):
            whole = shown.whole.with_verts(whole.verts)
        whole = whole.map_tensors(_copy)
    whole = read(function, whole)[0]

    if values is not None:
        extras["values"] = _quantity(function, "values", values, whole, per)
    elif extras.get("grad") is None:
        painted = next((element for element in _ELEMENTS if _has_colors(whole, element)), None)
        if painted is not None:
            extras["values"] = _quantity(function, "values", "colors", whole, painted)
    if vectors is not None:
        extras["vectors"] = _quantity(function, "vectors", vectors, whole, per)
    return Exhibit(whole, name, **extras)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _has_colors(whole: Mesh | MeshBatch, element: Literal["vertex", "face"]) -> bool:
    """White throughout is an exporter's filler, and would vanish into a light page."""
    if "colors" not in whole.data_of(element):
        return False
    colors = _named_rows(whole, element, "colors")
    if colors.shape[whole.row_axis(element, "colors") + 1 :] not in {(3,), (4,)}:
        return False
    return not (_as_colors("show", colors[..., :3], named=True) > 0.9).all()


def _named_rows(whole: Mesh | MeshBatch, element: Literal["vertex", "face"], name: str) -> Tensor:
    """Some vertex or face data. A face whose corners have a row each gets their mean."""
    rows = whole.data_of(element)[name]
    own_shape = rows.shape[whole.row_axis(element, name) + 1 :]
    is_per_corner = element == "face" and len(own_shape) == 2 and own_shape[0] == 3
    return rows.double().mean(-2) if is_per_corner else rows


def _quantity(function: str, argument: str, given: Any, whole: Mesh | MeshBatch, per: Any) -> Quantity:
    name, is_stored = argument, isinstance(given, str)
    if is_stored:
        holders = [element for element in _ELEMENTS if given in whole.data_of(element)]
        if not holders:
            vertex, face = (", ".join(map(repr, whole.data_of(element))) or "none" for element in _ELEMENTS)
            raise ValueError(
                f"{function}: {argument}={given!r} is not in the mesh's vertex_data, which has {vertex}, "
                f"or its face_data, which has {face}."
            )
        per = per if per in holders else holders[0]
        name, given = given, _named_rows(whole, per, given)
    exact = torch.float64 if isinstance(given, list | tuple) else None
    rows = as_tensor(given, f"{function}: {argument}", dtype=exact).detach()
    if rows.is_complex() or rows.is_meta:
        raise TypeError(f"{function}: {argument} must hold real numbers, not {rows.dtype} on {rows.device}.")

    counts: dict[Element, int] = {"vertex": whole.verts.shape[-2]}
    if whole.faces is not None:
        counts["face"] = len(whole.faces)
    leading = tuple(whole.verts.shape[:-2])
    tails = [(3,)] if argument == "vectors" else [(), (1,), (3,), (4,)]
    shapes = {
        (*batch, count, *tail): (element, tail)
        for tail in reversed(tails)
        for batch in ((), leading)
        for element, count in reversed(counts.items())
        if per in (None, element)
    }
    if tuple(rows.shape) not in shapes:
        wanted = " or ".join(
            f"{(*leading, n, *tails[0])} for each {x}" for x, n in counts.items() if per in (None, x)
        )
        raise ValueError(
            f"{function}: {argument} must have shape {wanted or 'of the faces, which a cloud lacks'}, "
            f"not {tuple(rows.shape)}."
        )
    element, tail = shapes[tuple(rows.shape)]
    if tail == (1,):
        rows, tail = rows[..., 0], ()
    if argument == "values" and tail:
        rows = _as_colors(function, rows[..., :3], named=is_stored)
    return Quantity(name, _copy(rows), element, 3 if tail else 0, is_stored)


def _as_colors(function: str, rows: Tensor, *, named: bool) -> Tensor:
    """Red, green and blue from 0 to 1. A file's own are taken as they come, even from 0 to 255."""
    finite = rows.float().nan_to_num(0, 0, 0)
    low, high = (float(end) for end in finite.aminmax()) if finite.numel() else (0, 0)
    if rows.dtype == torch.uint8 or (named and high > 2):
        return rows.float() / 255
    if not named and (low < -0.01 or high > 1.01):
        raise ValueError(
            f"{function}: values with three columns are colors, from 0 to 1, but these run from {low:.3g} "
            f"to {high:.3g}. Pass directions as vectors=, or their lengths as values=."
        )
    return rows
