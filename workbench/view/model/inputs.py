"""The arguments of `show`, `update` and `add`, checked and copied."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor

from workbench.diagnostics.defects import Report, report_snapshot
from workbench.diagnostics.gradient_flow import GradientFlow, flow_snapshot
from workbench.diagnostics.recorder import RecordedStep
from workbench.diagnostics.repair import Repaired
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.tensors import TensorLike, as_tensor
from workbench.ops import Comparison
from workbench.view.model.batch import read_mesh
from workbench.view.model.quantity import VERTEX_AND_FACE, Kind, VertexOrFace

# An array or the name of some vertex or face data, or several of those by name.
Values = TensorLike | str | Mapping[str, Any] | None


@dataclass(frozen=True)
class GivenQuantity:
    """A row for each vertex or face of a whole batch: (..., N) for scalars, and otherwise (..., N, 3).

    `stored_as` is its name in the vertex or face data, if it comes from there.
    """

    name: str
    kind: Kind
    element: VertexOrFace
    rows: Tensor
    stored_as: str | None = None


@dataclass(frozen=True, eq=False)
class Input:
    """One thing to show. Its tensors are copies, on whatever device they came from.

    Attributes:
        title: What the header calls it; empty for a plain mesh.
        grad: (..., V, 3) the gradient of a loss, if there is one.
        term_grads: The gradient of each term of that loss, if they are known.
        losses: The value of each term.
        comparison: What `compare` measured on it, if it is drawn as an error map.
    """

    whole: Mesh | MeshBatch
    title: str = ""
    quantities: tuple[GivenQuantity, ...] = ()
    grad: Tensor | None = None
    term_grads: Mapping[str, Tensor] = field(default_factory=dict)
    losses: Mapping[str, Tensor | float] = field(default_factory=dict)
    flow: GradientFlow | None = None
    comparison: Comparison | None = None


def read_input(function: str, thing: Any, previous: Input | None = None) -> Input:
    """The `previous` input lends its faces to bare vertices of the same shape, and stands in for None."""
    if isinstance(thing, GradientFlow):
        whole = flow_snapshot(thing)
        found = Input(whole, "Gradient flow", (), thing.grad, thing.terms, thing.losses, thing)
    elif isinstance(thing, RecordedStep):
        found = Input(thing.mesh, f"Step {thing.step}", grad=thing.grad, losses=thing.losses)
    elif isinstance(thing, Report):
        found = Input(report_snapshot(thing))
    elif isinstance(thing, Repaired):
        found = Input(thing.mesh.map_tensors(_copy))
    elif isinstance(thing, Comparison):
        comparison = Comparison._make([*map(_copy, thing[:-1]), thing.mesh.map_tensors(_copy)])
        found = Input(_measured_mesh(comparison), "Error map", comparison=comparison)
    elif thing is None and previous is not None:
        title = previous.title if previous.grad is None else ""
        found = Input(previous.whole, title, comparison=previous.comparison)
    else:
        whole, title = read_mesh(function, thing)
        is_array = isinstance(thing, Tensor | np.ndarray)
        if previous is not None and is_array and thing.shape == previous.whole.verts.shape:
            whole = previous.whole.with_verts(whole.verts)
        found = Input(whole.map_tensors(_copy), title)
    return replace(found, whole=read_mesh(function, found.whole)[0])


def with_quantities(
    function: str, inputs: Mapping[str, Input], values: Values, vectors: Values, per: Any
) -> dict[str, Input]:
    """The inputs, each with those of the values and vectors that are meant for it.

    A dict whose keys are all names of the inputs gives each its own. Anything else goes to every input whose
    shape it fits, and it is an error if there is none.
    """
    if per not in (None, "vertex", "face"):
        raise ValueError(f'{function}: per must be "vertex" or "face", not {per!r}.')
    quantities: dict[str, list[GivenQuantity]] = {name: [] for name in inputs}
    for argument, given in ("values", values), ("vectors", vectors):
        shares = [(list(inputs), given)]
        if is_by_structure(given, inputs.keys()):
            shares = [([name], own) for name, own in given.items()]
        for names, share in shares:
            for quantity_name, rows in _by_name(function, argument, share).items():
                errors = []
                for name in names:
                    try:
                        quantity = _read_quantity(function, argument, rows, inputs[name].whole, per)
                        quantities[name].append(replace(quantity, name=quantity_name))
                    except ValueError as error:
                        errors.append(error)
                if errors and len(errors) == len(names):
                    where = f" This is about {quantity_name!r}." if isinstance(share, Mapping) else ""
                    raise ValueError(f"{errors[0]}{where}")
    return {name: replace(each, quantities=tuple(quantities[name])) for name, each in inputs.items()}


def is_by_structure(given: Values, names: Set[str]) -> TypeGuard[Mapping[str, Any]]:
    """Whether some values or vectors are a dict whose keys are all among these names of structures."""
    return isinstance(given, Mapping) and given.keys() <= names


def check_name(function: str, name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise TypeError(f"{function}: a name must be a string that is not empty, not {name!r}.")
    return name


def _by_name(function: str, argument: str, given: Values) -> Mapping[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {check_name(function, name): rows for name, rows in given.items() if rows is not None}
    return {given if isinstance(given, str) else argument: given}


def _measured_mesh(comparison: Comparison) -> Mesh | MeshBatch:
    """Its mesh, repeated for each item of the reference if that had more."""
    mesh, distances = comparison.mesh, comparison.distances
    if distances.shape == mesh.verts.shape[:-1]:
        return mesh
    return mesh.with_verts(mesh.verts.expand(*distances.shape, 3).contiguous())


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _read_quantity(
    function: str, argument: str, given: Any, whole: Mesh | MeshBatch, per: VertexOrFace | None
) -> GivenQuantity:
    stored_as = given if isinstance(given, str) else None
    if stored_as is not None:
        per, given = _stored_rows(function, argument, stored_as, whole, per)
    # A list of Python floats would otherwise be rounded to float32.
    rows = as_tensor(given, f"{function}: {argument}")
    if isinstance(given, list | tuple) and rows.is_floating_point():
        rows = as_tensor(given, f"{function}: {argument}", dtype=torch.float64)
    if rows.is_complex() or rows.is_meta:
        raise TypeError(f"{function}: {argument} must hold real numbers, not {rows.dtype} on {rows.device}.")

    element, row_shape = _match_shape(function, argument, tuple(rows.shape), whole, per)
    kind: Kind
    if argument == "vectors":
        kind, rows = "vectors", rows if rows.is_floating_point() else rows.double()
    elif row_shape in [(), (1,)]:
        kind, rows = "scalars", rows[..., 0] if row_shape else rows
    else:
        kind, rows = "colors", rows[..., :3]
        if stored_as is None:
            _check_colors(function, rows)
    return GivenQuantity(argument, kind, element, _copy(rows), stored_as)


def _stored_rows(
    function: str, argument: str, name: str, whole: Mesh | MeshBatch, per: VertexOrFace | None
) -> tuple[VertexOrFace, Tensor]:
    """Some vertex or face data, and which it is. A face whose corners have a row each gets their mean."""
    holders = [element for element in VERTEX_AND_FACE if name in whole.data_of(element)]
    if not holders:
        vertex, face = (", ".join(map(repr, whole.data_of(each))) or "none" for each in VERTEX_AND_FACE)
        raise ValueError(
            f"{function}: {argument}={name!r} is not in the mesh's vertex_data, which has {vertex}, "
            f"or its face_data, which has {face}."
        )
    element = per if per is not None and per in holders else holders[0]
    rows = whole.data_of(element)[name]
    row_shape = rows.shape[whole.row_axis(element, name) + 1 :]
    is_per_corner = element == "face" and len(row_shape) == 2 and row_shape[0] == 3
    return element, rows.double().mean(-2) if is_per_corner else rows


def _match_shape(
    function: str, argument: str, shape: tuple[int, ...], whole: Mesh | MeshBatch, per: VertexOrFace | None
) -> tuple[VertexOrFace, tuple[int, ...]]:
    """The element that has a row in an array of this shape, and the shape of a row."""
    elements = VERTEX_AND_FACE[:1] if whole.faces is None else VERTEX_AND_FACE
    counts = {element: whole.num_elements(element) for element in elements if per in (None, element)}
    leading = tuple(whole.verts.shape[:-2])
    row_shapes: list[tuple[int, ...]] = [(3,)] if argument == "vectors" else [(), (1,), (3,), (4,)]
    for row_shape in row_shapes:
        for batch in leading, ():
            for element, count in counts.items():
                if shape == (*batch, count, *row_shape):
                    return element, row_shape
    allowed = " or ".join(f"{(*leading, n, *row_shapes[0])} for each {each}" for each, n in counts.items())
    raise ValueError(
        f"{function}: {argument} must have shape {allowed or 'of the faces, which a cloud lacks'}, "
        f"not {shape}."
    )


def _check_colors(function: str, rows: Tensor) -> None:
    if rows.dtype == torch.uint8 or rows.numel() == 0:
        return
    low, high = map(float, rows.detach().float().nan_to_num(0, 0, 0).aminmax())
    if low < -0.01 or high > 1.01:
        raise ValueError(
            f"{function}: values with three columns are colors, from 0 to 1, but these run from {low:.3g} "
            f"to {high:.3g}. Pass directions as vectors=, or their lengths as values=."
        )
