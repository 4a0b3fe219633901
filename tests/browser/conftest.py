"""A real JupyterLab and a real Chromium, shared by the browser tests."""

import pytest

from tests.browser.harness import open_lab
from tests.browser.programs import require_chromium
from tests.browser.scratchpad import SET_UP, WINDOW, Scratchpad


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    require_chromium()
    with open_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture(scope="package")
def shared_pad(lab):
    with lab.notebook("scratchpad", [SET_UP, "None"], viewport=WINDOW) as notebook:
        yield Scratchpad(notebook, lab.root)


@pytest.fixture
def pad(shared_pad):
    """The shared notebook. No script on its page may throw."""
    shared_pad.page_errors.clear()
    yield shared_pad
    # On a busy page anywidget gives up on a model, which the viewers are made to survive.
    assert [error for error in shared_pad.page_errors if "Failed to initialize model" not in error] == []
