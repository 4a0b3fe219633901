"""From structures and a state to a scene."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.arrays import Floats
from workbench.view.model.cache import Cache
from workbench.view.model.camera import UPS
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.selection import any_corner, defects_of, find_rows
from workbench.view.model.state import CLIP_NORMALS, ViewState
from workbench.view.model.structure import Structure
from workbench.view.scene.body import body_layers
from workbench.view.scene.colors import ColorMapping, off_ramp_marks
from workbench.view.scene.defects import defect_marks, exploding_marks, stray_marks
from workbench.view.scene.layers import Cell, Drawing, Layer, LegendEntry, Lines, Plane, Scene, Surface
from workbench.view.scene.palette import Marker, Swatch
from workbench.view.scene.placement import Placement
from workbench.view.scene.reduction import Budget, Reduction
from workbench.view.scene.selection import edges_around, highlight
from workbench.view.scene.vectors import VectorField

# Draws more on a structure, such as a panel's samples, wherever its vertices have been placed.
Annotation = Callable[[Placement], Drawing]


@dataclass(frozen=True, eq=False)
class Arrangement:
    """What a scene is made of.

    Attributes:
        structures: By name.
        frame: The frame that just holds the visible ones.
        described: The name of the structure whose defects are listed. In an overlay, the others have only
            their errors marked.
        annotations: By the name of their structure.
    """

    structures: Mapping[str, Structure]
    cells: tuple[Cell, ...]
    frame: Frame
    described: str | None
    annotations: Mapping[str, Annotation]

    def first_with(self, geometry: Geometry) -> str:
        """The name by which the legend knows a mesh, even if it is drawn both before and after smoothing."""
        return next(name for name, each in self.structures.items() if each.geometry is geometry)


class SceneBuilder:
    """Builds one scene after another, and computes again only the parts whose inputs have changed."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._shared = Cache()
        self._caches: dict[str, Cache] = {}

    def build(self, state: ViewState, arrangement: Arrangement) -> Scene:
        structures = arrangement.structures
        self._caches = {name: self._cache(name) for name in structures}
        visible = [each for name, each in structures.items() if state.styles[name].visible]
        placements = {each.name: self.place(state, arrangement, each) for each in visible}
        mappings = self._color_mappings(state, visible)
        fields = {each.name: self._vector_field(state, each, placements[each.name]) for each in visible}
        factor = min((field.factor for field in fields.values() if field), default=1.0)

        prominent = {cell.structures[0] for cell in arrangement.cells if cell.title} | {arrangement.described}

        owners = {arrangement.first_with(structures[name].geometry) for name in prominent if name is not None}

        drawing = sum((mapping.legend for mapping in mappings.values()), Drawing())
        for structure in visible:
            name, placement = structure.name, placements[structure.name]
            own = self._body(state, structure, placement, mappings)
            if field := fields[name]:
                own += self._cache(name).get("lines", (field, factor), partial(field.draw, factor))
            if name in arrangement.annotations:
                own += arrangement.annotations[name](placement)
            own += self._marks(state, structure, placement, is_prominent=name in prominent)
            own += Drawing(self._highlight(state, arrangement, structure, placement))
            owner = arrangement.first_with(structure.geometry)
            drawing += _assign(own, structure, owner, is_alone=owners == {owner})
        drawing.legend[:0] = [
            entry for each in visible for entry in _structure_entries(state, arrangement, each)
        ]

        spot = self.selected_spot(state, arrangement)[1] if state.is_close_up else None
        return Scene(
            state.frame,
            replace(
                drawing, legend=list(dict.fromkeys(drawing.legend)), notes=list(dict.fromkeys(drawing.notes))
            ),
            state.current_camera,
            {up: state.frame.home_of(arrangement.frame, up) for up in UPS},
            arrangement.cells,
            state.flight,
            _clipping_plane(state),
            None if spot is None else state.frame.normalized(spot),
            state.axes,
        )

    def place(self, state: ViewState, arrangement: Arrangement, structure: Structure) -> Placement:
        """Where a structure's vertices are drawn, at full resolution around the selection."""
        cache, geometry, verts, frame = (
            self._cache(structure.name),
            structure.geometry,
            structure.verts,
            state.frame,
        )
        shown = cache.get("shown", (verts, frame), lambda: frame.holds(verts))
        latest = cache.latest("reduction")
        if latest is not None and np.array_equal(latest.shown, shown):
            shown = latest.shown
        reduction = cache.get(
            "reduction",
            (geometry.faces, shown),
            lambda: Reduction(geometry.faces, shown, self._budget, geometry.seams),
        )
        spot = any_corner(geometry, state.selected) if _has_selection(state, arrangement, structure) else None
        body = reduction.body(verts, frame, spot)
        return cache.get(
            "placement",
            (verts, frame, body, structure.earlier),
            lambda: Placement(verts, frame, reduction, spot, structure.earlier),
        )

    def selected_spot(
        self, state: ViewState, arrangement: Arrangement
    ) -> tuple[Placement | None, Floats | None]:
        """The selected structure's placement, and the position (3,) of the selected element in it."""
        if state.structure is None or state.selected is None:
            return None, None
        structure = arrangement.structures[state.structure]
        placement = self.place(state, arrangement, structure)
        element, index = state.selected
        if (rows := find_rows(structure.geometry, state.selected)) is not None:
            spots = placement.centers(element, rows)
        else:
            layers = arrangement.annotations[structure.name](placement).layers
            marks = (each for each in layers if not isinstance(each, Lines) and each.element == element)
            spots = next((each.positions[each.ids == index] for each in marks), np.empty((0, 3)))
        return placement, next(iter(spots[state.frame.holds(spots)]), None)

    def _cache(self, name: str) -> Cache:
        return self._caches.setdefault(name, Cache())

    def _color_mappings(self, state: ViewState, visible: list[Structure]) -> dict[str, ColorMapping]:
        """By the name of the quantity, so that structures which show the same one share a scale."""
        quantities = [each.coloring(state.quantity) if state.color else None for each in visible]
        for_clouds = all(
            each.geometry.is_cloud for each, shown in zip(visible, quantities, strict=True) if shown
        )

        def compute() -> dict[str, ColorMapping]:
            names = dict.fromkeys(each.name for each in quantities if each)
            groups = {name: [each for each in quantities if each and each.name == name] for name in names}
            return {
                name: ColorMapping.of(group, state.cmap, state.limits, for_clouds=for_clouds)
                for name, group in groups.items()
            }

        return self._shared.get("mappings", (state.cmap, state.limits, *quantities), compute)

    def _vector_field(
        self, state: ViewState, structure: Structure, placement: Placement
    ) -> VectorField | None:
        quantity = structure.vectors(state.vector_quantity) if state.lines else None
        if quantity is None:
            return None
        return self._cache(structure.name).get(
            "field", (placement, quantity), lambda: VectorField(placement, quantity)
        )

    def _body(
        self,
        state: ViewState,
        structure: Structure,
        placement: Placement,
        mappings: Mapping[str, ColorMapping],
    ) -> Drawing:
        cache, style = self._cache(structure.name), state.styles[structure.name]
        notes = [placement.body.note] if placement.body.note else []
        quantity = structure.coloring(state.quantity) if state.color else None
        if quantity is None:
            return Drawing(body_layers(placement, style, None, "vertex"), notes=notes)
        mapping = mappings[quantity.name]
        colors = cache.get("colors", (quantity, mapping), lambda: mapping.colors(quantity))
        marks = cache.get("off ramp", (quantity, placement), lambda: off_ramp_marks(placement, quantity))
        return Drawing(body_layers(placement, style, colors, quantity.element), notes=notes) + marks

    def _marks(
        self, state: ViewState, structure: Structure, placement: Placement, *, is_prominent: bool
    ) -> Drawing:
        geometry, gradient = structure.geometry, structure.gradient
        keys = [key for key in state.marks if is_prominent or DEFECTS[key].severity == "error"]
        marks = self._cache(structure.name).get(
            "marks",
            (geometry, placement, keys, state.hides_crowds),
            lambda: (
                stray_marks(geometry, placement)
                + defect_marks(geometry, placement, keys, hides_crowds=state.hides_crowds)
            ),
        )
        if gradient is None:
            return marks
        return exploding_marks(placement, gradient.term(structure.term).exploding) + marks

    def _highlight(
        self, state: ViewState, arrangement: Arrangement, structure: Structure, placement: Placement
    ) -> list[Layer]:
        geometry, selected = structure.geometry, state.selected
        rows = find_rows(geometry, selected) if _has_selection(state, arrangement, structure) else None
        if selected is None or rows is None:
            return []

        def draw() -> list[Layer]:
            element = selected[0]
            layers = highlight(placement, element, rows, is_defect=bool(defects_of(geometry, element, rows)))
            spot = placement.centers(element, rows)[0]
            if state.defect is None or np.isnan(spot[0]):
                return layers
            return [edges_around(placement, spot), *layers]

        return self._cache(structure.name).get(
            "highlight", (geometry, placement, selected, state.defect), draw
        )


