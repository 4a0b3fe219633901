"""Arguments in PyTorch3D's forms, and errors in its names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeAlias

import torch
from torch import Tensor

from workbench.dispatch.modes import is_concrete
from workbench.errors import GeometryError
from workbench.mesh.tensors import as_indices
from workbench.mesh.topology import Segments
from workbench.ops.options import Metric

# A padded tensor or a Pointclouds, ours or PyTorch3D's, which is recognized by its methods.
Clouds: TypeAlias = Any

# PyTorch3D's names for the arguments of our searches.
SEARCH_NAMES = {
    "query": "p1",
    "points": "p2",
    "query_lengths": "lengths1",
    "points_lengths": "lengths2",
    "k": "K",
}

_OPENING = re.compile(r"\w+: (\w+)")


def is_pointclouds(value: Any) -> bool:
    return not isinstance(value, Tensor) and hasattr(value, "points_padded")


def as_padded(
    function: str, name: str, clouds: Clouds, lengths_name: str, lengths: Any
) -> tuple[Tensor, Tensor | None]:
    """Points (N, P, D), and their lengths (N,) if there are any. The operators check the values."""
    if is_pointclouds(clouds):
        if lengths is not None:
            raise ValueError(f"{function}: {name} is a Pointclouds, which knows its {lengths_name} already.")
        return clouds.points_padded(), clouds.num_points_per_cloud()
    check_tensor(function, name, clouds, "N", "P", "D")
    if lengths is None:
        return clouds, None
    lengths = as_indices(lengths, f"{function}: {lengths_name}", clouds.device)
    check_tensor(function, lengths_name, lengths, len(clouds))
    return clouds, lengths


def cloud_sizes(clouds: Clouds) -> list[int]:
    """The number of points in each cloud, known without synchronizing."""
    if is_pointclouds(clouds):
        return [len(points) for points in clouds.points_list()]
    return [clouds.shape[1]] * len(clouds)


def check_tensor(function: str, name: str, value: Any, *shape: int | str) -> None:
    """That `value` is a tensor of this shape, in which a letter stands for any size."""
    if isinstance(value, Tensor) and value.ndim == len(shape):
        pairs = zip(value.shape, shape, strict=True)
        if all(isinstance(expected, str) or size == expected for size, expected in pairs):
            return
    found = f"one of shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
    sizes = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
    raise ValueError(f"{function}: {name} must be a tensor of shape ({sizes}), not {found}.")


def as_faces(function: str, faces: Tensor, device: torch.device) -> Tensor:
    """Indices on `device`. PyTorch3D takes floats for them too."""
    if faces.is_floating_point():
        if is_concrete(faces) and faces.frac().any():
            raise ValueError(f"{function}: faces must hold whole numbers, and these have fractions or NaN.")
        faces = faces.long()
    return as_indices(faces, f"{function}: faces", device)


def segments_from_first_rows(
    function: str, name: str, starts: Any, total: int, device: torch.device
) -> Segments:
    """How `total` packed rows divide among items whose first rows are `starts` (N,). This synchronizes."""
    check_tensor(function, name, starts, "N")
    bounds = [*as_indices(starts, f"{function}: {name}", starts.device).tolist(), total]
    counts = [stop - start for start, stop in pairwise(bounds)]
    if bounds[0] != 0 or any(count < 0 for count in counts):
        raise ValueError(f"{function}: {name} must start at 0, never fall, and not pass the {total} rows.")
    return Segments.from_counts(counts, device)


def as_metric(function: str, norm: int) -> Metric:
    if norm not in (1, 2):
        raise ValueError(f"{function}: norm must be 1 or 2, not {norm!r}.")
    return "cityblock" if norm == 1 else "sqeuclidean"


def length_mask(lengths: Tensor | None, count: int) -> Tensor | None:
    """The mask (N, count) of the rows that are not padding; None for all."""
    return None if lengths is None else torch.arange(count, device=lengths.device) < lengths[:, None]


@contextmanager
def translate_errors(function: str, native: str | None, **names: str) -> Iterator[None]:
    """Reword the errors of `wb.<native>`, or of a bare check, for a caller of `function`.

    They open with the operator and then the argument at fault, which `names` translates.
    """
    try:
        yield
    except (ValueError, TypeError) as error:
        text = str(error)
        if opening := _OPENING.match(text):
            text = f"{function}: {names.get(opening[1], opening[1])}{text[opening.end() :]}"
            if isinstance(error, GeometryError):
                text = _reworded_advice(text, native)
            error.args = (text,)
        raise


def _reworded_advice(text: str, native: str | None) -> str:
    """PyTorch3D's signatures have no `nan_policy`, so point to the operator that has."""
    text = text.replace("(batch[", "(meshes[")
    if native is None:
        text = text.replace(', give lengths if they are padding, or pass nan_policy="omit"', "")
        return text.replace('pass nan_policy="omit"', "remove them with wb.repair")
    return re.sub(r'[Pp]ass nan_policy="omit"', rf"\g<0> to wb.{native}", text)
