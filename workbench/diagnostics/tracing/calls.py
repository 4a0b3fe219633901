"""What a torch operator reads and writes, from its schema."""

import cmath
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Their results are uninitialised, or are memory that exists already.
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
# Their further results are workspace, in part uninitialised.
_WITH_WORKSPACE = ("attention", "ctc_loss", "rnn", "embedding_bag", "batch_norm")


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


class Operator:
    """One overload, such as `aten.div_.Tensor`.

    Attributes:
        name: Such as "div_".
        computes: Whether it writes values at all.
        moves: Whether it only copies them.
    """

    def __init__(self, func: torch._ops.OpOverload) -> None:
        schema = func._schema
        self.name = schema.name.removeprefix("aten::")
        self.family = self.name.removeprefix("_foreach_").removesuffix("_")
        self.computes = not (func.is_view or torch.Tag.inplace_view in func.tags or self.family in _UNWRITTEN)
        self.moves = self.family in _MOVING
        self._foreach = self.name.startswith("_foreach_")
        self._pointwise = (
            torch.Tag.pointwise in func.tags or self._foreach or self.family in ("_to_copy", "copy")
        )
        self._workspace = "backward" not in self.name and any(word in self.name for word in _WITH_WORKSPACE)
        self._names = [argument.name for argument in schema.arguments]
        self._written = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        self._unread = {a.name for a in schema.arguments if a.is_out}
        self._unread |= set(self._written) if self.family in _OVERWRITING else set()

    def before(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[int, Tensor]:
        """Copies, by id, of the inputs that the call is about to overwrite."""
        if not self._written:
            return {}
        bound = self._bound(args, kwargs)
        written = map(floats_of, _flat([bound.get(name) for name in self._written]))
        doomed = {values.untyped_storage() for values in written if values is not None}
        return {
            id(x): values.clone()
            for x in _flat([x for name, x in bound.items() if name not in self._unread])
            if (values := floats_of(x)) is not None and values.untyped_storage() in doomed
        }

    def results(self, args: Sequence[Any], kwargs: dict[str, Any], returned: Any) -> list[Any]:
        if returned is None:
            bound = self._bound(args, kwargs)
            return [*_flat([bound.get(name) for name in self._written])]
        return [*_flat([returned])][: 1 if self._workspace else None]

    def operands(
        self, args: Sequence[Any], kwargs: dict[str, Any], before: dict[int, Tensor], result: int
    ) -> list[Operand]:
        """The tensors and numbers that went into the result at this position."""
        read = {name: x for name, x in self._bound(args, kwargs).items() if name not in self._unread}
        if self._foreach:
            read = {name: x[result] if isinstance(x, list | tuple) else x for name, x in read.items()}
        operands = []
        for x in _flat([*read.values()]):
            if (values := floats_of(x)) is not None:
                operands.append(Operand(before.get(id(x), values), values.untyped_storage()))
            elif _is_plain(x) or isinstance(x, float | complex) or (self._pointwise and type(x) is int):
                operands.append(Operand(x))
        return operands

    def is_elementwise(self, operands: list[Operand], shape: torch.Size) -> bool:
        """Whether each element of a result of this shape comes from the matching elements of the operands."""
        shapes = [operand.value.shape for operand in operands if isinstance(operand.value, Tensor)]
        return self._pointwise and all(
            len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            for own in shapes
        )

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self._names, args, strict=False)) | kwargs


@cache
def operator_of(func: torch._ops.OpOverload) -> Operator:
    return Operator(func)


def floats_of(thing: Any) -> Tensor | None:
    """The dense floating-point values of a tensor, if it has any that can be looked at."""
    if isinstance(thing, Tensor) and not thing.is_meta:
        if thing.is_sparse:
            thing = thing._values()
        elif thing.layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
            thing = thing.values()
    if not _is_plain(thing) or thing._is_zerotensor() or thing.itemsize == 1:  # float8 has no arithmetic.
        return None
    return thing if thing.is_floating_point() or thing.is_complex() else None


def _is_plain(thing: Any) -> bool:
    if not isinstance(thing, Tensor) or type(thing).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return thing.layout == torch.strided and not (thing.is_meta or thing.is_nested)


def _flat(things: Sequence[Any]) -> Iterator[Any]:
    for thing in things:
        if isinstance(thing, list | tuple):
            yield from _flat(thing)
        else:
            yield thing
