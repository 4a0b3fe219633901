"""Triton kernels for CUDA tensors. Entry points have the signatures and results of those in `portable/`.

Every shape, grid and loop count in Python follows from the shapes of the arguments, so nothing here
synchronizes except to count a mesh's edges. Kernels clamp the indices that they are given, and terminate on
any values, NaN included.

Names that all kernels share:
    items, item: The size of the batch (N), and one index into it.
    count, queries, dims: The number of points or faces (P), of queries (Q) and of coordinates (D) in an item.
    program, lane: One instance of a kernel, and one position in the tensors that it works on.
    ROWS: How many queries or blocks a program handles side by side. It is large only in the interpreter.
    key: A non-negative distance's bits as an integer, which sorts as the distance does.
    slot: A position in a reordered array, as opposed to the original index (id) of the element there.
    work: An upper bound on the cost of one program, from which `launch` limits the length of a launch.
"""
