"""Triton kernels for CUDA tensors. A module with a twin in `portable/` has its signatures and results.

Nothing here reads a value on the host: every shape, grid and loop count in Python follows from the shapes of
the arguments. Kernels clamp the indices that they are given, and end on any values, NaN included.
"""
