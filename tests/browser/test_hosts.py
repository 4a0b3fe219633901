"""The explorer in each host that can be installed beside it. tests/install/ has the classic notebook."""

import pytest

from tests.browser.hosts import CELLS, work_the_explorer

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.mark.parametrize("host", ["lab", "notebook"])
def test_the_explorer_works_in_jupyterlab_and_notebook_7(lab, host):
    with lab.notebook(f"in_{host}", CELLS, host=host) as notebook:
        work_the_explorer(notebook, lab.address)


def test_the_explorer_works_in_voila(lab):
    with lab.voila("in_voila", CELLS) as dashboard:
        # Its template links to the style sheets of Font Awesome.
        icons = dashboard.page.locator('link[href*="fontawesome"]')
        hosts_own = icons.evaluate_all("(links) => links.map((link) => link.href)")
        work_the_explorer(dashboard, lab.address, hosts_own=hosts_own)
