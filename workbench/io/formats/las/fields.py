"""Vertex data as the fields of LAS points: the standard ones where it fits them, or else extra bytes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.io.formats.las.header import COLOR_FIELDS, NORMAL_FIELDS

_MAX_NAME_BYTES, _MAX_ELEMENTS = 32, 3
_DESCRIPTOR_BYTES = 192
_MAX_EXTRA_FIELDS = 65535 // _DESCRIPTOR_BYTES
_LEGACY_FORMATS, _MODERN_FORMATS = range(6), range(6, 11)
_STORABLE_DTYPES = {"bool": np.uint8, "float16": np.float32}


class ExtraField(NamedTuple):
    name: str
    values: np.ndarray  # (V,) or (V, n), as they are stored
    descriptor: bytes  # Its part of the extra bytes record. Empty for the bytes after those.


class Fields(NamedTuple):
    format_id: int
    standard: dict[str, np.ndarray]
    extras: list[ExtraField]
    losses: list[str]


def plan_fields(
    vertex_data: Mapping[str, np.ndarray], old_format: Any, old_descriptors: bytes, color_max: int
) -> Fields:
    """Where each array goes. The source file's point format and extra fields are kept if they fit."""
    columns, losses = _split_groups(vertex_data, color_max)
    point_format = _choose_format(set(columns), old_format.id)
    standard = {}
    for dimension in point_format.standard_dimensions:
        if dimension.name in columns and dimension.name not in "XYZ":
            values = columns[dimension.name]
            values = values[:, 0] if values.shape[1:] == (1,) else values
            stored = _exactly_as(values, dimension.dtype or np.dtype(np.uint8)) if values.ndim == 1 else None
            if stored is not None and (dimension.dtype is not None or (stored <= dimension.max).all()):
                standard[dimension.name] = stored
                del columns[dimension.name]

    taken = {*point_format.dimension_names, *point_format.dtype().names}
    kept = [field for field in _kept_extras(columns, old_format, old_descriptors) if field.name not in taken]
    for field in kept:
        del columns[field.name]
    taken |= {*"xyz", *(field.name for field in kept)}
    added: list[ExtraField] = []
    for name, values in columns.items():
        parts = _split_wide(name, values)
        if len(kept) + len(added) + len(parts) > _MAX_EXTRA_FIELDS:
            losses.append(f"has no room for vertex_data {name!r}")
            continue
        fields = [_new_extra(_free_name(part, taken), part_values) for part, part_values in parts]
        if [field.name for field in fields] != [name]:
            names = " to ".join(dict.fromkeys([repr(fields[0].name), repr(fields[-1].name)]))
            losses.append(f"holds vertex_data {name!r} as {names}, since it fits no field of its own name")
        added += fields
    extras = sorted(kept + added, key=lambda field: not field.descriptor)
    return Fields(point_format.id, standard, extras, losses)


def _split_groups(data: Mapping[str, np.ndarray], color_max: int) -> tuple[dict[str, np.ndarray], list[str]]:
    """The data with a column for each channel of the colors and each axis of the normals, and any losses."""
    columns, losses = dict(data), []
    if "colors" in data and data["colors"].shape[1:] in [(3,), (4,)] and not data.keys() & set(COLOR_FIELDS):
        colors = columns.pop("colors")
        unit = colors.astype(np.float64) if colors.dtype.kind == "f" else colors / 255
        if not ((unit >= 0) & (unit <= 1)).all():
            losses.append("clips colors that are not from 0 to 1")
        channels = np.rint(np.nan_to_num(unit[:, :3]).clip(0, 1) * color_max).astype(np.uint16)
        columns |= dict(zip(COLOR_FIELDS, channels.T, strict=True))
        if (unit[:, 3:] < 1).any():
            losses.append("has no place for the colors' alpha")
    if "normals" in data and data["normals"].shape[1:] == (3,) and not data.keys() & set(NORMAL_FIELDS):
        columns |= dict(zip(NORMAL_FIELDS, columns.pop("normals").T, strict=True))
    return columns, losses


