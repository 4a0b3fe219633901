"""Starts and stops the two programs of a browser test: a Jupyter server and Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.browser.polling import poll

CHROMIUM_FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # Nothing leaves the machine.
]
# This one server also has Notebook 7 and Voilà, which are extensions of it.
JUPYTERLAB = [
    "jupyterlab",
    "--expose-app-in-browser",
    "--LabApp.extension_manager=readonly",
    "--JupyterNotebookApp.expose_app_in_browser=True",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
PRIVATE_FOLDERS = {
    "JUPYTER_CONFIG_DIR": "config",
    "JUPYTER_DATA_DIR": "data",
    "JUPYTER_RUNTIME_DIR": "runtime",
    "JUPYTERLAB_SETTINGS_DIR": "settings",
    "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
    "IPYTHONDIR": "ipython",
}


def require_chromium():
    if shutil.which("chromium") is None:
        advice = "the browser tests need `chromium` on PATH; on Debian: apt-get install chromium"
        if os.environ.get("WORKBENCH_REQUIRE_BROWSER") == "1":
            pytest.fail(advice)
        pytest.skip(advice)


@contextmanager
def open_browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@contextmanager
def serve(folder, program=JUPYTERLAB):
    """Serve `folder / "root"` on 127.0.0.1, with settings of its own. Yields the address and the token."""
    (folder / "root").mkdir()
    for name, settings in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    token = secrets.token_hex(16)
    private = {name: str(folder / part) for name, part in PRIVATE_FOLDERS.items()}
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={_free_port()}"]
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", *program, *flags],
            cwd=folder / "root",
            env=os.environ | private | {"JUPYTER_TOKEN": token},
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def address():
        assert server.poll() is None, f"The server stopped:\n{log.read_text()}"
        for path in (folder / "runtime").glob("*server-*.json"):
            if (text := path.read_text()).endswith("}"):
                return f"http://127.0.0.1:{json.loads(text)['port']}"
        return None

    try:
        yield poll(address, "the server to start"), token
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _free_port():
    """The classic notebook does not say which port it got for --port=0."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