def _has_selection(state: ViewState, arrangement: Arrangement, structure: Structure) -> bool:
    """A mesh that is drawn both before and after smoothing has the selection in both."""
    return (
        state.structure is not None and arrangement.structures[state.structure].geometry is structure.geometry
    )


def _assign(drawing: Drawing, structure: Structure, owner: str, *, is_alone: bool) -> Drawing:
    """The drawing as a part of this structure, in the user's numbering.

    Its legend names the `owner`, unless that `is_alone` in being described.
    """
    name = structure.name
    layers = [_renumbered(replace(layer, structure=name), structure.geometry) for layer in drawing.layers]
    prefix, suffix = ("", "") if is_alone else (f"{owner}: ", f" in {owner}")
    # Lines have one scale in all the structures, so one entry serves them.
    legend = [
        entry
        if entry.sign.symbol == "needle"
        else replace(entry, value=entry.value + suffix, structure=owner)
        for entry in drawing.legend
    ]
    return Drawing(layers, legend, [prefix + note for note in drawing.notes])


def _renumbered(layer: Layer, geometry: Geometry) -> Layer:
    if isinstance(layer, Lines):
        return layer
    if isinstance(layer, Surface):
        ids, face_ids = geometry.user_ids("vertex", layer.ids), geometry.user_ids("face", layer.face_ids)
        return replace(layer, ids=ids, face_ids=face_ids)
    return replace(layer, ids=geometry.user_ids(layer.element, layer.ids))


def _structure_entries(state: ViewState, arrangement: Arrangement, structure: Structure) -> list[LegendEntry]:
    """Its color's entry, if it shares a cell with another and has that color."""
    shares_cell = any(
        structure.name in cell.structures and len(cell.structures) > 1 for cell in arrangement.cells
    )
    if not shares_cell or (state.color and structure.coloring(state.quantity)):
        return []
    color = state.styles[structure.name].color
    sign = Marker(color, "circle", 7) if structure.geometry.is_cloud else Swatch(color, "patch")
    return [LegendEntry(sign, arrangement.first_with(structure.geometry))]


def _clipping_plane(state: ViewState) -> Plane | None:
    if state.clip is None:
        return None
    axis, position = state.clip
    normal = np.array(CLIP_NORMALS[axis])
    along = np.abs(normal).argmax()
    offset = normal[along] * (position - state.frame.center[along]) / state.frame.radius
    return Plane(normal, float(np.clip(offset, -1e6, 1e6)))
