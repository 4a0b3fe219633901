import copy
import io

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

import workbench as wb
from tests.compat import plain
from tests.compat.inputs import BOOK, NO_FACES, TETRAHEDRON, TheirMeshes, assert_same, ragged_meshes, rand
from workbench.compat.ops import estimate_pointcloud_normals, packed_to_padded, padded_to_packed
from workbench.compat.structures import (
    Meshes,
    Pointclouds,
    join_meshes_as_batch,
    join_meshes_as_scene,
    join_pointclouds_as_batch,
    join_pointclouds_as_scene,
    list_to_packed,
    list_to_padded,
    packed_to_list,
    padded_to_list,
)


def three():
    return [rand(4, 3), rand(0, 3), rand(6, 3)], [TETRAHEDRON, NO_FACES, BOOK[:3]]


def padded(items, value=0):
    return pad_sequence(items, batch_first=True, padding_value=value)


def test_the_three_layouts_of_a_ragged_batch():
    verts, faces = three()
    meshes = Meshes(verts, faces)
    assert_close(meshes.verts_list(), verts)
    assert_same(meshes.verts_packed(), torch.cat(verts), verts)
    assert_same(meshes.verts_padded(), padded(verts), verts)
    assert_close(meshes.faces_list(), faces)
    assert_close(meshes.faces_packed(), torch.cat([TETRAHEDRON, BOOK[:3] + 4]))
    assert_close(meshes.faces_padded(), padded(faces, -1))
    assert_close(meshes.get_mesh_verts_faces(2), (verts[2], faces[2]))
    assert meshes.valid.tolist() == [True, False, True]
    assert (len(meshes), meshes.isempty(), meshes.device) == (3, False, torch.device("cpu"))


@pytest.mark.parametrize(
    ("part", "counts"), [("verts", [4, 0, 6]), ("faces", [4, 0, 3]), ("edges", [6, 0, 7])]
)
def test_packed_rows_know_their_mesh(part, counts):
    meshes = Meshes(*three())
    assert getattr(meshes, f"num_{part}_per_mesh")().tolist() == counts
    assert getattr(meshes, f"mesh_to_{part}_packed_first_idx")().tolist() == [0, counts[0], counts[0]]
    assert getattr(meshes, f"{part}_packed_to_mesh_idx")().tolist() == [0] * counts[0] + [2] * counts[2]


def test_faces_may_be_floats():
    verts, faces = three()
    assert_close(Meshes(verts, padded(faces, -1).float()).faces_list(), faces)


@pytest.mark.parametrize("shapes", [[(4, 3)], [(4, 3), (4, 3)], [(2, 4, 3)]], ids=["one", "two", "padded"])
@pytest.mark.parametrize("late", ["requires_grad", "grad mode"])
def test_vertices_get_gradients_that_were_off_when_the_meshes_were_built(shapes, late):
    leaves = [torch.rand(shape, requires_grad=late == "grad mode") for shape in shapes]
    verts = leaves[0] if leaves[0].ndim == 3 else leaves
    with torch.set_grad_enabled(late != "grad mode"):
        meshes = Meshes(verts, [TETRAHEDRON] * len(verts))
    for leaf in leaves:
        leaf.requires_grad_()
    meshes.verts_packed().square().sum().backward()
    assert_close([leaf.grad for leaf in leaves], [2 * leaf for leaf in leaves])
    assert meshes.verts_packed() is meshes.verts_packed()


def test_moved_meshes_do_not_go_back_to_the_vertices_that_they_were_built_from():
    verts = torch.rand(1, 4, 3)
    meshes = Meshes(verts, [TETRAHEDRON]).scale_verts_(2.0)
    assert_close(meshes.verts_padded(), 2 * verts.requires_grad_())


