"""Bare viewports on a blank page, which are handed scenes directly. They need no kernel and no server."""

import base64
import io
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import Image

from tests.browser.polling import poll
from workbench.view.model.camera import Camera
from workbench.view.model.frame import Frame
from workbench.view.render.buffers import SceneEncoder
from workbench.view.render.content import Content
from workbench.view.render.page import write_page
from workbench.view.scene.layers import Cell, Drawing, Scene

# It looks along +y at the origin, so x is to the right and z is up.
FRONT = Camera(np.array([0.0, -1.0, 0.0]), 3.0)

# An exported page brings the script and the styles. Its own viewport gives the class, and then goes.
_TAKE_OVER = """() => {
  const original = document.querySelector(".wb-plot").workbenchViewport;
  original.dispose();
  const root = document.querySelector(".wb-viewer");
  root.replaceChildren();
  root.style.cssText = "position: fixed; inset: 0; display: flex; flex-wrap: wrap; align-content: start;" +
    "max-width: none; border: none; border-radius: 0";
  const types = { float32: Float32Array, uint32: Uint32Array, uint16: Uint16Array, uint8: Uint8Array };
  const stage = (window.stage = { viewports: [], arrays: new Map(), picks: [], cameras: [] });
  stage.open = (count, width, height) => {
    for (const viewport of stage.viewports) viewport.dispose();
    root.replaceChildren();
    stage.picks.length = stage.cameras.length = 0;
    stage.viewports = Array.from({ length: count }, () => {
      const host = root.appendChild(document.createElement("div"));
      host.style.cssText = `position: relative; width: ${width}px; height: ${height}px`;
      return new original.constructor(host, {
        onPick: (pick) => stage.picks.push([pick.structure, pick.element, pick.index]),
        onCamera: (camera) => stage.cameras.push(camera),
      });
    });
  };
  stage.store = (id, dtype, text) => {
    const bytes = atob(text);
    const array = new Uint8Array(bytes.length).map((_, index) => bytes.charCodeAt(index));
    stage.arrays.set(id, new types[dtype](array.buffer));
  };
  stage.show = (scene) => {
    for (const viewport of stage.viewports) viewport.show(scene, ({ id }) => stage.arrays.get(id));
  };
}"""

_PRETEND_GRAPHICS = """([name, drawMs]) => {
  const gl = WebGL2RenderingContext.prototype;
  const { getParameter, fenceSync, getSyncParameter } = gl;
  const UNMASKED_RENDERER = 0x9246;
  let due = 0;
  Object.assign(gl, {
    getParameter(key) {
      return key === UNMASKED_RENDERER ? name : getParameter.call(this, key);
    },
    fenceSync(...options) {
      due = performance.now() + drawMs;
      return fenceSync.apply(this, options);
    },
    getSyncParameter: () => (performance.now() < due ? gl.UNSIGNALED : gl.SIGNALED),
  });
  stage.stopPretending = () => Object.assign(gl, { getParameter, fenceSync, getSyncParameter });
}"""

_FIRST_PAINT = """async (scene) => {
  const gl = WebGL2RenderingContext.prototype;
  const { bufferData, bufferSubData, texSubImage2D, deleteBuffer, linkProgram } = gl;
  const originals = { bufferData, bufferSubData, texSubImage2D, deleteBuffer, linkProgram };
  const calls = [];
  for (const [name, original] of Object.entries(originals)) {
    gl[name] = function (...rest) {
      calls.push([name, rest.find(ArrayBuffer.isView)?.byteLength ?? 0]);
      return original.apply(this, rest);
    };
  }
  stage.show(scene);
  while (stage.viewports[0].isBusy) await new Promise((resolve) => setTimeout(resolve));
  Object.assign(gl, originals);
  return [stage.viewports[0].status(), calls];
}"""


