"""Drives JupyterLab, Notebook 7 and Voilà in Chromium, as a user would."""

import json
from contextlib import contextmanager

import nbformat

from tests.browser.polling import DEADLINE_S, poll
from tests.browser.programs import JUPYTERLAB, open_browser, serve
from tests.browser.viewer import Viewer

__all__ = ["Lab", "Notebook", "Page", "Viewer", "open_lab", "poll"]


@contextmanager
def open_lab(folder, program=JUPYTERLAB):
    """A server of `folder / "root"`, and a browser."""
    with serve(folder, program) as (address, token), open_browser() as browser:
        yield Lab(browser, address, token, folder / "root")


class Lab:
    """Opens pages. Wherever a notebook is `content`, it is given whole or as the sources of its cells."""

    def __init__(self, browser, address, token, root):
        self.browser, self.address, self.token, self.root = browser, address, token, root

    @contextmanager
    def exported(self, path, **page_options):
        """Open an exported file with the network cut off. Yields its viewer and what it asked for."""
        with self.new_page(offline=True, **page_options) as page:
            requests = Page(page).requests
            page.goto(path.as_uri())
            yield Viewer(page, page.locator(".wb-viewer")), requests

    @contextmanager
    def notebook(self, name, content=None, *, run=True, host="lab", **page_options):
        """Open a notebook in the host "lab" or "notebook", and run it. With no `content`, it is as saved."""
        if content is not None:
            self.write(name, content)
        route = {"lab": f"lab/workspaces/{name}/tree", "notebook": "notebooks"}[host]
        with self.new_page(**page_options) as page:
            notebook = Notebook(page)
            page.goto(f"{self.address}/{route}/{name}.ipynb?token={self.token}")
            notebook.wait_for_kernel()
            if host == "lab":
                notebook.command("application:toggle-left-area")
            if run:
                notebook.command("notebook:run-all-cells")
            yield notebook
            page.evaluate(f"{Notebook.SESSION}.shutdown()")

    @contextmanager
    def voila(self, name, content, **page_options):
        """Have Voilà run a notebook."""
        self.write(name, content)
        with self.new_page(**page_options) as page:
            dashboard = Page(page)
            page.goto(f"{self.address}/voila/render/{name}.ipynb?token={self.token}")
            yield dashboard
            page.goto("about:blank")  # Voilà stops its kernel when the page is left.

    def write(self, name, content):
        if not isinstance(content, nbformat.NotebookNode):
            kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
            cells = [nbformat.v4.new_code_cell(source) for source in content]
            content = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(content, self.root / f"{name}.ipynb")

    @contextmanager
    def new_page(self, **options):
        page = self.browser.new_page(**{"viewport": {"width": 1280, "height": 860}, **options})
        try:
            page.set_default_timeout(1000 * DEADLINE_S)
            yield page
        finally:
            page.close()


class Page:
    """A page with viewers on it. `requests` holds every address that it has asked for."""

    def __init__(self, page):
        self.page = page
        self.requests = []
        page.on("request", lambda request: self.requests.append(request.url))

    def errors(self):
        selector = '[data-mime-type="application/vnd.jupyter.stderr"], .output_error, .output_stderr'
        return self.page.locator(selector).all_inner_texts()

    def viewer(self, position=0):
        """The viewer at this position on the page, scrolled to and drawn whole."""
        viewer = Viewer(self.page, self.page.locator(".wb-viewer").nth(position))

        def drawn():
            assert not self.errors()
            if not viewer.root.count():
                return False
            viewer.root.evaluate("root => root.scrollIntoView({block: 'center'})")
            return viewer.is_at_rest()

        poll(drawn, f"viewer {position} to be drawn")
        return viewer


class Notebook(Page):
    """A notebook that is open in JupyterLab or Notebook 7."""

    SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"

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
