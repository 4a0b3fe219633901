"""GLB files that `save` writes, as trimesh and `load` read them."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import workbench as wb
from tests.io.samples import CORNERS, FACES, PYRAMID, VERTS, glb, gltf
from workbench.io.formats.gltf import primitives

pytestmark = pytest.mark.filterwarnings("error:save")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mesh.glb"


def round_trip(mesh, path):
    wb.save(mesh, path)
    return wb.load(path)


def tree_of(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])


def assert_same(loaded, mesh):
    parts = [(x.verts, x.faces, dict(x.vertex_data), dict(x.face_data)) for x in (loaded, mesh)]
    torch.testing.assert_close(*parts, equal_nan=True)
    assert loaded.metadata == mesh.metadata


def test_a_ply_color_of_128_is_linear_in_the_file_and_every_level_comes_back(read, path):
    header = "ply\nformat ascii 1.0\nelement vertex 256\n" + "".join(f"property float {x}\n" for x in "xyz")
    header += "".join(f"property uchar {name}\n" for name in ["red", "green", "blue", "alpha"])
    cloud = read("ply", header + "end_header\n" + "".join(f"{n} 0 0 {n} 0 255 {n}\n" for n in range(256)))
    assert torch.equal(round_trip(cloud, path).vertex_data["colors"], cloud.vertex_data["colors"])
    stored = np.frombuffer(path.read_bytes()[-256 * 16 :], "<f4").reshape(256, 4)
    np.testing.assert_allclose(stored[128], [0.2158605, 0, 1, 128 / 255], rtol=1e-6)


@pytest.mark.parametrize("kind", ["mesh", "cloud"])
def test_colors_that_the_first_release_wrote_come_back_unchanged(kind):
    mesh = wb.load(Path(__file__).with_name(f"release_0_1_0_{kind}.glb"))
    assert mesh.vertex_data["colors"].tolist() == [[0.5, 0.25, 1]] * 3


def test_colors_of_other_files_without_a_generator_are_linear(read):
    mesh = read("glb", glb(*gltf(PYRAMID | {"COLOR_0": np.full((5, 3), 0.2158605, "f4")})))
    np.testing.assert_allclose(mesh.vertex_data["colors"], 128 / 255, rtol=1e-6)


def test_corner_uvs_split_only_the_vertices_on_a_seam(path):
    uv = CORNERS[..., :2] / 2
    uv[4:] += 0.125  # The base is an island of its own.
    loaded = round_trip(wb.Mesh(VERTS, FACES, face_data={"uv": uv}), path)
    assert (len(loaded.verts), loaded.verts[:5].tolist()) == (9, VERTS)
    assert (loaded.faces[:4].tolist(), loaded.seams[loaded.faces].tolist()) == (FACES[:4], FACES)
    np.testing.assert_array_equal(loaded.vertex_data["uv"][loaded.faces], uv)
    stored = np.frombuffer(path.read_bytes()[-18 * 4 - 9 * 8 : -18 * 4], "<f4").reshape(9, 2)
    np.testing.assert_array_equal(stored[loaded.faces], uv * [1, -1] + [0, 1])


def test_trimesh_sees_corner_uvs_and_normals(path):
    uv, normals = torch.rand(6, 3, 2), torch.nn.functional.normalize(torch.randn(6, 3, 3), dim=-1)
    wb.save(wb.Mesh(VERTS, FACES, face_data={"uv": uv, "normals": normals}), path)
    [theirs] = trimesh.load(path, process=False).geometry.values()
    np.testing.assert_array_equal(theirs.triangles, CORNERS)
    np.testing.assert_allclose(theirs.visual.uv[theirs.faces], uv, atol=1e-6)
    np.testing.assert_allclose(theirs.vertex_normals[theirs.faces], normals, atol=1e-6)


def test_face_colors_reach_every_corner(path):
    colors = torch.eye(3)[[0, 0, 0, 0, 2, 2]]
    loaded = round_trip(wb.Mesh(VERTS, FACES, face_data={"colors": colors}), path)
    assert torch.equal(loaded.vertex_data["colors"][loaded.faces], colors[:, None].expand(6, 3, 3))
    theirs = trimesh.load_mesh(path, process=False)
    assert (len(theirs.vertices), theirs.visual.face_colors[:, :3].tolist()) == (9, (colors * 255).tolist())


def test_face_colors_beside_vertex_colors_become_the_second_set(path):
    ours, faces = torch.rand(5, 3), torch.rand(6, 3)
    mesh = wb.Mesh(VERTS, FACES, vertex_data={"colors": ours}, face_data={"colors": faces})
    loaded = round_trip(mesh, path)
    torch.testing.assert_close(loaded.vertex_data["colors"][loaded.faces], ours[mesh.faces])
    torch.testing.assert_close(loaded.vertex_data["colors_1"][loaded.faces[:, 0]], faces)


def test_face_colors_come_before_one_color_on_all_vertices(path):
    white, faces = torch.ones(5, 3), torch.rand(6, 3)
    mesh = wb.Mesh(VERTS, FACES, vertex_data={"colors": white}, face_data={"colors": faces})
    loaded = round_trip(mesh, path)
    torch.testing.assert_close(loaded.vertex_data["colors"][loaded.faces[:, 0]], faces)
    assert (loaded.vertex_data["colors_1"] == 1).all()


def test_labels_masks_and_odd_shapes_keep_their_names_and_dtypes(path):
    data = {
        "label": torch.arange(5),
        "mask": torch.arange(5) > 2,
        "uv": torch.rand(5, 3),
        "colors": torch.rand(5),
    }
    mesh = wb.Mesh(VERTS, FACES, vertex_data=data)
    assert_same(round_trip(mesh, path), mesh)


@pytest.mark.parametrize("seed", range(5))
def test_materials_objects_and_groups_come_back_with_the_numbering(path, seed):
    rng = np.random.default_rng(seed)
    faces = np.concatenate([np.add(FACES, 6 * copy) for copy in rng.permutation(3)])
    labels = {"material": rng.integers(-1, 2, 18), "object": np.arange(18) // 6, "group": np.arange(18) // 9}
    names = {"material": ("wood", "сталь", "unused"), "object": ("a", "b", "c"), "group": ("top", "rest")}
    mesh = wb.Mesh(torch.rand(18, 3), faces, face_data=labels, metadata=names)
    assert_same(round_trip(mesh, path), mesh)
    assert trimesh.load_mesh(path, process=False).area == pytest.approx(mesh.to_trimesh().area)


def test_separate_parts_get_only_their_own_vertices_and_attributes(read, path):
    tree, buffer = gltf(PYRAMID, PYRAMID | {"TEXCOORD_0": np.ones((5, 2), "f4")})
    tree["nodes"] = [{"mesh": 0, "name": "plain"}, {"mesh": 1, "name": "mapped", "translation": [3, 0, 0]}]
    scene = read("gltf", glb(tree, buffer))
    assert_same(round_trip(scene, path), scene)
    assert {name: len(part.vertices) for name, part in trimesh.load(path).geometry.items()} == {
        "plain": 5,
        "mapped": 5,
    }
    assert [list(mesh["primitives"][0]["attributes"]) for mesh in tree_of(path)["meshes"]] == [
        ["POSITION"],
        ["POSITION", "TEXCOORD_0"],
    ]


def test_alternating_materials_do_not_get_a_primitive_for_each_face(path):
    sphere = wb.examples.sphere(2)
    mesh = wb.Mesh(sphere.verts, sphere.faces, face_data={"material": torch.arange(320) % 2})
    with pytest.warns(UserWarning, match="sorts the faces by material"):
        loaded = round_trip(mesh, path)
    assert len(tree_of(path)["meshes"][0]["primitives"]) == 2
    assert torch.equal(loaded.faces[loaded.face_data["material"] == 1], sphere.faces[1::2])


def test_many_parts_do_not_each_refer_to_all_the_vertices(path, monkeypatch):
    monkeypatch.setattr(primitives, "_EXTRA_VERTICES_ALLOWED", 0)
    sphere = wb.examples.sphere(2)
    with pytest.warns(UserWarning, match="renumbers the vertices"):
        loaded = round_trip(
            wb.Mesh(sphere.verts, sphere.faces, face_data={"object": torch.arange(320) // 8}), path
        )
    assert torch.equal(loaded.verts[loaded.faces], sphere.verts[sphere.faces])
    assert len(trimesh.load_mesh(path, process=False).vertices) == len(loaded.verts) < 3 * 320


@pytest.mark.parametrize(("gap", "their_error"), [(0, 1e-6), (3000, 2e-4)])
def test_georeferenced_positions_keep_their_precision(path, gap, their_error):
    verts = torch.rand(10, 3, dtype=torch.float64) * 5 + torch.tensor([512_345, 5_403_210, 300])
    verts[5:, 0] += gap
    loaded = round_trip(wb.Mesh(verts, [*FACES, [5, 6, 7], [7, 8, 9]]), path)
    assert not loaded.vertex_data
    torch.testing.assert_close(loaded.verts, verts, rtol=0, atol=2e-9)
    np.testing.assert_allclose(
        trimesh.load_mesh(path, process=False).vertices, verts, rtol=0, atol=their_error
    )


def test_other_face_data_is_announced_and_splits_nothing(path):
    with pytest.warns(UserWarning, match="no place for face_data 'quality'"):
        loaded = round_trip(wb.Mesh(VERTS, FACES, face_data={"quality": torch.rand(6)}), path)
    assert loaded.faces.tolist() == FACES


@pytest.mark.parametrize(("name", "key"), [("spot_control_mesh.obj", "uv"), ("cycloidal.ply", "colors")])
def test_real_models_keep_their_data_and_their_surface(shared_data, path, name, key):
    mesh = wb.load(shared_data / "models" / name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "save.*has no place")
        loaded = round_trip(mesh, path)
    expected = mesh.face_data[key].reshape(len(mesh.faces), -1, mesh.face_data[key].shape[-1])
    torch.testing.assert_close(loaded.vertex_data[key][loaded.faces], expected.expand(-1, 3, -1))
    joined = [x.faces if x.seams is None else x.seams[x.faces] for x in (loaded, mesh)]
    assert torch.equal(*joined)


def test_sets_are_listed_in_order_and_without_gaps_as_assimp_needs(path):
    colors = torch.rand(2, 6, 3, generator=torch.Generator().manual_seed(0))
    colors[0, :3] = torch.nan
    mesh = wb.Mesh(
        torch.arange(18.0).view(6, 3).square(),
        [[0, 1, 2], [3, 4, 5]],
        vertex_data={"colors_1": colors[1], "colors": colors[0]},
        face_data={"object": [0, 1]},
        metadata={"object": ("bare", "painted")},
    )
    assert_same(round_trip(mesh, path), mesh)
    for part in tree_of(path)["meshes"]:
        attributes = part["primitives"][0]["attributes"]
        assert [name for name in attributes if name.startswith("COLOR")] == ["COLOR_0", "COLOR_1"]


@pytest.mark.parametrize(("name", "width"), [("uv", 2), ("colors", 3), ("normals", 3)])
def test_faces_without_data_put_no_nan_in_the_file(path, name, width):
    sphere = wb.examples.sphere(1)
    values = sphere.verts[sphere.faces][..., :width].abs()
    values[:30] = torch.nan
    loaded = round_trip(wb.Mesh(sphere.verts, sphere.faces, face_data={name: values}), path)
    assert loaded.vertex_data.keys() == {name}
    torch.testing.assert_close(loaded.vertex_data[name][loaded.faces], values, equal_nan=True)
    assert np.isfinite(
        np.frombuffer(path.read_bytes()[-tree_of(path)["buffers"][0]["byteLength"] :], "<f4")
    ).all()


def test_other_programs_get_the_surfaces_normal_where_one_is_missing(path):
    normals = torch.tensor([[0, 0, 1], [torch.nan] * 3, [0, 0, 1]])
    wb.save(wb.Mesh([[0, 0, 0], [0, 2.0, 0], [0, 0, 2]], [[0, 1, 2]], vertex_data={"normals": normals}), path)
    (part,) = trimesh.load_scene(path, process=False).geometry.values()
    assert part.vertex_normals.tolist() == [[0, 0, 1], [1, 0, 0], [0, 0, 1]]
