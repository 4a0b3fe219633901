"""A real JupyterLab and a real Chromium, shared by the browser tests."""

import os
import shutil

import pytest

from tests.browser.harness import open_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    if shutil.which("chromium") is None:
        advice = "the browser tests need `chromium` on PATH; on Debian: apt-get install chromium"
        if os.environ.get("WORKBENCH_REQUIRE_BROWSER") == "1":
            pytest.fail(advice)
        pytest.skip(advice)
    with open_lab(tmp_path_factory.mktemp("lab")) as running:
        yield running
