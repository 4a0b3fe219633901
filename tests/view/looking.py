"""What a user would see of a viewer, and would do to it, without a browser."""

import json
from html.parser import HTMLParser

import numpy as np

PANELS = ["defects", "neighbors", "sampling", "smoothing", "gradients"]
MARKUP = "<img src=x onerror=alert(1)><b>"


def widgets(viewer, *, hidden=False):
    def walk(widget):
        if hidden or widget.layout.display != "none":
            yield widget
            for child in getattr(widget, "children", ()):
                yield from walk(child)

    return list(walk(viewer._live()))


def control(viewer, trait):
    """The control in sight for a trait. For a knob, its children are the slider and the box."""
    (found,) = [widget for widget in widgets(viewer) if f"wb-set-{trait}" in widget._dom_classes]
    return found


def html(viewer):
    readouts = [widget.value for widget in widgets(viewer) if "wb-readout" in widget._dom_classes]
    return " ".join([*readouts, *(text for text in viewer._canvas.overlay.values() if isinstance(text, str))])


def text(viewer):
    """What a reader sees in the widget: markup that was not escaped disappears from it."""
    pieces = []
    parser = HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(html(viewer))
    return " ".join(" ".join(pieces).split())


def press(viewer, label):
    """Press the button with this text or tooltip."""
    for widget in widgets(viewer):
        if hasattr(widget, "click") and widget.description == label:
            return widget.click()
    actions = []
    parser = HTMLParser()
    parser.handle_starttag = lambda _, pairs: (
        dict(pairs).get("title") == label and actions.append(dict(pairs))
    )
    parser.feed(html(viewer))
    return viewer._canvas._handle_custom_msg(json.loads(actions[0]["data-action"]), [])


def click(viewer, index, element="vertex"):
    viewer._live()
    viewer._canvas._handle_custom_msg(["select", element, index], [])


def names(viewer):
    return [drawn.name for drawn in viewer.figure.data]


def trace(viewer, name):
    (found,) = viewer.figure.select_traces({"name": name})
    return found


def xyz(drawn):
    return np.stack([drawn.x, drawn.y, drawn.z], -1)


def segments(drawn):
    """The starts (N, 3) and the ends (N, 3) of a trace of lines."""
    return xyz(drawn).reshape(-1, 3, 3)[:, :2].transpose(1, 0, 2)


def stated_factor(viewer):
    """The scale of the lines, as the figure's own note gives it."""
    return float(viewer.figure.layout.annotations[0].text.split(": ")[1].split()[0])


def color_values(viewer, *, log=False):
    """What a reader makes of the body's colors, going by the labels of the color bar."""
    figure = viewer.figure
    low, _, high = (float(label.lstrip("≤≥ ")) for label in figure.layout.coloraxis.colorbar.ticktext)
    body = figure.data[0]
    levels = (body.intensity if body.type == "mesh3d" else body.marker.color).astype(float)
    return (low * (high / low) ** levels if log else low + (high - low) * levels), low, high
