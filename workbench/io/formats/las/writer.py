"""The writer of LAS and LAZ. A cloud that came from such a file gets that file's header and records again."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np

from workbench.checks import counted, preview
from workbench.errors import GeometryError
from workbench.forking import delay_forks
from workbench.io.contents import LOSSLESS_ADVICE, Contents
from workbench.io.formats.las.fields import Fields, plan_fields
from workbench.io.formats.las.grid import Grid, quantize
from workbench.io.formats.las.header import (
    COLOR_KEY,
    CRS_KEY,
    EXTRA_BYTES,
    HEADER_KEY,
    OFFSET_KEY,
    SCALE_KEY,
    WKT,
    Record,
    crs_text,
    new_record,
    restore_header,
)
from workbench.io.text import encode_lossless

_LASZIP = (b"laszip encoded", 22204)
_MAX_RECORD_BYTES = 65535
_HEADER_SIZE = slice(94, 96)  # Where the header has its own size, after which the records follow


def encode_las(contents: Contents, *, compress: bool = False) -> tuple[list[bytes], list[str]]:
    with delay_forks():
        import laspy

    if indices := np.flatnonzero(~np.isfinite(contents.verts).all(1)).tolist():
        phrase = f"{counted(len(indices), 'non-finite vertex', 'non-finite vertices')} ({preview(indices)})"
        raise GeometryError(f"save: LAS cannot hold {phrase}. {LOSSLESS_ADVICE}", indices=indices)
    metadata = contents.metadata
    if HEADER_KEY in metadata:
        header, records, extended = restore_header(metadata)
    else:
        header, records, extended = laspy.LasHeader(version="1.4", point_format=6), [], []
        header.global_encoding.wkt = True  # The standard requires that of this point format.
    descriptors = next((record.payload for record in records if record.kind == EXTRA_BYTES), b"")
    color_max = 255 if metadata.get(COLOR_KEY) == ("255",) else 65535
    fields = plan_fields(contents.vertex_data, header.point_format, descriptors, color_max)
    points = _pack_points(contents, fields, header)

    records, extended = (
        [record for record in group if not record.omission and record.kind not in (EXTRA_BYTES, _LASZIP)]
        for group in (records, extended)
    )
    if descriptors := b"".join(field.descriptor for field in fields.extras):
        records.append(new_record(EXTRA_BYTES, descriptors))
    stored_keys = {HEADER_KEY, SCALE_KEY, OFFSET_KEY, COLOR_KEY}
    if _store_crs("".join(metadata.get(CRS_KEY, ())), header, records, extended):
        stored_keys.add(CRS_KEY)
    unstored = [f"metadata {name!r}" for name in metadata if name not in stored_keys]
    unstored = ["faces", *unstored] if len(contents.faces) else unstored
    losses = [f"has no place for {', '.join(unstored)}"] if unstored else []
    data = _write(header, points, records, extended, compress)
    if compress and points.point_format.has_waveform_packet:
        _check_compression(data, points)
    return [data], losses + fields.losses


def _pack_points(contents: Contents, fields: Fields, header: Any) -> Any:
    """laspy's points. The header gets their format, their scales and their offsets."""
    import laspy

    point_format = laspy.PointFormat(fields.format_id)
    # The descriptors have the names and the types, so laspy only has to make room.
    for index, field in enumerate(fields.extras):
        dtype = np.dtype((field.values.dtype, field.values.shape[1:]))
        point_format.add_extra_dimension(laspy.ExtraBytesParams(f"extra_{index}", dtype))
    points = laspy.PackedPointRecord.zeros(len(contents.verts), point_format)
    for index, field in enumerate(fields.extras):
        points.array[f"extra_{index}"] = field.values
    for name, values in fields.standard.items() if len(points) else ():
        points[name] = values
    for axis, preferred in enumerate(_preferred_grids(contents.metadata)):
        steps, (header.scales[axis], header.offsets[axis]) = quantize(contents.verts[:, axis], preferred)
        points.array["XYZ"[axis]] = steps
    # Each version has the point formats of those before it, except that 1.5 drops the oldest.
    needed = laspy.LasHeader(point_format=fields.format_id).version
    is_current = str(header.version) in laspy.supported_versions() and header.version.minor >= needed.minor
    header.set_version_and_point_format(header.version if is_current else needed, point_format)
    return points


def _preferred_grids(metadata: Mapping[str, tuple[str, ...]]) -> list[Grid | None]:
    if SCALE_KEY not in metadata:
        return [None] * 3
    try:
        grids = np.array([metadata[SCALE_KEY], metadata.get(OFFSET_KEY, ("0",) * 3)], np.float64).reshape(
            2, 3
        )
    except ValueError:
        raise ValueError(
            f"save: metadata {SCALE_KEY!r} and {OFFSET_KEY!r} must be three numbers each."
        ) from None
    return [(scale, offset) for scale, offset in grids.T.tolist()]


def _store_crs(text: str, header: Any, records: list[Record], extended: list[Record]) -> bool:
    """Replace the records' coordinate system, if this one differs. Returns whether it is stored.

    Only well-known text can be, since anything else would need a database of coordinate systems.
    """
    if not text or text == crs_text(records + extended):
        return True
    for group in records, extended:
        group[:] = [record for record in group if record.kind[0] != WKT[0]]
    if "[" not in text or len(payload := encode_lossless(text) + b"\0") > _MAX_RECORD_BYTES:
        return False
    records.append(new_record(WKT, payload))
    header.global_encoding.wkt = header.version.minor >= 4
    return True


def _write(header: Any, points: Any, records: list[Record], extended: list[Record], compress: bool) -> bytes:
    import laspy
    from laspy.vlrs.vlrlist import VLRList

    header.global_encoding.waveform_data_packets_internal = False
    header.start_of_waveform_data_packet_record = 0
    # laspy would shorten the records' names and descriptions. So it writes blank ones, which are then filled.
    header.vlrs[:] = [laspy.VLR("", 0, record_data=record.payload) for record in records]
    file = BytesIO()
    # The parallel compressor would hang in a forked worker, once the parent has used it.
    backend = laspy.LazBackend.Lazrs if compress else None
    with laspy.LasWriter(file, header, compress, backend, closefd=False, encoding_errors="replace") as writer:
        writer.write_points(points)
        if extended:
            writer.write_evlrs(VLRList(laspy.VLR("", 0, record_data=record.payload) for record in extended))
    first_record = int.from_bytes(file.getbuffer()[_HEADER_SIZE], "little")
    for start, group in [(first_record, records), (writer.header.start_of_first_evlr, extended)]:
        file.seek(start)
        file.writelines(part for record in group for part in record)
    return file.getvalue()


def _check_compression(data: bytes, points: Any) -> None:
    """Read the points back, because lazrs changes the waveform fields of a scanner with several channels."""
    import laspy

    read_back = laspy.read(BytesIO(data), laz_backend=laspy.LazBackend.Lazrs).points
    if read_back.array.tobytes() != points.array.tobytes():
        raise ValueError("save: compressing would change the waveform fields of these points. Save as .las.")
