"""Reading glTF and GLB."""

import base64
import json
import math

import numpy as np
import pytest
import torch

from tests.io.samples import FACES, PYRAMID, VERTS, glb, gltf

V = np.array(VERTS)


def test_a_buffer_may_be_a_chunk_a_data_uri_or_a_file_in_the_folder(read, tmp_path):
    tree, buffer = gltf(PYRAMID, images=[{"uri": "absent.png"}])
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "my mesh.bin").write_bytes(buffer)
    uris = ["data:application/octet-stream;base64," + base64.b64encode(buffer).decode(), "data/my%20mesh.bin"]
    files = [("gltf", json.dumps(tree | {"buffers": [{"uri": uri}]})) for uri in uris]
    for extension, content in [("glb", glb(tree, buffer)), *files]:
        mesh = read(extension, content)
        assert (mesh.verts.tolist(), mesh.faces.tolist(), mesh.vertex_data) == (VERTS, FACES, {})


def test_nothing_outside_the_folder_is_read(refusal, tmp_path, tmp_path_factory):
    tree, buffer = gltf(PYRAMID)
    outside = tmp_path_factory.mktemp("outside") / "mesh.bin"
    outside.write_bytes(buffer)
    (tmp_path / "link.bin").symlink_to(outside)
    relative = f"../{outside.parent.name}/mesh.bin"
    for uri in [relative, relative.replace(".", "%2E"), str(outside), outside.as_uri(), "link.bin"]:
        refusal("gltf", json.dumps(tree | {"buffers": [{"uri": uri}]}), "nothing outside its own folder")
    refusal("gltf", json.dumps(tree | {"buffers": [{"uri": "absent.bin"}]}), r"'absent\.bin'.*missing")


def test_nodes_place_copies_in_the_files_order(read):
    quarter_turn = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]
    nodes = [
        {"translation": [10, 0, 0], "children": [1, 2]},
        {"mesh": 0, "rotation": quarter_turn, "camera": 0},
        {"mesh": 0, "scale": [-2, 1, 1]},
    ]
    normals = np.float32([[0.6, 0.8, 0]] * 5)
    mesh = read("glb", glb(*gltf(PYRAMID | {"NORMAL": normals}, nodes=nodes)))
    expected = np.concatenate([V[:, [1, 0, 2]] * [-1, 1, 1], V * [-2, 1, 1]]) + np.array([10, 0, 0])
    np.testing.assert_allclose(mesh.verts, expected, atol=1e-6)
    assert mesh.to_trimesh().volume == pytest.approx(0.5 + 1)  # The mirrored copy still faces outwards.
    stretched = np.array([-0.3, 0.8, 0]) / math.hypot(0.3, 0.8)
    np.testing.assert_allclose(mesh.vertex_data["normals"][[0, 5]], [[-0.8, 0.6, 0], stretched], atol=1e-6)


def test_defects_stay_in_their_own_part(read):
    broken = {"POSITION": np.float32([[np.nan, 1, 2], [0, 0, 0]]), "indices": np.uint8([0, 1, 2])}
    mesh = read("glb", glb(*gltf(broken, PYRAMID)))
    np.testing.assert_array_equal(mesh.verts, [*broken["POSITION"], *VERTS])
    assert mesh.faces.tolist() == [[0, 1, 7], *(np.array(FACES) + 2).tolist()]


def test_points_strips_and_unindexed_triangles(read):
    points = {"POSITION": np.float32(VERTS), "mode": 0, "_HEAT": np.float32([1, 2, 3, 4, 5])}
    cloud = read("glb", glb(*gltf(points, points | {"mode": 3})))
    assert (cloud.verts.tolist(), cloud.faces, cloud.vertex_data["HEAT"].tolist()) == (
        VERTS,
        None,
        [1, 2, 3, 4, 5],
    )
    square = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    mesh = read("glb", glb(*gltf({"POSITION": square, "mode": 5}, {"POSITION": square[:3]})))
    assert mesh.to_trimesh().face_normals.tolist() == [[0, 0, 1]] * 3


