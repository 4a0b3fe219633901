"""Following NaN and infinity from operator to operator.

torch's own formulas make NaN and then mask it, as the gradient of `norm` does at zero, and `isclose` on
infinities. So a new NaN is only pending at first. Weak references follow the memory that it spreads to. It is
reported if any of that still holds NaN when the user's call, or the autograd node, has finished.
"""

import cmath
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.autograd.graph import Node

from workbench.diagnostics.tracing.call_sites import CallSite, NodeCallSites
from workbench.diagnostics.tracing.calls import Operand, OperatorCall, TorchOperator, float_values
from workbench.diagnostics.tracing.error import NaNOriginError, make_error, untraced_nan_warning
from workbench.diagnostics.tracing.input_errors import RAISING_OP, InputErrorExplainer
from workbench.diagnostics.tracing.origin import Origin, summarize_call
from workbench.errors import GeometryError
from workbench.torch_internals import all_modes_disabled, current_autograd_node


class _NonfiniteOutput(NamedTuple):
    """An output of an operator call that holds NaN or infinity.

    Attributes:
        node: The autograd node that made the call, or None in the forward pass.
        output_index: Which of the call's outputs it is.
        operands: What it was computed from.
    """

    call: OperatorCall
    node: Node | None
    output_index: int
    values: Tensor
    operands: list[Operand]


@dataclass
class _PendingNaN:
    """A NaN that will be reported, unless it is gone by the end of the current call or autograd node.

    Attributes:
        make_error: Builds the error. None for a NaN that no traced operator made, which gets only a warning.
        views: The dtype, offset, shape and strides of each tensor that it has reached, by their memory.
    """

    origin: Origin
    node: Node | None
    make_error: Callable[[], NaNOriginError] | None
    thread: int = field(default_factory=threading.get_ident)
    views: WeakKeyDictionary[UntypedStorage, list[Any]] = field(default_factory=WeakKeyDictionary)

    def add_tensor(self, tensor: Tensor) -> None:
        """Record that the NaN has reached this tensor, without keeping the tensor alive."""
        view = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
        self.views.setdefault(tensor.untyped_storage(), []).append(view)

    def is_still_present(self) -> bool:
        return any(
            torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout).isnan().any()
            for storage, views in list(self.views.items())
            for dtype, *layout in views
        )


