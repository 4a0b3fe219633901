"""What a call of a torch operator reads and writes, according to the operator's schema."""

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

# Operators that write no values: their results are uninitialized, or are memory that exists already.
_ALLOCATION_OPS = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
_ALLOCATION_OPS |= {"resize", "resize_as", "set", "_unsafe_view", "_reshape_alias", "record_stream"}
# Operators that do not read the tensor that they write to.
_OVERWRITE_OPS = {"copy", "fill", "zero"}
# Operators that copy values without computing with them. This is also how a NaN is put in as a marker.
_COPY_OPS = _OVERWRITE_OPS | {"_to_copy", "clone", "cat", "stack", "where", "repeat", "roll", "flip", "sort"}
_COPY_OPS |= {"topk", "full", "full_like", "new_full", "scalar_tensor", "lift_fresh_copy", "constant_pad_nd"}
_COPY_OPS |= {"index", "index_select", "index_put", "index_copy", "index_fill", "gather", "scatter", "take"}
_COPY_OPS |= {"masked_select", "masked_fill", "masked_scatter", "select_scatter", "slice_scatter"}
_COPY_OPS |= {"tril", "triu", "_pin_memory"}
# Like the `_foreach_` operators, these work on lists of tensors, element by element.
_FUSED_OPTIMIZER_OPS = {"_fused_adagrad", "_fused_adam", "_fused_adamw", "_fused_sgd"}
# If an operator's name contains one of these, its results after the first are partly uninitialized workspace.
_WORKSPACE_NAME_PARTS = ("attention", "ctc_loss", "rnn", "embedding_bag", "batch_norm")
# Normalization layers update these arguments in training, and most of their schemas do not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")


class Operand(NamedTuple):
    """A tensor or a number that an operator read.

    Attributes:
        value: Its value before the call.
        storage: The memory that a floating-point tensor was read from. None for anything else.
    """

    value: Any
    storage: torch.UntypedStorage | None = None

    def nan_mask(self) -> Tensor | bool:
        if self.storage is not None:
            return self.value.isnan()
        return isinstance(self.value, float | complex) and cmath.isnan(self.value)

    def has_nan(self) -> bool:
        mask = self.nan_mask()
        return bool(mask.any()) if isinstance(mask, Tensor) else mask


class Output(NamedTuple):
    """Something that a call returned or wrote to, and its position if it is part of a list."""

    value: Any
    list_index: int


class TorchOperator:
    """One overload, such as `aten.div_.Tensor`, or a higher-order operator, such as `cond`.

    Attributes:
        name: Such as "div_".
        writes_values: Whether it writes any values, unlike a view or `empty`.
        only_copies: Whether it copies values without computing with them.
        is_foreach: Whether each tensor in its list of outputs comes from the matching ones of its arguments.
        is_pointwise: Whether each element of an output comes from the matching elements of its arguments.
        can_rerun: Whether running it again affects nothing but its arguments and random generators.
        returns_workspace: Whether its results after the first may be uninitialized.
        argument_names: The names of its arguments, in order.
        written_names: The arguments that it may write to.
        write_only_names: The arguments that it does not read.
    """

    def __init__(self, func: Any) -> None:
        self.func = func
        if isinstance(func, OpOverload):
            self.name = operator_schema(func).name.removeprefix("aten::")
            tags, arguments = func.tags, operator_schema(func).arguments
            is_view = func.is_view or torch.Tag.inplace_view in tags
            self.can_rerun = func.namespace == "aten"
        else:
            self.name, tags, arguments = func.name(), [], []
            is_view = self.can_rerun = False
        base_name = self.name.removeprefix("_foreach_").removesuffix("_")
        is_forward = "backward" not in self.name
        self.writes_values = not (is_view or base_name in _ALLOCATION_OPS)
        self.only_copies = base_name in _COPY_OPS
        self.is_foreach = self.name.startswith("_foreach_") or base_name in _FUSED_OPTIMIZER_OPS
        self.is_pointwise = (
            torch.Tag.pointwise in tags or self.is_foreach or base_name in ("_to_copy", "copy")
        )
        self.returns_workspace = is_forward and any(part in self.name for part in _WORKSPACE_NAME_PARTS)
        self.argument_names = [argument.name for argument in arguments]
        self.written_names = [
            argument.name
            for argument in arguments
            if (argument.alias_info and argument.alias_info.is_write)
            or (is_forward and argument.name in _RUNNING_STATISTICS)
        ]
        self.write_only_names = {argument.name for argument in arguments if argument.is_out}
        if base_name in _OVERWRITE_OPS:
            self.write_only_names.update(self.written_names)

    def is_elementwise_for(self, operands: list[Operand], output_shape: torch.Size) -> bool:
        """Whether it is pointwise, and all of these operands broadcast to the output."""
        shapes = [operand.value.shape for operand in operands if isinstance(operand.value, Tensor)]
        return self.is_pointwise and all(_broadcasts_to(shape, output_shape) for shape in shapes)


