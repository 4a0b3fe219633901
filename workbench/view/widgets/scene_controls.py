"""The controls that every viewer has: those in its header, and the strip that "Display" opens."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
import numpy as np
import traitlets

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.batch import as_item
from workbench.view.model.state import CLIP_NORMALS
from workbench.view.model.transitions import coloring_names, vector_names
from workbench.view.render import markup
from workbench.view.render.presenter import Snapshot
from workbench.view.scene.colormaps import as_hex
from workbench.view.widgets.controls import Controls, Options, Widget, close_all, column, labeled, row, styled
from workbench.view.widgets.handle import StructureHandle

_MAX_LISTED_ITEMS = 1000
_CMAPS = ("viridis", "magma", "cividis", "turbo", "coolwarm", "gray", "tab10")
_CLIP_TICKS = 200


def scene_controls(
    owner: traitlets.HasTraits,
    controls: Controls,
    handles: Mapping[str, StructureHandle],
    act: Callable[..., None],
) -> list[Widget]:
    """The header, and the strip below it. `handles` is the viewer's own mapping, which may change."""
    strip = column(
        "display",
        _StructureRows(controls, handles, act).widget,
        row(
            "options",
            controls.only_if(_has_several, controls.switch("layout", {"Overlay": "overlay", "Grid": "grid"})),
            labeled("Clip", *_clip_controls(owner, controls)),
            controls.only_if(_has_scale, labeled("Color map", controls.menu("cmap", _cmap_options))),
            controls.only_if(
                _has_scale, labeled("Limits", *(_limit_box(owner, controls, end) for end in (0, 1)))
            ),
            controls.only_if(
                _vector_options, labeled("Vectors", controls.menu("vector_quantity", _vector_menu))
            ),
            controls.toggle("axes", "Axes and scale"),
        ),
    )
    strip.layout.display = "none"
    opener = styled(ipywidgets.ToggleButton(description="Display"), "display-toggle")
    opener.observe(lambda change: setattr(strip.layout, "display", None if change.new else "none"), "value")
    header = row(
        "header",
        controls.readout("header", "heading"),
        controls.only_if(lambda snapshot: snapshot.state.quantity, controls.toggle("color", "Color")),
        controls.only_if(_has_quantity_choice, controls.menu("quantity", _quantity_options)),
        controls.only_if(lambda snapshot: snapshot.state.vector_quantity, controls.toggle("lines", "Lines")),
        controls.only_if(
            lambda snapshot: len(_item_options(snapshot)) > 1, controls.menu("item", _item_options)
        ),
        opener,
    )
    return [header, strip]


class _StructureRows:
    """A row of controls for each structure on show. Rows come and go with the structures."""

    def __init__(
        self, controls: Controls, handles: Mapping[str, StructureHandle], act: Callable[..., None]
    ) -> None:
        self._handles, self._act = handles, act
        self._rows: dict[StructureHandle, tuple[Controls, Widget]] = {}
        self.widget = column("structures")
        controls.after_redraw(self._follow)

    def _follow(self, snapshot: Snapshot[Any]) -> None:
        shown = {self._handles[name]: name for name in snapshot.computed.structures if name in self._handles}
        old = self._rows
        self._rows = {
            handle: old.pop(handle) if handle in old else self._row(handle, name)
            for handle, name in shown.items()
        }
        for controls, _ in self._rows.values():
            controls.follow(snapshot)
        self.widget.children = tuple(widget for _, widget in self._rows.values())
        for _, widget in old.values():
            close_all(widget)

    def _row(self, handle: StructureHandle, name: str) -> tuple[Controls, Widget]:
        def has_faces(snapshot: Snapshot[Any]) -> bool:
            return not snapshot.computed.structures[name].geometry.is_cloud

        controls = Controls(handle, self._act)
        # A description may be read as HTML or TeX, so the user's name goes in a widget of its own.
        label = styled(ipywidgets.HTML(markup.span("name", name)), "structure-name")
        picker = controls.link(ipywidgets.ColorPicker(concise=True), "color", to_widget=as_hex)
        widget = row(
            "structure",
            controls.toggle("visible", ""),
            label,
            styled(picker, "swatch"),
            controls.knob("opacity", "Opacity", 0, 1, per_unit=100),
            controls.only_if(has_faces, controls.toggle("wireframe", "Wireframe")),
            controls.only_if(has_faces, controls.toggle("shading", "Smooth", on="smooth", off="flat")),
        )
        return controls, widget


