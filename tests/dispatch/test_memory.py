from types import SimpleNamespace

import psutil
import pytest
import torch

import workbench as wb
from workbench.dispatch import memory


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """A container's memory limit, as a file to write."""
    monkeypatch.setattr(
        memory, "_CGROUP_LIMIT_FILES", (str(tmp_path / "absent"), str(tmp_path / "memory.max"))
    )
    return tmp_path / "memory.max"


def test_a_containers_limit_counts(limit):
    limit.write_text("300000000\n")
    with pytest.raises(MemoryError, match=r"would take 0\.5 GB, and cpu has room for 0\.3 GB"):
        wb.knn(torch.zeros(40, 3), torch.zeros(1, 3), 10**6)


def test_without_a_limit_the_machines_memory_counts(limit):
    limit.write_text("max\n")
    memory.check_memory(3 * 10**8, torch.device("cpu"), "This")
    with pytest.raises(MemoryError, match=r"8,000,000\.0 GB"):
        wb.farthest_points(torch.zeros(1, 3), 10**15)


@pytest.mark.parametrize(
    ("is_linux", "swap", "room"),
    [(True, 0, 2), (True, 3, 5), (True, 100, 16), (False, 0, 16)],
    ids=["no swap", "swap counts", "never more than the physical memory", "swap grows on demand"],
)
def test_free_memory_and_swap_are_the_limit_on_linux(limit, monkeypatch, is_linux, swap, room):
    monkeypatch.setattr(psutil, "LINUX", is_linux)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9, available=2e9))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=swap * 1e9))
    memory.check_memory(room * 10**9, torch.device("cpu"), "This")
    with pytest.raises(MemoryError, match=rf"has room for {room}\.0 GB"):
        memory.check_memory(room * 10**9 + 1, torch.device("cpu"), "This")
