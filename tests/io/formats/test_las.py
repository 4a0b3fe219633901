"""LAS and LAZ, against what laspy writes and reads."""

import io
import struct

import laspy
import numpy as np
import pytest
import torch

import workbench as wb
from tests.io.library_samples import WKT, las_bytes, survey
from workbench.io import optional

pytestmark = pytest.mark.filterwarnings("error")
suffixes = pytest.mark.parametrize("suffix", ["las", "laz"])


def saved(mesh, suffix="las"):
    file = io.BytesIO()
    wb.save(mesh, file, format=suffix)
    return file.getvalue()


def by_laspy(data):
    return laspy.read(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs)


def records(las):
    every = [*las.header.vlrs, *(las.evlrs or [])]
    return {(r.user_id, r.record_id, r.description, r.record_data_bytes()) for r in every if r.record_id != 4}


def patched(data, offset, layout, value):
    return data[:offset] + struct.pack(layout, value) + data[offset + struct.calcsize(layout) :]


@suffixes
def test_every_field_is_what_laspy_wrote(read, suffix):
    las = survey(8, 40_000 if suffix == "las" else 20)  # More than one block
    cloud = read(suffix, las_bytes(las, suffix == "laz"))
    assert (cloud.verts.dtype, cloud.faces) == (torch.float64, None)
    np.testing.assert_array_equal(cloud.verts, las.xyz)
    data = dict(cloud.vertex_data)
    np.testing.assert_allclose(
        data.pop("colors") * 65535, np.column_stack([las.red, las.green, las.blue]), 2e-7
    )
    np.testing.assert_array_equal(data.pop("tree").numpy().view(np.uint64), las.tree)
    assert set(data) == set(las.point_format.dimension_names) - {*"XYZ", "red", "green", "blue", "tree"}
    for name, values in data.items():
        np.testing.assert_array_equal(values, np.array(las[name]), name)
    assert cloud.metadata["crs"] == (WKT,)
    assert list(map(float, cloud.metadata["las_scale"])) == [0.001, 0.001, 0.00025]
    assert list(map(float, cloud.metadata["las_offset"])) == [500_000, 5_400_000, -12.5]


@suffixes
@pytest.mark.parametrize("point_format", range(11))
def test_a_round_trip_keeps_every_byte_of_every_point_and_record(read, point_format, suffix):
    original = by_laspy(las_bytes(survey(point_format)))
    if suffix == "laz" and point_format >= 9:  # lazrs cannot compress the waveforms of several channels.
        with pytest.raises(ValueError, match="would change the waveform fields"):
            saved(read("las", las_bytes(original)), suffix)
        original.scanner_channel = np.full(len(original), 2)
    back = by_laspy(saved(read("las", las_bytes(original)), suffix))
    assert back.points.array.tobytes() == original.points.array.tobytes()
    assert (back.point_format, records(back)) == (original.point_format, records(original))
    assert back.header.are_points_compressed == (suffix == "laz")
    for name in [
        "version",
        "scales",
        "offsets",
        "mins",
        "maxs",
        "file_source_id",
        "system_identifier",
        "creation_date",
    ]:
        np.testing.assert_array_equal(getattr(back.header, name), getattr(original.header, name), name)
    assert back.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].no_data == [-1]


def test_a_selection_keeps_its_header_even_by_way_of_ply(read):
    las = survey(3)
    cloud = read("laz", las_bytes(las, True))
    part = read("ply", saved(cloud.select(cloud.verts[:, 2] > 0), "ply"), dtype=torch.float64)
    back = by_laspy(saved(part))
    assert 0 < len(back) < len(las)
    assert back.points.array.tobytes() == las.points.array[np.array(las.z) > 0].tobytes()
    assert (back.header.z_min, records(back)) == (min(back.z), records(las))


def test_long_record_names_and_bytes_without_a_description_survive(read):
    las = survey(0)
    las.header.vlrs.append(laspy.VLR("u" * 15, 1, "d" * 31, b"x"))
    data = las_bytes(las).replace(b"u" * 15 + b"\0", b"u" * 16).replace(b"d" * 31 + b"\0", b"\xe9" * 32)
    data = data.replace(b"LASF_Spec", b"Elsewhere")  # Now nothing describes the extra bytes.
    cloud = read("las", data)
    assert cloud.vertex_data["ExtraBytes"].shape == (20, 22)
    assert saved(cloud) == data


