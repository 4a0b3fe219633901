"""From one thing that the user passed to its structure, at any item and step."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from workbench.mesh import Mesh
from workbench.view.model.arrays import as_array, as_exact_array, finite_rows
from workbench.view.model.batch import Batch, Item, ItemIndex
from workbench.view.model.cache import Cache
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.gradient import Gradient, Term
from workbench.view.model.inputs import GivenQuantity, Input, read_input
from workbench.view.model.quantity import Quantity
from workbench.view.model.replay import Replay
from workbench.view.model.structure import Structure

_CARD_LABELS = {"values": "Value", "vectors": "Vector"}


class Source:
    """An input or a replay, under its name in the scene.

    Attributes:
        replay: None for an input, and for a recorder that has no steps yet.
    """

    def __init__(self, name: str, given: Input | Replay, previous: "Source | None" = None) -> None:
        """`previous` is what this replaces."""
        self.name = name
        self.replay = given if isinstance(given, Replay) and given.steps else None
        self._input = given if isinstance(given, Input) else Input(Mesh(np.empty((0, 3))), "No steps yet")
        self._cache = Cache()
        self._latest: tuple[ItemIndex, Structure] | None = None if previous is None else previous._latest

    def batch(self, step: int | None) -> Batch:
        return self._at(step)[1]

    def structure(self, item: Item, step: int | None) -> Structure | None:
        """A single mesh is the same for every item. None for a batch that has no such item."""
        given, batch = self._at(step)
        try:
            index = batch.index(item) if batch.has_several else batch.first
        except IndexError:
            return None
        structure = self._cache.get("structure", (batch, index), lambda: self._build(given, batch, index, step))
        self._latest = index, structure
        return structure

    def _at(self, step: int | None) -> tuple[Input, Batch]:
        kept = None if self.replay is None else self.replay[step or 0]

        def read() -> tuple[Input, Batch]:
            given = self._input if kept is None else replace(read_input("show", kept), title="Replay")
            return given, Batch(given.whole, given.grad)

        return self._cache.get("batch", (kept and kept.step,), read)

    def _build(self, given: Input, batch: Batch, index: ItemIndex, step: int | None) -> Structure:
        previous_index, previous = self._latest or ((), None)
        geometry = Geometry(batch[index], previous=previous and previous.geometry)
        if previous is not None and (previous_index != index or not geometry.matches(previous.geometry)):
            previous = None
        earlier = None
        if self.replay is not None:
            frame, earlier = self.replay.frame(index), self.replay.earlier(geometry.verts, step or 0, index)
        elif previous is not None and "nonfinite_vertices" in geometry.defects:
            known = previous.verts if previous.earlier is None else previous.earlier
            earlier = np.where(finite_rows(geometry.verts)[:, None], geometry.verts, known)
            frame = Frame.around(earlier)
        else:
            frame = geometry.frame
        quantities = [_quantity(each, batch, index) for each in given.quantities if _has(geometry, each)]
        return Structure(
            self.name,
            geometry,
            geometry.verts,
            frame,
            tuple(quantities),
            _gradient(given, batch, index),
            earlier=earlier,
            continues=previous is not None,
            title=given.title,
        )


def _has(geometry: Geometry, given: GivenQuantity) -> bool:
    """False for data that only other items of a batch have. Their NaN filler is no fault of this one."""
    return given.stored_as is None or given.stored_as in geometry.mesh.data_of(given.element)


def _quantity(given: GivenQuantity, batch: Batch, index: ItemIndex) -> Quantity:
    rows = batch.rows(given.rows, given.element, index, has_columns=given.kind != "scalars")
    quantity = Quantity(given.name, given.kind, given.element, as_exact_array(rows))
    if given.stored_as is not None:
        return replace(quantity, origin="stored")
    return replace(quantity, label=_CARD_LABELS.get(given.name, ""))


def _gradient(given: Input, batch: Batch, index: ItemIndex) -> Gradient | None:
    if given.grad is None:
        return None

    def term(value: float | None, grad: Tensor, name: str | None) -> Term:
        return Term(value, as_array(batch.rows(grad, "vertex", index, has_columns=True)), name)

    total = sum(map(float, given.losses.values())) if given.losses else None
    terms = {
        str(name): term(float(given.losses[name]), grad, str(name)) for name, grad in given.term_grads.items()
    }
    return Gradient(term(total, given.grad, None), terms, {} if given.flow is None else given.flow.conflicts)
