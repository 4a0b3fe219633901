"""A real JupyterLab and a real Chromium, shared by the browser tests."""

import pytest

from tests.browser.harness import open_lab
from tests.browser.programs import require_chromium


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    require_chromium()
    with open_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running
