import pytest
import torch

import workbench as wb
from workbench.dispatch import memory


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """A container's memory limit, as a file to write."""
    monkeypatch.setattr(memory, "_CGROUP_LIMITS", (str(tmp_path / "absent"), str(tmp_path / "memory.max")))
    return tmp_path / "memory.max"


def test_a_containers_limit_counts(limit):
    limit.write_text("300000000\n")
    with pytest.raises(MemoryError, match=r"would take 0\.5 GB, and cpu has room for 0\.3 GB"):
        wb.knn(torch.zeros(40, 3), torch.zeros(1, 3), 10**6)


def test_without_a_limit_the_machines_memory_counts(limit):
    limit.write_text("max\n")
    memory.check_room(3 * 10**8, torch.device("cpu"), "This")
    with pytest.raises(MemoryError, match=r"8,000,000\.0 GB"):
        wb.farthest_points(torch.zeros(1, 3), 10**15)
