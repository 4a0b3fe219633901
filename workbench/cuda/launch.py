"""Launches kernels on their tensors' device, split into short launches if the device has a watchdog."""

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

from workbench.cuda.device import has_watchdog, num_processors
from workbench.cuda.readback import Readback
from workbench.forking import fork_safe_lock

INTERPRETED: bool = triton.knobs.runtime.interpret

# Work is counted in float32 coordinate differences. This many should take one multiprocessor a few tenths
# of a second at worst, and watchdogs allow two seconds or more.
WORK_PER_PROCESSOR = 1 << 29
WARPS_PER_PROCESSOR = 16  # Enough to hide the latency of memory.
MAX_REGISTERS = 255
_FLOAT64_COST = 8  # Most GPUs that drive a display have few float64 units.
_MAX_PROGRAMS = (1 << 22) - 1  # ROCm counts a launch's threads in 32 bits, and a block has up to 1,024.

_interpreter_lock = fork_safe_lock()


class Kernel:
    """A Triton kernel over a flat range of programs. Each gets its index from `program_index`.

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
        registers: int = MAX_REGISTERS,
        **constants: Any,
    ) -> None:
        """Run `programs` of at most `work` each, on the current stream of the device of `args[0]`.

        Args:
            needed: (programs,) bool. Programs that are not needed do nothing, so they need not be launched.
            registers: The limit for each thread. Without one, ptxas sometimes spills to fit more threads.
        """
        device = args[0].device
        if any(isinstance(arg, Tensor) and arg.device != device for arg in args):
            raise ValueError(f"A kernel's tensors must all be on {device}.")
        per_launch = programs_per_launch(device, work)
        with _device_guard(device):
            options = _compiler_options(warps, registers)
            for first_program in (
                range(0, programs, per_launch) if needed is None else _needed_launches(needed, per_launch)
            ):
                self.jitted[(min(per_launch, programs - first_program),)](
                    first_program, *args, **constants, **options
                )


def _needed_launches(needed: Tensor, per_launch: int) -> Iterator[int]:
    """The first program of each launch to make. Until `needed` reaches the host, no launch is skipped."""
    is_needed = pad(needed, (0, -len(needed) % per_launch)).view(-1, per_launch).any(1)
    readback = Readback(is_needed)
    for number in range(len(is_needed)):
        known = readback.poll()
        if known is None or known[number]:
            yield number * per_launch


def programs_per_launch(device: torch.device, work: int) -> int:
    """How many programs of at most `work` each a launch may have."""
    if not has_watchdog(device):
        return _MAX_PROGRAMS
    return min(max(num_processors(device) * WORK_PER_PROCESSOR // max(work, 1), 1), _MAX_PROGRAMS)


def steps_per_program(device: torch.device, work: int, steps: int) -> int:
    """How many of `steps` sequential steps, of at most `work` each, fit in one program."""
    return min(max(WORK_PER_PROCESSOR // work, 1), steps) if has_watchdog(device) else steps


def _compiler_options(warps: int, registers: int) -> dict[str, int]:
    # Fused multiply-add would round unlike the other backends, and change ties.
    options = {"num_warps": warps, "num_stages": 1, "enable_fp_fusion": False}
    if compute_capability():
        options["maxnreg"] = min(registers, 2048 // warps)
    return options


def compute_capability() -> int:
    """The compute capability of the first GPU that Triton compiled for, such as 90; 0 if not NVIDIA's."""
    return 0 if INTERPRETED else _capability_of(triton.runtime.driver.active)


@cache
def _capability_of(driver: Any) -> int:
    target = driver.get_current_target()
    return target.arch if target.backend == "cuda" else 0


def _device_guard(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever the tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" and not INTERPRETED else _interpreter_guard()


@contextmanager
def _interpreter_guard() -> Iterator[None]:
    """The interpreter keeps its state in globals, and NumPy would warn about lanes that are masked off."""
    with _interpreter_lock, np.errstate(all="ignore"):
        yield


@triton.jit
def program_index(first_program: tl.tensor) -> tl.tensor:
    """The program's index over all launches. It is int64, and so is every offset computed from it."""
    return first_program + tl.program_id(0).to(tl.int64)


def cost(values: Tensor, operations: int) -> int:
    """The work of a number of operations in the dtype of `values`."""
    return operations * (_FLOAT64_COST if values.dtype == torch.float64 else 1)


def rows_per_program(rows: int, on_gpu: int) -> int:
    """A kernel's `ROWS`. It is larger in the interpreter, where an operation costs the same at any width."""
    return max(min(1 << (rows - 1).bit_length(), 256), on_gpu) if INTERPRETED else on_gpu


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def tensor_or_null(tensor: Tensor | None, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor made contiguous, or a null pointer for None, which a kernel tests with `is_given`."""
    return _null(dtype, device) if tensor is None else tensor.contiguous()


@cache
def _null(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)


@triton.jit
def is_given(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def load_mask(flags: tl.tensor, offsets: tl.tensor, in_bounds: tl.tensor) -> tl.tensor:
    """Load an optional mask at `offsets`. It is False out of bounds, and True elsewhere if it is null."""
    return in_bounds & (tl.load(flags + offsets, in_bounds & is_given(flags), 1) != 0)


@triton.jit
def clamp_index(index: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(index.to(tl.int64), count - 1), 0)