def _has_several(snapshot: Snapshot[Any]) -> bool:
    return len(snapshot.computed.structures) > 1


def _has_scale(snapshot: Snapshot[Any]) -> bool:
    structures, name = snapshot.computed.structures.values(), snapshot.state.quantity
    return any(quantity.kind == "scalars" for each in structures if (quantity := each.coloring(name)))


def _quantity_options(snapshot: Snapshot[Any]) -> Options:
    return {name: name for name in coloring_names(snapshot.computed.structures)} | {"(no color)": None}


def _has_quantity_choice(snapshot: Snapshot[Any]) -> bool:
    """Whether there is a quantity besides the one on show."""
    return any(name != snapshot.state.quantity for name in coloring_names(snapshot.computed.structures))


def _vector_options(snapshot: Snapshot[Any]) -> list[str]:
    return vector_names(snapshot.computed.structures)


def _vector_menu(snapshot: Snapshot[Any]) -> Options:
    return {name: name for name in _vector_options(snapshot)} | {"(no lines)": None}


def _cmap_options(snapshot: Snapshot[Any]) -> Options:
    options: dict[str, Any] = {"automatic": None, **{name: name for name in _CMAPS}}
    if (cmap := snapshot.state.cmap) is not None:
        options[cmap if isinstance(cmap, str) else "your own"] = cmap
    return options


def _item_options(snapshot: Snapshot[Any]) -> Options:
    batch, item = snapshot.computed.batch, snapshot.state.item
    if batch is None or not batch.has_several:
        return {"": item}
    remarks = dict.fromkeys(batch.with_errors, " · errors")
    for index, (key, *more) in batch.with_warnings.items():
        remarks[index] = f" · warning: {DEFECTS[key].label[1]}{', ...' if more else ''}"
    indices = sorted({*batch.listed(_MAX_LISTED_ITEMS), batch.index(item)})
    return {f"Item {as_item(index)}{remarks.get(index, '')}": as_item(index) for index in indices}


def _limit_box(owner: Any, controls: Controls, end: int) -> Widget:
    """The box for the lower (0) or the upper (1) limit. Left empty, it is automatic."""

    def to_trait(text: str) -> list[Any]:
        limits: list[Any] = list(owner.limits or (None, None))
        try:
            limits[end] = float(text) if text.strip() else None
        except ValueError:
            raise traitlets.TraitError(text) from None
        return limits

    def to_widget(limits: tuple[float | None, float | None] | None) -> str:
        return "" if limits is None or limits[end] is None else f"{limits[end]:.15g}"

    box = ipywidgets.Text(placeholder="auto", continuous_update=False)
    return styled(controls.link(box, "limits", to_trait, to_widget), f"limit wb-set-limit-{end}")


def _clip_controls(owner: Any, controls: Controls) -> list[Widget]:
    """A menu of axes, and a slider that runs from one end of the scene to the other."""
    options = [
        ("off", "off"),
        *((f"hide {'' if axis[0] == '-' else '+'}{axis}", axis) for axis in CLIP_NORMALS),
    ]
    menu, slider = ipywidgets.Dropdown(options=options), ipywidgets.IntSlider(max=_CLIP_TICKS, readout=False)
    controls.link(
        menu, "clip", lambda axis: None if axis == "off" else axis, lambda clip: clip[0] if clip else "off"
    )
    ends = np.array([0.0, 1.0])

    def follow(snapshot: Snapshot[Any]) -> None:
        frame, clip = snapshot.arrangement.frame, snapshot.state.clip
        slider.disabled = clip is None
        if clip is not None:
            axis = np.abs(CLIP_NORMALS[clip[0]]).argmax()
            half_extent = max(float(np.abs(frame.sample[:, axis]).max(initial=0)), 1e-6) * 1.01
            ends[:] = frame.center[axis] + frame.radius * half_extent * np.array([-1, 1])
            slider.value = round(np.interp(clip[1], ends, [0, _CLIP_TICKS]))

    def slide(ticks: int) -> None:
        if owner.clip is not None:
            owner.clip = owner.clip[0], np.interp(ticks, [0, _CLIP_TICKS], ends)

    controls.after_redraw(follow)
    return [
        styled(menu, "menu wb-set-clip"),
        row("knob wb-set-clip-position", controls.on_input(slider, slide)),
    ]
