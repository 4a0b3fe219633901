"""numba kernels for CPU tensors.

A module that also exists in `portable/` has the same signatures and results, which are documented there. Its
public function converts tensors to NumPy arrays, allocates all memory, and runs `@kernel` functions over
ranges `start:stop` of the work on a thread pool.

The other modules support them: `jit`, `cache` and `compilations` compile kernels, `threads` runs them,
`simd`, `vectors` and `distances` hold arithmetic, and `tree`, `walk`, `scan`, `hollows`, `lane_lists` and
`shortlist` are the parts of a search.
"""
