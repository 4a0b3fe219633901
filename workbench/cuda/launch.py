"""Launching kernels: on the tensors' device and, where it has a watchdog, in pieces short enough for that."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from workbench.cuda.device import has_watchdog, processors
from workbench.cuda.readback import Readback
from workbench.forking import fork_safe_lock

INTERPRETED: bool = triton.knobs.runtime.interpret

# Work is counted in float32 coordinate differences. This many should take one multiprocessor a few tenths
# of a second at worst, and watchdogs allow two seconds or more.
WORK_PER_PROCESSOR = 1 << 29
WARPS_PER_PROCESSOR = 16  # Enough to hide the latency of memory.
MOST_REGISTERS = 255
_FLOAT64_COST = 8  # Most GPUs that drive a display have few float64 units.
_MOST_PROGRAMS = (1 << 22) - 1  # ROCm counts a launch's threads in 32 bits, and a block has up to 1,024.

_interpreter_lock = fork_safe_lock()


class Kernel:
    """A Triton kernel over a flat range of programs, which finds its own as `program_number(first)`.

    It is compiled once for each dtype and set of constants, and never for the value of an integer or the
    alignment of a tensor. So the set of binaries is small, and the tests compile all of it.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters
        names = [name for name, parameter in parameters.items() if parameter.annotation is not tl.constexpr]
        self.jitted = triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)

    def launch(
        self,
        programs: int,
        work: int,
        *args: Any,
        needed: Tensor | None = None,
        warps: int = 1,
        registers: int = MOST_REGISTERS,
        **constants: Any,
    ) -> None:
        """Run `programs` of at most `work` each, on the current stream of the device of `args[0]`.

        Args:
            needed: (programs,) bool. The others do nothing, so they may or may not be launched.
            registers: For each thread. Left to choose, ptxas would sometimes spill to fit in more threads.
        """
        device = args[0].device
        if any(isinstance(arg, Tensor) and arg.device != device for arg in args):
            raise ValueError(f"A kernel's tensors must all be on {device}.")
        piece = programs_per_launch(device, work)
        with _guard(device):
            options = _compiler_options(warps, registers)
            for first in range(0, programs, piece) if needed is None else _needed_pieces(needed, piece):
                self.jitted[(min(piece, programs - first),)](first, *args, **constants, **options)


def _needed_pieces(needed: Tensor, piece: int) -> Iterator[int]:
    """The first program of each piece. Until the host learns which are needed, it takes all to be."""
    pieces = pad(needed, (0, -len(needed) % piece)).view(-1, piece).any(1)
    readback = Readback(pieces)
    for number in range(len(pieces)):
        known = readback.poll()
        if known is None or known[number]:
            yield number * piece


def programs_per_launch(device: torch.device, work: int) -> int:
    """How many programs of at most `work` each a launch may have."""
    if not has_watchdog(device):
        return _MOST_PROGRAMS
    return min(max(processors(device) * WORK_PER_PROCESSOR // max(work, 1), 1), _MOST_PROGRAMS)


def steps_per_program(device: torch.device, work: int, steps: int) -> int:
    """How many of some `steps` in sequence, of at most `work` each, one program may take."""
    return min(max(WORK_PER_PROCESSOR // work, 1), steps) if has_watchdog(device) else steps


def _compiler_options(warps: int, registers: int) -> dict[str, int]:
    # Fused multiply-add would round unlike the other backends, and change ties.
    options = {"num_warps": warps, "num_stages": 1, "enable_fp_fusion": False}
    if compute_capability():
        options["maxnreg"] = min(registers, 2048 // warps)
    return options


def compute_capability() -> int:
    """That of the first GPU that Triton compiled for, such as 90; or 0 if that is none of NVIDIA's."""
    return 0 if INTERPRETED else _capability_of(triton.runtime.driver.active)


@cache
def _capability_of(driver: Any) -> int:
    target = driver.get_current_target()
    return target.arch if target.backend == "cuda" else 0


def _guard(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever the tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" and not INTERPRETED else _interpreting()


@contextmanager
def _interpreting() -> Iterator[None]:
    """The interpreter keeps its state in globals, and NumPy would warn about lanes that are masked off."""
    with _interpreter_lock, np.errstate(all="ignore"):
        yield


@triton.jit
def program_number(first: tl.tensor) -> tl.tensor:
    """64 bits wide, and with it every offset that is derived from it."""
    return first + tl.program_id(0).to(tl.int64)


def cost(values: Tensor, operations: int) -> int:
    """The work of so many operations in the dtype of `values`."""
    return operations * (_FLOAT64_COST if values.dtype == torch.float64 else 1)


def rows_per_program(rows: int, on_a_gpu: int) -> int:
    """How many queries a program answers. The interpreter pays for each operation, whatever its width."""
    return max(min(1 << (rows - 1).bit_length(), 256), on_a_gpu) if INTERPRETED else on_a_gpu


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def optional(tensor: Tensor | None, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor, contiguous, or for None a null pointer, which a kernel tests with `given`."""
    return _null(dtype, device) if tensor is None else tensor.contiguous()


@cache
def _null(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)


@triton.jit
def given(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def selected(flags: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Which of the `offsets` are `inside` and set in an optional mask. Without a mask, all are set."""
    return inside & (tl.load(flags + offsets, inside & given(flags), 1) != 0)


@triton.jit
def clamped(index: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(index.to(tl.int64), count - 1), 0)
