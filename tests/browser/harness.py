"""Drives JupyterLab in Chromium as a user would. Everything polls against a deadline."""

import base64
import io
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

# Generous, because a first call compiles kernels and WebGL runs in software, perhaps on a busy machine.
DEADLINE_S = 240

CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}


def poll(probe, what):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + DEADLINE_S
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {DEADLINE_S} s for {what}.")
        time.sleep(0.05)
    return value


@contextmanager
def open_lab(folder):
    """Serve `folder / "root"` on 127.0.0.1, behind a token and with settings of its own."""
    root = folder / "root"
    root.mkdir()
    for name, settings in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    token = secrets.token_hex(16)
    private = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {name: str(folder / part) for name, part in private.items()}
    command = [
        *[sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"],
        *[
            "--ip=127.0.0.1",
            "--port=0",
            f"--ServerApp.root_dir={root}",
            "--LabApp.extension_manager=readonly",
        ],
    ]
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, env=environment | {"JUPYTER_TOKEN": token}, stdout=output, stderr=subprocess.STDOUT
        )

    def address():
        assert server.poll() is None, f"JupyterLab stopped:\n{log.read_text()}"
        for path in (folder / "runtime").glob("jpserver-*.json"):
            if (text := path.read_text()).endswith("}"):
                return f"http://127.0.0.1:{json.loads(text)['port']}"
        return None

    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
            yield Lab(browser, poll(address, "JupyterLab to start"), token, root)
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


class Lab:
    def __init__(self, browser, address, token, root):
        self.browser, self.address, self.token, self.root = browser, address, token, root

    @contextmanager
    def exported(self, path, **page_options):
        """Open an exported file with the network cut off. Yields its viewer and what it asked for."""
        page, requests = self.browser.new_page(offline=True, **page_options), []
        try:
            page.set_default_timeout(1000 * DEADLINE_S)
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            yield Viewer(page, page.locator(".wb-viewer")), requests
        finally:
            page.close()

    @contextmanager
    def notebook(self, name, content, *, run=True, **page_options):
        """Open a notebook, given whole or as the sources of its cells, and run it."""
        if not isinstance(content, nbformat.NotebookNode):
            kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
            cells = [nbformat.v4.new_code_cell(source) for source in content]
            content = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(content, self.root / f"{name}.ipynb")
        page = self.browser.new_page(**{"viewport": {"width": 1280, "height": 860}, **page_options})
        try:
            page.set_default_timeout(1000 * DEADLINE_S)
            notebook = Notebook(page)
            page.goto(f"{self.address}/lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}")
            notebook.wait_for_kernel()
            notebook.command("application:toggle-left-area")
            if run:
                notebook.command("notebook:run-all-cells")
            yield notebook
            page.evaluate(f"{Notebook.SESSION}.shutdown()")
        finally:
            page.close()


class Notebook:
    """An open notebook. `requests` holds every address that its page has asked for."""

    SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"

    def __init__(self, page):
        self.page = page
        self.requests = []
        page.on("request", lambda request: self.requests.append(request.url))

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{self.SESSION}?.session?.kernel?.connectionStatus === 'connected'")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def python(self, expression):
        """The value, through JSON, of an expression in the kernel, once all earlier cells have run."""
        reply = self.page.evaluate(
            f"""async (value) => {{
                const request = {{code: "", silent: true, user_expressions: {{value}}}};
                return (await {self.SESSION}.session.kernel.requestExecute(request).done).content;
            }}""",
            f"__import__('json').dumps({expression}).encode().hex()",
        )
        assert reply["status"] == "ok", f"An earlier cell failed: {self.errors()}"
        value = reply["user_expressions"]["value"]
        assert value["status"] == "ok", value
        return json.loads(bytes.fromhex(value["data"]["text/plain"].strip("'")))

    def append_cell(self, source):
        """Type a new last cell and run it."""
        self.page.evaluate(
            """(source) => {
                const {content} = jupyterapp.shell.currentWidget, end = content.widgets.length;
                content.model.sharedModel.insertCell(end, {cell_type: "code", source});
                content.deselectAll();
                content.activeCellIndex = end;
            }""",
            source,
        )
        self.command("notebook:run-cell")

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=name)
        self.page.wait_for_function("(name) => document.body.dataset.jpThemeName === name", arg=name)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def errors(self):
        return self.page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').all_inner_texts()

    def viewer(self, position=0):
        """The viewer at this position in the notebook, scrolled to and drawn."""
        viewer = Viewer(self.page, self.page.locator(".wb-viewer").nth(position))

        def drawn():
            assert not self.errors()
            if viewer.root.count():
                viewer.root.evaluate("root => root.scrollIntoView({block: 'center'})")
                return viewer.traces()
            return None

        poll(drawn, f"viewer {position} to be drawn")
        return viewer