def test_clouds_follow_the_padded_tensor_that_they_were_given():
    channels_first = torch.rand(2, 3, 5)
    points, colors = channels_first.mT, torch.rand(2, 5, 4)
    clouds = Pointclouds(points, features=colors)
    channels_first += 1
    colors.requires_grad_()
    assert clouds.points_padded() is points
    assert clouds.to("cpu") is clouds
    assert_close(clouds[1].points_packed(), points[1])
    assert_same(clouds.features_packed(), colors.flatten(0, 1), colors)


def test_edges_are_sorted_opposite_their_corners_and_never_loops():
    meshes = Meshes([rand(4, 3), rand(6, 3) / 0], [torch.tensor([[3, 1, 2], [0, 0, 1]]), BOOK])
    edges = plain.edges(meshes.faces_packed())
    meshes.edges_packed().zero_()  # The cache is not the caller's to edit.
    assert meshes.edges_packed().tolist() == [list(edge) for edge in edges]
    for face, row in zip(meshes.faces_packed().tolist(), meshes.faces_packed_to_edges_packed(), strict=True):
        opposite = [tuple(sorted(face[:i] + face[i + 1 :])) for i in range(3)]
        assert row.tolist() == [edges.index(pair) if pair in edges else -1 for pair in opposite]


def test_normals_areas_and_the_laplacian():
    verts, faces = three()
    meshes = Meshes(verts, faces)
    points, triangles = torch.cat(verts), meshes.faces_packed()
    crosses = torch.stack([plain.cross(points, *face) for face in triangles])
    sums = torch.stack([crosses[(triangles == i).any(1)].sum(0) for i in range(10)])
    at_verts, at_faces = (torch.nn.functional.normalize(x) for x in (sums, crosses))
    assert_same(meshes.verts_normals_packed(), at_verts, verts)
    assert_same(meshes.faces_normals_packed(), at_faces, verts)
    assert_same(meshes.faces_areas_packed(), crosses.norm(dim=1) / 2, verts)
    for part, items in ("verts", at_verts.split([4, 0, 6])), ("faces", at_faces.split([4, 0, 3])):
        assert_close(getattr(meshes, f"{part}_normals_list")(), list(items))
        assert_close(getattr(meshes, f"{part}_normals_padded")(), padded(items))
    adjacent = plain.weight_matrix(points, triangles, lambda edge: 1)
    expected = adjacent / adjacent.sum(1, keepdim=True).clamp(min=1) - torch.eye(10)
    assert_close(meshes.laplacian_packed().to_dense(), expected)


def test_padded_input_keeps_every_vertex_and_drops_padded_faces():
    verts, faces = three()
    meshes = Meshes(padded(verts), padded(faces, -1).int())
    assert meshes.num_verts_per_mesh().tolist() == [6, 6, 6]
    assert_close(meshes.faces_list(), faces)
    assert_close(Meshes(verts, list(padded(faces, -1))).faces_list(), faces)


@pytest.mark.parametrize(
    "meshes", [Meshes([], []), Meshes([torch.tensor([])], [torch.tensor([])]), Meshes(*three())[:0]]
)
def test_an_empty_batch_has_empty_layouts(meshes):
    assert meshes.isempty()
    assert meshes.verts_padded().shape == meshes.faces_padded().shape == (len(meshes), 0, 3)
    assert meshes.faces_packed().shape == meshes.verts_normals_packed().shape == (0, 3)
    assert meshes.edges_packed().shape == (0, 2)
    assert meshes.num_edges_per_mesh().tolist() == [0] * len(meshes)
    assert meshes.laplacian_packed().shape == (0, 0)
    assert len(meshes.verts_list()) == len(meshes.faces_list()) == len(meshes)


