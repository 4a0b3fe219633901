"""The reader of LAS and LAZ."""

from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import FileFormatError
from workbench.io.contents import Contents, no_faces
from workbench.io.formats.las.header import (
    COLOR_FIELDS,
    COLOR_KEY,
    LAS_PACKAGES,
    LAZ_PACKAGES,
    NORMAL_FIELDS,
    header_metadata,
    parse_header,
    split_records,
)
from workbench.io.isolation import read_isolated
from workbench.io.optional import require_packages
from workbench.io.source import Source, check_no_trailing_data, check_unpacked_size, truncation_error
from workbench.mesh.foreign_data import widen_unsigned

_BLOCK_SIZE = 1 << 15  # Small enough to stay in cache


def read_las(source: Source) -> Contents:
    """The points in float64, with every field as vertex data, and the header as metadata."""
    require_packages(source.suffix, LAZ_PACKAGES if source.suffix == ".laz" else LAS_PACKAGES)
    data = source.data
    header, records = parse_header(data)
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise FileFormatError("its header has a scale of 0, or a scale or an offset that is not finite")
    extended = split_records(data, header.start_of_first_evlr, header.number_of_evlrs, extended=True)
    verts, fields = _unpack(_read_points(source, header), header)
    metadata = header_metadata(data, header, records, extended)

    if "red" in header.point_format.standard_dimension_names:
        rgb = np.column_stack([fields.pop(name) for name in COLOR_FIELDS])
        if peak := rgb.max(initial=0):  # A file without colors may still have their fields.
            # The standard asks for 16 bits, but many programs write 8.
            full = 255 if peak <= 255 else 65535
            fields["colors"], metadata[COLOR_KEY] = rgb.astype(np.float32) / full, (str(full),)
    if "normals" not in fields and all(name in fields and fields[name].ndim == 1 for name in NORMAL_FIELDS):
        fields["normals"] = np.column_stack([fields.pop(name) for name in NORMAL_FIELDS])

    omitted = [record.omission for record in (*records, *extended)]
    omitted += ["waveforms"] if header.start_of_waveform_data_packet_record else []
    phrases = tuple(dict.fromkeys(filter(None, omitted)))
    return Contents(verts, no_faces(), fields, metadata=metadata, omitted=phrases, keeps_dtype=True)


def _read_points(source: Source, header: Any) -> Any:
    import laspy

    data, start, size = (
        source.data,
        header.offset_to_point_data,
        header.point_count * header.point_format.size,
    )
    buffer: memoryview | np.ndarray = memoryview(data)[start : start + size]
    if not header.are_points_compressed:
        first_record = header.start_of_first_evlr if header.number_of_evlrs else 0
        end = min(filter(None, [len(data), first_record, header.start_of_waveform_data_packet_record]))
        if start + size > end:
            detail = f"they need {size:,} bytes, and {max(end - start, 0):,} are there"
            raise truncation_error(f"{header.point_count:,} points", detail)
        check_no_trailing_data(data[start + size : end], 0)
    elif size:
        require_packages(".laz", LAZ_PACKAGES)
        check_unpacked_size(size, source.max_bytes)
        script = Path(__file__).with_name("isolated.py")
        buffer = np.concatenate(read_isolated("lazrs", script, size, data))
        if len(buffer) != size:
            raise FileFormatError("its compressed points are not of the size that its header declares")
    return laspy.PackedPointRecord.from_buffer(buffer, header.point_format)


def _unpack(points: Any, header: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The positions (V, 3) and the `_fields`. Each takes a pass, so the points go a block at a time."""
    verts = np.empty((len(points), 3))
    fields = {name: np.empty((len(points), *x.shape[1:]), x.dtype) for name, x in _fields(points[:0]).items()}
    for start in range(0, len(points), _BLOCK_SIZE):
        rows = slice(start, start + _BLOCK_SIZE)
        block = points[rows]
        for axis, name in enumerate("XYZ"):
            verts[rows, axis] = block.array[name] * header.scales[axis] + header.offsets[axis]
        for name, values in _fields(block).items():
            fields[name][rows] = values
    return verts, fields


def _fields(points: Any) -> dict[str, np.ndarray]:
    """Every field but the position, under laspy's names. An extra field that has a scale is float64."""
    standard = [name for name in points.point_format.standard_dimension_names if name not in "XYZ"]
    fields = {name: np.asarray(points[name]) for name in standard}
    for extra in points.point_format.extra_dimensions:
        name, values = extra.name, points.array[extra.name]
        while name in fields or (name == "colors" and "red" in standard):
            name += "_extra"
        fields[name] = values * extra.scales + extra.offsets if extra.is_scaled else values
    return {name: widen_unsigned(values) for name, values in fields.items()}
