import pytest

import workbench as wb


@pytest.fixture(params=["cpu", "portable"])
def backend(request):
    with wb.use_backend(request.param):
        yield request.param