@pytest.mark.parametrize(
    ("index", "items"),
    [
        (2, [2]),
        (-3, [0]),
        (slice(1, None), [1, 2]),
        ([2, 0, 2], [2, 0, 2]),
        (torch.tensor([2, 0]), [2, 0]),
        (torch.tensor(2), [2]),
        (torch.tensor([True, False, True]), [0, 2]),
        (torch.zeros(3, dtype=torch.bool), []),
    ],
)
def test_indexing_gives_a_batch(index, items):
    verts, faces = three()
    meshes, clouds = Meshes(verts, faces)[index], Pointclouds(verts, features=verts)[index]
    for found in meshes.verts_list(), clouds.points_list(), clouds.features_list():
        assert_close(found, [verts[i] for i in items])
    assert_close(meshes.faces_list(), [faces[i] for i in items])


@pytest.mark.parametrize("batch", [Meshes(*three()), Pointclouds(three()[0])])
def test_a_batch_iterates_and_refuses_other_indices(batch):
    assert [len(item) for item in batch] == [1, 1, 1]
    for index in 3, -4, 1.0, (0, 1), torch.tensor([True]), torch.tensor([[0]]):
        with pytest.raises(IndexError):
            batch[index]


def test_new_vertices_leave_the_original_alone():
    verts, faces = three()
    meshes, points, offsets, scales = Meshes(verts, faces), torch.cat(verts), rand(10, 3), rand(3)
    assert_same(meshes.offset_verts(offsets).verts_packed(), points + offsets, [*verts, offsets])
    assert_close(meshes.offset_verts(offsets[0]).verts_packed(), points + offsets[0])
    scaled = torch.cat([v * scale for v, scale in zip(verts, scales, strict=True)])
    assert_same(meshes.scale_verts(scales).verts_packed(), scaled, [*verts, scales])
    assert_close(meshes.scale_verts(offsets[:3]).verts_list()[2], verts[2] * offsets[2])
    new = rand(3, 6, 3)
    assert_same(meshes.update_padded(new).verts_packed(), torch.cat([new[0, :4], new[2]]), new)
    assert_close(meshes.verts_packed(), points)


def test_in_place_changes_show_in_every_layout():
    verts, faces = three()
    meshes = Meshes(verts, faces)
    areas = meshes.faces_areas_packed()
    assert meshes.offset_verts_(torch.ones(3)).scale_verts_(2) is meshes
    assert_close(meshes.verts_padded(), padded([2 * (v + 1) for v in verts]))
    assert_close(meshes.faces_areas_packed(), 4 * areas)


@pytest.mark.parametrize("layout", ["list", "padded"])
def test_an_optimizers_step_on_the_callers_tensor_shows_in_the_mesh(layout):
    verts = rand(4, 3)
    meshes = Meshes([verts], [TETRAHEDRON]) if layout == "list" else Meshes(verts[None], TETRAHEDRON[None])
    start, optimizer = verts.detach().clone(), torch.optim.SGD([verts], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        meshes.verts_padded().square().sum().backward()
        optimizer.step()
    assert_close(meshes.verts_packed(), start / 4)


def test_extending_and_joining_keep_the_order():
    verts, faces = ragged_meshes()
    meshes = Meshes(verts, faces)
    assert_same(meshes.extend(2).verts_packed(), torch.cat([verts[i] for i in (0, 0, 1, 1)]), verts)
    assert_close(meshes.extend(2).faces_list(), [faces[i] for i in (0, 0, 1, 1)])
    joined = join_meshes_as_batch([TheirMeshes(verts[1:], faces[1:]), meshes])
    assert type(joined) is TheirMeshes
    assert_close((joined.verts_list(), joined.faces_list()), (verts[1:] + verts, faces[1:] + faces))


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda points: Meshes([points], [TETRAHEDRON]), Meshes.verts_packed),
        (lambda points: Pointclouds([points], [points]), Pointclouds.normals_packed),
    ],
)
def test_copies(make, rows):
    points = rand(4, 3)
    batch = make(points)
    assert batch.to("cpu") is batch.cpu() is batch
    for twin in batch.clone(), batch.to("cpu", copy=True):
        assert rows(twin).data_ptr() != points.data_ptr()
        assert_same(rows(twin), points * 1, points)
    assert not rows(batch.detach()).requires_grad
    assert rows(batch.to("meta")).is_meta
    stream = io.BytesIO()
    torch.save(batch, stream)
    for twin in torch.load(io.BytesIO(stream.getvalue())), copy.deepcopy(batch):
        assert_close(rows(twin), points)


