"""Every private part of torch that this package uses.

Any torch release may drop one, so none is needed to import the package or to call an operator. Where a part
is missing, its function here gives the answer that makes callers take their general path, which is slower but
always right. Two things have no general path. `trace_nan` raises an error that names what is missing, and
without pytree registration, meshes and results cannot be passed into or out of a transform.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

MISSING: list[str] = []  # The full names of the parts that this torch lacks.
_MISSING_FOR_TRACE_NAN: list[str] = []


def _find(module: str, name: str, default: Any = None, *, for_trace_nan: bool = False) -> Any:
    """The object that `module` has under a dotted `name`, or `default` if it has none."""
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except (ImportError, AttributeError):
        MISSING.append(f"{module}.{name}")
        if for_trace_nan:
            _MISSING_FOR_TRACE_NAN.append(f"{module}.{name}")
        return default


# Which transform or tracer is active. Where the part that tells is missing, we assume that one is.

_get_dispatch_mode = _find("torch._C", "_get_dispatch_mode", for_trace_nan=True)
_PROXY_MODE = _find("torch._C", "_TorchDispatchModeKey.PROXY", for_trace_nan=True)
_FAKE_MODE = _find("torch._C", "_TorchDispatchModeKey.FAKE", for_trace_nan=True)
_are_transforms_active = _find("torch._C", "_are_functorch_transforms_active")
_is_wrapped_tensor = _find("torch._C", "_functorch.is_functorch_wrapped_tensor")
_is_batched_tensor = _find("torch._C", "_functorch.is_batchedtensor")
_FakeTensor = _find("torch._subclasses", "FakeTensor")
_DisableTransforms = _find("torch._C", "_DisableFuncTorch", for_trace_nan=True)
_disable_current_modes = _find("torch.utils._python_dispatch", "_disable_current_modes", nullcontext)

# The dispatch key at which an operator is intercepted before any `torch.func` transform sees it, or None.
BEFORE_TRANSFORMS_KEY = getattr(_find("torch", "DispatchKey.FuncTorchDynamicLayerFrontMode"), "name", None)


def is_tracing_mode_active() -> bool:
    """Whether `make_fx` or fake tensors may be tracing this code, as they do for export and compile."""
    if _get_dispatch_mode is None or _PROXY_MODE is None or _FAKE_MODE is None:
        return True
    return _get_dispatch_mode(_PROXY_MODE) is not None or _get_dispatch_mode(_FAKE_MODE) is not None


def is_transform_active() -> bool:
    """Whether a `torch.func` transform, such as vmap or grad, may be running."""
    return _are_transforms_active is None or _are_transforms_active()


def is_forward_ad_active() -> bool:
    """Whether this code may be running inside `torch.autograd.forward_ad.dual_level`."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_dynamo_exporting() -> bool:
    """Whether Dynamo is tracing for `torch.export`, and not for `torch.compile`."""
    if hasattr(torch.compiler, "_is_exporting_flag"):
        return torch.compiler._is_exporting_flag  # Dynamo 2.11 takes `is_exporting()` to be always true.
    return torch.compiler.is_exporting()


def break_graph(reason: str) -> None:
    """End the graph that Dynamo is tracing. Where it must be whole, Dynamo's error gives the reason."""
    if hasattr(torch._dynamo, "graph_break"):
        torch._dynamo.graph_break(msg=reason)


def is_fake(value: object) -> bool:
    """Whether this is a fake tensor, which has a shape and no values."""
    if _FakeTensor is None:
        return isinstance(value, Tensor) and torch.compiler.is_compiling()
    return isinstance(value, _FakeTensor)


def is_vmapped(tensor: Tensor) -> bool:
    """Whether vmap may be mapping over this tensor."""
    return _is_batched_tensor is None or _is_batched_tensor(tensor)


def numpy_view(tensor: Tensor) -> Any:
    """A CPU tensor's values as an array, even inside a transform; None if the transform may act on it."""
    if _is_wrapped_tensor is None or _DisableTransforms is None or _is_wrapped_tensor(tensor):
        return None
    with _DisableTransforms():  # A transform would wrap even a tensor that it does not act on.
        return tensor.numpy()


