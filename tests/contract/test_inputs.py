"""Batched, ragged, empty and non-finite input."""

import pytest
import torch
from torch.utils import _pytree

import workbench as wb
from tests.contract.operators import (
    FACES,
    OPERATORS,
    assert_close,
    every_operator,
    every_operator_partly_slow,
    gradients,
    inputs,
    results,
    sphere,
    stacked,
)

every_mesh_operator = pytest.mark.parametrize(
    "op", [op for op in OPERATORS if op.takes == "mesh"], ids=lambda op: op.name
)


def batch_inputs(*batch):
    """Batches in which `other` always starts with one number, since tensor rates are made from that."""
    verts, other = inputs(*batch)
    other[..., 0, 0] = 0.3
    return verts, other


def ragged(op, verts):
    """Three items of different sizes; the middle one has `verts`."""
    first, last = (
        op.subject(mesh.verts, mesh.faces) for mesh in (sphere(1, noisy=True), sphere(0, noisy=True))
    )
    return [first, op.subject(verts), last]


def item_of(result, i, like):
    """Item i of a MeshBatch's result, cut to the shapes of that item's own."""
    if isinstance(result, wb.MeshBatch):
        return [result[i].verts]
    pairs = zip(_pytree.tree_leaves(result), like, strict=True)
    return [x[i][tuple(slice(size) for size in own.shape)] for x, own in pairs]


def public_leaves(result):
    return _pytree.tree_leaves(public(result))


def public(result):
    if isinstance(result, wb.Samples):
        return result.points, result.face_idx, result.bary, result.normals
    return result


def total(leaves):
    return sum(torch.where(x.isinf(), 0, x).sin().sum() for x in leaves if x.is_floating_point())


def assert_items_match(op, meshes, other, items, **options):
    """Those `items` of a MeshBatch have the values and gradients that they have alone."""
    meshes = [mesh.with_verts(mesh.verts.detach().requires_grad_()) for mesh in meshes]
    result = public(op.call(wb.MeshBatch(meshes), other, **options))
    alone = {i: public_leaves(op.call(meshes[i], other[i])) for i in items}
    together = {i: item_of(result, i, alone[i]) for i in items}
    assert_close(together, alone)
    if op.differentiable:
        verts = [meshes[i].verts for i in items]
        actual, expected = (gradients(sum(map(total, x.values())), *verts) for x in (together, alone))
        assert_close(actual, expected)
    return result


@every_operator
def test_batch_dimensions_equal_a_loop(op):
    verts, other = batch_inputs(2, 3)
    loop = [stacked([op(v, x) for v, x in zip(*row, strict=True)]) for row in zip(verts, other, strict=True)]
    assert_close(op(verts, other), stacked(loop))


@every_operator
def test_ragged_batch_equals_a_loop(op):
    assert_items_match(op, ragged(op, inputs()[0]), batch_inputs(3)[1], range(3))


@every_operator_partly_slow
def test_work_does_not_grow_with_the_number_of_items(op):
    def operators_run(size):
        batch, other = wb.MeshBatch(ragged(op, inputs()[0]) * size), inputs(3 * size)[1]
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            op.call(batch, other)
        return sum(event.cpu_parent is None for event in profile.events())

    operators_run(1)  # On a GPU, the first call also runs a self-check.
    assert 0 < operators_run(1) == operators_run(4)


@every_operator
def test_empty_batch_gives_empty_results(op):
    verts, other = inputs(1)
    empty = op(verts[:0], other if "tensor lam" in op.name else other[:0])
    assert [(x.shape, x.dtype) for x in empty] == [((0, *x.shape[1:]), x.dtype) for x in op(verts, other)]


@every_operator
def test_empty_subject_raises_or_has_no_results(op):
    verts, other = inputs(grad=True)
    subject = op.subject(verts[:0], FACES[:0])
    if op.refuses_empty:
        with pytest.raises(wb.GeometryError, match=r"empty|no usable face|zero area|out of range"):
            op.call(subject, other)
        assert all(is_marked(x) for x in public_leaves(op.call(subject, other, nan_policy="propagate")))
    else:
        for x in public_leaves(op.call(subject, other)):
            assert (x == (op.missing if x.is_floating_point() else -1)).all()


def is_marked(x):
    """Whether a result says, somewhere, that it is spoilt."""
    return x.numel() == 0 or bool(x.isnan().any() if x.is_floating_point() else (x == -1).all())


@every_operator
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_bad_value_raises_naming_its_item_and_index(op, value):
    verts, other = inputs(3)
    verts[1, 7, 2] = value
    for call in (op, torch.vmap(op), lambda v, x: op.call(wb.MeshBatch(ragged(op, v[1])), x)):
        with pytest.raises(wb.GeometryError, match=r"1 of 3.*\(7\)") as caught:
            call(verts, other)
        assert (caught.value.items, caught.value.indices) == ([1], [7])


