"""A mesh whose vertices are split along seams behaves as the welded mesh does, in its own numbering."""

import io

import pytest
import torch
import trimesh
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import workbench as wb
from tests.contract.operators import DEVICE, Wrapped, assert_close, assert_identical, sphere

WELDED = wb.Mesh(sphere(0, noisy=True).verts, sphere(0).faces[:-2])  # Open, so that there is a boundary.
SOURCES = WELDED.faces.flatten().roll(4)  # For each vertex of the split mesh, that of the welded one.
SPLIT_FACES = ((torch.arange(len(SOURCES), device=DEVICE) + 4) % len(SOURCES)).view(-1, 3)
SPLIT = wb.Mesh(WELDED.verts[SOURCES], SPLIT_FACES, seams=True)
UNIFORMS = torch.rand(6, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(DEVICE)

SMOOTHING = {
    "uniform": lambda m, **o: wb.taubin_smooth(m, steps=2, **o),
    "inverse distance": lambda m, **o: wb.taubin_smooth(m, steps=1, weighting="inverse_distance", **o),
    "cotangent": lambda m, **o: wb.laplacian_smooth(m, steps=1, weighting="cotangent", **o),
    "boundary": lambda m, **o: wb.laplacian_smooth(m, steps=1, pin="boundary", **o),
    "implicit": lambda m, **o: wb.implicit_smooth(m, weighting="cotangent", pin="boundary", **o),
    "k nearest": lambda m, **o: wb.laplacian_smooth(m, steps=1, k=3, **o),
}
MEASURES = {
    "laplacian_loss": lambda m, **o: wb.laplacian_loss(m, reduction="none", **o),
    "cotangent loss": lambda m, **o: wb.laplacian_loss(m, weighting="cotangent", reduction="none", **o),
    "edge_loss": lambda m, **o: wb.edge_loss(m, target_length=0.5, reduction="none", **o),
    "normal_consistency_loss": lambda m, **o: wb.normal_consistency_loss(m, reduction="none", **o),
    "sample_surface": lambda m, **o: wb.sample_surface(m, 6, uniforms=UNIFORMS, **o).points,
    "closest_point": lambda m, **o: wb.closest_point(UNIFORMS, m, **o).points,
    "signed_distance": lambda m, **o: wb.signed_distance(UNIFORMS, m, **o),
}
CALLS = {**SMOOTHING, **MEASURES}
every_call = pytest.mark.parametrize("name", CALLS)


def as_functions(name, **options):
    """Of the welded vertices, by way of the split mesh and of the welded one."""

    def split(verts):
        result = CALLS[name](SPLIT.with_verts(verts[..., SOURCES, :]), **options)
        return result.verts if name in SMOOTHING else result

    def welded(verts):
        result = CALLS[name](WELDED.with_verts(verts), **options)
        return result.verts[..., SOURCES, :] if name in SMOOTHING else result

    return split, welded


def with_gradient(function, verts):
    verts = verts.clone().requires_grad_()
    result = function(verts)
    return result, torch.autograd.grad(result.nan_to_num().sin().sum(), verts)[0]


@every_call
@pytest.mark.parametrize("backend", ["portable", DEVICE.type])
def test_values_and_gradients_are_those_of_the_welded_mesh(name, backend):
    split, welded = as_functions(name)
    with wb.use_backend(backend):
        for verts in WELDED.verts, torch.stack([WELDED.verts, WELDED.verts.flip(-1) * 2]):
            assert_close(split(verts), welded(verts))
            assert_close(with_gradient(split, verts), with_gradient(welded, verts))


@every_call
def test_transforms_see_the_welded_mesh(name):
    split, welded = as_functions(name)
    batch = torch.stack([WELDED.verts, WELDED.verts.flip(-1) * 2])
    for transform in jacrev, jacfwd, lambda f: hessian(lambda x: f(x).sin().sum()):
        assert_close(vmap(transform(split))(batch), vmap(transform(welded))(batch))


@every_call
def test_gradients_are_true_for_each_copy_alone(name):
    def call(verts):
        result = CALLS[name](SPLIT.with_verts(verts))
        return result.verts if name in SMOOTHING else result

    verts = SPLIT.verts.clone().requires_grad_()
    assert torch.autograd.gradcheck(call, verts, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, verts, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["aot_eager", "inductor", "export"])
def test_graphs_see_the_welded_mesh(how):
    pairs = [as_functions(name) for name in CALLS]
    if how == "inductor":
        pairs = [as_functions(name) for name in ("uniform", "normal_consistency_loss")]

    def everything(side):
        return lambda verts: torch.cat([pair[side](verts).flatten() for pair in pairs])

    torch.compiler.reset()
    if how == "export":
        run = torch.export.export(Wrapped(everything(0)), (WELDED.verts,)).module()
    else:
        run = torch.compile(everything(0), fullgraph=True, backend=how)
    for verts in WELDED.verts, WELDED.verts.flip(-1) * 2:
        assert_close(with_gradient(run, verts), with_gradient(everything(1), verts))


def test_seams_can_be_found_inside_a_transform_or_a_graph():
    def loss(verts):
        return wb.edge_loss(wb.Mesh(verts, SPLIT_FACES, seams=True))

    expected, batch = wb.edge_loss(WELDED), torch.stack([SPLIT.verts, 2 * SPLIT.verts])
    assert_close(vmap(loss)(batch), torch.stack([expected, 4 * expected]))
    assert_close(grad(loss)(SPLIT.verts), grad(wb.edge_loss)(SPLIT).verts)
    assert_close(torch.compile(loss, fullgraph=True, backend="aot_eager")(SPLIT.verts), expected)


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("pack", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_mesh_passes_whole_through_a_saved_export(strict, pack):
    face_data = {"material": torch.arange(18) % 2, "uv": torch.rand(18, 3, 2)}
    mesh = wb.Mesh(
        SPLIT.verts, SPLIT_FACES, face_data=face_data, metadata={"material": ["a", "b"]}, seams=True
    )
    given = wb.MeshBatch([WELDED, mesh]) if pack else mesh
    file = io.BytesIO()
    torch.export.save(torch.export.export(Wrapped(SMOOTHING["uniform"]), (given,), strict=strict), file)
    result = torch.export.load(io.BytesIO(file.getvalue())).module()(given)
    result = result[1] if pack else result
    assert_close(result.verts, SMOOTHING["uniform"](WELDED).verts[SOURCES])
    assert_identical((result.seams, result.face_data), (mesh.seams, mesh.face_data))
    assert result.metadata == {"material": ("a", "b")}


@every_call
def test_a_batch_joins_the_items_that_have_seams_and_no_others(name):
    soup = wb.Mesh(SPLIT.verts, SPLIT_FACES)
    meshes = [soup, SPLIT, WELDED, SPLIT]
    for mesh, result in zip(meshes, CALLS[name](wb.MeshBatch(meshes)), strict=True):
        alone = CALLS[name](mesh)
        assert_close(*[x.verts if name in SMOOTHING else x for x in (result, alone)])


def test_bare_tensors_are_not_joined():
    assert wb.normal_consistency_loss((SPLIT.verts, SPLIT_FACES)) == 0 < wb.normal_consistency_loss(SPLIT)


@every_call
@pytest.mark.parametrize("policy", ["omit", "propagate"])
def test_a_bad_vertex_is_treated_as_in_the_welded_mesh(name, policy):
    verts = WELDED.verts.clone()
    verts[3, 1] = torch.nan
    split, welded = as_functions(name, nan_policy=policy)
    torch.testing.assert_close(split(verts), welded(verts), equal_nan=True)


def test_one_bad_copy_is_named_and_only_its_faces_are_left_out():
    copies = (SOURCES[0] == SOURCES).nonzero()[:, 0]
    verts = SPLIT.verts.clone()
    verts[0] = torch.nan
    with pytest.raises(wb.GeometryError) as caught:
        wb.taubin_smooth(SPLIT.with_verts(verts))
    assert caught.value.indices == [0]
    others = wb.Mesh(WELDED.verts, WELDED.faces[(SPLIT_FACES != 0).all(1)])
    smooth = wb.taubin_smooth(SPLIT.with_verts(verts), nan_policy="omit").verts
    assert len(copies) > 1
    assert smooth[0].isnan().all()
    assert_close(smooth[1:], wb.taubin_smooth(others).verts[SOURCES[1:]])


def test_pinning_one_copy_pins_them_all_and_rates_are_averaged():
    last = int((SOURCES == 5).nonzero()[-1])
    lam = torch.rand(len(SOURCES), 1, dtype=torch.float64).to(DEVICE)
    means = torch.stack([lam[i == SOURCES].mean(0) for i in range(12)])
    smooth = wb.laplacian_smooth(SPLIT, pin=[last], lam=lam).verts
    assert_close(smooth, wb.laplacian_smooth(WELDED, pin=[5], lam=means).verts[SOURCES])
    assert_identical(smooth[SOURCES == 5], SPLIT.verts[SOURCES == 5])


def test_fitting_never_opens_a_seam():
    mesh, target = SPLIT.to(torch.float32), torch.rand(50, 3).to(DEVICE)
    offsets = torch.zeros_like(mesh.verts, requires_grad=True)
    optimizer = torch.optim.Adam([offsets], lr=0.01)
    for _ in range(5):
        moved = mesh.with_verts(mesh.verts + offsets)
        loss = (
            wb.chamfer(wb.sample_surface(moved, 100), target) + wb.closest_point(target, moved).dists.mean()
        )
        optimizer.zero_grad()
        (loss + wb.edge_loss(moved) + wb.laplacian_loss(moved) + wb.normal_consistency_loss(moved)).backward()
        optimizer.step()
    assert (offsets != 0).all()
    assert_identical(offsets[mesh.seams], offsets)


def test_faces_edited_in_place_are_noticed():
    mesh = wb.Mesh(SPLIT.verts, SPLIT_FACES.clone(), seams=True)
    wb.edge_loss(mesh)
    mesh.faces[0] = mesh.faces.new_tensor([0, 20, 40])
    assert_close(wb.edge_loss(mesh), wb.edge_loss((WELDED.verts, SOURCES[mesh.faces])))
    mesh.faces[0, 0] = len(SOURCES)
    with pytest.raises(wb.GeometryError, match="out of range"):
        wb.edge_loss(mesh)


def test_a_flat_shaded_glb_keeps_its_area_and_stays_closed(tmp_path):
    welded = wb.examples.noisy(wb.examples.torus(resolution=8))
    soup = welded.to_trimesh()
    soup.unmerge_vertices()
    soup.export(tmp_path / "flat.glb")
    for source in wb.load(tmp_path / "flat.glb"), soup:
        smooth = wb.taubin_smooth(source)
        assert len(smooth.verts) == 3 * len(welded.faces)
        joined = trimesh.Trimesh(smooth.verts, smooth.faces)
        assert joined.is_watertight
        assert joined.area == pytest.approx(wb.taubin_smooth(welded).to_trimesh().area, rel=1e-5)
        assert wb.normal_consistency_loss(source).item() == pytest.approx(
            wb.normal_consistency_loss(welded).item(), rel=1e-5
        )


def test_noise_moves_copies_together():
    noisy = wb.examples.noisy(SPLIT)
    assert not torch.equal(noisy.verts, SPLIT.verts)
    assert_identical(noisy.verts[SPLIT.seams], noisy.verts)


def test_a_generated_sphere_closes_although_sin_2_pi_is_not_zero(tmp_path):
    down, around = torch.meshgrid(*[torch.arange(n).double() * torch.pi / 4 for n in (5, 9)], indexing="ij")
    verts = torch.stack([down.sin() * around.cos(), down.sin() * around.sin(), down.cos()], -1).view(-1, 3)
    corners = torch.arange(45).view(5, 9)[:-1, :-1].reshape(-1, 1, 1)
    faces = (corners + torch.tensor([[0, 9, 1], [1, 9, 10]])).view(-1, 3)
    sphere = trimesh.Trimesh(verts, faces, process=False)
    sphere.export(tmp_path / "sphere.glb")
    sphere.export(tmp_path / "sphere.stl")
    assert len(wb.diagnose(tmp_path / "sphere.stl")["boundary_edges"]) == 0
    for given in sphere, wb.Mesh(verts.float(), faces, seams=True), wb.load(tmp_path / "sphere.glb"):
        grid = wb.taubin_smooth(given).verts.view(5, 9, 3)
        assert torch.equal(grid[:, 0], grid[:, -1])
        assert (grid[[0, -1]] == grid[[0, -1], :1]).all()
        assert len(wb.diagnose(given)["boundary_edges"]) == 0
        repaired = wb.repair(given, fix=["duplicate_vertices", "degenerate_faces"]).mesh
        assert (len(repaired.faces), len(wb.diagnose(repaired)["boundary_edges"])) == (48, 0)
