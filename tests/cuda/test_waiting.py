"""Under `nan_policy="propagate"`, a warm call neither waits for the device nor copies to or from the host."""

import json

import pytest
import torch

import workbench as wb
from tests.cuda.calls import CONTROLS, warm_calls
from tests.cuda.support import DEVICE, gpu_only, interpreter_only, run_python, waiting_forbidden

pytest.importorskip("triton")

# In `portable/`, the longest mesh of a MeshBatch sets the size of this search's tiles.
KNOWN_TO_WAIT = {"cuda": set(), "portable": {"closest_point, batch"}}


@interpreter_only
@pytest.mark.parametrize("backend", ["cuda", pytest.param("portable", marks=pytest.mark.slow)])
def test_nothing_waits_on_a_make_believe_device(backend):
    waits = json.loads(run_python("-m", "tests.cuda.remote", backend, interpret=True))
    assert all(waits[control] for control in CONTROLS)
    expected = {*CONTROLS, *KNOWN_TO_WAIT[backend]}
    assert {name: at for name, at in waits.items() if at and name not in expected} == {}


@gpu_only
def test_nothing_waits_on_the_gpu():
    waiting = set()
    with wb.use_backend("cuda"):
        calls = {**warm_calls(DEVICE), **{name: control(DEVICE) for name, control in CONTROLS.items()}}
        for name, call in calls.items():
            call()
            try:
                with waiting_forbidden():
                    call()
            except RuntimeError as error:
                if "synchroniz" not in str(error):
                    raise
                waiting.add(name)
    assert waiting == set(CONTROLS)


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
