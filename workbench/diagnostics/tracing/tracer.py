"""Following NaN and infinity from operator to operator.

torch's own formulas make NaN and then mask it: the gradient of `norm` at zero, or `isclose` on infinities.
So a new NaN is only a suspect at first. The memory that it spreads to is followed by weak references, and
it is reported if any of that still holds NaN when the user's call, or the autograd node, has finished.
"""

import cmath
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.autograd.graph import Node

from workbench.diagnostics.tracing.calls import Call, Operand, Operator, floats_of
from workbench.diagnostics.tracing.error import NaNOriginError, error_for, inherited_nan
from workbench.diagnostics.tracing.origin import (
    Origin,
    call_in_words,
    first_element,
    operands_in_words,
    values_at,
)
from workbench.diagnostics.tracing.refusals import Refusals
from workbench.diagnostics.tracing.sites import NodeSites, Site
from workbench.errors import GeometryError
from workbench.torch_internals import all_modes_disabled, current_autograd_node


@dataclass
class _Suspect:
    """`error` is None for a NaN that was inherited from outside, rather than made."""

    origin: Origin
    node: Node | None
    error: Callable[[], NaNOriginError] | None
    thread: int = field(default_factory=threading.get_ident)
    carriers: WeakKeyDictionary[UntypedStorage, list[Any]] = field(default_factory=WeakKeyDictionary)

    def follow(self, tensor: Tensor) -> None:
        layout = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
        self.carriers.setdefault(tensor.untyped_storage(), []).append(layout)

    def survives(self) -> bool:
        return any(
            torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *layout).isnan().any()
            for storage, layouts in list(self.carriers.items())
            for dtype, *layout in layouts
        )


