"""Every kernel that the launch code can ask for compiles, and its machine code keeps our promises."""

import json
import re
from pathlib import Path

import pytest

import workbench as wb
from tests.cuda.support import interpreter_only, run_python

pytest.importorskip("triton")

pytestmark = interpreter_only  # A GPU compiles them for itself, in every other test.


def kernel_names():
    sources = (Path(wb.__file__).parent / "cuda").glob("*.py")
    return {name for path in sources for name in re.findall(r"@Kernel\ndef (\w+)", path.read_text())}


@pytest.mark.parametrize(
    ("capability", "scope"),
    [
        ("80", "default"),
        pytest.param("80", "all", marks=pytest.mark.slow),
        pytest.param("90", "all", marks=pytest.mark.slow),
    ],
)
def test_kernels_compile_to_exact_code_without_spills(capability, scope):
    output = run_python("-m", "tests.cuda.binaries", capability, scope, interpret=False)
    binaries = [json.loads(line) for line in output.splitlines()]
    assert {binary["name"] for binary in binaries} == kernel_names()
    for binary in binaries:
        assert binary["target"] == capability, binary
        assert not binary["late"], f"a size or an alignment asked for a further binary: {binary}"
        assert not binary["spilled"], binary
        assert not binary["inexact"], f"it would round unlike the CPU: {binary}"
        assert not binary["narrow_products"], f"an offset might overflow 32 bits: {binary}"
        assert binary["registers"] * 32 * binary["warps"] <= 65536, binary
        assert binary["shared"] <= 48 * 1024, binary


@pytest.mark.slow
def test_the_description_notices_planted_faults():
    binary = json.loads(run_python("-m", "tests.cuda.binaries", "80", "planted", interpret=False))
    assert binary["spilled"]
    assert binary["narrow_products"]
    assert {name.partition(".")[0] for name in binary["inexact"]} == {"fma", "div"}
