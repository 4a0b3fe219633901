"""A batch of clouds behind PyTorch3D's accessors."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.compat._arguments import check_tensor
from workbench.compat.structures._layouts import (
    as_tensor_list,
    bounding_boxes,
    from_padded,
    item_indices,
    offset_rows,
    pack,
    scale_rows,
    split_slices,
    to_list,
    to_padded,
)
from workbench.mesh.tensors import concat
from workbench.mesh.topology import Segments
from workbench.ops.options import as_count
from workbench.torch_internals import GetAttrKey, register_pytree_node

_Rows: TypeAlias = Tensor | Sequence[Tensor]


@public_class("workbench.compat.structures")
class Pointclouds:
    """Clouds of different sizes, perhaps with normals and features, under PyTorch3D's interface.

    Values come in three layouts. A `list` has one tensor for each cloud. `packed` has those end to end.
    `padded` is (N, longest, C), with zeros. Normals and features that were not given are None in all three.

    Args:
        points: A list of (P, 3), or a tensor (N, P, 3), all of whose rows count as points.
        normals: A row (3,) for each point, as a list or padded.
        features: Likewise, with rows (C,).

    Example:
        >>> Pointclouds([torch.ones(2, 3), torch.ones(5, 3)]).points_padded().shape
        torch.Size([2, 5, 3])
    """

    def __init__(self, points: _Rows, normals: _Rows | None = None, features: _Rows | None = None) -> None:
        items = as_tensor_list("Pointclouds", "points", points, 3)
        self._counts = tuple(len(item) for item in items)
        self._rows = {"points": pack(points, items)}  # Packed (T, C), by the name of the field.
        if normals is not None:
            self._rows["normals"] = self._pack_point_values("normals", normals, 3)
        if features is not None:
            self._rows["features"] = self._pack_point_values("features", features, "C")
        # The caller's (N, P, C) tensors are kept if they have no padding, so that later edits to them, and
        # a later `requires_grad_()`, take effect here.
        inputs = {"points": points, "normals": normals, "features": features}
        are_same_size = len(set(self._counts)) == 1
        self._padded_inputs = {
            name: x for name, x in inputs.items() if are_same_size and isinstance(x, Tensor)
        }

    @property
    def device(self) -> torch.device:
        return self._rows["points"].device

    @property
    def valid(self) -> Tensor:
        """(N,) which clouds have points."""
        return self.num_points_per_cloud() > 0

    def isempty(self) -> bool:
        return sum(self._counts) == 0

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> Self:
        """A batch of the chosen clouds, even of one."""
        items = item_indices(index, len(self))

        def select(rows: Tensor) -> Tensor:
            parts = to_list(rows, self._counts)
            return concat([rows[..., :0, :], *[parts[i] for i in items]], -2)

        return self._from_packed(tuple(self._counts[i] for i in items), self._map_rows(select)._rows)

    def __getstate__(self) -> State:
        own_attributes = vars(Pointclouds._from_packed((), {}))
        return make_state(
            num_points=self._counts,
            packed=self._rows,
            padded=self._padded_inputs,
            # What a subclass or a user has added.
            attributes={name: value for name, value in vars(self).items() if name not in own_attributes},
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Pointclouds, state)
        vars(self).update(state["attributes"])
        self._counts, self._rows, self._padded_inputs = state["num_points"], state["packed"], state["padded"]

    def __repr__(self) -> str:
        shapes = [f"{name}={tuple(rows.shape)}" for name, rows in self._rows.items()]
        return f"{type(self).__name__}(len={len(self)}, {', '.join(shapes)})"

    def points_list(self) -> list[Tensor]:
        return to_list(self._packed("points"), self._counts)

    def points_packed(self) -> Tensor:
        return self._packed("points")

    def points_padded(self) -> Tensor:
        return self._padded("points")

    def normals_list(self) -> list[Tensor] | None:
        return to_list(self._packed("normals"), self._counts) if "normals" in self._rows else None

    def normals_packed(self) -> Tensor | None:
        return self._packed("normals") if "normals" in self._rows else None

    def normals_padded(self) -> Tensor | None:
        return self._padded("normals") if "normals" in self._rows else None

    def features_list(self) -> list[Tensor] | None:
        return to_list(self._packed("features"), self._counts) if "features" in self._rows else None

    def features_packed(self) -> Tensor | None:
        return self._packed("features") if "features" in self._rows else None

    def features_padded(self) -> Tensor | None:
        return self._padded("features") if "features" in self._rows else None

    def num_points_per_cloud(self) -> Tensor:
        return torch.tensor(self._counts, dtype=torch.int64, device=self.device)

    def cloud_to_packed_first_idx(self) -> Tensor:
        counts = self.num_points_per_cloud()
        return counts.cumsum(0) - counts

    def packed_to_cloud_idx(self) -> Tensor:
        return self._segments().item_ids

    def padded_to_packed_idx(self) -> Tensor:
        return self._segments().padded_indices()

    def get_cloud(self, index: int) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """One cloud's points, normals and features."""
        if not isinstance(index, int) or not 0 <= index < len(self):
            raise ValueError(f"get_cloud: there is no cloud {index!r} in a batch of {len(self)}.")
        rows = {name: to_list(self._packed(name), self._counts)[index] for name in self._rows}
        return rows["points"], rows.get("normals"), rows.get("features")

    def get_bounding_boxes(self) -> Tensor:
        """(N, 3, 2) each cloud's minimum and maximum coordinates."""
        return bounding_boxes(self.points_list())

    def offset(self, offsets_packed: Tensor) -> Self:
        """A copy, moved by (P, 3), or all by (3,)."""
        return self.clone().offset_(offsets_packed)

    def offset_(self, offsets_packed: Tensor) -> Self:
        return self._set_points(offset_rows("offset", self.points_packed(), offsets_packed))

    def scale(self, scale: float | Tensor) -> Self:
        """A copy, scaled about the origin by one number, or by (N,) or (N, 3) for each cloud."""
        return self.clone().scale_(scale)

    def scale_(self, scale: float | Tensor) -> Self:
        return self._set_points(scale_rows("scale", self.points_packed(), self._segments(), scale))

    def update_padded(
        self,
        new_points_padded: Tensor,
        new_normals_padded: Tensor | None = None,
        new_features_padded: Tensor | None = None,
    ) -> Self:
        """With these values (N, longest, C), whose padding is ignored. Those not given are kept."""
        rows = {name: self._packed(name) for name in self._rows}
        inputs = {"points": new_points_padded, "normals": new_normals_padded, "features": new_features_padded}
        for name, values in inputs.items():
            if values is not None:
                shape = len(self), max([0, *self._counts]), "C" if name == "features" else 3
                check_tensor("update_padded", f"new_{name}_padded", values, *shape)
                rows[name] = from_padded(values, self._counts)
        return self._from_packed(self._counts, rows)

    def extend(self, N: int) -> Self:
        """Each cloud N times in a row."""
        copies = range(as_count("extend", "N", N, 1))
        return self[[i for i in range(len(self)) for _ in copies]]

    def split(self, split_sizes: Sequence[int]) -> list[Self]:
        """Batches of these lengths, in order."""
        return [self[part] for part in split_slices(split_sizes)]

    def clone(self) -> Self:
        return self._map_rows(Tensor.clone)

    def detach(self) -> Self:
        return self._map_rows(Tensor.detach)

    def to(self, device: torch.device | str | int, copy: bool = False) -> Self:
        """On `device`; the same object if it is there already, unless `copy` is set."""
        moved = self._map_rows(lambda rows: rows.to(device=device, copy=copy))
        return self if moved.device == self.device and not copy else moved

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def _pack_point_values(self, name: str, inputs: _Rows, width: int | str) -> Tensor:
        """Packed values, checked to have a row for each point."""
        if isinstance(inputs, Tensor):
            check_tensor("Pointclouds", name, inputs, len(self), max([0, *self._counts]), width)
            if inputs.shape[0] * inputs.shape[1] != sum(self._counts):
                inputs = [rows[:count] for rows, count in zip(inputs.unbind(), self._counts, strict=True)]
        items = as_tensor_list("Pointclouds", name, inputs, width)
        if (counts := tuple(len(item) for item in items)) != self._counts:
            raise ValueError(f"Pointclouds: the clouds have {self._counts} points, but {counts} {name}.")
        rows = pack(inputs, items)
        if rows.device != self.device:
            raise ValueError(f"Pointclouds: the points are on {self.device}, but {name} on {rows.device}.")
        return rows

    def _segments(self) -> Segments:
        return Segments.from_counts(self._counts, self.device)

    def _set_points(self, points: Tensor) -> Self:
        self._rows = {**self._rows, "points": points}
        self._padded_inputs = {
            name: values for name, values in self._padded_inputs.items() if name != "points"
        }
        return self

    def _packed(self, name: str) -> Tensor:
        return self._padded_inputs[name].flatten(0, 1) if name in self._padded_inputs else self._rows[name]

    def _padded(self, name: str) -> Tensor:
        if name in self._padded_inputs:
            return self._padded_inputs[name]
        return to_padded(self._rows[name], self._counts)

    def _map_rows(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self._from_packed(self._counts, {name: function(self._packed(name)) for name in self._rows})

    @classmethod
    def _from_packed(cls, counts: Sequence[int], rows: dict[str, Any]) -> Self:
        new = object.__new__(cls)
        new._counts, new._rows, new._padded_inputs = tuple(counts), rows, {}
        return new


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
    combined = Pointclouds(**fields)
    return cls(**{name: [combined._packed(name)] for name in fields})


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
