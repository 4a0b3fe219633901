"""What a torch operator reads and writes, from its schema."""

import cmath
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from workbench.torch_internals import (
    OpOverload,
    is_zero_tensor,
    operator_schema,
    stored_values,
    tree_map_only,
)

# Their results are uninitialized, or are memory that exists already.
_UNWRITTEN = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
_UNWRITTEN |= {"resize", "resize_as", "set", "_unsafe_view", "_reshape_alias", "record_stream"}
# They do not read the tensor that they write to.
_OVERWRITING = {"copy", "fill", "zero"}
# They move values about without computing with them, which is also how a NaN is put in as a marker.
_MOVING = _OVERWRITING | {"_to_copy", "clone", "cat", "stack", "where", "repeat", "roll", "flip", "sort"}
_MOVING |= {"topk", "full", "full_like", "new_full", "scalar_tensor", "lift_fresh_copy", "constant_pad_nd"}
_MOVING |= {"index", "index_select", "index_put", "index_copy", "index_fill", "gather", "scatter", "take"}
_MOVING |= {"masked_select", "masked_fill", "masked_scatter", "select_scatter", "slice_scatter"}
_MOVING |= {"tril", "triu", "_pin_memory"}
# Their further results are workspace, in part uninitialized.
_WITH_WORKSPACE = ("attention", "ctc_loss", "rnn", "embedding_bag", "batch_norm")
# Normalizations update these in training, and most of their schemas do not say so.
_RUNNING = ("running_mean", "running_var")
# Like the `_foreach_` operators, they work on lists of tensors, element by element.
_FUSED_OPTIMIZERS = {"_fused_adagrad", "_fused_adam", "_fused_adamw", "_fused_sgd"}


class Operand(NamedTuple):
    """A tensor or a number as it was before the call, and the memory that a tensor was read from."""

    value: Any
    storage: torch.UntypedStorage | None = None

    def mask(self, kind: str) -> Tensor | bool:
        """Where it is "nan" or "inf"."""
        if isinstance(self.value, Tensor):
            return self.storage is not None and getattr(self.value, f"is{kind}")()
        return isinstance(self.value, float | complex) and getattr(cmath, f"is{kind}")(self.value)

    def has(self, kind: str) -> bool:
        mask = self.mask(kind)
        return bool(mask.any()) if isinstance(mask, Tensor) else mask


class Result(NamedTuple):
    """Something that a call returned or wrote to, and its place if it is one of a list."""

    value: Any
    item: int


class Operator:
    """One overload, such as `aten.div_.Tensor`, or a higher-order operator, such as `cond`.

    Attributes:
        name: Such as "div_".
        computes: Whether it writes values at all.
        moves: Whether it only copies them.
        listwise: Whether each tensor of a list of results comes from the matching ones of the arguments.
        repeatable: Whether to run it a second time has no effect but on its arguments and on generators.
        names, written, unread: Its arguments; those that it may write to; and those that it does not read.
    """

    def __init__(self, func: Any) -> None:
        self.func = func
        if isinstance(func, OpOverload):
            self.name = operator_schema(func).name.removeprefix("aten::")
            tags, arguments = func.tags, operator_schema(func).arguments
            is_view = func.is_view or torch.Tag.inplace_view in tags
            self.repeatable = func.namespace == "aten"
        else:
            self.name, tags, arguments = func.name(), [], []
            is_view = self.repeatable = False
        family = self.name.removeprefix("_foreach_").removesuffix("_")
        is_forward = "backward" not in self.name
        self.computes = not (is_view or family in _UNWRITTEN)
        self.moves = family in _MOVING
        self.listwise = self.name.startswith("_foreach_") or family in _FUSED_OPTIMIZERS
        self.pointwise = torch.Tag.pointwise in tags or self.listwise or family in ("_to_copy", "copy")
        self.has_workspace = is_forward and any(word in self.name for word in _WITH_WORKSPACE)
        self.names = [argument.name for argument in arguments]
        self.written = [
            a.name
            for a in arguments
            if (a.alias_info and a.alias_info.is_write) or (is_forward and a.name in _RUNNING)
        ]
        self.unread = {a.name for a in arguments if a.is_out}
        self.unread |= set(self.written) if family in _OVERWRITING else set()

    def is_elementwise(self, operands: list[Operand], shape: torch.Size) -> bool:
        """Whether each element of a result of this shape comes from the matching elements of the operands."""
        shapes = [operand.value.shape for operand in operands if isinstance(operand.value, Tensor)]
        return self.pointwise and all(
            len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            for own in shapes
        )


