"""Correctly rounded arithmetic. In float32, Triton's plain division and square root are approximations."""

import triton
import triton.language as tl


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def sqrt(a: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)
