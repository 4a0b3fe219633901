"""Every kernel in plain torch, in bounded memory: the definition of each result, for any device.

Callers pass no empty dimension, no non-finite value and no index out of range, unless a docstring allows it.
"""