@pytest.mark.parametrize("pad_values", [False, True])
def test_pointclouds_in_three_layouts(pad_values):
    given = {"points": three()[0], "normals": three()[0], "features": [rand(n, 5) for n in (4, 0, 6)]}
    values = [padded(given[name], 7) if pad_values else given[name] for name in ("normals", "features")]
    clouds = Pointclouds(given["points"], *values)
    for name, items in given.items():
        assert_close(getattr(clouds, f"{name}_list")(), items)
        assert_same(getattr(clouds, f"{name}_packed")(), torch.cat(items), items[::2])
        filler = 7 if pad_values and name != "points" else 0  # A padded tensor comes back as it was given.
        assert_same(getattr(clouds, f"{name}_padded")(), padded(items, filler), items[::2])
    assert clouds.num_points_per_cloud().tolist() == [4, 0, 6]
    assert clouds.cloud_to_packed_first_idx().tolist() == [0, 4, 4]
    assert clouds.packed_to_cloud_idx().tolist() == [0] * 4 + [2] * 6
    assert (clouds.valid.tolist(), clouds.isempty()) == ([True, False, True], False)


def test_a_scene_is_one_mesh_with_its_faces_renumbered():
    verts, faces = ragged_meshes()
    for given in Meshes(verts, faces), [TheirMeshes([v], [f]) for v, f in zip(verts, faces, strict=True)]:
        scene = join_meshes_as_scene(given)
        assert type(scene) is (Meshes if isinstance(given, Meshes) else TheirMeshes)
        assert_same(scene.verts_list()[0], torch.cat(verts), verts)
        assert_close(scene.faces_list(), [torch.cat([TETRAHEDRON, BOOK + 4])])


def test_both_containers_split_and_give_boxes_and_places():
    verts, faces = three()
    meshes, clouds = Meshes(verts, faces), Pointclouds(verts)
    assert_close([part.verts_list() for part in meshes.split([1, 2])], [verts[:1], verts[1:]])
    assert_close([part.points_list() for part in clouds.split([2, 1])], [verts[:2], verts[2:]])
    for places in meshes.verts_padded_to_packed_idx(), clouds.padded_to_packed_idx():
        assert places.tolist() == [*range(4), *range(12, 18)]
    boxes = torch.stack([v.sort(0).values[[0, -1]].T for v in verts[::2]])
    for batch in meshes, clouds:
        assert_same(batch[::2].get_bounding_boxes(), boxes, verts[::2])
        with pytest.raises(ValueError, match="item 1 is empty"):
            batch.get_bounding_boxes()


def test_clouds_move_and_keep_their_other_values():
    points, features = three()[0], [rand(n, 5) for n in (4, 0, 6)]
    clouds, offsets, scales = Pointclouds(points, features=features), rand(10, 3), rand(3)
    assert_same(clouds.offset(offsets).points_packed(), torch.cat(points) + offsets, [*points[::2], offsets])
    scaled = clouds.scale(scales)
    assert_close(scaled.points_list(), [p * scale for p, scale in zip(points, scales, strict=True)])
    assert_close(scaled.features_list(), features)
    new, normals = rand(3, 6, 3), rand(3, 6, 3)
    updated = clouds.update_padded(new, new_normals_padded=normals)
    assert_same(updated.points_packed(), torch.cat([new[0, :4], new[2]]), new)
    assert_close(updated.get_cloud(0), (new[0, :4], normals[0, :4], features[0]))
    assert_close(clouds.get_cloud(2), (points[2], None, features[2]))