def test_quantized_and_interleaved_attributes_are_decoded(read):
    table = np.int16([[32767, 0, -32768, 0, 0, 32767]] * 3)
    tree, buffer = gltf({"POSITION": table, "COLOR_0": np.uint16([[65535, 13107, 1]] * 3)})
    tree["bufferViews"][0]["byteStride"] = 12
    tree["accessors"][0] |= {"type": "VEC3", "normalized": True}
    tree["accessors"].append(tree["accessors"][0] | {"type": "VEC2", "byteOffset": 8})
    tree["meshes"][0]["primitives"][0]["attributes"]["TEXCOORD_0"] = 2
    mesh = read("glb", glb(tree, buffer))
    assert mesh.verts.tolist() == [[1, 0, -1]] * 3
    expected = {"colors": torch.tensor([[1, 0.4845292, 12.92 / 65535]] * 3), "uv": torch.zeros(3, 2)}
    torch.testing.assert_close(mesh.vertex_data, expected, rtol=1e-6, atol=0)


def with_accessor(**fields):
    tree, buffer = gltf(PYRAMID)
    tree["accessors"][0] |= fields
    return glb(tree, buffer)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_accessor(sparse={"count": 1}), "sparse"),
        (with_accessor(count=2_000_000_000), "2,000,000,000 elements.*too short"),
        (glb(*gltf(PYRAMID, extensionsRequired=["KHR_draco_mesh_compression"])), "KHR_draco"),
        (glb(*gltf(PYRAMID, extensionsRequired=["ACME_more_parts"])), "ACME_more_parts"),
        (glb(*gltf(PYRAMID, extensionsRequired=["KHR_materials_displacement"])), "displacement"),
        (glb(*gltf(PYRAMID, extensions={"CESIUM_RTC": {"center": [1, 2, 3]}})), "CESIUM_RTC"),
        (glb(*gltf(PYRAMID, scenes=[{"nodes": []}, {"nodes": [0]}])), "default scene shows none"),
        (glb(*gltf(PYRAMID | {"mode": 0, "indices": np.uint8([0, 5])})), "points is out of range"),
        (glb(*gltf(PYRAMID | {"indices": np.uint8([0, 1, 2, 3])})), "not a multiple of 3"),
        (glb(*gltf(PYRAMID | {"NORMAL": np.float32(VERTS[:4])})), "4 values of NORMAL for 5"),
        (glb(*gltf(PYRAMID | {"mode": 6})), "fans"),
        (glb(*gltf(PYRAMID | {"mode": 1})), "no triangles or points"),
        (glb(*gltf(PYRAMID, nodes=[{"mesh": 0, "children": [0]}])), "own ancestor"),
        (glb(*gltf(PYRAMID, nodes=[{"mesh": 0, "children": [1]}, {"mesh": 5}])), "uses mesh 5"),
        (glb(*gltf(PYRAMID, nodes=[{"mesh": 0, "children": [-1]}, {"mesh": 0}])), "uses node -1"),
        (glb(*gltf(PYRAMID, asset={"version": "1.0"})), "only glTF 2"),
        (glb(*gltf(PYRAMID))[:-1], "truncated"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_would_be_misread_is_refused(refusal, content, cause):
    refusal("glb", content, cause)


def test_broken_json_names_its_line(refusal):
    refusal("gltf", '{\n"asset": {},\n"nodes": [}', "JSON", 3)


def test_copies_count_against_the_limit(refusal):
    data = glb(*gltf(PYRAMID, nodes=[{"mesh": 0}] * 100, scenes=[{"nodes": list(range(100))}]))
    refusal("glb", data, "limit", max_unpacked_bytes=10_000)


def primitive_of(tree, mesh=0):
    return tree["meshes"][mesh]["primitives"][0]


def with_spare(primitive, **arrays):
    """A file of one primitive, and the accessors of further arrays, which nothing uses yet."""
    tree, buffer = gltf(primitive | arrays)
    return tree, buffer, [primitive_of(tree)["attributes"].pop(name) for name in arrays]


def test_extensions_that_only_change_the_look_may_be_required(read):
    required = ["KHR_materials_unlit", "KHR_texture_basisu", "EXT_texture_webp", "KHR_mesh_quantization"]
    assert read("glb", glb(*gltf(PYRAMID, extensionsRequired=required))).verts.tolist() == VERTS


def test_indexed_points_are_those_that_the_indices_list(read):
    points = PYRAMID | {"mode": 0, "indices": np.uint8([4, 0, 2]), "_HEAT": np.float32([0, 1, 2, 3, 4])}
    cloud = read("glb", glb(*gltf(points)))
    assert (cloud.verts.tolist(), cloud.faces) == (V[[4, 0, 2]].tolist(), None)
    assert cloud.vertex_data["HEAT"].tolist() == [4, 0, 2]


def test_joined_strips_have_no_empty_triangles(read):
    squares = np.float32([[x + shift, y, 0] for shift in (0, 5) for y in (0, 1) for x in (0, 1)])
    strip = {"POSITION": squares, "mode": 5, "indices": np.uint8([0, 1, 2, 3, 3, 4, 4, 5, 6, 7])}
    assert read("glb", glb(*gltf(strip))).to_trimesh().face_normals.tolist() == [[0, 0, 1]] * 4


def skinned(joints, inverse_binds=None):
    """The pyramid under a scaled node. Its base follows one joint, and its tip is halfway between two."""
    weights = np.float32([[1, 0, 0, 0]] * 4 + [[0.5, 0.5, 0, 0]])
    primitive = PYRAMID | {"JOINTS_0": np.uint8([[0, 1, 0, 0]] * 5), "WEIGHTS_0": weights}
    binds = np.float32([np.eye(4)] * 2 if inverse_binds is None else inverse_binds)
    tree, buffer, [accessor] = with_spare(primitive, binds=binds.swapaxes(1, 2).reshape(2, 16))
    tree["accessors"][accessor]["type"] = "MAT4"
    tree["nodes"] = [{"scale": [100] * 3, "children": [1]}, {"mesh": 0, "skin": 0, "scale": [2] * 3}, *joints]
    tree["skins"] = [{"joints": [2, 3], "inverseBindMatrices": accessor}]
    return glb(tree | {"scenes": [{"nodes": [0, 2, 3]}]}, buffer)


def test_a_skinned_mesh_ignores_its_node_and_follows_its_joints(read):
    assert read("glb", skinned([{}, {}])).verts.tolist() == VERTS
    lowered = np.eye(4)
    lowered[2, 3] = -1
    mesh = read(
        "glb", skinned([{"translation": [1, 0, 0]}, {"translation": [0, 0, 5]}], [np.eye(4), lowered])
    )
    assert (mesh.verts.numpy() - V).tolist() == [[1, 0, 0]] * 4 + [[0.5, 0, 2]]


@pytest.mark.parametrize(
    ("of_mesh", "of_node", "weight"),
    [({}, {}, 0), ({"weights": [0.5]}, {}, 0.5), ({"weights": [0.5]}, {"weights": [2]}, 2)],
)
def test_a_sparse_morph_target_is_applied_with_its_default_weight(read, of_mesh, of_node, weight):
    tree, buffer, [rows, offsets] = with_spare(PYRAMID, rows=np.uint8([4]), offsets=np.float32([[0, 0, 1]]))
    sparse = {
        "count": 1,
        "indices": {"bufferView": rows, "componentType": 5121},
        "values": {"bufferView": offsets},
    }
    tree["accessors"][offsets] = {"count": 5, "type": "VEC3", "componentType": 5126, "sparse": sparse}
    primitive_of(tree)["targets"] = [{"POSITION": offsets}]
    tree["meshes"][0] |= of_mesh
    tree["nodes"][0] |= of_node | {"scale": [2, 2, 2]}
    assert (
        read("glb", glb(tree, buffer)).verts.tolist()
        == (2 * np.array([*VERTS[:4], [1, 0.75, 1.5 + weight]])).tolist()
    )


def test_only_the_visible_nodes_of_the_default_scene_are_read(read):
    hidden = {"extensions": {"KHR_node_visibility": {"visible": False}}, "children": [3]}
    nodes = [{"mesh": 0}, {"mesh": 0, "translation": [9, 0, 0]}, hidden, {"mesh": 0}]
    mesh = read("glb", glb(*gltf(PYRAMID, nodes=nodes, scenes=[{"nodes": [0]}, {"nodes": [1, 2]}], scene=1)))
    assert mesh.verts.tolist() == np.add(V, [9, 0, 0]).tolist()


def test_nodes_keep_their_places_without_a_scene(read):
    tree, buffer = gltf(PYRAMID, nodes=[{"children": [1], "scale": [2, 2, 2]}, {"mesh": 0}], scenes=[])
    assert read("glb", glb(tree, buffer)).verts.tolist() == (2 * V).tolist()


def test_a_texture_transform_is_applied_to_the_uvs_that_it_uses(read):
    uv = np.float32([[1, 0.5]] * 5)
    transform = {"scale": [0.25, 1], "rotation": math.pi / 2, "offset": [0.125, 1]}
    texture = {"index": 0, "extensions": {"KHR_texture_transform": transform}}
    materials = [{"pbrMetallicRoughness": {"baseColorTexture": texture}}]
    tree, buffer = gltf(PYRAMID | {"TEXCOORD_0": uv, "TEXCOORD_1": uv}, materials=materials)
    primitive_of(tree)["material"] = 0
    data = read("glb", glb(tree, buffer)).vertex_data
    # Scaled to (0.25, 0.5), turned to (0.5, -0.25), moved to (0.625, 0.75), and then v is flipped.
    np.testing.assert_allclose([data["uv"][0], data["uv_1"][0]], [[0.625, 0.25], [1, 0.5]], atol=1e-7)


def test_a_mirror_turns_tangents_and_their_handedness(read):
    part = PYRAMID | {"TANGENT": np.float32([[1, 0, 0, 1]] * 5)}
    mesh = read("glb", glb(*gltf(part, nodes=[{"mesh": 0, "scale": [-3, 1, 1]}])))
    assert mesh.vertex_data["tangents"].tolist() == [[-1, 0, 0, -1]] * 5


def test_materials_and_parts_are_named_and_shared_vertices_come_once(read):
    tree, buffer = gltf(PYRAMID, PYRAMID, materials=[{"name": "дуб"}, {"doubleSided": True}])
    tree["meshes"][0] = {"name": "roof", "primitives": [primitive_of(tree) | {"material": i} for i in (1, 0)]}
    tree["nodes"][1]["name"] = "tent"
    mesh = read("glb", glb(tree, buffer))
    assert mesh.metadata == {"material": ("дуб", "material_1"), "object": ("roof", "tent")}
    assert mesh.face_data["material"].tolist() == [1] * 6 + [0] * 6 + [-1] * 6
    assert mesh.face_data["object"].tolist() == [0] * 12 + [1] * 6
    assert (mesh.verts.tolist(), mesh.faces.tolist()) == (VERTS * 2, FACES * 2 + np.add(FACES, 5).tolist())


def test_an_accessor_without_data_counts_against_the_limit(refusal):
    tree, buffer = gltf(PYRAMID | {"NORMAL": np.float32(VERTS)})
    tree["accessors"][2] = {"count": 10**12, "type": "VEC3", "componentType": 5126}
    refusal("glb", glb(tree, buffer), "limit")
