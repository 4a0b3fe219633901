"""The kernels as torch operators: the choice of backend, and the rules for vmap, tracing and derivatives."""

from workbench.dispatch.backends import use_backend

__all__ = ["use_backend"]