def _choose_format(names: set[str], old_id: int) -> Any:
    """The first point format of the old one's family that has its fields, and the most of these names."""
    import laspy

    family = map(laspy.PointFormat, _LEGACY_FORMATS if old_id in _LEGACY_FORMATS else _MODERN_FORMATS)
    old_names = set(laspy.PointFormat(old_id).dimension_names)
    # Waveform fields are of no use without waveforms, so no name leads to them.
    wanted = names & {*COLOR_FIELDS, "gps_time", "nir"}
    formats = [each for each in family if old_names <= set(each.dimension_names)]
    return max(formats, key=lambda each: len(wanted & set(each.dimension_names)))


def _exactly_as(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """The values in another dtype, or None if that would change one."""
    stored = values.astype(dtype)
    if dtype == np.uint64 and values.dtype == np.int64:  # The reader made them signed, bit for bit.
        return stored
    return stored if np.array_equal(stored, values, equal_nan=True) else None


def _kept_extras(columns: dict[str, np.ndarray], old_format: Any, descriptors: bytes) -> Iterator[ExtraField]:
    """The source file's extra fields that can hold their data still, with their types, scales and remarks."""
    for index, extra in enumerate(old_format.extra_dimensions):
        values = columns.get(extra.name)
        if values is None or values.shape[1:] != extra.dtype.shape:
            continue
        if extra.is_scaled:
            steps = (values - extra.offsets) / extra.scales
            stored = (np.rint(steps) if extra.dtype.base.kind in "iu" else steps).astype(extra.dtype.base)
            if not np.array_equal(stored * extra.scales + extra.offsets, values, equal_nan=True):
                continue
        elif (stored := _exactly_as(values, extra.dtype.base)) is None:
            continue
        descriptor = descriptors[index * _DESCRIPTOR_BYTES : (index + 1) * _DESCRIPTOR_BYTES]
        yield ExtraField(extra.name, stored, descriptor and _without_range(descriptor))


def _split_wide(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    table = values.reshape(len(values), math.prod(values.shape[1:]))
    if values.ndim == 2 and 1 < table.shape[1] <= _MAX_ELEMENTS:
        return [(name, values)]
    if table.shape[1] == 1:
        return [(name, table[:, 0])]
    return [(f"{name}_{index}", column) for index, column in enumerate(table.T)]


def _free_name(name: str, taken: set[str]) -> str:
    """The name, shortened to fit and with an ending if it is taken. It is added to those."""
    encoded, ending, number = name.replace("\0", "_").encode(errors="replace") or b"_", "", 1
    while (free := encoded[: _MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending) in taken:
        ending, number = "_extra" + (str(number) if number > 1 else ""), number + 1
    taken.add(free)
    return free


def _new_extra(name: str, values: np.ndarray) -> ExtraField:
    from laspy.extradims import get_id_for_extra_dim_type
    from laspy.vlrs.known import ExtraBytesStruct

    values = values.astype(_STORABLE_DTYPES.get(values.dtype.name, values.dtype), copy=False)
    data_type = get_id_for_extra_dim_type(np.dtype((values.dtype, values.shape[1:])))
    return ExtraField(name, values, _without_range(bytes(ExtraBytesStruct(name.encode(), data_type))))


def _without_range(descriptor: bytes) -> bytes:
    """A field's descriptor without its optional minimum and maximum, which other points would make wrong."""
    from laspy.vlrs.known import ExtraBytesStruct

    parsed = ExtraBytesStruct.from_buffer_copy(descriptor)
    if parsed.data_type:  # Without a type, the options are a number of bytes.
        parsed.options &= ~(parsed.MIN_BIT_MASK | parsed.MAX_BIT_MASK)
    return bytes(parsed)
