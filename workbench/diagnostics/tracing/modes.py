"""`trace_nan`, and the two torch modes through which it sees every call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, _GeneratorContextManager, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.diagnostics.tracing.calls import operator_of
from workbench.diagnostics.tracing.tracer import NaNTracer
from workbench.dispatch.modes import is_tracing
from workbench.torch_internals import (
    DisableTorchFunction,
    HigherOrderOperator,
    OpOverload,
    TorchDispatchMode,
    check_can_trace_nan,
    current_autograd_node,
    is_wrapper_subclass,
)

_thread_state = threading.local()


def trace_nan(enabled: bool = True, backward: bool = True) -> _GeneratorContextManager[None]:
    """Within this block, raise `NaNOriginError` at the first operator that makes a NaN. Also a decorator.

    It works on any PyTorch code in this thread, and changes no result. Infinity alone is no error, but is
    traced to its own line if it leads to a NaN. A NaN from outside the block gets one warning.

    Args:
        enabled: False does nothing or, inside another such block, exempts this code and its gradients.
        backward: Whether to check backward passes too. Put the forward pass in the same block.

    Example:
        >>> x = torch.zeros(3, requires_grad=True)
        >>> with wb.trace_nan():  # doctest: +IGNORE_EXCEPTION_DETAIL
        ...     x.square().sum().sqrt().backward()
        Traceback (most recent call last):
        NaNOriginError: PowBackward0 made NaN in the backward pass.
    """
    if callable(enabled):
        raise TypeError("trace_nan: as a decorator it needs parentheses: @wb.trace_nan().")
    return _tracing_block(bool(enabled), bool(backward))


@contextmanager
def _tracing_block(enabled: bool, backward: bool) -> Iterator[None]:
    tracer: NaNTracer | None = getattr(_thread_state, "tracer", None)
    if tracer is None and not enabled:
        yield
        return
    with ExitStack() as stack:
        if tracer is None:
            check_can_trace_nan()
            tracer = _thread_state.tracer = NaNTracer()
            stack.callback(delattr, _thread_state, "tracer")
            # A compiled graph runs no operators that could be watched, and has no lines.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(_FunctionMode(tracer))
            stack.enter_context(_DispatchMode(tracer))
        outer_settings = tracer.is_enabled, tracer.checks_backward
        tracer.is_enabled, tracer.checks_backward = enabled, backward
        try:
            yield
            tracer.report_pending()
        finally:
            tracer.is_enabled, tracer.checks_backward = outer_settings


class _FunctionMode(TorchFunctionMode):
    """Sees each torch function that the user calls, but not those that it calls in turn."""

    def __init__(self, tracer: NaNTracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        __tracebackhide__ = True
        try:
            result = func(*args, **(kwargs or {}))
        except BaseException:
            self._tracer.clear_pending()
            raise
        self._tracer.record_new_nodes()
        self._tracer.report_pending(current_autograd_node())
        return result


class _DispatchMode(TorchDispatchMode):
    """Sees each operator that runs, below autograd and vmap, and in backward passes too."""

    supports_higher_order_operators = True

    def __init__(self, tracer: NaNTracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if any(is_wrapper_subclass(tensor_type) for tensor_type in types):
            return NotImplemented  # The subclass unwraps itself, and its plain tensors come back here.
        with DisableTorchFunction():
            is_operator = isinstance(func, OpOverload | HigherOrderOperator)
            if not is_operator or is_tracing():  # A graph that is being captured has no values to check.
                return func(*args, **kwargs)
            return self._tracer.run(operator_of(func), args, kwargs)
