"""The site that `make docs` has built, opened from the disk in Chromium."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHECKOUT = Path(__file__).parents[2]
SITE = CHECKOUT / "build/site/html"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("WORKBENCH_REQUIRE_BROWSER"):
        pytest.skip("there is no chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that has no network, and that fails its test if it asks for any."""
    page, requests = browser.new_page(offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


@pytest.mark.parametrize(
    ("words", "result"),
    [
        ("taubin_smooth", "workbench.taubin_smooth"),
        ("knn_points", "workbench.compat.ops.knn_points"),
        ("winding number", "Measuring"),
        ("Gauss-Newton", "Registering two scans"),
    ],
)
def test_the_search_finds_names_pages_and_tutorials(page, words, result):
    page.goto((SITE / "index.html").as_uri())
    page.get_by_role("textbox", name="Search").fill(words)
    page.keyboard.press("Enter")
    expect(page.locator("#search-results a", has_text=result).first).to_be_visible()


@pytest.mark.parametrize("notebook", sorted(CHECKOUT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_shows_every_stored_picture(page, notebook):
    outputs = [
        output for cell in json.loads(notebook.read_text())["cells"] for output in cell.get("outputs", [])
    ]
    page.goto((SITE / "notebooks" / f"{notebook.stem}.html").as_uri())
    widths = page.locator(".cell_output img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert len(widths) == sum("image/png" in output.get("data", {}) for output in outputs)
    assert all(widths)
