"""On real models, the compiled kernels carry the main job to the CPU's results."""

import json
import os

import pytest

from tests.cuda.main_job import assert_equals_the_cpu
from tests.cuda.support import DEVICE, gpu_only, interpreter_only, run_python

pytest.importorskip("triton")


@gpu_only
def test_on_the_gpu(shared_data):
    assert_equals_the_cpu(shared_data / "models" / "nefertiti-lowres.obj", DEVICE, 200_000, 2000)


@interpreter_only
@pytest.mark.slow
@pytest.mark.parametrize("capability", ["75", "90"])
def test_in_an_emulator(shared_data, capability, monkeypatch):
    tools, model = shared_data.parent / "tools", shared_data / "models" / "spot_low_resolution.obj"
    if not (tools / "ptx_emulator.py").exists():
        pytest.skip("the emulator (../shared/tools/ptx_emulator.py) is absent")
    monkeypatch.setenv("PYTHONPATH", str(tools), prepend=os.pathsep)
    instructions = json.loads(run_python("-m", "tests.cuda.main_job", capability, model, interpret=False))
    assert set(instructions) >= {"_draw_faces", "_pick", "_scan", "_walk", "_sum_neighbors", "_closest"}
