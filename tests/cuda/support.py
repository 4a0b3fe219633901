"""The kernels run on the GPU where there is one, and otherwise on CPU tensors in Triton's interpreter."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import workbench as wb

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")

interpreter_only = pytest.mark.skipif(ON_GPU, reason="it looks inside Triton's interpreter")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])


def moved(things, device=DEVICE):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), things)


def lattice(*shape, side=6, dtype=torch.float32):
    """Points among which distances tie, and round."""
    return torch.randint(side, shape).to(dtype) / 7


def assert_matches_portable(ours, portable, *args, exact=True):
    """That a kernel on the device gives what `portable/` gives on the CPU."""
    actual, expected = moved(ours(*moved(args)), "cpu"), portable(*args)
    torch.testing.assert_close(actual, expected, equal_nan=True, **({"rtol": 0, "atol": 0} if exact else {}))
    return actual


def assert_backends_agree(call, *args):
    """That an operator on the "cuda" backend gives what it gives on "portable", on the same device."""
    args, results = [arg.to(DEVICE) for arg in args], []
    for backend in ("cuda", "portable"):
        with wb.use_backend(backend):
            results.append(tree_leaves(call(*args)))
    torch.testing.assert_close(*results, equal_nan=True)
    return moved(results[0], "cpu")


@contextmanager
def forbid_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def run_python(*args, interpret):
    """The output of a fresh process, in or out of the interpreter."""
    environment = {**os.environ, "TRITON_INTERPRET": str(int(interpret))}
    done = subprocess.run(
        [sys.executable, *args],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
