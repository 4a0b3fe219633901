"""The neighbour search and farthest-point sampling, as operators without derivatives."""

from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from workbench.dispatch.backends import backend_for, kernels
from workbench.dispatch.batching import Questions, batch_of, flatten, flatten_optional
from workbench.dispatch.library import operator
from workbench.dispatch.memory import check_room


class Prebuilt:
    """Keeps the backends' indexes of `points`, which must never change, for as long as it lives.

    An operator's arguments are only tensors and numbers, so `search` finds this by the points' address.
    """

    def __init__(self, points: Tensor, sound: Tensor | None, dtype: torch.dtype) -> None:
        self._points, self._sound = points, sound
        self._built: dict[tuple[str, torch.dtype], tuple[Tensor, Tensor | None, Any]] = {}
        if points.numel() and (sound is None or sound.numel()):
            _prebuilt[points.data_ptr()] = self
            self.for_search(dtype)

    def for_search(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None, Any]:
        """The flat points, their mask and their index, for the backend now in use."""
        device = self._points.device
        key = backend_for(device), dtype
        if key not in self._built:
            points, sound = _flat_cloud(self._points, self._sound, dtype)
            self._built[key] = points, sound, kernels("neighbours", device).build_index(points, sound)
        return self._built[key]


_prebuilt: WeakValueDictionary[int, Prebuilt] = WeakValueDictionary()


def _flat_cloud(points: Tensor, sound: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    batch = batch_of((points, 2), (sound, 1))
    return flatten(points if points.dtype == dtype else points.to(dtype), batch, 2), flatten_optional(
        sound, batch, 1
    )


def _empty_neighbours(
    query: Tensor, wanted: Tensor | None, points: Tensor, sound: Tensor | None, k: int, *_: Any
) -> tuple[Tensor, Tensor]:
    shape = (*batch_of((query, 2), (wanted, 1), (points, 2), (sound, 1)), query.shape[-2], k)
    return query.new_empty(shape), query.new_empty(shape, dtype=torch.int64)


@operator(
    "search(Tensor query, Tensor? wanted, Tensor points, Tensor? sound, SymInt k, str metric,"
    " float? radius) -> (Tensor, Tensor)",
    fake=_empty_neighbours,
    core_dims=(2, 1, 2, 1),
)
def search(
    query: Tensor,
    wanted: Tensor | None,
    points: Tensor,
    sound: Tensor | None,
    k: int,
    metric: str,
    radius: float | None,
) -> tuple[Tensor, Tensor]:
    """`portable.neighbours.search` in the query's dtype, over batch dimensions that broadcast."""
    shape = (*batch_of((query, 2), (wanted, 1), (points, 2), (sound, 1)), query.shape[-2], k)
    check_room(prod(shape) * (query.element_size() + 8), query.device, f"Neighbours of shape {shape}")
    if prod(shape) == 0 or points.shape[-2] == 0:
        return query.new_full(shape, torch.inf), query.new_full(shape, -1, dtype=torch.int64)
    questions = Questions(batch_of((points, 2), (sound, 1)), shape[:-2], query.shape[-2])
    prebuilt = _prebuilt.get(points.data_ptr())
    points, sound, index = (
        prebuilt.for_search(query.dtype) if prebuilt else (*_flat_cloud(points, sound, query.dtype), None)
    )
    cityblock = metric == "cityblock"
    dists, idx = kernels("neighbours", query.device).search(
        questions.group(query, 2),
        None if wanted is None else questions.group(wanted, 1),
        points,
        sound,
        k,
        cityblock,
        torch.inf if radius is None else radius_limit(radius, cityblock, query.dtype),
        index,
    )
    if metric == "euclidean":
        _take_roots(dists)
    return questions.ungroup(dists), questions.ungroup(idx)


def _take_roots(squared: Tensor) -> None:
    """In place, and correctly rounded, as `radius_limit` expects. On the CPU, torch's roots are not."""
    if squared.is_cpu:
        values = squared.numpy()
        np.sqrt(values, out=values)
    else:
        squared.sqrt_()


def radius_limit(radius: float, cityblock: bool, dtype: torch.dtype) -> float:
    """The largest kernel distance whose length, as the caller will see it rounded, is below `radius`."""
    if radius == 0:
        return -1.0
    with np.errstate(over="ignore", under="ignore"):
        length = (np.float32 if dtype == torch.float32 else np.float64)(radius)
        limit = length if cityblock else length * length
        while limit > 0 and (limit if cityblock else np.sqrt(limit)) >= length:
            limit = np.nextafter(limit, -limit)
    return float(limit)


@operator(
    "farthest_points(Tensor points, Tensor? sound, Tensor start, SymInt n) -> Tensor",
    fake=lambda points, sound, start, n: start.new_empty((*batch_of((points, 2), (sound, 1), (start, 0)), n)),
    core_dims=(2, 1, 0),
)
def farthest_points(points: Tensor, sound: Tensor | None, start: Tensor, n: int) -> Tensor:
    """`portable.farthest.farthest_points` over batch dimensions that broadcast."""
    batch = batch_of((points, 2), (sound, 1), (start, 0))
    check_room(prod(batch) * n * 8, points.device, f"Indices of shape {(*batch, n)}")
    if prod(batch) * n == 0 or points.shape[-2] == 0:
        return start.new_full((*batch, n), -1)
    idx = kernels("farthest", points.device).farthest_points(
        flatten(points, batch, 2), flatten_optional(sound, batch, 1), flatten(start, batch, 0), n
    )
    return idx.view(*batch, n)
