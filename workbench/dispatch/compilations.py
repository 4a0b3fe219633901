"""What the layers above may know about the compilation of the CPU's kernels."""

from workbench.cpu.compilations import on_compilation
from workbench.dispatch.dispatcher import load_module

__all__ = ["is_worth_precompiling", "mark_precompiled", "on_compilation"]


def is_worth_precompiling(name: str) -> bool:
    """Whether there is a cache on disk that another process can fill, and `name` is not marked in it."""
    marks = load_module("cpu", "jit").cache_marks()
    return marks is not None and name not in marks


def mark_precompiled(name: str) -> None:
    """Note that the cache holds the kernels that `name` stands for. The mark lasts as long as they do."""
    if (marks := load_module("cpu", "jit").cache_marks()) is not None:
        marks.add(name)
