"""A fake accelerator, on which every synchronization is recorded.

    python -m tests.cuda.fake_device BACKEND

prints, as JSON, where each warm call would synchronize on a GPU. CPU tensors cannot show that, as the
operators take shortcuts for them. These tensors have a device type of their own, and keep their values in CPU
tensors on which the interpreter runs the real kernels. A device cannot be unregistered, hence the process.
"""

import json
import sys
import traceback
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import workbench as wb
from tests.cuda.calls import CONTROLS, warm_calls
from tests.cuda.sanitizer import sanitizing
from workbench.cuda.launch import Kernel
from workbench.dispatch import device_status

_setup_privateuseone_for_python_backend("fake_device")
DEVICE, CPU = torch.device("fake_device", 0), torch.device("cpu")
aten = torch.ops.aten

# On CUDA these read a status back, which no tag says.
_CHECK_A_STATUS = {aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_eig}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}

syncs = []


def record_sync(what):
    ours = [frame for frame in traceback.extract_stack() if "/workbench/" in frame.filename]
    syncs.append(
        f"{what} at {ours[-1].filename.rpartition('/workbench/')[2]}:{ours[-1].lineno}" if ours else what
    )


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(cls, held.shape, **layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})


class Factories(TorchDispatchMode):
    """Sees the calls that have no tensor on the device to go by."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return run(function, args, kwargs or {})


def _is_on_device(thing):
    return isinstance(thing, DeviceTensor) or (isinstance(thing, torch.device) and thing.type == DEVICE.type)


def _local(thing):
    return thing.held if isinstance(thing, DeviceTensor) else CPU if _is_on_device(thing) else thing


def _waits_for(function, args, kwargs, leaves):
    """What makes this call synchronize on CUDA, if anything."""
    on_host = [x for x in leaves if isinstance(x, torch.Tensor) and not isinstance(x, DeviceTensor)]
    if function is aten._to_copy.default:
        crosses = _is_on_device(args[0]) != _is_on_device(kwargs.get("device") or args[0])
        return "a copy between host and device" if crosses else None
    if function is aten.copy_.default:
        return "a copy between host and device" if on_host else None
    if function.overloadpacket in _INDEXING:
        masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        return "indexing by a mask or from the host" if masked or any(x.ndim for x in on_host) else None
    if any(x.ndim for x in on_host) and "device" not in kwargs:
        raise RuntimeError(f"{function} mixes devices")
    sized_by_values = torch.Tag.dynamic_output_shape in function.tags and "output_size" not in kwargs
    reads = torch.Tag.data_dependent_output in function.tags or function.overloadpacket in _CHECK_A_STATUS
    return str(function) if sized_by_values or reads else None


def run(function, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    if function.namespace == "workbench":
        keys = torch._C.DispatchKey
        key = keys.CPU if function.has_kernel_for_dispatch_key(keys.CPU) else keys.CompositeExplicitAutograd
        with Factories():
            return function._op_dk(key, *args, **kwargs)
    if not any(map(_is_on_device, leaves)):
        return function(*args, **kwargs)
    with Factories():  # A composite may hide a synchronization among its parts.
        if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
            return result
    if what := _waits_for(function, args, kwargs, leaves):
        record_sync(what)
    result = function(*tree_map(_local, args), **tree_map(_local, kwargs))
    if function.overloadpacket.__name__.endswith("_") and not function.overloadpacket.__name__.endswith("__"):
        return args[0]
    return result if kwargs.get("device") == CPU else tree_map_only(torch.Tensor, DeviceTensor, result)


@contextmanager
def attached():
    """The device can be used within this block."""
    torch._C._set_only_lift_cpu_tensors(True)  # So that torch.tensor(..., device=...) shows as a copy.
    with Factories(), torch.autograd.set_multithreading_enabled(False):
        yield


@contextmanager
def interpreting():
    """Triton's kernels serve the device within this block, in the interpreter."""
    launch = Kernel.launch

    def launch_locally(self, programs, work, *args, **options):
        assert all(isinstance(arg, DeviceTensor) for arg in args if isinstance(arg, torch.Tensor))
        with torch._C._DisableTorchDispatch():
            launch(self, programs, work, *map(_local, args), **options)

    device_status.status(DEVICE).launch_failure = None
    with patch.object(Kernel, "launch", launch_locally), sanitizing():
        yield


def main(backend):
    found = {}
    with interpreting(), attached(), wb.use_backend(backend):
        calls = {**warm_calls(DEVICE), **{name: control(DEVICE) for name, control in CONTROLS.items()}}
        for name, call in calls.items():
            call()
            syncs.clear()
            call()
            found[name] = sorted(set(syncs))
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