def test_clouds_that_move_in_place_leave_the_callers_tensor_alone():
    points = torch.ones(2, 5, 3)
    clouds = Pointclouds(points)
    assert clouds.offset_(torch.ones(3)).scale_(3) is clouds
    assert (clouds.points_padded() == 6).all()
    assert (points == 1).all()


def test_clouds_extend_and_join_in_order():
    points, normals = ragged_meshes()[0], ragged_meshes()[0]
    clouds = Pointclouds(points, normals)
    assert_close(clouds.extend(2).normals_list(), [normals[i] for i in (0, 0, 1, 1)])
    batch = join_pointclouds_as_batch([clouds[1], clouds])
    assert_close((batch.points_list(), batch.normals_list()), (points[1:] + points, normals[1:] + normals))
    for given in clouds, list(clouds):
        scene = join_pointclouds_as_scene(given)
        assert len(scene) == 1
        assert_close(scene.get_cloud(0), (torch.cat(points), torch.cat(normals), None))


def test_what_a_pointclouds_was_not_given_is_none():
    clouds = Pointclouds(torch.rand(2, 5, 3))
    for layout in "list", "packed", "padded":
        assert getattr(clouds, f"normals_{layout}")() is getattr(clouds, f"features_{layout}")() is None
    assert Pointclouds([]).isempty()
    assert Pointclouds([]).points_padded().shape == (0, 0, 3)


def test_an_empty_cloud_may_have_none_for_its_features():
    labels = torch.ones(2, 5, dtype=torch.int64)
    clouds = Pointclouds([rand(0, 3), rand(2, 3)], features=[None, labels])
    assert_close(clouds.features_list(), [labels[:0], labels])


def test_the_workbench_takes_both_containers():
    verts, faces = ragged_meshes()
    assert_close(wb.edge_loss(Meshes(verts, faces)), sum(map(plain.edge_loss, verts, faces, (0, 0))) / 2)
    assert wb.knn(Pointclouds(verts), Pointclouds(verts), 1).idx[0, :, 0].tolist() == [0, 1, 2, 3, -1, -1]


def test_equisized_counts_vertices_faces_and_points():
    verts = [rand(6, 3), rand(6, 3)]
    assert Meshes(verts, [TETRAHEDRON, BOOK]).equisized
    assert Pointclouds(verts).equisized
    unequal = Meshes(verts, [TETRAHEDRON, BOOK[:3]]), Meshes(*ragged_meshes()), Pointclouds(three()[0])
    assert not any(batch.equisized for batch in (*unequal, Meshes([], []), Pointclouds([])))


def test_submeshes_have_the_chosen_triangles_and_no_other_vertices():
    verts, faces = three()
    sets = [[torch.tensor([3]), torch.tensor([], dtype=torch.int64)], [], torch.tensor([[2, 0], [1, -1]])]
    parts = Meshes(verts, faces).submeshes(sets)
    assert parts.num_verts_per_mesh().tolist() == [3, 0, 4, 4]
    expected = torch.cat([verts[0][faces[0][[3]]], verts[2][faces[2][[2, 0, 1, 2]]]])
    assert_same(parts.verts_packed()[parts.faces_packed()], expected, verts[::2])


@pytest.mark.parametrize("layout", [list, padded])
def test_given_normals_last_until_the_shape_changes(layout):
    (verts, faces), normals = ragged_meshes(), ragged_meshes()[0]
    meshes = Meshes(verts, faces, verts_normals=layout(normals))
    assert_same(meshes.verts_normals_packed(), torch.cat(normals), normals)
    moved = meshes.offset_verts(rand(3)).scale_verts(rand(2))
    for kept in meshes.clone(), moved, copy.deepcopy(meshes.detach()):
        assert kept.has_verts_normals()
        assert_close(kept.verts_normals_list(), normals)
    assert meshes.to("meta").verts_normals_packed().is_meta
    for new in (
        meshes.offset_verts(rand(10, 3)),
        meshes.scale_verts(rand(2, 3)),
        meshes.update_padded(rand(2, 6, 3)),
    ):
        assert not new.has_verts_normals()
        assert_close(new.verts_normals_packed(), Meshes(new.verts_list(), faces).verts_normals_packed())


