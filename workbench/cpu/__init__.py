"""numba kernels for CPU tensors. Each module with a twin in `portable/` has its signatures and its results."""
