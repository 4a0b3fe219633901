"""Triton kernels for CUDA tensors. A module with a twin in `portable/` has its signatures and results.

Every shape, grid and loop count in Python follows from the shapes of the arguments, so nothing here
synchronizes but counting a mesh's edges. Kernels clamp the indices that they are given, and end on any
values, NaN included.
"""
