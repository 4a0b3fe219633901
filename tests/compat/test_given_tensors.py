"""The containers hand back the caller's own tensors, and every layout follows what is done to them."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

import workbench as wb
from tests.compat.inputs import TETRAHEDRON, rand
from workbench.compat.structures import Meshes, Pointclouds, join_meshes_as_batch, join_pointclouds_as_batch


def build(field, values):
    if field == "verts":
        return Meshes(values, [TETRAHEDRON] * len(values))
    points = values if field == "points" else [torch.zeros(len(item), 3) for item in values]
    return Pointclouds(**{"points": points, field: values})


def get(batch, field, layout):
    return getattr(batch, f"{field}_{layout}")()


def are_same(found, given):
    return all(a is b for a, b in zip(found, given, strict=True))


every_field = pytest.mark.parametrize("field", ["verts", "points", "normals", "features"])
every_layout = pytest.mark.parametrize("layout", ["list", "packed", "padded"])


@every_field
def test_a_list_comes_back_as_the_same_tensors_with_their_gradients(field):
    given = [rand(4, 3), rand(6, 3), rand(5, 3)]
    batch = build(field, given)
    get(batch, field, "padded").square().sum().backward()
    assert_close([item.grad for item in get(batch, field, "list")], [2 * item for item in given])
    join = join_meshes_as_batch if field == "verts" else join_pointclouds_as_batch
    assert are_same(get(batch[[2, 0]], field, "list"), [given[2], given[0]])
    assert are_same(get(join(batch.split([1, 2])), field, "list"), given)
    item = batch.get_mesh_verts_faces(1) if field == "verts" else batch.get_cloud(1)
    assert any(part is given[1] for part in item)


@every_field
def test_a_padded_tensor_comes_back_as_itself(field):
    given = rand(2, 6, 3)
    assert get(build(field, given), field, "padded") is given
    ragged = build(field, [rand(4, 3), rand(6, 3)])
    others = {} if field in ("verts", "points") else {"new_points_padded": rand(2, 6, 3)}
    updated = ragged.update_padded(**others, **{f"new_{field}_padded": given})
    assert get(updated, field, "padded") is given
    assert_close(get(updated, field, "list"), [given[0, :4], given[1]])


@pytest.mark.parametrize("field", ["verts", "points"])
@pytest.mark.parametrize("sizes", [(4,), (4, 4), (4, 6)])
@pytest.mark.parametrize("is_copy", [False, True])
@every_layout
def test_whatever_an_accessor_returns_can_be_optimized(field, sizes, is_copy, layout):
    start = [torch.rand(size, 3) for size in sizes]
    batch = build(field, [item.clone() for item in start])
    batch = batch.clone() if is_copy else batch
    for other in "list", "packed", "padded":
        get(batch, field, other)
    leaves = get(batch, field, layout) if layout == "list" else [get(batch, field, layout)]
    optimizer = torch.optim.SGD([leaf.requires_grad_() for leaf in leaves], lr=0.25)
    for other in "packed", "padded", "list":
        optimizer.zero_grad()
        values = get(batch, field, other)
        (torch.cat(values) if other == "list" else values).square().sum().backward()
        optimizer.step()
    assert are_same(get(batch, field, layout) if layout == "list" else [get(batch, field, layout)], leaves)
    assert_close(get(batch, field, "padded"), pad_sequence(start, batch_first=True) / 8)
    assert_close(wb.MeshBatch([batch]).verts, torch.cat(start) / 8)


@every_field
@every_layout
def test_an_edit_in_place_shows_in_every_layout(field, layout):
    batch = build(field, [torch.ones(4, 3), torch.ones(6, 3)])
    held = {name: get(batch, field, name) for name in ("list", "packed", "padded")}
    for tensor in held[layout] if layout == "list" else [held[layout]]:
        tensor *= 2
    assert get(batch, field, "packed").sum() == get(batch, field, "padded").sum() == 60
    assert [item.sum() for item in get(batch, field, "list")] == [24, 36]


@every_field
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_look_without_gradients_does_not_cut_off_later_ones(field, mode):
    given = [rand(4, 3), rand(6, 3)]
    with mode():
        batch = build(field, given)
        get(batch, field, "padded")
    for _ in range(2):
        get(batch, field, "padded").sum().backward()
    assert all((item.grad == 2).all() for item in given)


@pytest.mark.parametrize("field", ["verts", "points"])
def test_a_transform_sees_the_current_values(field):
    def gradient(batch):
        return get(torch.func.grad(lambda x: get(x, field, "padded").square().sum())(batch), field, "packed")

    given = [torch.ones(4, 3), torch.ones(6, 3)]
    batch = build(field, given)
    given[0] += 1
    assert_close(gradient(batch), 2 * torch.cat(given))
    stack = torch.rand(2, 10, 3)
    assert_close(torch.vmap(lambda x: gradient(build(field, [x[:4], x[4:]])))(stack), 2 * stack)


@pytest.mark.slow
@pytest.mark.parametrize("field", ["verts", "points"])
def test_a_compiled_step_sees_an_optimizers_steps(field):
    given = [torch.ones(size, 3, requires_grad=True) for size in (4, 6)]
    batch, optimizer = build(field, given), torch.optim.SGD(given, lr=0.25)
    loss = torch.compile(
        lambda x: get(x, field, "padded").square().sum(), fullgraph=True, backend="aot_eager"
    )
    for _ in range(2):
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
    assert (torch.cat(given) == 0.25).all()


@every_field
def test_copies_share_no_memory_with_the_given_list(field):
    given = [torch.ones(4, 3), torch.ones(6, 3)]
    for twin in build(field, given).clone(), build(field, given).extend(1), build(field, given[:1]).extend(1):
        get(twin, field, "list")[0].zero_()
    assert given[0].all()
