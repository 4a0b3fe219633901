"""numba kernels for CPU tensors. A module with a twin in `portable/` has its signatures and results."""
