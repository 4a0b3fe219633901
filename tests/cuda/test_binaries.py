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


TARGETS = ["sm_75", "sm_80", "sm_90", "sm_120", "gfx942", "gfx1100"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "scope"),
    [
        ("sm_75", "all"),
        *((name, "default") for name in TARGETS[1:]),
        *(pytest.param(name, "all", marks=pytest.mark.exhaustive) for name in TARGETS[1:]),
    ],
)
def test_kernels_compile_to_exact_code_without_spills(target, scope):
    output = run_python("-m", "tests.cuda.binaries", target, scope, interpret=False)
    binaries = [json.loads(line) for line in output.splitlines()]
    assert {binary["name"] for binary in binaries} == kernel_names()
    for binary in binaries:
        assert binary["target"] == target, binary
        assert binary["lanes"] == (64 if target == "gfx942" else 32), binary
        assert not binary["late"], f"a size or an alignment asked for a further binary: {binary}"
        assert not binary["spilled"], binary
        assert not binary["inexact"], f"it would round unlike the CPU: {binary}"
        assert not binary["narrow_products"], f"an offset might overflow 32 bits: {binary}"
        threads = binary["warps"] * binary["lanes"]
        assert threads <= 1024, binary
        assert binary["registers"] * threads <= (65536 if target.startswith("sm_") else 131072), binary
        assert binary["shared"] <= 48 * 1024, binary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "inexact"),
    [("sm_80", {"fma", "div", "sqrt", "rsqrt"}), ("gfx1100", {"fma", "rsq"})],
)
def test_the_description_notices_planted_faults(target, inexact):
    binary = json.loads(run_python("-m", "tests.cuda.binaries", target, "planted", interpret=False))
    assert binary["spilled"]
    assert binary["narrow_products"]
    assert {name.partition(".")[0] for name in binary["inexact"]} == inexact