class OperatorCall:
    """An operator with its arguments. Create it before the operator runs, to copy what that overwrites."""

    def __init__(self, op: TorchOperator, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self._original_values: dict[int, Tensor] = {}  # By the `id` of each argument that is overwritten.
        if op.written_names:
            written = map(float_values, _flatten(self._written_arguments()))
            written_storages = {values.untyped_storage() for values in written if values is not None}
            for argument in _flatten(self._read_arguments()):
                values = float_values(argument)
                if values is not None and values.untyped_storage() in written_storages:
                    self._original_values[id(argument)] = values.clone()

    def run(self) -> Any:
        __tracebackhide__ = True
        return self.op.func(*self.args, **self.kwargs)

    def outputs(self, result: Any) -> list[Output]:
        """The parts of the `result` that `run` returned, and then whatever else the call wrote to."""
        returned = list(_flatten([result]))
        if self.op.returns_workspace:
            returned = returned[:1]
        outputs = [Output(value, index) for index, value in enumerate(returned)]
        for argument in self._written_arguments():
            for index, value in enumerate(_flatten([argument])):
                if not any(value is other for other in returned):
                    outputs.append(Output(value, index))
        return outputs

    def operands(self, output: Output) -> list[Operand]:
        """The tensors and numbers that went into an output."""
        arguments = self._read_arguments()
        if self.op.is_foreach:
            matching = slice(output.list_index, output.list_index + 1)
            arguments = [x[matching] if isinstance(x, list | tuple) else x for x in arguments]
        operands = []
        for argument in _flatten(arguments):
            # An int is a value in pointwise arithmetic. Elsewhere it is a dimension or a size.
            is_number = isinstance(argument, float | complex) or (
                self.op.is_pointwise and type(argument) is int
            )
            if (values := float_values(argument)) is not None:
                original = self._original_values.get(id(argument), values)
                operands.append(Operand(original, values.untyped_storage()))
            elif is_number or is_plain_tensor(argument):
                operands.append(Operand(argument))
        return operands

    def new_nan_mask(self, output_index: int, nan_mask: Tensor) -> Tensor:
        """The part of one output's `nan_mask` that would be NaN even if no operand held a NaN."""
        outputs = self._outputs_without_input_nan
        values = float_values(outputs[output_index].value) if output_index < len(outputs) else None
        if values is None or values.shape != nan_mask.shape:
            return torch.zeros_like(nan_mask)
        return nan_mask & values.isnan()

    @cached_property
    def _outputs_without_input_nan(self) -> list[Output]:
        """The outputs of a second run with every NaN argument replaced. Empty if there cannot be one."""
        arguments = self._arguments_by_name()
        tensors = [x for x in _flatten([*arguments.values()]) if isinstance(x, Tensor)]
        only_copies = self.op.only_copies and not (arguments.get("accumulate") or arguments.get("reduce"))
        if only_copies or not self.op.can_rerun or not all(map(is_plain_tensor, tensors)):
            return []
        args, kwargs = tree_map_only(Tensor, self._copy_without_nan, (self.args, self.kwargs))
        kwargs.pop("generator", None)
        rerun, device = OperatorCall(self.op, args, kwargs), tensors[0].device
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            try:
                return rerun.outputs(rerun.run())
            except RuntimeError:  # The operator does not accept the replacement values.
                return []

    def _copy_without_nan(self, tensor: Tensor) -> Tensor:
        """The tensor as it was before the call, with each NaN replaced.

        The replacements are distinct, and between 0.25 and 0.75, where nearly every function is defined.
        """
        tensor = self._original_values.get(id(tensor), tensor).clone()
        if float_values(tensor) is None:
            return tensor
        nan_mask = tensor.isnan()
        uniforms = torch.rand(int(nan_mask.sum()), generator=torch.Generator().manual_seed(0), device="cpu")
        return tensor.masked_scatter_(nan_mask, (0.25 + uniforms / 2).to(tensor))

    def _arguments_by_name(self) -> dict[str, Any]:
        names = self.op.argument_names or map(str, range(len(self.args)))
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def _read_arguments(self) -> list[Any]:
        arguments = self._arguments_by_name()
        return [value for name, value in arguments.items() if name not in self.op.write_only_names]

    def _written_arguments(self) -> list[Any]:
        arguments = self._arguments_by_name() if self.op.written_names else {}
        return [arguments.get(name) for name in self.op.written_names]


@cache
def operator_of(func: Any) -> TorchOperator:
    """The cached description of one of torch's operator objects."""
    return TorchOperator(func)


def float_values(value: Any) -> Tensor | None:
    """A floating-point tensor itself, or the stored values of a sparse one. None for anything else."""
    if isinstance(value, Tensor) and not value.is_meta:
        if value.is_sparse:
            value = stored_values(value)
        elif value.layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
            value = value.values()
    if not is_plain_tensor(value) or is_zero_tensor(value):
        return None
    if value.itemsize == 1:  # float8 has no arithmetic.
        return None
    return value if value.is_floating_point() or value.is_complex() else None


def is_plain_tensor(value: Any) -> bool:
    """Whether it is an ordinary dense tensor, with memory of its own that can be read."""
    if not isinstance(value, Tensor) or type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return value.layout == torch.strided and not (value.is_meta or value.is_nested)


def _broadcasts_to(shape: torch.Size, target: torch.Size) -> bool:
    sizes = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, target_size) for size, target_size in sizes)


def _flatten(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flatten(value)
        else:
            yield value
