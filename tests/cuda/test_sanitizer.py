"""The checks that all other tests here run under trip on planted faults."""

import pytest
import torch

from tests.cuda.support import interpreter_only

pytest.importorskip("triton")

import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

from workbench.cuda import neighbors, tree

pytestmark = interpreter_only


@triton.jit
def copy(source, target, source_shift, target_shift, target_step, count):
    lanes = tl.arange(0, 8)
    own = tl.program_id(0) * 8 + lanes
    values = tl.load(source + own + source_shift, own < count, 0)
    tl.store(target + own * target_step + target_shift, values, own < count)


def test_a_sound_kernel_passes():
    source, target = torch.rand(13), torch.zeros(13)
    copy[(2,)](source, target, 0, 0, 1, 13)
    assert torch.equal(source, target)


@pytest.mark.parametrize(
    ("shifts", "fault"), [((1, 0), "load"), ((-1, 0), "load"), ((0, 1), "store"), ((0, -1), "store")]
)
def test_an_overrun_by_one_trips_even_into_another_argument(shifts, fault):
    _, source, target, _ = torch.zeros(4, 13)
    with pytest.raises(InterpreterError, match=f"{fault} out of bounds"):
        copy[(2,)](source, target, *shifts, 1, 13)


def test_an_overrun_planted_in_the_real_search_trips():
    points = torch.rand(1, 100, 3)
    index = tree.build(points, None)
    short = index._replace(coords=index.coords.flatten()[:-1])
    with pytest.raises(InterpreterError, match="load out of bounds"):
        neighbors.search_by("walk", points, None, points, None, 1, False, torch.inf, [short])


def test_a_null_pointer_trips():
    with pytest.raises(InterpreterError, match="null"):
        copy[(1,)](torch.empty(0), torch.zeros(8), 0, 0, 1, 8)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ((0, 1, 1), "what another program stored"),
        ((1, 0, 1), "what another program loaded"),
        ((0, 0, 0), "lanes"),
    ],
)
def test_races_trip(arguments, fault):
    values = torch.zeros(17)
    with pytest.raises(InterpreterError, match=f"race.*{fault}"):
        copy[(2,)](values, values, *arguments, 16)


@triton.jit
def reverse(values, BARRIER: tl.constexpr, OTHER: tl.constexpr):
    lanes = tl.arange(0, 8)
    tl.store(values + lanes, lanes)
    if BARRIER:
        tl.debug_barrier()
    tl.store(values + 8 + lanes, tl.load(values + 7 - lanes, lanes < 7, OTHER))


def test_a_missing_barrier_and_a_missing_default_trip():
    values = torch.zeros(16, dtype=torch.int32)
    reverse[(1,)](values, True, 0)
    with pytest.raises(InterpreterError, match="no barrier"):
        reverse[(1,)](values, False, 0)
    with pytest.raises(InterpreterError, match="no `other`"):
        reverse[(1,)](values, True, None)