class Call:
    """An operator with its arguments. Make it before the operator runs, to copy what that will overwrite."""

    def __init__(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self._before: dict[int, Tensor] = {}
        if op.written:
            written = map(floats_of, _flat(self._written()))
            doomed = {values.untyped_storage() for values in written if values is not None}
            for x in _flat(self._read()):
                if (values := floats_of(x)) is not None and values.untyped_storage() in doomed:
                    self._before[id(x)] = values.clone()

    def run(self) -> Any:
        __tracebackhide__ = True
        return self.op.func(*self.args, **self.kwargs)

    def results(self, returned: Any) -> list[Result]:
        """What it returned, and then whatever else it wrote to."""
        values = [*_flat([returned])][: 1 if self.op.has_workspace else None]
        results = [Result(x, item) for item, x in enumerate(values)]
        for argument in self._written():
            written = enumerate(_flat([argument]))
            results += [Result(x, item) for item, x in written if not any(x is y for y in values)]
        return results

    def operands(self, result: Result) -> list[Operand]:
        """The tensors and numbers that went into a result."""
        read = self._read()
        if self.op.listwise:
            read = [x[result.item : result.item + 1] if isinstance(x, list | tuple) else x for x in read]
        operands = []
        for x in _flat(read):
            if (values := floats_of(x)) is not None:
                operands.append(Operand(self._before.get(id(x), values), values.untyped_storage()))
            elif is_plain(x) or isinstance(x, float | complex) or (self.op.pointwise and type(x) is int):
                operands.append(Operand(x))
        return operands

    def own_nan(self, position: int, nan: Tensor) -> Tensor:
        """The part of a result's mask `nan` that would be NaN even if no operand held one."""
        results = self._results_without_nan
        values = floats_of(results[position].value) if position < len(results) else None
        return nan & (values is not None and values.shape == nan.shape and values.isnan())

    @cached_property
    def _results_without_nan(self) -> list[Result]:
        bound = self._bound()
        tensors = [x for x in _flat([*bound.values()]) if isinstance(x, Tensor)]
        only_moves = self.op.moves and not (bound.get("accumulate") or bound.get("reduce"))
        if only_moves or not self.op.repeatable or not all(map(is_plain, tensors)):
            return []
        args, kwargs = tree_map_only(Tensor, self._without_nan, (self.args, self.kwargs))
        kwargs.pop("generator", None)
        again, device = Call(self.op, args, kwargs), tensors[0].device
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            try:
                return again.results(again.run())
            except RuntimeError:  # The stand-ins do not suit it.
                return []

    def _without_nan(self, tensor: Tensor) -> Tensor:
        """A copy from before the call. The stand-ins differ, and are in the domain of nearly any function."""
        tensor = self._before.get(id(tensor), tensor).clone()
        if floats_of(tensor) is None:
            return tensor
        nan = tensor.isnan()
        draws = torch.rand(int(nan.sum()), generator=torch.Generator().manual_seed(0), device="cpu")
        return tensor.masked_scatter_(nan, (0.25 + draws / 2).to(tensor))

    def _bound(self) -> dict[str, Any]:
        names = self.op.names or map(str, range(len(self.args)))
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def _read(self) -> list[Any]:
        return [x for name, x in self._bound().items() if name not in self.op.unread]

    def _written(self) -> list[Any]:
        bound = self._bound() if self.op.written else {}
        return [bound.get(name) for name in self.op.written]


@cache
def operator_of(func: Any) -> Operator:
    return Operator(func)


def floats_of(thing: Any) -> Tensor | None:
    """The dense floating-point values of a tensor, if it has any that can be looked at."""
    if isinstance(thing, Tensor) and not thing.is_meta:
        if thing.is_sparse:
            thing = stored_values(thing)
        elif thing.layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
            thing = thing.values()
    if not is_plain(thing) or is_zero_tensor(thing) or thing.itemsize == 1:  # float8 has no arithmetic.
        return None
    return thing if thing.is_floating_point() or thing.is_complex() else None


def is_plain(thing: Any) -> bool:
    """Whether it is an ordinary dense tensor, with memory of its own to look at."""
    if not isinstance(thing, Tensor) or type(thing).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return thing.layout == torch.strided and not (thing.is_meta or thing.is_nested)


def _flat(things: Sequence[Any]) -> Iterator[Any]:
    for thing in things:
        if isinstance(thing, list | tuple):
            yield from _flat(thing)
        else:
            yield thing