class Tracer:
    """What one `trace_nan` block knows. Nested blocks only switch `enabled` and `backward`."""

    def __init__(self) -> None:
        self.enabled = self.backward = True
        self._node_sites = NodeSites()
        self._suspects: list[_Suspect] = []
        self._infinities: WeakKeyDictionary[UntypedStorage, Origin] = WeakKeyDictionary()
        self._harmless: WeakSet[UntypedStorage] = WeakSet()  # Memory whose NaN needs no word.
        self._refusals = Refusals()
        self._scaling = self._warned = False

    def note_new_nodes(self) -> None:
        if self._node_sites.has_news():
            site = Site.here(exempt=not self.enabled)
            self._scaling |= site.scaler
            self._node_sites.claim(site)

    def run(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Call an operator, and look at what it wrote."""
        node = current_autograd_node()
        if node is not None:
            self.note_new_nodes()
            self.settle(node)
        if not op.computes or (node is not None and not self.backward):
            return op.func(*args, **kwargs)
        call = Call(op, args, kwargs)
        try:
            returned = call.run()
        except GeometryError as error:
            if op.name == "workbench::refuse":
                self._refusals.explain(error, args[0], self._infinities)
            raise
        self._refusals.follow(call, returned)
        for position, result in enumerate(call.results(returned)):
            # A sum is the quickest pass that no NaN or infinity gets through.
            if (values := floats_of(result.value)) is not None and not cmath.isfinite(values.sum().item()):
                operands = call.operands(result)
                # NaN first: it asks where its operands' infinities came from, which in place is overwritten.
                if (mask := values.isnan()).any():
                    self._follow_nan(op, node, operands, values, mask, partial(call.own_nan, position))
                if (mask := values.isinf()).any():
                    self._follow_infinity(op, node, operands, values, mask)
        return returned

    def settle(self, running: Node | None = None) -> None:
        """Report the first suspect that has survived. Those of a node that is still `running` must wait."""
        __tracebackhide__ = True
        if not self._suspects:
            return
        me = threading.get_ident()  # Each accelerator runs its nodes on a thread of its own.
        due = [s for s in self._suspects if running is None or (s.thread == me and s.node is not running)]
        self._suspects = [s for s in self._suspects if not any(s is other for other in due)]
        with all_modes_disabled():
            survivors = [suspect for suspect in due if suspect.survives()]
            for suspect in survivors:
                self._harmless.update(suspect.carriers)  # The user may catch the error and go on.
            errors = (suspect.error() for suspect in survivors if suspect.error is not None)
            error = next(errors, None)
        if error is not None:
            raise error
        if survivors and not self._warned:
            self._warned, origin = True, survivors[0].origin
            filename, lineno, _ = (origin.site or origin.running).line() or ("<unknown>", 0, "")
            warnings.warn_explicit(inherited_nan(origin), RuntimeWarning, filename, lineno)

    def forget_suspects(self) -> None:
        self._suspects = []

    def _follow_nan(
        self,
        op: Operator,
        node: Node | None,
        operands: list[Operand],
        result: Tensor,
        made: Tensor,
        own_nan: Callable[[Tensor], Tensor],
    ) -> None:
        # A NaN constant is only a marker where a forward pass fills with it. Otherwise it starts here.
        marks = op.moves and node is None
        sources = [x for x in operands if (marks or x.storage is not None) and x.has("nan")]
        storages = [source.storage for source in sources if source.storage is not None]
        carried = [s for s in self._suspects if any(storage in s.carriers for storage in storages)]
        for suspect in carried:
            suspect.follow(result)
        harmless = any(storage in self._harmless for storage in storages)

        elementwise = op.is_elementwise(operands, result.shape)
        if elementwise:
            for source in sources:
                made = made & ~torch.as_tensor(source.mask("nan"), device=made.device)
        elif sources:
            # Only a second run can tell which NaN the operands do not account for.
            is_expected = (harmless and self._scaling) or self._handles_nan(op, node, made)
            made = torch.zeros_like(made) if is_expected else own_nan(made)
        culprit: _Suspect | None = None
        if made.any():
            origin, values = self._origin(op, node, operands, made)
            infinity = self._infinity_among(operands, values)
            # A scaled gradient may overflow inside a matrix product, and come out as inf - inf.
            overflow = self._scaling and node is not None and not elementwise and infinity is False
            if origin.harmless or overflow or (isinstance(infinity, Origin) and infinity.harmless):
                harmless = True
            else:
                inputs = [x.detach().clone() if isinstance(x, Tensor) else x for x, _ in operands]
                culprit = _Suspect(origin, node, partial(error_for, origin, made, inputs, infinity))
        elif not (harmless or carried or op.moves or self._warned):
            harmless = self._handles_nan(op, node, result.isnan())
            culprit = (
                None if harmless else _Suspect(self._origin(op, node, [], result.isnan())[0], node, None)
            )
        if culprit is not None:
            culprit.follow(result)
            self._suspects.append(culprit)
        if harmless:
            self._harmless.add(result.untyped_storage())

    def _handles_nan(self, op: Operator, node: Node | None, nan: Tensor) -> bool:
        """Whether the running code is exempt, or is this package's, which has its own ways with NaN."""
        origin, _ = self._origin(op, node, [], nan)
        return origin.harmless or (origin.site or origin.running).ours

    def _follow_infinity(
        self, op: Operator, node: Node | None, operands: list[Operand], result: Tensor, made: Tensor
    ) -> None:
        origin = self._infinity_among(operands, None)
        if origin is False:
            origin, values = self._origin(op, node, operands, made)
            # A gradient scaler overflows by design. It cannot cure a division by zero.
            if self._scaling and node is not None and 0 not in (values or []):
                origin = replace(origin, harmless=True)
        if isinstance(origin, Origin):
            self._infinities[result.untyped_storage()] = origin
        else:
            self._infinities.pop(result.untyped_storage(), None)

    def _infinity_among(self, operands: list[Operand], values: list[complex] | None) -> Origin | bool:
        """The origin of an infinite tensor operand, or else whether there is one. `values` narrow it down."""
        origins = [
            self._infinities.get(operand.storage)
            for i, operand in enumerate(operands)
            if operand.storage is not None and (cmath.isinf(values[i]) if values else operand.has("inf"))
        ]
        known = [origin for origin in origins if origin is not None]
        return min(known, key=lambda origin: origin.harmless) if known else bool(origins)

    def _origin(
        self, op: Operator, node: Node | None, operands: list[Operand], made: Tensor
    ) -> tuple[Origin, list[complex] | None]:
        """Also the values that went into the first element `made`, if the operator is elementwise."""
        running = Site.here(exempt=not self.enabled)
        # A leaf's node has no forward call. What runs in it is a hook, or the sum into `.grad`.
        site = running if node is None or hasattr(node, "variable") else self._node_sites.of(node)
        values = None
        if op.is_elementwise(operands, made.shape):
            place = first_element(made)
            values = values_at(operands, made.shape, place)
            example = call_in_words(op.name, values) + (f" at {list(place)}" if place else "")
        else:
            example = operands_in_words(op.name, operands)
        harmless = not self.enabled or (site is not None and site.exempt)
        name = None if node is None else node.name().removeprefix("torch::autograd::")
        return Origin(
            op=op.name, node=name, site=site, running=running, example=example, harmless=harmless
        ), values