@every_operator
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_omit_gives_finite_values_and_gradients_whatever_the_bad_value(op, value):
    verts, other = inputs()
    verts[7, 2] = value
    actual = results(op, verts, other, lambda v, x: sound_part(op, v, x))
    assert not any(x.isnan().any() for x in actual)
    assert all(x.isfinite().all() for x in actual[len(op(*inputs())) :])
    verts[7] = verts.new_tensor([5.0, torch.nan, -9.0])
    assert_close(results(op, verts, other, lambda v, x: sound_part(op, v, x)), actual)


def sound_part(op, verts, other):
    result = op.call(op.subject(verts), other, nan_policy="omit")
    if isinstance(result, wb.Mesh):  # Smoothing leaves the bad vertex as it was.
        return [result.verts[verts.isfinite().all(-1)]]
    return _pytree.tree_leaves(result)


@every_operator
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_propagate_marks_the_bad_item_and_leaves_the_others(op, value):
    verts, other = batch_inputs(3)
    verts[1, 7, 2] = value
    spoilt = public_leaves(op.call(op.subject(verts), other, nan_policy="propagate"))
    clean = public_leaves(op.call(op.subject(verts[::2]), other[::2]))
    assert all(is_marked(x[1]) for x in spoilt)
    assert_close([x[::2] for x in spoilt], clean)
    result = assert_items_match(op, ragged(op, verts[1]), other, (0, 2), nan_policy="propagate")
    assert all(is_marked(x) for x in item_of(result, 1, [x[1] for x in spoilt]))


@every_mesh_operator
@pytest.mark.parametrize("index", [12, -1, 2**40])
def test_face_index_out_of_range_follows_the_policy(op, index):
    verts, other = batch_inputs(3)
    meshes = ragged(op, verts[1])
    broken = wb.Mesh(verts[1], torch.cat([FACES, FACES.new_tensor([[0, index, 5]])]))
    with pytest.raises(wb.GeometryError, match=r"mesh 1 of 3 has 1 face with an index out of range \(18\)"):
        op.call(wb.MeshBatch([meshes[0], broken, meshes[2]]), other)
    expected = public_leaves(op.call(meshes[1], other[1]))
    assert_close(public_leaves(op.call(broken, other[1], nan_policy="omit")), expected)
    result = assert_items_match(op, [meshes[0], broken, meshes[2]], other, (0, 2), nan_policy="propagate")
    assert all(is_marked(x) for x in item_of(result, 1, expected))


@every_mesh_operator
def test_vmap_over_faces_equals_a_loop_or_says_what_to_do_instead(op):
    def call(verts, faces, other):
        return _pytree.tree_leaves(op.call(wb.Mesh(verts, faces), other))

    verts, other = inputs(2)
    arguments = verts, torch.stack([FACES, FACES.flip(0)]), other
    if op.maps_over_faces:
        assert_close(tuple(torch.vmap(call)(*arguments)), stacked(map(call, *arguments)))
    else:
        with pytest.raises(ValueError, match="MeshBatch"):
            torch.vmap(call)(*arguments)


@every_operator
def test_containers_pass_through_vmap_and_grad(op):
    verts, other = inputs(3)
    mapped = torch.vmap(op.call)(op.subject(verts), other)
    assert type(mapped) is type(op.call(op.subject(verts[0]), other[0]))
    assert_close(tuple(_pytree.tree_leaves(mapped)), torch.vmap(op)(verts, other))
    if op.differentiable:
        loss = torch.func.grad(lambda mesh: total(_pytree.tree_leaves(op.call(mesh, other[0]))))
        assert_close(loss(op.subject(verts[0])).verts, results(op, verts[0], other[0])[-2])


@every_mesh_operator
@pytest.mark.parametrize("index", [0, 55], ids=["item before", "item after"])
def test_face_edited_to_point_into_another_item_follows_the_policy(op, index):
    verts, other = batch_inputs(3)
    meshes = ragged(op, verts[1])
    batch = wb.MeshBatch(meshes)
    clean = op.call(batch, other)
    batch.faces[80 + 17, 1] = index
    with pytest.raises(wb.GeometryError, match=r"mesh 1 of 3 has 1 face with an index out of range \(17\)"):
        op.call(batch, other)
    expected = public_leaves(op.call(wb.Mesh(verts[1], FACES[:17]), other[1]))
    assert_close(item_of(public(op.call(batch, other, nan_policy="omit")), 1, expected), expected)
    spoilt = public(op.call(batch, other, nan_policy="propagate"))
    assert all(is_marked(x) for x in item_of(spoilt, 1, expected))
    for i in 0, 2:
        alone = public_leaves(op.call(meshes[i], other[i]))
        assert_close(item_of(spoilt, i, alone), item_of(public(clean), i, alone))
