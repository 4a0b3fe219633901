"""The objects of Open3D, PyVista and PyTorch Geometric, wherever a mesh or a cloud goes."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
import pyvista
import torch
from torch_geometric.data import Batch, Data, HeteroData

import workbench as wb
from tests.io.library_samples import CUBE, grid, mixed_polydata, vtk_bytes
from tests.io.samples import CORNERS, FACES, VERTS
from workbench.mesh import as_mesh

SOUP, SOUP_FACES = CORNERS.reshape(-1, 3), np.arange(18).reshape(-1, 3)
COLORS, NORMALS = np.linspace(0, 1, 54).reshape(18, 3), np.eye(3)[np.arange(18) % 3]


def as_lists(data):
    return {name: values.tolist() for name, values in data.items()}


def assert_smooths_as_one_surface(soup):
    expected = wb.laplacian_smooth((np.array(VERTS), FACES), steps=1).verts[np.ravel(FACES)]
    torch.testing.assert_close(wb.laplacian_smooth(soup, steps=1).verts, expected, check_dtype=False)


def pyg_mesh(verts, faces, **fields):
    return Data(pos=torch.tensor(verts), face=torch.tensor(faces).T, **fields)


def test_pyg_data_keeps_its_tensors_and_gets_seams():
    fields = {"normal": torch.tensor(NORMALS), "x": torch.rand(18, 4), "face_label": torch.arange(6)}
    data = pyg_mesh(SOUP, SOUP_FACES, y=torch.tensor([3]), edge_attr=torch.rand(18), name="a", **fields)
    assert_smooths_as_one_surface(data)
    mesh = as_mesh(data)
    assert mesh.verts is data.pos
    assert as_lists(mesh.vertex_data) == {"normals": NORMALS.tolist(), "x": data.x.tolist()}
    assert as_lists(mesh.face_data) == {"face_label": list(range(6))}


def test_a_pyg_batch_is_a_batch_that_gradients_flow_through():
    empty = Data(pos=torch.zeros(0, 3).double(), face=torch.zeros(3, 0).long())
    items = [pyg_mesh(SOUP, SOUP_FACES), empty, pyg_mesh(np.array(VERTS) * 2, FACES), empty.clone()]
    for index, item in enumerate(items):
        item.y, item.face_label = torch.full((len(item.pos),), index), torch.arange(item.face.shape[1])
    batch = Batch.from_data_list(items)
    for ours in as_mesh(batch), wb.collate(items):
        for mesh, item in zip(ours, items, strict=True):
            assert (mesh.verts.tolist(), mesh.faces.tolist()) == (item.pos.tolist(), item.face.T.tolist())
            assert as_lists(mesh.vertex_data | mesh.face_data) == as_lists(
                {k: item[k] for k in ("y", "face_label")}
            )
    batch.pos.requires_grad_()
    (gradient,) = torch.autograd.grad(as_mesh(batch)[2].verts.square().sum(), batch.pos)
    torch.testing.assert_close(gradient, 2 * batch.pos * (batch.batch == 2)[:, None])


def pyg_clouds(sizes, dims=3):
    return Batch.from_data_list([Data(pos=torch.rand(size, dims)) for size in sizes])


def test_pyg_clouds_are_searched_item_by_item():
    x, y = pyg_clouds([4, 7]), pyg_clouds([5, 3])
    table = torch.cdist(x.pos, y.pos).masked_fill(x.batch[:, None] != y.batch, torch.inf)
    for found in wb.knn(x, y, 1), wb.knn(x.pos, Data(pos=y.pos, batch=y.batch), 1, query_batch=x.batch):
        torch.testing.assert_close((found.dists[:, 0], found.idx[:, 0]), tuple(table.min(1)))
    torch.testing.assert_close(wb.gather(y, found.idx)[:, 0], y.pos[table.argmin(1)])
    torch.testing.assert_close(wb.knn_interpolate(y.pos, y, x, 1), y.pos[table.argmin(1)])
    dists = wb.chamfer(x, y, metric="euclidean", point_reduction="none")
    torch.testing.assert_close(dists, (table.amin(1), table.amin(0)))


@pytest.mark.parametrize(
    "call",
    [
        lambda points, **options: wb.knn_graph(points, 2, **options),
        lambda points, **options: wb.radius_graph(points, 0.5, **options),
        lambda points, **options: wb.farthest_points(points, ratio=0.5, **options),
        wb.estimate_normals,
    ],
)
def test_a_pyg_object_stands_for_its_pos_and_its_batch(call):
    meshes = Batch.from_data_list([pyg_mesh(np.float32(VERTS), FACES)] * 2)
    for data in pyg_clouds([9, 0, 1, 6]), pyg_clouds([5, 8], dims=2), meshes, meshes[0]:
        expected = call(data.pos, batch=data.batch)
        assert torch.equal(call(data), expected)
        assert torch.equal(call(data, batch=data.batch), expected)


def test_a_pyg_batch_pairs_with_a_padded_batch_but_not_with_rows_that_lack_their_items():
    clouds, predicted = pyg_clouds([4, 7]), torch.rand(2, 5, 3)
    expected = torch.stack([torch.cdist(predicted[i], clouds[i].pos).amin(1).square().mean() for i in (0, 1)])
    torch.testing.assert_close(wb.chamfer(predicted, clouds, one_way=True, reduction="none"), expected)
    with pytest.raises(ValueError, match="give both x_batch and y_batch"):
        wb.chamfer(clouds.pos + 1, clouds)
    with pytest.raises(TypeError, match="y must be points, but it is a mesh with faces"):
        wb.chamfer(clouds.pos, pyg_mesh(VERTS, FACES))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Data(x=torch.ones(2, 3)), "has no `pos`"),
        (HeteroData(), "has no `pos`"),
        (Data(pos=torch.ones(4, 3), face=torch.arange(4)[:, None]), r"\(3, F\)"),
        (Data(pos=torch.ones(2, 3), batch=torch.tensor([1, 0])), "must be sorted"),
    ],
)
def test_pyg_data_that_is_no_mesh_is_refused(data, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        wb.diagnose(data)


def test_pyvista_triangles_keep_their_data_and_get_seams():
    surface = pyvista.PolyData.from_regular_faces(SOUP, SOUP_FACES)
    surface.point_data["RGB"], surface.point_data["text"] = np.full((18, 3), 255, np.uint8), ["a"] * 18
    surface = surface.compute_normals(point_normals=False, consistent_normals=False)
    assert_smooths_as_one_surface(surface)
    mesh = as_mesh(surface)
    assert as_lists(mesh.vertex_data) == {"colors": [[1, 1, 1]] * 18}
    expected = wb.face_normals(mesh)[:, None].expand(6, 3, 3)
    torch.testing.assert_close(mesh.face_data["normals"], expected.float())


@pytest.mark.parametrize(
    "make",
    [
        mixed_polydata,
        lambda: grid(CUBE, [(10, [0, 1, 3, 4]), (10, [1, 2, 3, 4]), (5, [0, 3, 1]), (3, [0, 7])]),
        lambda: grid(CUBE, [(9, [0, 3, 2, 1]), (12, list(range(8)))]),
        lambda: grid(CUBE, [(13, [0, 1, 3, 4, 5, 7]), (13, [1, 3, 2, 5, 7, 6])]),
        lambda: grid([*CUBE, [0.5, 0, 0], [0.5, 0.5, 0], [0, 0.5, 0]], [(22, [0, 1, 3, 8, 9, 10])]),
        lambda: pyvista.StructuredGrid(*np.float32(np.mgrid[:3, :3, :3])),
    ],
)
def test_a_pyvista_dataset_gives_the_surface_of_its_file_and_is_unchanged(make):
    dataset = pyvista.wrap(make())
    dataset.cell_data["cell"] = np.arange(dataset.n_cells)
    before = dataset.copy()
    ours, loaded = as_mesh(dataset), wb.load(io.BytesIO(vtk_bytes(dataset, "xml zlib")), format="vtk")
    assert dataset == before
    assert as_lists(ours.vertex_data | ours.face_data) == as_lists(loaded.vertex_data | loaded.face_data)
    assert ours.verts.tolist() == loaded.verts.tolist()
    # The two may split a quadrilateral along different diagonals.
    first, second = (
        np.cross(*np.diff(each.verts[each.faces], axis=1).swapaxes(0, 1)) for each in (ours, loaded)
    )
    assert sorted(first.tolist()) == sorted(second.tolist())


def test_a_pyvista_cloud_is_points():
    assert wb.knn([[1.0, 1, 1]], pyvista.PolyData(np.array(VERTS)), 1).idx.tolist() == [[4]]
    for cloud in pyvista.PolyData(), pyvista.PointSet(SOUP), pyvista.Line():
        assert (as_mesh(cloud).faces, len(as_mesh(cloud).verts)) == (None, cloud.n_points)


def real_open3d(is_tensor):
    """A mesh and a cloud. Open3D is too large for the test extra, so this needs the bench extra."""
    open3d = pytest.importorskip("open3d")
    vectors = open3d.utility.Vector3dVector
    mesh = open3d.geometry.TriangleMesh(vectors(SOUP), open3d.utility.Vector3iVector(np.int32(SOUP_FACES)))
    mesh.vertex_colors, mesh.triangle_normals = vectors(COLORS), vectors(NORMALS[:6])
    mesh.triangle_uvs = open3d.utility.Vector2dVector(COLORS[:, :2].copy())
    cloud = open3d.geometry.PointCloud(vectors(SOUP))
    cloud.normals = vectors(NORMALS)
    if not is_tensor:
        return mesh, cloud
    tensor, dtype = open3d.t.geometry, open3d.core.float64
    return tensor.TriangleMesh.from_legacy(mesh, dtype), tensor.PointCloud.from_legacy(cloud, dtype)


def open3d_stand_ins(is_tensor):
    """Objects with the attributes of those from `real_open3d`."""
    mesh = {"get_min_bound": None, "compute_vertex_normals": None}
    cloud, nothing = {"get_min_bound": None, "estimate_normals": None}, np.empty((0, 3))
    if not is_tensor:
        mesh |= {
            "vertices": SOUP,
            "vertex_colors": COLORS,
            "vertex_normals": nothing,
            "triangles": SOUP_FACES,
        }
        mesh |= {"triangle_normals": NORMALS[:6], "triangle_uvs": COLORS[:, :2], "triangle_material_ids": []}
        cloud |= {"points": SOUP, "colors": nothing, "normals": NORMALS, "covariances": nothing}
        return SimpleNamespace(**mesh, has_triangle_uvs=lambda: True), SimpleNamespace(**cloud)

    def tensors(**arrays):
        return {name: torch.tensor(values) for name, values in arrays.items()}

    mesh["vertex"], cloud["point"] = (
        tensors(positions=SOUP, colors=COLORS),
        tensors(positions=SOUP, normals=NORMALS),
    )
    mesh["triangle"] = tensors(
        indices=SOUP_FACES, normals=NORMALS[:6], texture_uvs=COLORS[:, :2].reshape(6, 3, 2)
    )
    return SimpleNamespace(**mesh, device="CPU:0"), SimpleNamespace(**cloud, device="CPU:0")


@pytest.mark.parametrize("is_tensor", [False, True])
@pytest.mark.parametrize("make", [open3d_stand_ins, pytest.param(real_open3d, marks=pytest.mark.slow)])
def test_open3d_meshes_and_clouds_keep_their_data(make, is_tensor):
    surface, cloud = make(is_tensor)
    assert_smooths_as_one_surface(surface)
    mesh = as_mesh(surface)
    assert as_lists(mesh.vertex_data) == {"colors": np.float32(COLORS).tolist()}
    assert as_lists(mesh.face_data) == {
        "normals": NORMALS[:6, None].repeat(3, axis=1).tolist(),
        "uv": COLORS[:, :2].reshape(6, 3, 2).tolist(),
    }
    assert as_lists(as_mesh(cloud).vertex_data) == {"normals": NORMALS.tolist()}
    assert wb.knn([[1.0, 1, 1]], cloud, 1).idx.tolist() == [[2]]