def test_subsampling_keeps_distinct_points_with_their_values():
    points = [rand(n, 3) for n in (40, 0, 3)]
    clouds = Pointclouds(points, [-p for p in points], [p[:, :1] for p in points])
    assert clouds.subsample(40) is clouds
    assert clouds.subsample(torch.tensor([1, 5, 0])).num_points_per_cloud().tolist() == [1, 0, 0]
    fewer = clouds.subsample(30)
    rows = [points[0].tolist().index(point) for point in fewer.points_list()[0].tolist()]
    assert len(set(rows)) == 30
    assert max(rows) >= 30
    kept = torch.cat([points[0][rows], points[2]])
    assert_same(fewer.points_packed(), kept, points[::2])
    assert_close((fewer.normals_packed(), fewer.features_packed()), (-kept, kept[:, :1]))


def test_a_box_holds_the_points_on_its_sides_too():
    line = torch.arange(4.0)[:, None].expand(4, 3)
    clouds, boxes = Pointclouds([line, line[:3]]), torch.stack([line[1:3], line[:2]])
    assert clouds.inside_box(boxes).tolist() == [0, 1, 1, 0, 1, 1, 0]
    assert (
        clouds.inside_box(boxes[0]).tolist() == clouds.inside_box(boxes[:1]).tolist() == [0, 1, 1, 0, 0, 1, 1]
    )


def test_clouds_estimate_their_normals_and_store_them_if_asked():
    clouds = Pointclouds([rand(9, 3), rand(7, 3)])
    expected = estimate_pointcloud_normals(clouds, 4)
    assert_close(clouds.estimate_normals(4), expected)
    assert clouds.normals_list() is None
    clouds.estimate_normals(4, assign_to_self=True)
    assert_close(clouds.normals_list(), [expected[0], expected[1, :7]])


def test_the_layout_functions_undo_each_other():
    items = [rand(n, 2, 3) for n in (4, 0, 6)]
    packed, counts, starts, _ = list_to_packed(items)
    assert_close(packed_to_list(packed, counts.tolist()), items)
    assert_same(list_to_padded([items[0], torch.tensor([]), items[2]]), padded(items), items[::2])
    assert_close(padded_to_list(list_to_padded(items, (8, 2, 3)), [4, 0, 6]), items)
    assert_same(packed_to_padded(packed, starts, 6), padded(items), items[::2])
    assert_same(padded_to_packed(padded(items, 7), starts, 10), packed, items[::2])