class NaNTracer:
    """The state of one `trace_nan` block. Nested blocks only switch `is_enabled` and `checks_backward`."""

    def __init__(self) -> None:
        self.is_enabled = True
        self.checks_backward = True
        self._node_sites = NodeCallSites()
        self._pending: list[_PendingNaN] = []
        self._infinity_origins: WeakKeyDictionary[UntypedStorage, Origin] = WeakKeyDictionary()
        self._harmless_storages: WeakSet[UntypedStorage] = WeakSet()  # Memory whose NaN is not reported.
        self._input_errors = InputErrorExplainer()
        self._has_seen_grad_scaler = False
        self._has_warned = False

    def record_new_nodes(self) -> None:
        """Attribute the autograd nodes that are new since the previous call to the line that is running."""
        if self._node_sites.has_new_nodes():
            site = CallSite.current(is_exempt=not self.is_enabled)
            self._has_seen_grad_scaler |= site.is_in_grad_scaler
            self._node_sites.assign_new_nodes(site)

    def run(self, op: TorchOperator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call an operator, and check what it wrote."""
        node = current_autograd_node()
        if node is not None:
            self.record_new_nodes()
            self.report_pending(node)
        if not op.writes_values or (node is not None and not self.checks_backward):
            return op.func(*args, **kwargs)
        call = OperatorCall(op, args, kwargs)
        try:
            result = call.run()
        except GeometryError as error:
            if op.name == RAISING_OP:
                self._input_errors.explain(error, args[0], self._infinity_origins)
            raise
        self._input_errors.record_call(call, result)
        for output_index, output in enumerate(call.outputs(result)):
            values = float_values(output.value)
            # A sum is the quickest pass that every NaN and infinity shows up in.
            if values is None or cmath.isfinite(values.sum().item()):
                continue
            nonfinite = _NonfiniteOutput(call, node, output_index, values, call.operands(output))
            # NaN comes first. It needs the origins of the operands' infinities, which an in-place operator's
            # own infinities would replace.
            if (mask := values.isnan()).any():
                self._track_nan(nonfinite, mask)
            if (mask := values.isinf()).any():
                self._track_infinity(nonfinite, mask)
        return result

    def report_pending(self, running_node: Node | None = None) -> None:
        """Raise or warn for the first pending NaN that is still present. Those of `running_node` wait."""
        __tracebackhide__ = True
        if not self._pending:
            return
        thread = threading.get_ident()  # Each accelerator runs its nodes on a thread of its own.
        to_check = list(self._pending)
        if running_node is not None:
            to_check = [nan for nan in to_check if nan.thread == thread and nan.node is not running_node]
        self._pending = [nan for nan in self._pending if not any(nan is other for other in to_check)]
        with all_modes_disabled():
            present = [nan for nan in to_check if nan.is_still_present()]
            for nan in present:
                self._harmless_storages.update(nan.views)  # The user may catch the error and go on.
            error = next((nan.make_error() for nan in present if nan.make_error is not None), None)
        if error is not None:
            raise error
        if present and not self._has_warned:
            self._has_warned = True
            origin = present[0].origin
            filename, lineno, _ = origin.site.primary_line() or ("<unknown>", 0, "")
            warnings.warn_explicit(untraced_nan_warning(origin), RuntimeWarning, filename, lineno)

    def clear_pending(self) -> None:
        self._pending = []

    def _track_nan(self, output: _NonfiniteOutput, nan_mask: Tensor) -> None:
        """Decide whether an output's NaN is new, inherited or harmless, and record that."""
        op = output.call.op
        # A NaN constant that a forward pass copies into a tensor is a deliberate marker, and so counts as a
        # source. A call that uses such a constant in any other way is itself blamed for the NaN.
        counts_nan_constants = op.only_copies and output.node is None
        candidates = [x for x in output.operands if counts_nan_constants or x.storage is not None]
        sources = [operand for operand in candidates if operand.has_nan()]
        storages = [source.storage for source in sources if source.storage is not None]
        inherited = [nan for nan in self._pending if any(storage in nan.views for storage in storages)]
        for nan in inherited:
            nan.add_tensor(output.values)
        is_harmless = any(storage in self._harmless_storages for storage in storages)

        pending = None
        new_mask = self._new_nan_mask(output, nan_mask, sources, has_harmless_source=is_harmless)
        if new_mask.any():
            pending = self._pending_error(output, new_mask)
            is_harmless |= pending is None
        elif not (is_harmless or inherited or op.only_copies or self._has_warned):
            # The operator computes with a NaN that no traced operator made.
            is_harmless = self._is_nan_expected(output)
            if not is_harmless:
                pending = _PendingNaN(self._origin(output), output.node, make_error=None)

        if pending is not None:
            pending.add_tensor(output.values)
            self._pending.append(pending)
        if is_harmless:
            self._harmless_storages.add(output.values.untyped_storage())

    def _new_nan_mask(
        self, output: _NonfiniteOutput, nan_mask: Tensor, sources: list[Operand], *, has_harmless_source: bool
    ) -> Tensor:
        """The part of `nan_mask` that the NaN in the operands `sources` does not account for."""
        if output.call.op.is_elementwise_for(output.operands, nan_mask.shape):
            for source in sources:
                nan_mask = nan_mask & ~torch.as_tensor(source.nan_mask(), device=nan_mask.device)
            return nan_mask
        if not sources:
            return nan_mask
        if (has_harmless_source and self._has_seen_grad_scaler) or self._is_nan_expected(output):
            return torch.zeros_like(nan_mask)
        return output.call.new_nan_mask(output.output_index, nan_mask)  # Only a second run can tell.

    def _pending_error(self, output: _NonfiniteOutput, new_mask: Tensor) -> _PendingNaN | None:
        """The record of a NaN that this call made, or None if that is harmless."""
        expression, scalars = summarize_call(output.call.op, output.operands, new_mask)
        origin = self._origin(output, expression)
        has_infinity, infinity_origin = self._find_infinity(output.operands, scalars)
        # A scaled gradient may overflow inside a matrix product, and come out as inf - inf.
        is_scaler_overflow = self._is_scaled_backward(output) and scalars is None and not has_infinity
        follows_harmless_infinity = infinity_origin is not None and infinity_origin.is_harmless
        if origin.is_harmless or is_scaler_overflow or follows_harmless_infinity:
            return None
        values = [operand.value for operand in output.operands]
        inputs = [value.detach().clone() if isinstance(value, Tensor) else value for value in values]
        error = partial(
            make_error, origin, new_mask, inputs, has_infinity=has_infinity, infinity_origin=infinity_origin
        )
        return _PendingNaN(origin, output.node, error)

    def _track_infinity(self, output: _NonfiniteOutput, inf_mask: Tensor) -> None:
        """Record where an output's infinity comes from: from an operand, or else from this call."""
        is_inherited, origin = self._find_infinity(output.operands, None)
        if not is_inherited:
            expression, scalars = summarize_call(output.call.op, output.operands, inf_mask)
            origin = self._origin(output, expression)
            # A gradient scaler overflows by design. But no lower scale cures a division by zero.
            if self._is_scaled_backward(output) and 0 not in (scalars or []):
                origin = replace(origin, is_harmless=True)
        if origin is None:
            self._infinity_origins.pop(output.values.untyped_storage(), None)
        else:
            self._infinity_origins[output.values.untyped_storage()] = origin

    def _find_infinity(
        self, operands: list[Operand], scalars: list[complex] | None
    ) -> tuple[bool, Origin | None]:
        """Whether a tensor operand is infinite, and the origin of that infinity if it was traced.

        Given `scalars`, the operands' values at one element, only that element counts. Of several origins,
        one that is not harmless is preferred.
        """
        origins = [
            self._infinity_origins.get(operand.storage)
            for i, operand in enumerate(operands)
            if operand.storage is not None
            and (cmath.isinf(scalars[i]) if scalars else operand.value.isinf().any())
        ]
        traced = [origin for origin in origins if origin is not None]
        return bool(origins), min(traced, key=lambda origin: origin.is_harmless, default=None)

    def _is_scaled_backward(self, output: _NonfiniteOutput) -> bool:
        return self._has_seen_grad_scaler and output.node is not None

    def _is_nan_expected(self, output: _NonfiniteOutput) -> bool:
        """Whether the running code is exempt, or is this package's, which handles the NaN that it gets."""
        origin = self._origin(output)
        return origin.is_harmless or origin.site.is_in_workbench

    def _origin(self, output: _NonfiniteOutput, expression: str = "") -> Origin:
        node = output.node
        running_site = CallSite.current(is_exempt=not self.is_enabled)
        # A leaf's node has no forward call. What runs in it is a hook, or the accumulation into `.grad`.
        if node is None or hasattr(node, "variable"):
            forward_site: CallSite | None = running_site
        else:
            forward_site = self._node_sites.get(node)
        return Origin(
            op=output.call.op.name,
            node=None if node is None else node.name().removeprefix("torch::autograd::"),
            forward_site=forward_site,
            running_site=running_site,
            expression=expression,
            is_harmless=not self.is_enabled or (forward_site is not None and forward_site.is_exempt),
        )
