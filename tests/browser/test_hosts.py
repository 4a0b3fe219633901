"""The explorer in each host that can be installed beside it. tests/install/ has the classic notebook."""

import pytest

from tests.browser.hosts import CELLS, work_the_explorer

pytestmark = [pytest.mark.browser, pytest.mark.slow]

# Voilà's template asks for these on every page. The browser is kept from reaching them.
VOILAS_OWN = ["https://cdn.jsdelivr.net/npm/@fortawesome/", "https://cdnjs.cloudflare.com/ajax/libs/mathjax/"]


@pytest.mark.parametrize("host", ["lab", "notebook"])
def test_the_explorer_works_in_jupyterlab_and_notebook_7(lab, host):
    with lab.notebook(f"in_{host}", CELLS, host=host) as notebook:
        work_the_explorer(notebook, lab.address)


def test_the_explorer_works_in_voila(lab):
    with lab.voila("in_voila", CELLS) as dashboard:
        work_the_explorer(dashboard, lab.address, hosts_own=VOILAS_OWN)
