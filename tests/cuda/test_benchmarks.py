"""The GPU benchmarks run, and the search reads as little as it should."""

import pytest
import torch

import workbench as wb
from benchmarks import gpu, gpu_reads
from tests.cuda.support import DEVICE, interpreter_only

pytest.importorskip("triton")


@pytest.mark.slow
def test_the_races_run_and_their_contestants_agree(monkeypatch):
    monkeypatch.setattr(gpu, "_TABLE", 300)
    monkeypatch.setattr(gpu, "_MOST_PAIRS", 1000)
    with wb.use_backend("cuda"):
        rows = list(
            gpu.races(DEVICE, [(1, 40, 50, 3, 4, 50), (2, 3, 30, 8, 2, 1)], wb.examples.sphere(1), picks=2)
        )
    assert [row.target for row in rows] == [50, 1, 5, None, None, None]
    assert rows[0].peer.endswith("scaled up from 20 queries")
    assert all(row.ratio > 0 for row in rows)


@pytest.fixture
def watch():
    """Counting needs the true addresses."""


@interpreter_only
@pytest.mark.slow
def test_counting_sees_every_read_where_nothing_can_be_pruned():
    directions = torch.randn(2048, 3)
    points, boxes = gpu_reads.count_reads(
        torch.zeros(2, 3), directions / directions.norm(dim=1, keepdim=True), 1
    )
    assert (points, boxes) == (2048, 5 * 32)


@interpreter_only
@pytest.mark.slow
def test_a_query_reads_under_a_hundredth_of_the_cloud():
    rows = list(gpu_reads.run())
    assert len(rows) == 4
    assert not any(row.missed for row in rows)
