"""Tiny inputs on which a Triton kernel must agree with `portable/` before it is trusted.

A trial runs the very binaries that a call is about to use, so it compiles little that the call would not.
Inputs lie on a lattice, where ties are many and a wrong order shows.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.portable import farthest, graph, neighbours, smoothing, surface


class Variant(NamedTuple):
    """What decides the binaries behind a call."""

    function: str
    dtype: torch.dtype
    dims: int = 3
    method: str = ""
    k: int = 0


# What the operators use with their default options, by module.
USUAL = {
    "neighbours": [
        Variant("search", torch.float32, 3, "scan", 5),
        Variant("search", torch.float32, 3, "walk", 5),
    ],
    "farthest": [Variant("farthest_points", torch.float32)],
    "surface": [Variant("pick_faces", torch.float32)],
    "smoothing": [Variant("smooth", torch.float32)],
}


def variant_of(kernels: ModuleType, function: str, *args: Any) -> Variant | None:
    """None for a function that launches no kernel."""
    if function == "build_index":
        return None
    dtype, dims = args[0].dtype, 3 if args[0].shape[-1] == 3 else 2
    if function != "search":
        return Variant(function, dtype, dims)
    query, _, points, _, k, _, _, index = args
    return Variant(function, dtype, dims, *kernels.variant(query, points, k, index is not None))


def passes(kernels: ModuleType, variant: Variant, device: torch.device) -> bool:
    """Whether `kernels` on the device give what `portable/` gives on the CPU. This waits for the device."""
    twin, make_arguments = _TRIALS[variant.function]
    ours = (
        partial(kernels.search_by, variant.method) if variant.method else getattr(kernels, variant.function)
    )
    args = make_arguments(_Dice(variant.dtype), variant)
    actual = tree_leaves(ours(*tree_map_only(Tensor, lambda tensor: tensor.to(device), args)))
    expected = tree_leaves(getattr(twin, variant.function)(*args))
    slack = 1000 * torch.finfo(variant.dtype).eps if twin is smoothing else 0  # Its sums may be reordered.
    return all(
        a.shape == b.shape and torch.allclose(a.cpu(), b, slack, slack)
        for a, b in zip(actual, expected, strict=True)
    )


class _Dice:
    """Random CPU tensors that leave torch's global generator alone."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._generator = dtype, torch.Generator("cpu").manual_seed(0)

    def integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self._generator, device="cpu")

    def lattice(self, *shape: int) -> Tensor:
        """Sevenths, so that the arithmetic rounds."""
        return self.integers(8, *shape).to(self._dtype) / 7

    def mask(self, *shape: int) -> Tensor:
        return self.integers(8, *shape) > 0


def _search(dice: _Dice, variant: Variant) -> tuple[Any, ...]:
    count = 2100 if variant.k < 16 else 4300  # Enough for two parts, chunks or levels.
    query, points = dice.lattice(2, 3, variant.dims), dice.lattice(2, count, variant.dims)
    return query, None, points, dice.mask(2, count), variant.k, False, torch.inf


def _farthest(dice: _Dice, variant: Variant) -> tuple[Any, ...]:
    sound = dice.mask(2, 2100)
    return dice.lattice(2, 2100, variant.dims), sound, sound.int().argmax(1), 6


def _surface(dice: _Dice, variant: Variant) -> tuple[Any, ...]:
    offsets, draws = (
        torch.tensor([0, 100, 100, 300], device="cpu"),
        dice.integers(997, 2, 3, 40).double() / 997,
    )
    return dice.lattice(2, 50, 3), dice.integers(50, 300, 3), dice.mask(2, 300), offsets, draws


def _laplacian(dice: _Dice, variant: Variant) -> tuple[Any, ...]:
    edges = dice.integers(150, 1, 400, 2)
    edges[:, :140, 0] = 0  # A hub.
    return dice.lattice(2, 150, 3), graph.adjacency(edges, 150), dice.lattice(2, 400) / 16


def _smooth(dice: _Dice, variant: Variant) -> tuple[Any, ...]:
    return *_laplacian(dice, variant), True, [dice.lattice(1, 150)], ~dice.mask(2, 150), 1


_TRIALS: dict[str, tuple[ModuleType, Callable[[_Dice, Variant], tuple[Any, ...]]]] = {
    "search": (neighbours, _search),
    "farthest_points": (farthest, _farthest),
    "pick_faces": (surface, _surface),
    "laplacian": (smoothing, _laplacian),
    "smooth": (smoothing, _smooth),
}