def scene_of(*layers, **options):
    """The layers overlaid in the unit ball, seen from the front, with no axes."""
    cell = Cell("", tuple(dict.fromkeys(layer.structure for layer in layers)))
    overviews = {"z": FRONT, "y": Camera(np.array([0.0, 0.0, 1.0]), 3.0, "y")}
    scene = Scene(Frame(np.zeros(3), 1.0), Drawing(list(layers)), FRONT, overviews, (cell,), axes=False)
    return replace(scene, **options)


class Stage:
    """The first viewport is at the page's top left, so places on the page are also places in its picture."""

    def __init__(self, page, path):
        self.page, self.errors = page, []
        self._encoder, self._sent = SceneEncoder(), set()
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        write_page(path, title="Stage", picture=b"", frames=[([], Content(scene_of()), [])])
        page.goto(path.as_uri())
        page.locator(".wb-image").wait_for(state="attached")
        page.evaluate(_TAKE_OVER)

    def open(self, *, count=1, width=400, height=300):
        """Replace all viewports with new ones."""
        self.page.evaluate("sizes => stage.open(...sizes)", [count, width, height])

    def send(self, scene):
        """Put a scene's arrays on the page, and return what `stage.show` takes there."""
        spec = self._encoder.encode(scene)
        for number in self._encoder.arrays.keys() - self._sent:
            array = self._encoder.arrays[number]
            text = base64.b64encode(array.tobytes()).decode()
            self.page.evaluate("array => stage.store(...array)", [number, array.dtype.name, text])
            self._sent.add(number)
        return spec

    def show(self, scene):
        """Show a scene in every viewport, and return the first one's status once all are at rest."""
        self.page.evaluate("scene => stage.show(scene)", self.send(scene))
        return self.rest()

    def first_paint(self, scene):
        """Show a scene. Returns the status once it is painted, and costly WebGL calls with their bytes."""
        return self.page.evaluate(_FIRST_PAINT, self.send(scene))

    @contextmanager
    def graphics(self, name, *, draw_ms):
        """Pretend that each draw takes a fixed time, on graphics of this name if no context is open yet."""
        self.page.evaluate(_PRETEND_GRAPHICS, [name, draw_ms])
        try:
            yield
        finally:
            self.page.evaluate("() => void stage.stopPretending()")

    def rest(self):
        def is_at_rest():
            assert not self.errors
            return self.page.evaluate("stage.viewports.every((viewport) => viewport.status()?.atRest)")

        poll(is_at_rest, "the viewports to come to rest")
        return self.call("status")

    def call(self, method, *arguments):
        return self.page.evaluate(
            "([name, ...rest]) => stage.viewports[0][name](...rest)", [method, *arguments]
        )

    def place(self, layer, row):
        """Where a position of a layer is drawn, as x and y."""
        place = self.call("project", layer.structure, layer.name, int(row))
        return place["x"], place["y"]

    def pick(self, x, y, *, shift=False):
        """Click, and return what was picked as [structure, element, index], or None."""
        if shift:
            self.page.keyboard.down("Shift")
        self.page.mouse.click(x, y)
        if shift:
            self.page.keyboard.up("Shift")
        return self.page.evaluate("stage.picks.pop()")

    def drag(self, start, end, *, button="left"):
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up(button=button)
        return self.rest()

    def pixels(self, position=0):
        """A viewport's picture (H, W, 4), which is transparent where nothing is drawn."""
        url = self.page.locator(".wb-image").nth(position).evaluate("canvas => canvas.toDataURL()")
        return _decoded(url)

    def png(self):
        """What `toPng` gives, as pixels (H, W, 4)."""
        read = """async () => {
          const reader = new FileReader();
          reader.readAsDataURL(await stage.viewports[0].toPng());
          await new Promise((resolve) => (reader.onload = resolve));
          return reader.result;
        }"""
        return _decoded(self.page.evaluate(read))


def _decoded(data_url):
    image = Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))
    return np.asarray(image.convert("RGBA")).astype(int)
