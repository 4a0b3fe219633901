"""Under the default policy a warm call synchronizes once, and raises the errors that it does on a CPU."""

import json

import pytest

from tests.contract.operators import OPERATORS
from tests.cuda.support import interpreter_only, run_python

pytest.importorskip("triton")


@pytest.mark.slow
@interpreter_only
@pytest.mark.parametrize("backend", ["portable", "cuda"])
def test_every_operator_synchronizes_once_on_a_fake_device(backend):
    counts = json.loads(run_python("-m", "tests.cuda.deferred_checks", backend, interpret=True))
    assert {name.split(",")[0] for name in counts} == {op.name.split(",")[0] for op in OPERATORS}
    assert {name: count for name, count in counts.items() if count != 1} == {}
