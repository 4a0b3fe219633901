"""Every file of the public test data, against its folder's expected.json."""

import json

import numpy as np
import pytest
import trimesh

import workbench as wb

# expected.json says in prose what each message must convey; these are the line and the words that do.
ERRORS = {
    "index_zero.obj": (11, "face index 0 does not exist, because OBJ counts vertices from 1$"),
    "zero_based.obj": (6, "face index 0.*looks 0-based"),
    "short_vertex.obj": (3, "2 coordinates"),
    "empty.obj": (None, "file is empty"),
    "huge_vertex_count.ply": (3, "2,000,000,000 vertices.*too short"),
    "huge_vertex_count_binary.ply": (3, "2,000,000,000 vertices.*too short"),
    "huge_count_points.ply": (3, "2,000,000,000 vertices.* 5 lines"),
    "truncated_binary.ply": (7, "6 faces.*truncated"),
    "truncated.ply": (7, "6 faces.* 4 lines"),
    "huge_count.stl": (None, "2,000,000,000 facets.*after 6"),
    "truncated.stl": (40, "truncated"),
    "huge_count.off": (2, "2,000,000,000 faces.*too short"),
    "truncated.glb": (None, "truncated"),
}


def entries(folder):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert expected
    return [(folder / name, entry) for name, entry in expected.items()]


def faces_of(mesh):
    return [] if mesh.faces is None else mesh.faces.tolist()


def outline(polygons):
    """The directed sides that are left once those which cancel in pairs are gone."""
    sides = []
    for polygon in polygons:
        for a, b in zip(polygon, [*polygon[1:], polygon[0]], strict=True):
            sides.remove((b, a)) if (b, a) in sides else sides.append((a, b))
    return sorted(sides)


@pytest.mark.parametrize(
    ("root", "folder"), [("own_data", "typed"), ("shared_data", "formats"), ("shared_data", "models")]
)
def test_files_have_their_counts_and_defects(request, root, folder):
    for path, entry in entries(request.getfixturevalue(root) / folder):
        if "error" not in entry:
            mesh = wb.load(path, weld=False)
            assert (len(mesh.verts), len(faces_of(mesh))) == (entry["vertices"], entry["triangles"]), path
        if "defects" in entry:
            report = wb.diagnose(mesh)
            assert report.ok == (not entry["defects"].get("nonfinite_vertices")), path
            for key in entry["defects"]:
                assert len(report[key]) == entry["defects"][key], (path, key)


def test_the_pyramid_reads_the_same_however_it_was_saved(own_data):
    for path, entry in entries(own_data / "typed"):
        if "error" in entry:
            continue
        mesh = wb.load(path, weld=False)
        np.testing.assert_array_equal(mesh.verts.double(), np.array(entry["xyz"], float), err_msg=str(path))
        faces = iter(faces_of(mesh))
        for polygon in entry["polygons"]:
            triangles = [next(faces) for _ in polygon[2:]]
            assert (
                triangles == [polygon] if len(polygon) == 3 else outline(triangles) == outline([polygon])
            ), path


def test_broken_files_name_the_line_and_the_cause(own_data):
    broken = [path for path, entry in entries(own_data / "typed") if "error" in entry]
    assert {path.name for path in broken} == ERRORS.keys()
    for path in broken:
        line, cause = ERRORS[path.name]
        with pytest.raises(wb.FileFormatError, match=cause) as error:
            wb.load(path)
        assert (error.value.path, error.value.line) == (str(path), line)


@pytest.mark.parametrize("name", ["nefertiti-lowres.obj", "cycloidal.ply", "ADIS16480.STL"])
def test_real_models_equal_trimeshs_reading(shared_data, name):
    ours = wb.load(shared_data / "models" / name, weld=False)
    theirs = trimesh.load_mesh(shared_data / "models" / name, process=False)
    np.testing.assert_array_equal(ours.verts, theirs.vertices.astype(np.float32))
    np.testing.assert_array_equal(ours.faces, theirs.faces)


@pytest.mark.parametrize("name", ["trimesh/nested.glb", "trimesh/cubevc.glb", "assimp/BoxTextured.gltf"])
def test_scenes_are_placed_as_trimesh_places_them(shared_data, name):
    ours = wb.load(shared_data / "formats" / name).to_trimesh()
    theirs = trimesh.load_mesh(shared_data / "formats" / name, process=False)
    np.testing.assert_allclose(
        np.sort(ours.vertices, 0), np.sort(theirs.vertices, 0), atol=1e-6 * theirs.scale
    )
    assert ours.volume == pytest.approx(theirs.volume, rel=1e-5)


def test_georeferenced_tables_keep_their_digits_and_colors(shared_data):
    for name in ["points_agisoft.xyz", "points_cloudcompare.xyz"]:
        path = shared_data / "formats" / "trimesh" / name
        cloud, table = wb.load(path), np.loadtxt(path)
        np.testing.assert_array_equal(cloud.verts, table[:, :3])
        assert list(cloud.vertex_data) == ["colors"]
        np.testing.assert_allclose(cloud.vertex_data["colors"], table[:, 3:6] / 255, rtol=1e-6)
