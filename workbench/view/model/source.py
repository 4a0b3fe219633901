"""From the things that the user passed to their structures, at any item and step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from workbench.diagnostics.recorder import Recorder
from workbench.mesh import Mesh, MeshBatch
from workbench.ops import Comparison
from workbench.view.model.arrays import as_array, as_exact_array, finite_rows
from workbench.view.model.batch import Batch, Item, ItemIndex
from workbench.view.model.cache import Cache
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.gradient import Gradient, Term
from workbench.view.model.inputs import (
    GivenQuantity,
    Input,
    Values,
    check_name,
    is_by_structure,
    read_input,
    with_quantities,
)
from workbench.view.model.inspection import Fact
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
        return self._at(self._nearest(step))[1]

    def structure(self, item: Item, step: int | None, term: str | None) -> Structure | None:
        """A single mesh is the same for every item. None for a batch that has no such item."""
        step = self._nearest(step)
        given, batch = self._at(step)
        try:
            index = batch.index(item) if batch.has_several else batch.first
        except IndexError:
            return None
        structure = self._cache.get(
            "structure", (batch, index), lambda: self._build(given, batch, index, step)
        )
        self._latest = index, structure
        return self._cache.get("term", (structure, term), lambda: replace(structure, term=term))

    def _nearest(self, step: int | None) -> int:
        """The kept step that stands for this one. An input is the same at every step."""
        if self.replay is None:
            return 0
        return self.replay.first_shown if step is None else self.replay[step].step

    def _at(self, step: int) -> tuple[Input, Batch]:
        def read() -> tuple[Input, Batch]:
            given = self._input
            if self.replay is not None:
                given = replace(read_input("show", self.replay[step]), title="Replay")
            return given, Batch(given.whole, given.grad)

        return self._cache.get("batch", (step,), read)

    def _build(self, given: Input, batch: Batch, index: ItemIndex, step: int) -> Structure:
        previous_index, previous = self._latest or ((), None)
        geometry = Geometry(batch[index], previous=None if previous is None else previous.geometry)
        if previous is not None and (previous_index != index or not geometry.matches(previous.geometry)):
            previous = None
        earlier = None
        if self.replay is not None:
            frame, earlier = self.replay.frame(index), self.replay.earlier(geometry.verts, step, index)
        elif previous is not None and "nonfinite_vertices" in geometry.defects:
            known = previous.verts if previous.earlier is None else previous.earlier
            earlier = np.where(finite_rows(geometry.verts)[:, None], geometry.verts, known)
            frame = Frame.around(earlier)
        else:
            frame = geometry.frame
        quantities = [_quantity(each, batch, index) for each in given.quantities if _has(geometry, each)]
        figures = []
        if given.comparison is not None:
            quantities.append(_error_map(given.comparison, batch, index))
            figures = _error_figures(given.comparison, index)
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
            figures=tuple(figures),
        )


class Sources:
    """The things that a viewer has been given, by name, in the order in which they first came."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._given: dict[str, Input | Replay] = {}

    def put(
        self, function: str, things: Mapping[str, Any], values: Values, vectors: Values, per: Any
    ) -> None:
        """Add or replace some things. If any argument is refused, nothing changes."""
        given = {
            check_name(function, name): self._read(function, name, thing) for name, thing in things.items()
        }
        inputs = {name: each for name, each in given.items() if isinstance(each, Input)}
        owners = {name for each in (values, vectors) if is_by_structure(each, given.keys()) for name in each}
        if owners - inputs.keys() or (not inputs and (values is not None or vectors is not None)):
            raise ValueError(
                f"{function}: a recorder shows its own gradients, so it takes no values or vectors. "
                "To draw them on one step, pass recorder[step].mesh."
            )
        given |= with_quantities(function, inputs, values, vectors, per)
        self._given |= given
        self._sources |= {name: Source(name, each, self._sources.get(name)) for name, each in given.items()}

    def remove(self, name: str) -> None:
        del self._sources[name], self._given[name]

    @property
    def names(self) -> list[str]:
        """With the main one first: the first that is not called "target"."""
        main = next((name for name in self._sources if name != "target"), None)
        return sorted(self._sources, key=lambda name: name != main)

    @property
    def replay(self) -> Replay | None:
        """The first one's steps are those of the timeline."""
        return next((each.replay for each in self._sources.values() if each.replay), None)

    def batch(self, step: int | None) -> Batch | None:
        """The one that `item` indexes: the first with several items, or else the main one."""
        batches = [self._sources[name].batch(step) for name in self.names]
        return max(batches, key=lambda batch: batch.has_several, default=None)

    def structures(self, item: Item, step: int | None, term: str | None) -> dict[str, Structure]:
        """A batch that has no such item is left out."""
        found = {name: self._sources[name].structure(item, step, term) for name in self.names}
        return {name: structure for name, structure in found.items() if structure is not None}

    def _read(self, function: str, name: str, thing: Any) -> Input | Replay:
        previous = self._given.get(name)
        if thing is None and isinstance(previous, Replay):
            thing = previous.recorder
        if isinstance(thing, Recorder):
            return Replay(thing)
        return read_input(function, thing, previous if isinstance(previous, Input) else None)


def _has(geometry: Geometry, given: GivenQuantity) -> bool:
    """False for data that only other items of a batch have. Their NaN filler is no fault of this one."""
    return given.stored_as is None or given.stored_as in geometry.mesh.data_of(given.element)


def _quantity(given: GivenQuantity, batch: Batch, index: ItemIndex) -> Quantity:
    rows = batch.rows(given.rows, given.element, index, has_columns=given.kind != "scalars")
    quantity = Quantity(given.name, given.kind, given.element, as_exact_array(rows))
    if given.stored_as is not None:
        return replace(quantity, origin="stored")
    return replace(quantity, label=_CARD_LABELS.get(given.name, ""))


def _error_map(comparison: Comparison, batch: Batch, index: ItemIndex) -> Quantity:
    distances = as_array(batch.rows(comparison.distances, "vertex", index, has_columns=False))
    return Quantity(
        "Distance", "scalars", "vertex", distances, "computed", "Distance to the reference", noun="distances"
    )


def _error_figures(comparison: Comparison, index: ItemIndex) -> list[Fact]:
    if isinstance(comparison.mesh, MeshBatch):  # Its items come first in an index, and last in a result.
        index = (*index[1:], *index[:1])
    mean, rms, hausdorff, angle = (f"{figure[index].item():.4g}" for figure in comparison[:4])
    return [("Mean", mean), ("RMS", rms), ("Hausdorff", hausdorff), ("Normal error", f"{angle}°")]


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
