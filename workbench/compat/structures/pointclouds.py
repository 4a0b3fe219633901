"""A batch of clouds behind PyTorch3D's accessors."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.compat._arguments import check_tensor
from workbench.compat._rows import Rows, are_same_size
from workbench.compat.ops import estimate_pointcloud_normals
from workbench.compat.structures._layouts import (
    as_tensor_list,
    bounding_boxes,
    item_indices,
    offset_rows,
    scale_rows,
    split_slices,
)
from workbench.dispatch.modes import is_concrete
from workbench.mesh.topology import Segments
from workbench.ops.options import as_count
from workbench.torch_internals import GetAttrKey, register_pytree_node

_Values: TypeAlias = Tensor | Sequence[Tensor]


@public_class("workbench.compat.structures")
class Pointclouds:
    """Clouds of different sizes, perhaps with normals and features, under PyTorch3D's interface.

    Values come in three layouts. A `list` has one tensor for each cloud. `packed` has those end to end.
    `padded` is (N, longest, C), with zeros. Normals and features that were not given are None in all three.
    The layout in which values were given comes back as those very tensors, so `.grad` is there.

    Args:
        points: A list of (P, 3), or a tensor (N, P, 3), all of whose rows count as points.
        normals: A row (3,) for each point, as a list or padded.
        features: Likewise, with rows (C,).

    Example:
        >>> Pointclouds([torch.ones(2, 3), torch.ones(5, 3)]).points_padded().shape
        torch.Size([2, 5, 3])
    """

    def __init__(
        self, points: _Values, normals: _Values | None = None, features: _Values | None = None
    ) -> None:
        items = as_tensor_list("Pointclouds", "points", points, 3)
        self._counts = tuple(len(item) for item in items)
        self._fields: dict[str, Rows] = {}
        for name, values in {"points": points, "normals": normals, "features": features}.items():
            if values is not None:
                self._fields[name] = self._as_rows(name, values)

    @property
    def device(self) -> torch.device:
        """The device of the points."""
        return self._fields["points"].device

    @property
    def equisized(self) -> bool:
        """Whether there are clouds, and all have the same number of points."""
        return len(self) > 0 and are_same_size(self._counts)

    @property
    def valid(self) -> Tensor:
        """(N,) which clouds have points."""
        return self.num_points_per_cloud() > 0

    def isempty(self) -> bool:
        """Whether no cloud has a point."""
        return sum(self._counts) == 0

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> Self:
        """A batch of the chosen clouds, even of one."""
        items = item_indices(index, len(self))
        fields = {name: rows.select(items) for name, rows in self._fields.items()}
        return self._of(fields["points"].counts, fields)

    def __getstate__(self) -> State:
        own_attributes = vars(Pointclouds._from_packed((), {}))
        padded = {name: rows for name, rows in self._fields.items() if rows.source == "padded"}
        return make_state(
            num_points=self._counts,
            packed=self._rows,
            padded={name: rows.padded() for name, rows in padded.items() if self.equisized},
            # What a subclass or a user has added.
            attributes={name: value for name, value in vars(self).items() if name not in own_attributes},
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Pointclouds, state)
        vars(self).update(state["attributes"])
        self._counts = counts = state["num_points"]
        self._fields = {name: Rows("packed", [rows], counts) for name, rows in state["packed"].items()}
        self._fields |= {name: Rows("padded", [rows], counts) for name, rows in state["padded"].items()}

    def __repr__(self) -> str:
        shapes = [f"{name}={tuple(rows.shape)}" for name, rows in self._rows.items()]
        return f"{type(self).__name__}(len={len(self)}, {', '.join(shapes)})"

    def points_list(self) -> list[Tensor]:
        """The points (P, 3) of each cloud."""
        return self._fields["points"].items()

    def points_packed(self) -> Tensor:
        """(P, 3) the points of all clouds, end to end."""
        return self._fields["points"].packed()

    def points_padded(self) -> Tensor:
        """(N, longest, 3) the points of each cloud, and then padding."""
        return self._fields["points"].padded()

    def normals_list(self) -> list[Tensor] | None:
        """The normals (P, 3) of each cloud, if there are any."""
        return self._fields["normals"].items() if "normals" in self._fields else None

    def normals_packed(self) -> Tensor | None:
        """(P, 3) the normals of all clouds, end to end, if there are any."""
        return self._fields["normals"].packed() if "normals" in self._fields else None

    def normals_padded(self) -> Tensor | None:
        """(N, longest, 3) the normals of each cloud and then padding, if there are any."""
        return self._fields["normals"].padded() if "normals" in self._fields else None

    def features_list(self) -> list[Tensor] | None:
        """The features (P, C) of each cloud, if there are any."""
        return self._fields["features"].items() if "features" in self._fields else None

    def features_packed(self) -> Tensor | None:
        """(P, C) the features of all clouds, end to end, if there are any."""
        return self._fields["features"].packed() if "features" in self._fields else None

    def features_padded(self) -> Tensor | None:
        """(N, longest, C) the features of each cloud and then padding, if there are any."""
        return self._fields["features"].padded() if "features" in self._fields else None

    def num_points_per_cloud(self) -> Tensor:
        """(N,) how many points each cloud has."""
        return torch.tensor(self._counts, dtype=torch.int64, device=self.device)

    def cloud_to_packed_first_idx(self) -> Tensor:
        """(N,) the packed row at which each cloud starts."""
        counts = self.num_points_per_cloud()
        return counts.cumsum(0) - counts

    def packed_to_cloud_idx(self) -> Tensor:
        """(P,) the cloud of each packed point, which is a `batch` vector."""
        return self._segments().item_ids

    def padded_to_packed_idx(self) -> Tensor:
        """(P,) the row of each packed point in `points_padded().reshape(-1, 3)`."""
        return self._segments().padded_indices()

    def get_cloud(self, index: int) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """One cloud's points, normals and features."""
        if not isinstance(index, int) or not 0 <= index < len(self):
            raise ValueError(f"get_cloud: there is no cloud {index!r} in a batch of {len(self)}.")
        rows = {name: field.item(index) for name, field in self._fields.items()}
        return rows["points"], rows.get("normals"), rows.get("features")

    def get_bounding_boxes(self) -> Tensor:
        """(N, 3, 2) each cloud's minimum and maximum coordinates."""
        return bounding_boxes(self.points_list())

    def inside_box(self, box: Tensor) -> Tensor:
        """(P,) which packed points lie in a box or on its sides.

        Args:
            box: The lowest corner and then the highest: (2, 3), or (N, 2, 3) with a box for each cloud.
        """
        is_shared = getattr(box, "shape", None) in ((2, 3), (1, 2, 3))
        if not is_shared:
            check_tensor("inside_box", "box", box, len(self), 2, 3)
        box = box.to(self.device).reshape(-1, 2, 3)
        if is_concrete(box) and not (box[:, 0] <= box[:, 1]).all():
            raise ValueError("inside_box: box must give the lowest corner first, and then the highest.")
        lowest, highest = (box if is_shared else box[self.packed_to_cloud_idx()]).unbind(1)
        points = self.points_packed()
        return ((lowest <= points) & (points <= highest)).all(-1)

    def estimate_normals(
        self, neighborhood_size: int = 50, disambiguate_directions: bool = True, assign_to_self: bool = False
    ) -> Tensor:
        """(N, longest, 3) from `ops.estimate_pointcloud_normals`. `assign_to_self` also stores them here."""
        normals = estimate_pointcloud_normals(self, neighborhood_size, disambiguate_directions)
        if assign_to_self:
            self._fields = {**self._fields, "normals": self._as_rows("normals", normals)}
        return normals

    def subsample(self, max_points: int | Sequence[int] | Tensor) -> Self:
        """At most so many points of each cloud, drawn without replacement from torch's global generator.

        `max_points` is one number, or one for each cloud. If no cloud is larger, this object is returned.
        """
        given: Any = max_points.tolist() if hasattr(max_points, "tolist") else max_points
        given = given if isinstance(given, Sequence) else [given] * len(self)
        if len(given) != len(self):
            raise ValueError(f"subsample: max_points has {len(given)} numbers for {len(self)} clouds.")
        limits = [as_count("subsample", "max_points", limit, 0) for limit in given]
        counts = [min(pair) for pair in zip(self._counts, limits, strict=True)]
        if tuple(counts) == self._counts:
            return self
        kept = []
        for start, size, count in zip(self._segments().starts, self._counts, counts, strict=True):
            order = torch.randperm if count < size else torch.arange
            kept.append(start + order(size, device=self.device)[:count])
        idx = torch.cat(kept)
        return self._from_packed(counts, {name: rows[idx] for name, rows in self._rows.items()})

    def offset(self, offsets_packed: Tensor) -> Self:
        """A copy, moved by (P, 3), or all by (3,)."""
        return self.clone().offset_(offsets_packed)

    def offset_(self, offsets_packed: Tensor) -> Self:
        """As `offset`, but it changes and returns this batch."""
        return self._set_points(offset_rows("offset", self.points_packed(), offsets_packed))

    def scale(self, scale: float | Tensor) -> Self:
        """A copy, scaled about the origin by one number, or by (N,) or (N, 3) for each cloud."""
        return self.clone().scale_(scale)

    def scale_(self, scale: float | Tensor) -> Self:
        """As `scale`, but it changes and returns this batch."""
        return self._set_points(scale_rows("scale", self.points_packed(), self._segments(), scale))

    def update_padded(
        self,
        new_points_padded: Tensor,
        new_normals_padded: Tensor | None = None,
        new_features_padded: Tensor | None = None,
    ) -> Self:
        """With these values (N, longest, C), whose padding is ignored. Those not given are kept."""
        fields = dict(self._fields)
        inputs = {"points": new_points_padded, "normals": new_normals_padded, "features": new_features_padded}
        for name, values in inputs.items():
            if values is not None:
                shape = len(self), max([0, *self._counts]), "C" if name == "features" else 3
                check_tensor("update_padded", f"new_{name}_padded", values, *shape)
                fields[name] = Rows("padded", [values], self._counts)
        return self._of(self._counts, fields)

    def extend(self, N: int) -> Self:
        """Each cloud N times in a row."""
        copies = range(as_count("extend", "N", N, 1))
        return self[[i for i in range(len(self)) for _ in copies]].clone()

    def split(self, split_sizes: Sequence[int]) -> list[Self]:
        """Batches of these lengths, in order."""
        return [self[part] for part in split_slices(split_sizes)]

    def clone(self) -> Self:
        """A copy that shares no coordinates with this batch. Gradients flow through it."""
        return self._map_rows(Tensor.clone)

    def detach(self) -> Self:
        """The same values, cut off from their gradients."""
        return self._map_rows(Tensor.detach)

    def to(self, device: torch.device | str | int, copy: bool = False) -> Self:
        """On `device`; the same object if it is there already, unless `copy` is set."""
        moved = self._map_rows(lambda rows: rows.to(device=device, copy=copy))
        return self if moved.device == self.device and not copy else moved

    def cpu(self) -> Self:
        """As `to("cpu")`."""
        return self.to("cpu")

    def cuda(self) -> Self:
        """As `to("cuda")`."""
        return self.to("cuda")

    @property
    def _rows(self) -> dict[str, Tensor]:
        """The packed rows (T, C) of each field. Exported programs know them by this name."""
        return {name: rows.packed() for name, rows in self._fields.items()}

    def _as_rows(self, name: str, values: _Values) -> Rows:
        """A field, checked to have a row for each point and to be on the points' device."""
        width: int | str = "C" if name == "features" else 3
        if isinstance(values, Tensor):
            longest = max(self._counts) if self._counts else "P"
            check_tensor("Pointclouds", name, values, len(self), longest, width)
            tensors = [values]
        else:
            tensors = as_tensor_list("Pointclouds", name, _with_empty_for_none(values), width)
            if (counts := tuple(len(item) for item in tensors)) != self._counts:
                raise ValueError(f"Pointclouds: the clouds have {self._counts} points, but {counts} {name}.")
        devices = [self.device] if self._fields else []
        devices += [tensor.device for tensor in tensors]
        if others := [device for device in devices if device != devices[0]]:
            raise ValueError(f"Pointclouds: the points are on {devices[0]}, but {name} on {others[0]}.")
        return Rows("padded" if isinstance(values, Tensor) else "list", tensors, self._counts)

    def _segments(self) -> Segments:
        return Segments.from_counts(self._counts, self.device)

    def _set_points(self, points: Tensor) -> Self:
        self._fields = {**self._fields, "points": Rows("packed", [points], self._counts)}
        return self

    def _map_rows(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self._from_packed(self._counts, {name: function(rows) for name, rows in self._rows.items()})

    @classmethod
    def _from_packed(cls, counts: Sequence[int], rows: dict[str, Any]) -> Self:
        return cls._of(counts, {name: Rows("packed", [values], counts) for name, values in rows.items()})

    @classmethod
    def _of(cls, counts: Sequence[int], fields: dict[str, Rows]) -> Self:
        new = object.__new__(cls)
        new._counts, new._fields = tuple(counts), fields
        return new


def _with_empty_for_none(values: Any) -> Any:
    """PyTorch3D takes None for the normals or the features of an empty cloud."""
    tensors = [item for item in values if isinstance(item, Tensor)] if isinstance(values, list) else []
    return [tensors[0].new_empty(0) if item is None else item for item in values] if tensors else values


def join_pointclouds_as_batch(pointclouds: Sequence[Any]) -> Any:
    """One batch of all the clouds in a list of `Pointclouds`, in the type of the first."""
    if hasattr(pointclouds, "points_list"):
        raise ValueError("join_pointclouds_as_batch: pointclouds must be a list of Pointclouds, not one.")
    cls, fields = _collect_for_join("join_pointclouds_as_batch", pointclouds)
    return cls(**fields)


def join_pointclouds_as_scene(pointclouds: Any) -> Any:
    """A batch of one cloud, made of all those in a `Pointclouds` or a list of them."""
    parts = [pointclouds] if hasattr(pointclouds, "points_list") else pointclouds
    cls, fields = _collect_for_join("join_pointclouds_as_scene", parts)
    return cls(**{name: [rows] for name, rows in Pointclouds(**fields)._rows.items()})


def _collect_for_join(function: str, parts: Sequence[Any]) -> tuple[Any, dict[str, list[Tensor]]]:
    """The type of the first `Pointclouds`, and the items of all for each field that they have."""
    fields: dict[str, list[Tensor]] = {"points": []}
    for name in "points", "normals", "features":
        lists = [items for part in parts if (items := getattr(part, f"{name}_list")()) is not None]
        if 0 < len(lists) < len(parts):
            raise ValueError(f"{function}: only {len(lists)} of the {len(parts)} Pointclouds have {name}.")
        if lists:
            fields[name] = [item for items in lists for item in items]
    return type(parts[0]) if parts else Pointclouds, fields


register_pytree_node(
    Pointclouds,
    lambda clouds: ([clouds._rows], list(clouds._counts)),
    lambda children, counts: Pointclouds._from_packed(counts, *children),
    serialized_type_name="workbench.compat.Pointclouds",
    flatten_with_keys_fn=lambda clouds: (
        [(GetAttrKey("_rows"), clouds._rows)],
        list(clouds._counts),
    ),
)
