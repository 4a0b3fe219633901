"""One viewer on a page: what it has drawn, what it says, and the mouse and keys on it."""

import base64
import io
import itertools
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.browser.polling import DEADLINE_S, poll


class Viewer:
    """Layers are named as in the scene. Their `structure` is needed only where several have that name."""

    def __init__(self, page, root):
        self.page, self.root = page, root

    def viewport(self, body, argument=None):
        """Evaluate a function body that sees `viewport` and `argument`; None while nothing can be drawn."""
        return self.root.evaluate(
            f"""async (root, argument) => {{
                const viewport = root.querySelector(".wb-plot")?.workbenchViewport;
                if (!viewport?.status()) return null;
                {body}
            }}""",
            argument,
        )

    def status(self):
        """Its `scenesDrawn`, `atRest`, `camera` and `layers`; None while it has no WebGL context."""
        return self.viewport("return viewport.status();")

    def is_at_rest(self):
        """Whether the newest scene is painted whole, at full resolution."""
        status = self.status()
        return bool(status and status["scenesDrawn"] and status["atRest"])

    def wait_until_at_rest(self):
        poll(self.is_at_rest, "the view to come to rest")

    def layers(self, structure=None):
        """The counts of `triangles`, `points` and `segments` in the last painted frame, by layer name."""
        drawn = (self.status() or {}).get("layers", [])
        return {layer["name"]: layer for layer in drawn if structure in (None, layer["structure"])}

    def positions(self, layer="surface", structure=None):
        """The positions (N, 3) that the page holds for a layer; none if it is not drawn."""
        flat = self._on_layer("Array.from(viewport.positions(...argument) ?? [])", layer, structure)
        return np.array(flat or [], dtype=np.float32).reshape(-1, 3)

    def project(self, row, layer="surface", structure=None):
        """The page coordinates (x, y) of one of a layer's positions."""
        spot = self._on_layer("viewport.project(...argument)", layer, structure, row)
        return spot["x"], spot["y"]

    def _on_layer(self, expression, layer, structure, *arguments):
        found = self.layers(structure).get(layer)
        return found and self.viewport(f"return {expression};", [found["structure"], layer, *arguments])

    def camera(self):
        """Its `eye`, `distance` and `center`."""
        return self.status()["camera"]

    def resting_camera(self):
        """The camera, once it has stopped gliding."""

        def at_rest():
            before = self.camera()
            self.wait_frames(10)
            return self.is_at_rest() and self.camera() == before and before

        return poll(at_rest, "the camera to stop")

    def wait_frames(self, count):
        self.page.evaluate(
            "async (count) => { while (count--) await new Promise(requestAnimationFrame) }", count
        )

    def pixels(self):
        """The 3D view alone, as the viewport's PNG has it: RGBA rows from the top down."""
        self.wait_until_at_rest()
        url = self.viewport(
            """const reader = new FileReader();
            reader.readAsDataURL(await viewport.toPng());
            return new Promise((resolve) => { reader.onload = () => resolve(reader.result); });"""
        )
        return _decode(base64.b64decode(url.partition(",")[2]), "RGBA")

    def screenshot(self, part=None):
        """What the page shows of the viewer, or of a part of it: RGB rows from the top down."""
        return _decode((self.root if part is None else self.root.locator(f".wb-{part}")).screenshot(), "RGB")

    def shows_a_shape(self):
        """Whether the page itself shows a shaded shape across the middle of the view."""
        picture = self.screenshot("plot")
        row = picture[len(picture) // 2]
        return (np.abs(row - row[2]).max(-1) > 12).mean() > 0.2

    def text(self, section):
        return " ".join(self.root.locator(f".wb-{section}").inner_text().split())

    def messages(self):
        """The errors and warnings over the view, from the kernel and from the page."""
        return " ".join(" ".join(self.root.locator(".wb-messages").all_inner_texts()).split())

    def expect(self, section, text):
        """Wait for a section to say something, which is a string or a pattern."""
        part = self.root.locator(f".wb-{section}")
        expect(part).to_contain_text(text, use_inner_text=True, timeout=1000 * DEADLINE_S)

    def choose(self, menu, label):
        self.root.locator(f".wb-set-{menu} select").select_option(label=label)

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def box(self, knob):
        return self.root.locator(f".wb-set-{knob}:visible input")

    def handle(self, knob):
        """The handle of the slider for the trait named `knob`, in ipywidgets 8 or 7."""
        return self.root.locator(f".wb-set-{knob}:visible :is(.noUi-handle, .ui-slider-handle)")

    def press(self, knob, key):
        self.handle(knob).press(key)

    def drag(self, knob, pixels):
        """Drag a slider to the right."""
        self.handle(knob).hover()
        box, mouse = self.handle(knob).bounding_box(), self.page.mouse
        mouse.down()
        mouse.move(box["x"] + box["width"] / 2 + pixels, box["y"] + box["height"] / 2, steps=2)
        mouse.up()

    def point(self, across=0.5, down=0.5):
        """The page coordinates of a spot in the 3D view, given as fractions of its size."""
        area = self.root.locator(".wb-plot").bounding_box()
        return area["x"] + across * area["width"], area["y"] + down * area["height"]

    def turn(self, across=0.15):
        """Drag through the 3D view, by a fraction of its width. Returns the camera."""
        before, mouse = self.resting_camera(), self.page.mouse
        mouse.move(*self.point(0.2, 0.6))
        mouse.down()
        mouse.move(*self.point(0.2 + across, 0.6), steps=2)
        mouse.up()
        poll(lambda: self.camera() != before, "the drag to turn the camera")
        return self.resting_camera()

    def color_at(self, spot):
        """The color in the 3D view at some page coordinates."""
        left, top = self.point(0, 0)
        return self.pixels()[int(spot[1] - top), int(spot[0] - left), :3]

    def hover(self, element, *, other_than=None):
        """Move to the first spot whose label names such an element. Returns the spot and the index."""
        label = self.root.locator(".wb-hover:visible")
        spots = itertools.cycle(itertools.product([0.5, 0.42, 0.58, 0.34, 0.66], repeat=2))

        def hovered():
            self.page.mouse.move(*(spot := self.point(*next(spots))))
            self.wait_frames(4)
            found = re.search(rf"{element} (\d+)", "".join(label.all_text_contents()))
            return found and int(found[1]) != other_than and (spot, int(found[1]))

        return poll(hovered, f"a {element} under the pointer")

    def click(self, element, *, other_than=None):
        spot, index = self.hover(element, other_than=other_than)
        self.page.mouse.click(*spot)
        return index


def _decode(png, mode):
    return np.array(Image.open(io.BytesIO(png)).convert(mode)).astype(int)
