"""Under `nan_policy="propagate"`, a warm call neither synchronizes nor copies to or from the host."""

import json

import pytest
import torch

import workbench as wb
from tests.cuda.calls import CONTROLS, warm_calls
from tests.cuda.support import DEVICE, forbid_sync, gpu_only, interpreter_only, run_python

pytest.importorskip("triton")

# In `portable/`, the longest mesh of a MeshBatch sets the size of this search's tiles.
KNOWN_TO_SYNC = {"cuda": set(), "portable": {"closest_point, batch"}}


@pytest.mark.slow
@interpreter_only
@pytest.mark.parametrize("backend", ["cuda", "portable"])
def test_nothing_synchronizes_on_a_fake_device(backend):
    syncs = json.loads(run_python("-m", "tests.cuda.fake_device", backend, interpret=True))
    assert all(syncs[control] for control in CONTROLS)
    expected = {*CONTROLS, *KNOWN_TO_SYNC[backend]}
    assert {name: at for name, at in syncs.items() if at and name not in expected} == {}


@gpu_only
def test_nothing_synchronizes_on_the_gpu():
    synchronizing = set()
    with wb.use_backend("cuda"):
        calls = {**warm_calls(DEVICE), **{name: control(DEVICE) for name, control in CONTROLS.items()}}
        for name, call in calls.items():
            call()
            try:
                with forbid_sync():
                    call()
            except RuntimeError as error:
                if "synchroniz" not in str(error):
                    raise
                synchronizing.add(name)
    assert synchronizing == set(CONTROLS)


@gpu_only
def test_a_cuda_graph_replays_a_search_on_new_values():
    points = torch.rand(40_000, 3, device=DEVICE)

    def search():
        return wb.knn(points, points, 4, nan_policy="propagate").idx

    search()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        idx = search()
    points.uniform_()
    graph.replay()
    assert torch.equal(idx, search())