def test_colors_of_eight_bits_stay_so_and_absent_ones_are_not_black(read):
    las = survey(2, 2)
    las.red, las.green, las.blue = [255, 0], [51, 0], [0, 102]
    cloud = read("las", las_bytes(las))
    torch.testing.assert_close(cloud.vertex_data["colors"], torch.tensor([[1, 0.2, 0], [0, 0, 0.4]]))
    assert by_laspy(saved(cloud)).green.tolist() == [51, 0]
    las.red = las.green = las.blue = [0, 0]
    assert "colors" not in read("las", las_bytes(las)).vertex_data


def test_geotiff_keys_give_the_epsg_code_and_new_text_replaces_them(read):
    las = survey(1)
    keys = struct.pack("<12H", 1, 1, 0, 2, 2048, 0, 1, 4326, 3072, 0, 1, 25832)
    las.header.vlrs = [laspy.VLR("LASF_Projection", 34735, "", keys)]
    cloud = read("las", las_bytes(las))
    assert cloud.metadata["crs"] == ("EPSG:25832",)
    assert records(by_laspy(saved(cloud))) == records(las)
    cloud.metadata["crs"] = (WKT,)
    assert [each.string for each in by_laspy(saved(cloud)).vlrs.get_by_id("LASF_Projection")] == [WKT]
    with pytest.warns(UserWarning, match="no place for metadata 'crs'"):
        saved(wb.Mesh(cloud.verts, metadata={"crs": ["EPSG:4326"]}))


@suffixes
def test_a_new_cloud_gets_standard_fields_where_they_fit_and_extra_ones_otherwise(read, suffix):
    data = {
        "colors": torch.tensor([[1, 0, 0.2], [0, 1, 0]]),
        "normals": torch.tensor([[0.0, 0.6, 0.8], [1, 0, 0]]),
        "classification": torch.tensor([2, 200]),
        "score": torch.tensor([0.1, torch.nan], dtype=torch.float64),
        "uv": torch.rand(2, 2),
    }
    file = saved(wb.Mesh([[0, 0, 0], [1.25, 2, 3]], vertex_data=data, metadata={"crs": [WKT]}), suffix)
    las, back = by_laspy(file), read(suffix, file)
    assert (las.point_format.id, las.blue.tolist(), las.classification.tolist()) == (7, [13107, 0], [2, 200])
    assert list(las.point_format.extra_dimension_names) == ["score", "uv", "NormalX", "NormalY", "NormalZ"]
    assert (las.xyz.tolist(), las.vlrs.get("WktCoordinateSystemVlr")[0].string) == (back.verts.tolist(), WKT)
    for name, values in data.items():
        torch.testing.assert_close(back.vertex_data[name], values, check_dtype=False, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "values", "stored"),
    [
        ("intensity", [0.25, 0.5], ["intensity_extra"]),
        ("classification", [-1, 3], ["classification_extra"]),
        ("return_number", [1, 16], ["return_number_extra"]),
        ("X", [1, 2], ["X_extra"]),
        ("é" * 20, [1, 2], ["é" * 16]),
        ("feature", [[1, 2, 3, 4], [5, 6, 7, 8]], [f"feature_{index}" for index in range(4)]),
    ],
)
def test_data_that_fits_no_field_of_its_name_is_kept_under_another(name, values, stored):
    with pytest.warns(UserWarning, match=f"'{name}' as '{stored[0]}'"):
        las = by_laspy(saved(wb.Mesh(torch.rand(2, 3), vertex_data={name: values})))
    assert np.column_stack([las[each] for each in stored]).ravel().tolist() == np.ravel(values).tolist()


def test_a_single_column_goes_into_the_standard_field_of_its_name():
    classes = torch.eye(3)[[2, 1]].argmax(1, keepdim=True)
    las = by_laspy(saved(wb.Mesh(torch.rand(2, 3), vertex_data={"classification": classes})))
    assert list(las.classification) == [2, 1]


def test_changed_data_widens_the_format_and_the_extra_fields(read):
    cloud = read("las", las_bytes(survey(1)))
    cloud.vertex_data.update(colors=torch.ones(20, 3), height=cloud.vertex_data["height"] + 1 / 3)
    las = by_laspy(saved(cloud))
    assert (las.point_format.id, set(las.red)) == (3, {65535})
    np.testing.assert_array_equal(las.height, cloud.vertex_data["height"])


@pytest.mark.parametrize(("size", "offset"), [(1e-9, 0), (1, 0), (1000, 5e6), (1e15, -1e16), (0, 1 / 3)])
def test_coordinates_off_the_grid_get_a_finer_one(read, size, offset):
    cloud = read("las", las_bytes(survey()))
    verts = torch.rand(20, 3, dtype=torch.float64) * size + offset
    np.testing.assert_allclose(
        by_laspy(saved(cloud.with_verts(verts))).xyz, verts, rtol=0, atol=1.3e-9 * size
    )


