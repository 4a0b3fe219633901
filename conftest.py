"""Fixtures shared by the tests and the doctests."""

from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import workbench as wb

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_namespace(doctest_namespace):
    torch.manual_seed(0)
    doctest_namespace.update(torch=torch, wb=wb)


@pytest.fixture(scope="session")
def own_data():
    """The folder of the test files and reference values that are kept in the repository."""
    return Path(__file__).parent / "tests" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's models and test files, which is kept outside the repository."""
    folder = Path(__file__).parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data (../shared/data) is absent")
    return folder
