"""What a GPU would punish and Triton's interpreter lets pass: stray addresses, races and undefined values.

Each tensor argument gets a fake address far from all others, so every access is traced to the very
argument that its pointer came from, and checked against that argument's own extent.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, TensorHandle, interpreter_builder

_SPACING = 48  # Bits between two arguments' addresses.
_NO_PROGRAM, _SEVERAL = 0, -1


class Fault(Exception):
    pass


class _Buffer:
    """An argument, with who has touched each element during this launch."""

    def __init__(self, tensor):
        if not tensor.is_contiguous():
            raise Fault(f"a tensor of strides {tensor.stride()} is not contiguous")
        self.address, self.count, self.width = tensor.data_ptr(), tensor.numel(), tensor.element_size()
        self.reader, self.writer, self.written_in = (np.zeros(self.count, np.int32) for _ in range(3))


class Sanitizer:
    """`launches` lists the kernel and the number of programs of each launch so far."""

    def __init__(self):
        self.launches, self._buffers, self._phase = [], [], 1

    def begin(self, name, programs):
        self.launches.append((name, programs))
        self._buffers = []

    def barrier(self):
        self._phase += 1

    def place(self, tensor):
        """The fake address of an argument. One that is passed twice keeps its first."""
        if tensor.numel() == 0:
            return 0
        known = [(buffer.address, buffer.count) for buffer in self._buffers]
        if (tensor.data_ptr(), tensor.numel()) not in known:
            known.append((tensor.data_ptr(), tensor.numel()))
            self._buffers.append(_Buffer(tensor))
        return (known.index((tensor.data_ptr(), tensor.numel())) + 1) << _SPACING

    def access(self, pointers, mask, kind):
        """Check a load, store or atomic, and return its true pointers."""
        addresses = pointers.data.astype(np.int64)
        active = addresses[np.broadcast_to(mask.data, addresses.shape).astype(bool)]
        if not active.size:
            return pointers
        number = (int(active[0]) + (1 << _SPACING - 1)) >> _SPACING
        if not 1 <= number <= len(self._buffers):
            raise Fault(f"{kind} out of bounds: through a null or wild pointer")
        buffer, origin = self._buffers[number - 1], number << _SPACING
        elements = (active - origin) // buffer.width
        if elements.min() < 0 or elements.max() >= buffer.count:
            raise Fault(f"{kind} out of bounds: {elements.min()} to {elements.max()} of {buffer.count}")
        if kind != "atomic":
            self._check_order(buffer, elements, kind)
        return TensorHandle((addresses - origin + buffer.address).astype(np.uint64), pointers.dtype)

    def _check_order(self, buffer, elements, kind):
        me, writers, readers = (
            interpreter_builder.grid_idx[0] + 1,
            buffer.writer[elements],
            buffer.reader[elements],
        )
        if ((writers != _NO_PROGRAM) & (writers != me)).any():
            raise Fault(f"race: a {kind} of what another program stored")
        if (buffer.written_in[elements] == self._phase).any():
            raise Fault(f"race: a {kind} of what this program stored, with no barrier between")
        shared = (readers != _NO_PROGRAM) & (readers != me)
        if kind == "load":
            buffer.reader[elements] = np.where(shared, _SEVERAL, me)
            return
        if shared.any():
            raise Fault("race: a store to what another program loaded")
        if len(np.unique(elements)) < len(elements):
            raise Fault("race: two lanes store to one element")
        buffer.writer[elements], buffer.written_in[elements] = me, self._phase


@contextmanager
def sanitizing():
    sanitizer, builder, patched = Sanitizer(), interpreter_builder, set()
    load, store, atomic = builder.create_masked_load, builder.create_masked_store, builder.create_atomic_rmw
    execute, convert, patch_language = (
        GridExecutor.__call__,
        interpreter._implicit_cvt,
        interpreter._patch_lang,
    )

    def checked_execute(self, *args, **kwargs):
        sanitizer.begin(self.fn.__name__, *self.grid)
        patched.clear()
        return execute(self, *args, **kwargs)

    def checked_convert(arg):
        value = convert(arg)
        if isinstance(arg, torch.Tensor):
            value.handle.data[...] = sanitizer.place(arg)
        return value

    def checked_load(pointers, mask, other, *rest):
        if other is None and mask.data.size > 1 and not mask.data.all():  # A single 0 arrives as None.
            raise Fault("undefined: a masked load has no `other`")
        return load(sanitizer.access(pointers, mask, "load"), mask, other, *rest)

    def checked_store(pointers, value, mask, *rest):
        return store(sanitizer.access(pointers, mask, "store"), value, mask, *rest)

    def checked_atomic(operation, pointers, value, mask, *rest):
        return atomic(operation, sanitizer.access(pointers, mask, "atomic"), value, mask, *rest)

    def patch_once(function):
        """The interpreter does this anew for every call within a kernel, which takes most of its time."""
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch_language(function)
        return None

    with (
        patch.object(GridExecutor, "__call__", checked_execute),
        patch.multiple(interpreter, _implicit_cvt=checked_convert, _patch_lang=patch_once),
        patch.multiple(
            builder,
            create_masked_load=checked_load,
            create_masked_store=checked_store,
            create_atomic_rmw=checked_atomic,
            create_barrier=sanitizer.barrier,
        ),
    ):
        yield sanitizer