V = torch.rand(4, 3)
ONE = Meshes([V], [TETRAHEDRON])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Meshes(V, TETRAHEDRON), ValueError, r"verts must be a tensor of shape \(N, rows, 3\)"),
        (lambda: Meshes([V, V], [TETRAHEDRON]), ValueError, "verts has 2 meshes, but faces has 1"),
        (lambda: Meshes([V, V[:, :2]], [TETRAHEDRON] * 2), ValueError, r"verts\[1\] must be"),
        (lambda: Meshes(V.numpy(), TETRAHEDRON), ValueError, "a list of tensors or a padded tensor"),
        (lambda: Meshes([V], [TETRAHEDRON / 2]), ValueError, "faces must hold whole numbers"),
        (lambda: Meshes([V], [TETRAHEDRON * torch.nan]), ValueError, "faces must hold whole numbers"),
        (lambda: Meshes([V], [TETRAHEDRON]).to(torch.float64), TypeError, "device"),
        (lambda: Meshes([V], [TETRAHEDRON], textures=object()), NotImplementedError, "has no textures"),
        (lambda: setattr(ONE, "textures", object()), NotImplementedError, "has no textures"),
        (lambda: ONE.sample_textures(None), ValueError, "has no textures"),
        (lambda: Meshes([V], [TETRAHEDRON], verts_normals=[V[:3]]), ValueError, r"but \[3\] verts_normals"),
        (lambda: Meshes([V], [TETRAHEDRON], verts_normals=V), ValueError, r"shape \(1, 4, 3\)"),
        (lambda: ONE.submeshes([]), ValueError, "sets for 0 meshes, but there are 1"),
        (lambda: ONE.submeshes(torch.tensor([[[4]]])), IndexError, "a mesh of 4 does not have"),
        (lambda: ONE.submeshes(torch.tensor([[0]])), ValueError, "each set of face_indices"),
        (lambda: Meshes([V], [BOOK]).submeshes([[[0]]]), wb.GeometryError, "index out of range"),
        (lambda: Pointclouds([V]).subsample([1, 2]), ValueError, "2 numbers for 1 clouds"),
        (lambda: Pointclouds([V]).subsample(-1), ValueError, "max_points must be at least 0"),
        (lambda: Pointclouds([V]).inside_box(V), ValueError, r"shape \(1, 2, 3\)"),
        (lambda: Pointclouds([V]).inside_box(torch.eye(2, 3)), ValueError, "lowest corner first"),
        (lambda: list_to_padded([]), ValueError, "one or more tensors"),
        (lambda: list_to_padded([V, V[0]]), ValueError, "same number of dimensions"),
        (lambda: list_to_padded([V], (3, 3)), ValueError, r"at least \(4, 3\)"),
        (lambda: padded_to_list(V, [1]), ValueError, "x has 4 items"),
        (lambda: packed_to_padded(V, torch.tensor([0, 1]), 2), ValueError, "an item has 3 rows"),
        (lambda: packed_to_padded(V, torch.tensor([0, 5]), 9), ValueError, "not pass the 4 rows"),
        (lambda: padded_to_packed(V, torch.tensor([0]), 2), ValueError, "inputs has 4 items"),
        (lambda: ONE.offset_verts(V[None]), ValueError, r"shape \(4, 3\)"),
        (lambda: ONE.scale_verts(torch.ones(2)), ValueError, r"shape \(1,\)"),
        (lambda: ONE.update_padded(V[None, :3]), ValueError, r"shape \(1, 4, 3\)"),
        (lambda: ONE.extend(0), ValueError, "N must be at least 1"),
        (lambda: ONE.get_mesh_verts_faces(1), ValueError, "no mesh 1 in a batch of 1"),
        (lambda: join_meshes_as_batch(ONE), ValueError, "a list of Meshes"),
        (lambda: join_meshes_as_batch([TheirMeshes([V], [BOOK], [V])]), NotImplementedError, "textures"),
        (lambda: ONE.split([0.5]), TypeError, "split_sizes"),
        (lambda: Pointclouds([V]).get_cloud(1), ValueError, "no cloud 1 in a batch of 1"),
        (lambda: Pointclouds([V]).update_padded(V), ValueError, r"shape \(1, 4, 3\)"),
        (lambda: join_pointclouds_as_batch(Pointclouds([V])), ValueError, "a list of Pointclouds"),
        (lambda: join_pointclouds_as_scene([Pointclouds([V]), Pointclouds([V], [V])]), ValueError, "normals"),
        (lambda: Pointclouds([V], normals=[V[:3]]), ValueError, r"\(4,\) points, but \(3,\) normals"),
        (lambda: Pointclouds([V], features=V[None, :3]), ValueError, r"shape \(1, 4, C\)"),
        (lambda: Pointclouds([V, V], features=[V, V[:, :2]]), ValueError, r"features\[1\] must be"),
        (lambda: Pointclouds([V], normals=[V.to("meta")]), ValueError, "normals on meta"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