def outside_transforms(tensors: list[Tensor]) -> AbstractContextManager[Any]:
    """A block in which no transform wraps results, provided that none acts on these tensors."""
    if _is_wrapped_tensor is None or _DisableTransforms is None or any(map(_is_wrapped_tensor, tensors)):
        return nullcontext()
    return _DisableTransforms()


def version_counter(tensor: Tensor) -> int | None:
    """A number that in-place operators increase; None if the tensor has none."""
    return None if tensor.is_inference() else getattr(tensor, "_version", None)


def dispatch_modes_disabled() -> AbstractContextManager[Any]:
    """A block whose operators no `TorchDispatchMode` sees, so that `trace_nan` ignores them."""
    return _disable_current_modes()


# Pytrees. Without them, tensors still pass through every transform, but meshes and results do not.

_register_node = _find("torch.utils._pytree", "register_pytree_node")
_register_namedtuple = _find("torch.utils._pytree", "_register_namedtuple")
GetAttrKey = _find("torch.utils._pytree", "GetAttrKey")


def register_pytree_node(
    cls: type, flatten: Callable[..., Any], unflatten: Callable[..., Any], **options: Any
) -> None:
    """Let instances of `cls` pass through transforms. The arguments are those of torch's function."""
    if _register_node is not None:
        _register_node(cls, flatten, unflatten, **options)


def register_namedtuple(cls: type, *, serialized_type_name: str) -> None:
    """Let `torch.export.save` store a program that takes or returns this named tuple."""
    if _register_namedtuple is not None:
        _register_namedtuple(cls, serialized_type_name=serialized_type_name)


# Watching every operator, for `trace_nan`. Call `check_can_trace_nan` before using any of these.

TorchDispatchMode: Any = _find(
    "torch.utils._python_dispatch", "TorchDispatchMode", object, for_trace_nan=True
)
is_wrapper_subclass = _find(
    "torch.utils._python_dispatch", "is_traceable_wrapper_subclass_type", for_trace_nan=True
)
tree_map_only = _find("torch.utils._pytree", "tree_map_only", for_trace_nan=True)
OpOverload: Any = _find("torch._ops", "OpOverload", for_trace_nan=True)
HigherOrderOperator: Any = _find("torch._ops", "HigherOrderOperator", for_trace_nan=True)
DisableTorchFunction = _find("torch._C", "DisableTorchFunction", for_trace_nan=True)
_DisableTorchDispatch = _find("torch._C", "_DisableTorchDispatch", for_trace_nan=True)
current_autograd_node = _find("torch._C", "_current_autograd_node", for_trace_nan=True)
next_node_number = _find("torch.autograd", "_get_sequence_nr", for_trace_nan=True)
_find("torch.autograd.graph", "Node._sequence_nr", for_trace_nan=True)
_find("torch", "ops.aten.add.Tensor._schema", for_trace_nan=True)
_find("torch", "Tensor._values", for_trace_nan=True)
_find("torch", "Tensor._is_zerotensor", for_trace_nan=True)


def check_can_trace_nan() -> None:
    if _MISSING_FOR_TRACE_NAN:
        raise RuntimeError(
            f"trace_nan does not work with torch {torch.__version__}, which lacks "
            f"{', '.join(_MISSING_FOR_TRACE_NAN)}. Upgrade mesh-workbench, or use "
            "torch.autograd.detect_anomaly() for the backward pass."
        )


@contextmanager
def all_modes_disabled() -> Iterator[None]:
    """A block whose operators no mode, tensor subclass or transform sees."""
    with DisableTorchFunction(), _DisableTorchDispatch(), _DisableTransforms():
        yield


def node_number(node: torch.autograd.graph.Node) -> int:
    """The position of an autograd node in the order in which its thread created them."""
    return node._sequence_nr()


def operator_schema(operator: Any) -> Any:
    """The name and the arguments of an `OpOverload`."""
    return operator._schema


def stored_values(sparse: Tensor) -> Tensor:
    """The values of a sparse COO tensor, which need not be coalesced."""
    return sparse._values()


def is_zero_tensor(tensor: Tensor) -> bool:
    """Whether this is one of autograd's zero tensors, which have no memory."""
    return tensor._is_zerotensor()