def test_float32_far_from_the_origin_is_not_moved():
    verts = torch.rand(50, 3) * 100 + 5e5
    np.testing.assert_allclose(by_laspy(saved(verts)).xyz, verts, rtol=0, atol=1.3e-7)


def test_rounded_coordinates_get_the_coarsest_grid_that_holds_them():
    verts = (torch.rand(50, 3, dtype=torch.float64) * 900 + 5.4e6).round(decimals=3)
    las = by_laspy(saved(verts))
    assert las.header.scales.tolist() == [0.001] * 3
    np.testing.assert_allclose(las.xyz, verts, rtol=1e-15)


@suffixes
def test_an_empty_cloud_makes_the_round_trip(read, suffix):
    cloud = read("las", las_bytes(survey()))
    back = read(suffix, saved(cloud.select(torch.zeros(20, dtype=torch.bool)), suffix))
    assert (back.verts.shape, back.vertex_data["direction"].shape) == ((0, 3), (0, 3))


def test_what_las_cannot_hold_is_refused_or_warned_of():
    with pytest.raises(wb.GeometryError, match=r"1 non-finite vertex \(1\)"):
        saved(torch.tensor([[0, 0, 0], [torch.nan, 0, 0]]))
    with pytest.warns(UserWarning, match="no place for faces"):
        saved(wb.examples.sphere(0))
    with pytest.warns(UserWarning, match="clips colors.*alpha"):
        saved(wb.Mesh(torch.rand(1, 3), vertex_data={"colors": [[2, 0, 0, 0.5]]}))
    for key in "las_header", "las_scale":
        with pytest.raises(ValueError, match=key):
            saved(wb.Mesh(torch.rand(1, 3), metadata={key: ["?"]}))


@pytest.mark.parametrize(
    ("user", "number", "phrase"), [("LASF_Spec", 65535, "waveforms"), ("LAStools", 30, "a spatial index")]
)
def test_only_a_file_with_what_cannot_be_written_is_protected(tmp_path, user, number, phrase):
    las, path = survey(9), tmp_path / "a.las"
    las.write(path)
    wb.save(wb.load(path), path)
    las.evlrs.append(laspy.VLR(user, number, "", b"data"))
    las.write(path)
    with pytest.raises(FileExistsError, match=phrase):
        wb.save(wb.load(path), path)
    wb.save(wb.load(path), path, overwrite=True)
    assert [record.record_id for record in laspy.read(path).evlrs] == [8]


def test_broken_files_are_refused_before_anything_is_allocated(refusal, capfd):
    las, laz = las_bytes(survey(3)), las_bytes(survey(3), True)
    refusal("las", b"~Version Information\n", "does not start with LASF")
    refusal("las", las[:100], "truncated")
    refusal("las", las[:-1], "20 points, but the file is too short")
    refusal("las", patched(las, 107, "<I", 19), "more bytes than its header declares")
    refusal("las", patched(las, 100, "<I", 2**32 - 1), "variable-length records")
    refusal("las", patched(las, 131, "<d", 0), "scale of 0")
    refusal("laz", laz[:-200], "lazrs cannot read it")
    refusal("laz", patched(laz, 107, "<I", 10**7), "lazrs cannot read it")
    refusal("laz", patched(laz, 107, "<I", 2**32 - 1), "max_unpacked_bytes")
    refusal("laz", laz, "limit of 1,000 bytes", max_unpacked_bytes=1000)
    assert capfd.readouterr() == ("", "")


def test_a_count_on_which_lazrs_would_abort_is_named(read, capfd):
    laz = las_bytes(survey(3), True)
    (table,) = struct.unpack_from("<q", laz, struct.unpack_from("<I", laz, 96)[0])
    with pytest.raises(wb.FileFormatError, match="more chunks than"):
        read("laz", patched(laz, table + 4, "<I", 2**32 - 1))
    assert (len(read("laz", laz).verts), capfd.readouterr()) == (20, ("", ""))


def test_missing_libraries_are_named(refusal, monkeypatch):
    monkeypatch.setattr(optional, "find_spec", lambda module: module == "laspy")
    refusal("las", las_bytes(survey(), True), "`pip install lazrs`")
    monkeypatch.setattr(optional, "find_spec", lambda module: None)
    refusal("laz", b"LASF", "`pip install laspy lazrs`")
    with pytest.raises(ModuleNotFoundError, match="`pip install laspy`"):
        saved(torch.rand(2, 3))
