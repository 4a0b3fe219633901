"""What a user would see of a viewer, and would do to it, without a browser."""

import base64
import json
import re
import zlib
from html.parser import HTMLParser

import numpy as np

from workbench.view.scene.colormaps import as_hex
from workbench.view.widgets.canvas import Canvas
from workbench.view.widgets.chart import Chart

PANELS = ["defects", "neighbors", "sampling", "smoothing", "gradients"]
MARKUP = "<img src=x onerror=alert(1)><b>"


class SavedPage:
    """A file that `save_html` wrote. Indexing gives an entry of JSON, by its number or as "index"."""

    def __init__(self, path):
        self._entries = dict(re.findall(r'id="wb-entry-(\w+)">([^<]*)<', path.read_text(encoding="utf-8")))

    def __getitem__(self, entry):
        return json.loads(zlib.decompress(base64.b64decode(self._entries[str(entry)])))

    @property
    def frames(self):
        """The first is the one that it opens on."""
        return [self[frame["entry"]] for frame in self["index"]["frames"]]


def widgets(viewer, *, hidden=False):
    return list(_walk(viewer._widget(), hidden))


def _walk(widget, hidden=False):
    if hidden or widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from _walk(child, hidden)


def of_class(viewer, name):
    """The widgets in sight that have this class of the style sheet."""
    return [widget for widget in widgets(viewer) if f"wb-{name}" in widget._dom_classes]


def control(viewer, trait):
    """The control in sight for a trait. For a knob, its children are the slider and the box."""
    (found,) = of_class(viewer, f"set-{trait}")
    return found


def open_display(viewer):
    """Press "Display", which brings the controls of the scene into sight."""
    (toggle,) = of_class(viewer, "display-toggle")
    toggle.value = True


def structure_control(viewer, name, trait):
    """The control for a trait of `viewer[name]`, in the row with that name."""
    open_display(viewer)
    (row,) = [row for row in of_class(viewer, "structure") if plain_text(row.children[1].value) == name]
    kind = "wb-swatch" if trait == "color" else f"wb-set-{trait}"
    (found,) = [widget for widget in _walk(row) if kind in widget._dom_classes]
    return found


def canvas(viewer):
    """The widget of the 3D view, once any waiting update has been drawn."""
    viewer._current()
    (found,) = [widget for widget in widgets(viewer) if isinstance(widget, Canvas)]
    return found


def chart(viewer):
    """The plotly figure in the side bar, as plain data."""
    (found,) = [widget for widget in widgets(viewer) if isinstance(widget, Chart)]
    return found.figure


def html(viewer):
    view = canvas(viewer)
    readouts = [widget.value for widget in of_class(viewer, "readout")]
    return " ".join([*readouts, view.legend, view.card, view.messages, view.status])


def plain_text(markup):
    """What a reader sees of some HTML: markup that was not escaped disappears from it."""
    pieces = []
    parser = HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(markup)
    return " ".join(" ".join(pieces).split())


def text(viewer):
    """What a reader sees in the widget."""
    return plain_text(html(viewer))


def card(viewer):
    """What a reader sees on the card of the selected element."""
    return plain_text(canvas(viewer).card)


def html_buttons(viewer):
    """The tooltip and the action of each button in the widget's HTML."""
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda _, pairs: tags.append(dict(pairs))
    parser.feed(html(viewer))
    return [(tag["title"], json.loads(tag["data-action"])) for tag in tags if "data-action" in tag]


def press(viewer, label):
    """Press the button with this text or tooltip. As on a page, a disabled one does nothing."""
    for widget in widgets(viewer):
        if hasattr(widget, "click") and widget.description == label:
            return None if widget.disabled else widget.click()
    return send(viewer, *next(action for title, action in html_buttons(viewer) if title == label))


def send(viewer, *action):
    """Deliver a message from the page."""
    canvas(viewer)._handle_custom_msg(list(action), [])


def click(viewer, index, element="vertex", structure="mesh"):
    send(viewer, "select", structure, element, index)


def scene(viewer):
    """What the page is given to draw."""
    return viewer._current().content.scene


def layer(viewer, name, structure="mesh"):
    (found,) = [each for each in scene(viewer).layers if (each.name, each.structure) == (name, structure)]
    return found


def layer_names(viewer, structure="mesh"):
    return [each.name for each in scene(viewer).layers if each.structure == structure]


def names(viewer):
    return [drawn.name for drawn in viewer.figure.data]


def trace(viewer, name):
    """A trace of `figure`. Among several structures, "Descent" also finds "Descent (mesh)"."""
    (found,) = [drawn for drawn in viewer.figure.data if drawn.name in (name, f"{name} (mesh)")]
    return found


def xyz(drawn):
    return np.stack([drawn.x, drawn.y, drawn.z], -1)


def segments(drawn):
    """The starts (N, 3) and the ends (N, 3) of a trace of lines."""
    return xyz(drawn).reshape(-1, 3, 3)[:, :2].transpose(1, 0, 2)


def stated_factor(viewer):
    """The scale of the lines, as the figure's own note gives it."""
    return float(viewer.figure.layout.annotations[0].text.split(": ")[1].split()[0])


def color_values(viewer, *, log=False, name=None):
    """What a reader makes of a body's colors, going by the labels of the color bar."""
    figure = viewer.figure
    low, _, high = (float(label.lstrip("≤≥ ")) for label in figure.layout.coloraxis.colorbar.ticktext)
    body = next(drawn for drawn in figure.data if name in (None, drawn.name))
    levels = (body.intensity if body.type == "mesh3d" else body.marker.color).astype(float)
    return (low * (high / low) ** levels if log else low + (high - low) * levels), low, high


def looked_at(viewer):
    """The point, in the mesh's coordinates, on which the figure's camera is centered."""
    subplot = viewer.figure.layout.scene
    ranges = np.array([subplot[f"{axis}axis"].range for axis in "xyz"])
    center = np.array([subplot.camera.center[axis] for axis in "xyz"])
    return ranges.mean(1) + center * np.ptp(ranges, axis=1) / subplot.aspectratio.x


def assert_consistent(viewer):
    """The traits, the controls and what is drawn all say the same."""
    state = viewer._current().state
    settings = viewer.trait_values(setting=True)
    assert settings == {name: getattr(state, name) for name in settings}
    for widget in widgets(viewer):
        name = next((each[7:] for each in widget._dom_classes if each.startswith("wb-set-")), None)
        if name in settings.keys() - {"clip", "pin", "before"}:
            shown = widget.children[1].value if hasattr(widget, "children") else widget.value
            assert shown == ("" if settings[name] is None else settings[name]), name
    for name in viewer:
        handle, style = viewer[name], state.styles[name]
        assert handle.trait_values() | {"color": as_hex(handle.color)} == vars(style)
    assert bool(card(viewer)) == (viewer.selected is not None)
    assert canvas(viewer).scene["up"] == viewer.up
