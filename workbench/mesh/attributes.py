"""A mesh's named values for each vertex or face, and its text metadata."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.mesh.tensors import TensorLike, as_tensor, row_axis

Element: TypeAlias = Literal["vertex", "face"]
Data: TypeAlias = dict[str, Tensor]
Metadata: TypeAlias = dict[str, tuple[str, ...]]
UpAxis: TypeAlias = Literal["y", "z"]

ELEMENTS: tuple[Element, Element] = ("vertex", "face")


def as_data(data: Mapping[str, TensorLike] | None, element: Element, verts: Tensor, count: int) -> Data:
    """`data` as tensors on the device of `verts`, checked to have a row for each of `count` elements."""
    if data is not None and not isinstance(data, Mapping):
        raise TypeError(
            f"{element}_data must map names to per-{element} values, not be a {type(data).__name__}."
        )
    tensors = {}
    for name, value in (data or {}).items():
        label = f"{element}_data[{name!r}]"
        tensors[name] = as_tensor(value, label).to(verts.device)
        row_axis(tensors[name], verts.shape[:-2], count, label, element)
    return tensors


def as_metadata(metadata: Mapping[str, Sequence[str]] | None) -> Metadata:
    """`metadata` as a dict of tuples, checked to hold only strings."""
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must map names to lists of text, not be a {type(metadata).__name__}.")
    for name, texts in (metadata or {}).items():
        if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in (name, *texts)):
            raise TypeError(f"metadata[{name!r}] must be a list of strings under a string, not {texts!r}.")
    # Plain strings, because `torch.load` refuses NumPy's.
    return {str(name): tuple([str(text) for text in texts]) for name, texts in (metadata or {}).items()}


def with_own_storage(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it is a view of a larger one, all of which a pickle would store."""
    if type(tensor) is not Tensor or not is_concrete(tensor):
        return tensor
    if tensor.untyped_storage().nbytes() <= tensor.numel() * tensor.element_size():
        return tensor
    with torch.inference_mode(False):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
