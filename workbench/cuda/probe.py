"""A trivial kernel, which shows whether Triton can compile and run anything on a device."""

import torch
import triton.language as tl

from workbench.cuda.launch import INTERPRETED, Kernel

_LANES = tl.constexpr(32)


def probe(device: torch.device) -> None:
    """Raise if Triton does not work on the device. This synchronizes."""
    if type(tl.sum) is not type(_sum_lanes.jitted):
        raise RuntimeError("TRITON_INTERPRET has changed since Triton was imported")
    if device.type == "cpu" and not INTERPRETED:
        raise RuntimeError("it takes CPU tensors only if TRITON_INTERPRET=1 is set before it is imported")
    total = torch.zeros((), dtype=torch.int32, device=device)
    _sum_lanes.launch(1, 1, total)
    if total.item() != sum(range(_LANES.value)):
        raise RuntimeError("a trivial kernel gave a wrong sum")


@Kernel
def _sum_lanes(first_program: tl.int64, total: tl.tensor) -> None:
    tl.store(total, tl.sum(tl.arange(0, _LANES), 0))
