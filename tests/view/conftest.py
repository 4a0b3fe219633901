import pytest

import workbench as wb


@pytest.fixture
def ball():
    return wb.examples.noisy(wb.examples.sphere(2))
