"""torch.compile and torch.export give eager's results, keep the value checks, and bake in no data."""

import io

import pytest
import torch
from torch.func import jacrev, jvp, vmap
from torch.utils import _pytree

import workbench as wb
from tests.contract.operators import (
    DIFFERENTIABLE,
    FACES,
    OPERATORS,
    Wrapped,
    assert_close,
    each,
    every_operator,
    every_operator_partly_slow,
    inputs,
    is_variant,
    results,
    sphere,
)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def assert_matches_eager(op, run):
    for seed in (0, 1):
        assert_close(results(op, *inputs(seed=seed), run), results(op, *inputs(seed=seed)))
    verts, other = inputs()
    verts[3, 1] = torch.nan
    with pytest.raises(wb.GeometryError, match=r"\(3\)"):
        results(op, verts, other, run)


@every_operator_partly_slow
def test_compile(op):
    assert_matches_eager(op, compiled(lambda verts, other: op(verts, other)))


@pytest.mark.slow
@every_operator
def test_export(op):
    assert_matches_eager(op, torch.export.export(Wrapped(op), inputs()).module())


@pytest.mark.slow
@pytest.mark.parametrize("variants", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_inductor(variants):
    operators = [op for op in OPERATORS if is_variant(op) == variants]

    def everything(verts, other):
        return [result for op in operators for result in op(verts, other)]

    whole = type("Whole", (), {"differentiable": True, "__call__": staticmethod(everything)})()
    assert_matches_eager(whole, compiled(everything, "inductor"))


@pytest.mark.slow
@each(OPERATORS, pytest.mark.exhaustive, is_variant)
def test_compile_with_dynamic_shapes_and_ragged_batches(op):
    def ragged(batch, other):
        return _pytree.tree_leaves(op.call(batch, other, nan_policy="omit"))

    run = compiled(ragged, dynamic=True)
    for level in (0, 1):
        mesh = sphere(level, noisy=True)
        verts, other = inputs(2)
        verts[0, 3] = torch.nan
        batch = wb.MeshBatch([op.subject(verts[0]), op.subject(mesh.verts, mesh.faces)])
        torch.testing.assert_close(run(batch, other), ragged(batch, other), equal_nan=True)


@pytest.mark.slow
@each(DIFFERENTIABLE, pytest.mark.exhaustive, is_variant)
def test_compiled_transforms(op):
    def transformed(primals, tangents, batch):
        return jvp(op.vector, primals, tangents)[1], vmap(jacrev(op.scalar))(*batch)

    args = inputs(), inputs(seed=1), inputs(2)
    assert_close(compiled(transformed)(*args), transformed(*args))


def test_pinned_indices_pass_through_vmap_and_compile():
    def smooth(verts):
        return wb.laplacian_smooth((verts, FACES), steps=2, pin=[2, -1]).verts

    verts = inputs(2)[0]
    for run in (vmap(smooth), compiled(smooth)):
        assert_close(run(verts), smooth(verts))
        assert torch.equal(run(verts)[:, [2, -1]], verts[:, [2, -1]])


def test_compiled_graph_follows_faces_edited_in_place():
    verts, faces = inputs()[0], FACES.clone()
    run = compiled(lambda mesh: wb.taubin_smooth(mesh, steps=1))
    run(wb.Mesh(verts, faces))
    faces[0] = faces.new_tensor([0, 3, 6])
    assert_close(run(wb.Mesh(verts, faces)).verts, wb.taubin_smooth((verts, faces.clone()), steps=1).verts)
    faces[0, 0] = 12
    with pytest.raises(wb.GeometryError, match="out of range"):
        run(wb.Mesh(verts, faces))


def test_compiled_search_of_a_prebuilt_index_notices_changed_points():
    points, query = inputs()
    index = wb.PointIndex(points)
    run = compiled(lambda query: index.knn(query, 3))
    assert_close(run(query), wb.knn(query, points, 3))
    points += 1
    with pytest.raises(wb.GeometryError, match="changed in place"):
        run(query)


def test_compiled_sampling_draws_from_the_global_generator():
    mesh = wb.Mesh(inputs()[0], FACES)
    run = compiled(lambda mesh: wb.sample_surface(mesh, 20).points)
    torch.manual_seed(5)
    first, second = run(mesh), run(mesh)
    torch.manual_seed(5)
    assert_close(first, wb.sample_surface(mesh, 20).points)
    assert not torch.equal(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("pack", [False, True])
def test_containers_pass_in_and_out_of_a_saved_export(pack, strict):
    def model(mesh, query):
        smooth = wb.taubin_smooth(mesh, steps=1)
        samples = wb.sample_surface(smooth, 5, uniforms=query.sigmoid())
        return smooth, samples, wb.knn(query, samples, 2), wb.closest_point(query, smooth)

    def arguments(seed):
        verts, query = inputs(seed=seed)
        mesh = wb.Mesh(verts, FACES, vertex_data={"colors": verts.abs()})
        return wb.MeshBatch([mesh, mesh]) if pack else mesh, query

    file = io.BytesIO()
    torch.export.save(torch.export.export(Wrapped(model), arguments(0), strict=strict), file)
    file.seek(0)
    actual, expected = torch.export.load(file).module()(*arguments(1)), model(*arguments(1))
    assert [type(part) for part in actual] == [type(part) for part in expected]
    assert torch.equal(actual[0].faces, expected[0].faces)
    assert_close(_pytree.tree_leaves(actual), _pytree.tree_leaves(expected))


@pytest.mark.parametrize("strict", [False, True])
def test_exported_program_takes_faces_as_an_input_and_returns_them(strict):
    def model(verts, faces):
        return wb.taubin_smooth((verts, faces), steps=1)

    verts, other_faces = inputs()[0], sphere(0).faces[2:]
    result = torch.export.export(Wrapped(model), (verts, FACES), strict=strict).module()(verts, other_faces)
    assert torch.equal(result.faces, other_faces)
    assert_close(result.verts, model(verts, other_faces).verts)


def test_program_exported_for_one_mesh_refuses_other_faces():
    verts = inputs()[0]
    program = torch.export.export(Wrapped(wb.edge_loss), (wb.Mesh(verts, FACES),)).module()
    with pytest.raises(ValueError, match="tree spec"):
        program(wb.Mesh(verts, FACES.flip(0)))
