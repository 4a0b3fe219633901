"""Named values on the vertices or faces of a structure."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from workbench.mesh import Mesh
from workbench.view.model.arrays import Floats, as_exact_array, finite_rows, lengths, subsample

VertexOrFace = Literal["vertex", "face"]
VERTEX_AND_FACE: tuple[VertexOrFace, ...] = ("vertex", "face")
# Rows of any other shape, such as UVs, cannot be drawn, but a click lists them.
Kind = Literal["scalars", "colors", "vectors", "other"]

_NUM_SAMPLES = 50_000
# Whole numbers are classes if they take at most so many values, or at most the larger number if so named.
_MAX_CLASSES, _MAX_NAMED_CLASSES = 48, 5000
_CLASS_NAME = re.compile(r"label|class|segment|instance|cluster|material|(^|[ _])(id|part)s?$", re.IGNORECASE)
# A Gaussian splat's base color is 0.5 plus this constant of spherical harmonics times its f_dc columns.
_SPLAT_FACTOR, _SPLAT_COLUMNS = 0.28209479177387814, ("f_dc_0", "f_dc_1", "f_dc_2")


@dataclass(frozen=True, eq=False)
class Quantity:
    """Scalars (N,), colors (N, 3) or vectors (N, 3), one for each vertex or each face.

    Attributes:
        name: How the user chooses it. Quantities of one name share a color scale.
        origin: The user's argument, the mesh's own data, a panel's measure, or a gradient. A gradient's
            size is drawn on a log scale, and its lines point downhill.
        title: What the legend calls it, if not its name.
        label: What the selection's card calls it, if not its name.
        noun: What the legend calls its values, in the plural.
        is_default: False if it is to be drawn only once the user chooses it.
    """

    name: str
    kind: Kind
    element: VertexOrFace
    values: NDArray
    origin: Literal["given", "stored", "computed", "gradient"] = "given"
    title: str = ""
    label: str = ""
    noun: str = "values"
    is_default: bool = True

    @cached_property
    def nonfinite(self) -> NDArray[np.intp]:
        """The rows that hold a NaN or an infinity."""
        is_finite = np.isfinite(self.values)
        if is_finite.all():
            return np.empty(0, dtype=np.intp)
        return np.flatnonzero(~(is_finite if self.values.ndim == 1 else finite_rows(self.values)))

    @cached_property
    def finite(self) -> NDArray:
        """The other rows."""
        return np.delete(self.values, self.nonfinite, axis=0) if len(self.nonfinite) else self.values

    @cached_property
    def lengths(self) -> Floats:
        """Of vectors."""
        return lengths(self.values)

    @cached_property
    def digits(self) -> int:
        """Enough significant digits to tell its values apart, whatever offset they share."""
        if self.origin in ("computed", "gradient"):
            return 4
        sample = subsample(self.values, 1000).astype(np.float64) / 2
        sample = sample[np.isfinite(sample)]
        spread = float(np.ptp(sample)) if sample.size else 0.0
        if spread == 0:
            return 17
        return 5 + int(np.log10(1 + min(float(np.abs(sample).max()) / spread, 1e12)))

    @cached_property
    def classes(self) -> dict[int, int] | None:
        """For scalars that could be labels, how many elements have each. None for any other quantity."""
        if self.kind != "scalars" or self.origin in ("computed", "gradient") or len(self.finite) == 0:
            return None
        limit = _MAX_NAMED_CLASSES if _CLASS_NAME.search(self.name) else _MAX_CLASSES
        # A sample spares most quantities the sort.
        for values in subsample(self.finite, _NUM_SAMPLES // 10), self.finite:
            labels, counts = np.unique(values, return_counts=True)
            if len(labels) > limit or (labels.dtype.kind == "f" and not _are_labels(labels)):
                return None
        return dict(zip(map(int, labels.tolist()), counts.tolist(), strict=True))

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """Colors as bytes (N, 3). A file's own are taken as they come, from 0 to 1 or from 0 to 255."""
        if self.values.dtype == np.uint8:
            return self.values
        is_bytes = self.origin == "stored" and self.finite.max(initial=0) > 2
        scaled = np.nan_to_num(self.values.astype(np.float32)).clip(0, 255 if is_bytes else 1)
        return (scaled * (1 if is_bytes else 255)).round().astype(np.uint8)


def _are_labels(distinct: Floats) -> bool:
    """Files often store labels as floats."""
    return bool(((distinct == distinct.round()) & (np.abs(distinct) < 2**24)).all())


def stored_quantities(mesh: Mesh) -> list[Quantity]:
    """An unbatched mesh's vertex and face data, and the colors of a Gaussian splat."""
    quantities = []
    data = mesh.vertex_data
    if "colors" not in data and all(name in data and data[name].ndim == 1 for name in _SPLAT_COLUMNS):
        columns = np.stack([as_exact_array(data[name]) for name in _SPLAT_COLUMNS], -1)
        colors = (0.5 + _SPLAT_FACTOR * columns).clip(0, 1)
        quantities.append(Quantity("colors", "colors", "vertex", colors, "stored"))
    for element in VERTEX_AND_FACE:
        for name, rows in mesh.data_of(element).items():
            if not rows.is_complex():
                kind, values = _classify(name, element, rows)
                quantities.append(Quantity(str(name), kind, element, as_exact_array(values), "stored"))
    return quantities


def _classify(name: str, element: VertexOrFace, rows: Tensor) -> tuple[Kind, Tensor]:
    """The kind of some stored data, and its rows in the shape of that kind."""
    if element == "face" and rows.shape[1:] in [(3, 3), (3, 4)]:
        rows = rows.double().mean(1)
    if rows.shape[1:] in [(), (1,)]:
        return "scalars", rows.reshape(len(rows))
    if rows.shape[1:] in [(3,), (4,)] and re.search("colou?r|rgb", str(name), re.IGNORECASE):
        return "colors", rows[:, :3]
    if rows.shape[1:] == (3,) and rows.is_floating_point():
        return "vectors", rows
    return "other", rows.flatten(1)


def own_colors(quantities: list[Quantity]) -> Quantity | None:
    """The stored "colors", unless they are white throughout, which is an exporter's filler."""
    stored = (each for each in quantities if (each.name, each.kind) == ("colors", "colors"))
    return next((each for each in stored if (each.rgb <= 229).any()), None)