class Viewer:
    """One viewer on the page."""

    def __init__(self, page, root):
        self.page, self.root = page, root

    def scene(self, body, argument=None):
        """Evaluate a function body on plotly's live scene; None while there is none."""
        return self.root.evaluate(
            f"""(root, argument) => {{
                const plot = root.querySelector(".wb-plot"), scene = plot?._fullLayout?.scene?._scene;
                if (!scene?.glplot || scene.glplot.gl.isContextLost()) return null;
                {body}
            }}""",
            argument,
        )

    def traces(self):
        """What the graphics card holds, by trace name: counts of triangles and of points."""
        return self.scene(
            """return Object.fromEntries(scene.glplot.objects.map((object) => [
                object._trace.data.name,
                {triangles: object.triangleCount ?? 0, points: object.pointCount ?? 0},
            ]));"""
        )

    def values(self, trace, key):
        """An array of the named trace, such as its "x" or its "customdata" (the original indices)."""
        body = "return Array.from(plot.data.find(({name}) => name === argument[0])?.[argument[1]] ?? []);"
        return self.scene(body, [trace, key])

    def camera(self):
        return self.scene("const {x, y, z} = scene.getCamera().eye; return [x, y, z];")

    def resting_camera(self):
        """The camera, once it has stopped gliding."""

        def at_rest():
            before = self.camera()
            self.wait_frames(10)
            return self.camera() == before and before

        return poll(at_rest, "the camera to stop")

    def wait_frames(self, count):
        self.page.evaluate(
            "async (count) => { while (count--) await new Promise(requestAnimationFrame) }", count
        )

    def pixels(self):
        """The view as it is painted: RGBA rows from the bottom up."""
        shape, data = self.scene(
            """scene.glplot.redraw();
            const {gl} = scene.glplot, [width, height] = [gl.drawingBufferWidth, gl.drawingBufferHeight];
            const bytes = new Uint8Array(4 * width * height);
            gl.bindFramebuffer(gl.FRAMEBUFFER, null);
            gl.readPixels(0, 0, width, height, gl.RGBA, gl.UNSIGNED_BYTE, bytes);
            const text = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
            return [[height, width, 4], btoa(text)];"""
        )
        return np.frombuffer(base64.b64decode(data), dtype=np.uint8).reshape(shape)

    def press(self, knob, key):
        """Press a key on the slider for the trait named `knob`."""
        self.root.locator(f".wb-set-{knob} .noUi-handle").press(key)

    def box(self, knob):
        return self.root.locator(f".wb-set-{knob} input")

    def text(self, section):
        return " ".join(self.root.locator(f".wb-{section}").inner_text().split())

    def point(self, across=0.5, down=0.5):
        """The page coordinates of a spot in the 3D view, given as fractions of its size."""
        area = self.root.locator(".wb-plot").bounding_box()
        return area["x"] + across * area["width"], area["y"] + down * area["height"]

    def screenshot(self, part=None):
        """What the page shows of the viewer, or of a part of it: RGB rows from the top down."""
        png = (self.root if part is None else self.root.locator(f".wb-{part}")).screenshot()
        return np.array(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def hover(self, element, *, other_than=None):
        """Move to the first spot whose label names such an element. Returns the spot and the index."""
        label = self.root.locator(".hovertext")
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
