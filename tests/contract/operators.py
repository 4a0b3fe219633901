"""Every public operator, and the inputs that the contract runs it on. A new operator is one line here."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.utils import _pytree

import workbench as wb

DEVICE = torch.device(os.environ.get("WORKBENCH_TEST_DEVICE", "cpu"))


def _random(*shape, seed):
    return torch.rand(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def sphere(level, noisy=False):
    mesh = wb.examples.sphere(level)
    return (wb.examples.noisy(mesh) if noisy else mesh).to(DEVICE, torch.float64)


QUERIES = 5
UNIFORMS = _random(6, 3, seed=1)
ROWS = torch.tensor([[3, 0], [-1, 1], [1, 7]])
FACES = sphere(0).faces[:-2]  # Open, so that there is a boundary to pin.
FAN = torch.tensor([[0, 1, 2], [0, 2, 3], [0, 3, 4]], device=DEVICE)


@dataclass(frozen=True)
class Operator:
    """`call(subject, other, nan_policy=...)` takes a Mesh or MeshBatch, and points (..., QUERIES, 3)."""

    name: str
    takes: str  # "cloud" or "mesh"
    call: Callable
    differentiable: bool = True
    refuses_empty: bool = False
    missing: float = torch.inf  # The result where there is no point to take it from.
    maps_over_faces: bool = False  # It needs no kernel and no topology, so vmap may map over its faces.
    sized_by_faces: bool = False  # Then vmap can take it, although its result's size varies.

    def subject(self, verts, faces=FACES):
        return wb.Mesh(verts, faces.to(verts.device) if self.takes == "mesh" else None)

    def __call__(self, verts, other, **options):
        """Every tensor in the result."""
        return tuple(_pytree.tree_leaves(self.call(self.subject(verts), other, **options)))

    def floats(self, verts, other, **options):
        return tuple(x for x in self(verts, other, **options) if x.is_floating_point())

    def vector(self, verts, other, **options):
        """The floating-point results end to end, with 0 for a missing neighbor's inf."""
        values = torch.cat([x.flatten() for x in self.floats(verts, other, **options)])
        return torch.where(values.isinf(), 0, values)

    def scalar(self, verts, other, **options):
        """A loss in which every result matters, and whose derivatives of no order vanish."""
        values = self.vector(verts, other, **options)
        return (values + torch.arange(len(values), device=values.device)).sin().sum()


def _rows(other):
    return ROWS.to(other.device).expand(*other.shape[:-2], -1, -1)


def _rate(other, low):
    """A tensor lam or mu for the whole mesh, made from `other` so that its derivatives are checked too."""
    return low + other.to(torch.promote_types(other.dtype, torch.float32)).flatten()[0] / 8


def _pushed_through(mesh):
    """The mesh with one side pushed out through the other."""
    return mesh.with_verts(torch.where(mesh.verts[..., :1] > 0.35, -2 * mesh.verts, mesh.verts))


def _at_verts(subject, per_face):
    """Values (..., F, 3) summed at each face's first corner, as a mesh, so that a batch splits by item."""
    return subject.with_verts(
        per_face.new_zeros(subject.verts.shape).index_add(-2, subject.faces[:, 0], per_face)
    )


def _compared(subject, other, **options):
    """The figures, and the distances padded by item. `other` holds the reference's vertices."""
    *figures, distances, _ = wb.compare(subject, (other, FAN.to(other.device)), samples=6, **options)
    if isinstance(subject, wb.MeshBatch):
        distances = distances[subject.segments()[0].padded_rows()[0]]
    return (torch.stack(figures, -1), distances)


# fmt: off
OPERATORS = [
    Operator("knn", "cloud", lambda s, x, **o: wb.knn(x, s, 3, **o)),
    Operator("knn, city block, without self", "cloud", lambda s, x, **o: wb.knn(s, s, 2, metric="cityblock", exclude_self=True, **o)),
    Operator("ball_query", "cloud", lambda s, x, **o: wb.ball_query(x, s, 1.0, 4, metric="sqeuclidean", **o)),
    Operator("PointIndex", "cloud", lambda s, x, **o: wb.PointIndex(s, **o).knn(x, 3)),
    Operator("knn_interpolate", "cloud", lambda s, x, **o: wb.knn_interpolate((s.verts > 0).to(s.verts.dtype), s, x, **o), missing=0),
    Operator("gather", "cloud", lambda s, x, **o: wb.gather(s, _rows(x), **o), refuses_empty=True),
    Operator("estimate_covariances", "cloud", lambda s, x, **o: wb.estimate_covariances(s, 5, **o)),
    Operator("estimate_covariances, planes", "cloud", lambda s, x, **o: wb.estimate_covariances(s, 5, plane_eps=0.01, **o)),
    Operator("estimate_normals", "cloud", lambda s, x, **o: wb.estimate_normals(s, 5, **o)),
    Operator("estimate_normals, centroid", "cloud", lambda s, x, **o: wb.estimate_normals(s, 5, orient="centroid", **o)),
    Operator("closest_point", "mesh", lambda s, x, **o: wb.closest_point(x, s, **o), refuses_empty=True),
    Operator("signed_distance", "mesh", lambda s, x, **o: wb.signed_distance(x, s, **o), refuses_empty=True),
    Operator("sample_surface", "mesh", lambda s, x, **o: wb.sample_surface(s, 6, uniforms=UNIFORMS, **o), refuses_empty=True),
    Operator("sample_surface, even", "mesh", lambda s, x, **o: wb.sample_surface(s, 6, even=True, uniforms=UNIFORMS, **o), refuses_empty=True),
    Operator("farthest_points", "cloud", lambda s, x, **o: wb.farthest_points(s, 5, **o), differentiable=False),
    Operator("find_outliers", "cloud", lambda s, x, **o: -wb.find_outliers(s, 3, sigma=0.5, **o).long(), differentiable=False),
    Operator("taubin_smooth", "mesh", lambda s, x, **o: wb.taubin_smooth(s, steps=2, **o)),
    Operator("taubin_smooth, inverse distance, pinned", "mesh", lambda s, x, **o: wb.taubin_smooth(s, steps=1, weighting="inverse_distance", pin="boundary", **o)),
    Operator("taubin_smooth, cotangent, tensor lam and mu", "mesh", lambda s, x, **o: wb.taubin_smooth(s, steps=1, weighting="cotangent", lam=_rate(x, 0.4), mu=_rate(x, -0.6), **o)),
    Operator("taubin_smooth, k nearest", "cloud", lambda s, x, **o: wb.taubin_smooth(s, steps=1, k=3, weighting="inverse_distance", **o)),
    Operator("laplacian_smooth", "mesh", lambda s, x, **o: wb.laplacian_smooth(s, steps=2, pin=s.verts[..., 0] > 0.5, **o)),
    Operator("implicit_smooth, cotangent, tensor lam, pinned", "mesh", lambda s, x, **o: wb.implicit_smooth(s, weighting="cotangent", lam=_rate(x, 3.0), pin="boundary", **o)),
    Operator("implicit_smooth, k nearest", "cloud", lambda s, x, **o: wb.implicit_smooth(s, k=3, weighting="inverse_distance", **o)),
    Operator("bilateral_smooth", "mesh", lambda s, x, **o: wb.bilateral_smooth(s, sigma=0.6, steps=1, vertex_steps=1, **o)),
    Operator("face_areas", "mesh", lambda s, x, **o: _at_verts(s, wb.face_areas(s, **o)[..., None].repeat_interleave(3, -1)), maps_over_faces=True),
    Operator("face_normals", "mesh", lambda s, x, **o: _at_verts(s, wb.face_normals(s, **o)), maps_over_faces=True),
    Operator("vertex_normals", "mesh", lambda s, x, **o: s.with_verts(wb.vertex_normals(s, weighting="angle", **o)), maps_over_faces=True),
    Operator("compare", "mesh", _compared, refuses_empty=True),
    Operator("chamfer", "cloud", lambda s, x, **o: wb.chamfer(s, x, reduction="none", **o), refuses_empty=True),
    Operator("chamfer, max, weighted", "cloud", lambda s, x, **o: wb.chamfer(s, x, metric="euclidean", point_reduction="max", y_weights=x[..., 0].abs(), reduction="none", **o), refuses_empty=True),
    Operator("f_score", "cloud", lambda s, x, **o: wb.f_score(s, x, 0.6, reduction="none", **o), differentiable=False, refuses_empty=True),
    Operator("laplacian_loss", "mesh", lambda s, x, **o: wb.laplacian_loss(s, weighting="cotangent", reduction="none", **o), refuses_empty=True),
    Operator("edge_loss", "mesh", lambda s, x, **o: wb.edge_loss(s, target_length=0.5, reduction="none", **o), refuses_empty=True),
    Operator("normal_consistency_loss", "mesh", lambda s, x, **o: wb.normal_consistency_loss(s, reduction="none", **o), refuses_empty=True),
]
# The size of these results depends on the values. test_resizing.py holds their contract.
RESIZING_OPERATORS = [
    Operator("self_intersections", "mesh", lambda s, x, **o: wb.self_intersections(_pushed_through(s), **o), differentiable=False),
    Operator("subdivide", "mesh", lambda s, x, **o: wb.subdivide(s, method="loop", **o), sized_by_faces=True),
    Operator("fill_holes", "mesh", lambda s, x, **o: wb.fill_holes(s, **o)),
    Operator("voxel_downsample", "cloud", lambda s, x, **o: wb.voxel_downsample(s, 1.5, **o)),
]
# fmt: on
DIFFERENTIABLE = [op for op in OPERATORS if op.differentiable]

every_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
every_differentiable = pytest.mark.parametrize("op", DIFFERENTIABLE, ids=lambda op: op.name)


def is_variant(op):
    """Whether an earlier line has the same operator, with other options."""
    return op is not next(other for other in OPERATORS if other.name.split(",")[0] == op.name.split(",")[0])


def each(operators, mark, condition):
    """Parametrizes a test over the operators, and marks those for which the condition holds."""
    cases = [pytest.param(op, marks=[mark] if condition(op) else []) for op in operators]
    return pytest.mark.parametrize("op", cases, ids=lambda op: op.name)


def _can_wait(op):
    """`compare` costs as much as ten others. `make gpu` runs no slow test of the contract, so it gets all."""
    return DEVICE.type == "cpu" and (is_variant(op) or op.name == "compare")


# For the tests that take a second or more for each operator.
every_operator_partly_slow = each(OPERATORS, pytest.mark.slow, _can_wait)
every_differentiable_partly_slow = each(DIFFERENTIABLE, pytest.mark.slow, _can_wait)


class Wrapped(torch.nn.Module):
    """A function as the module that `torch.export` wants."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def inputs(*batch, seed=0, dtype=torch.float64, grad=False):
    """A dented icosahedron's vertices (*batch, 12, 3), and points (*batch, QUERIES, 3) in and around it."""
    verts = sphere(0).verts + 0.3 * _random(*batch, 12, 3, seed=2 * seed + 2) - 0.15
    other = 2.4 * _random(*batch, QUERIES, 3, seed=2 * seed + 3) - 1.2
    return tuple(x.to(dtype).requires_grad_(grad) for x in (verts, other))


def gradients(loss, *tensors):
    return torch.autograd.grad(loss, tensors, materialize_grads=True)


def results(op, verts, other, run=None, **options):
    """The results and, where there are any, the gradients."""
    verts, other = (x.detach().requires_grad_(op.differentiable) for x in (verts, other))
    outputs = (run or op)(verts, other, **options)
    if not op.differentiable:
        return tuple(outputs)
    loss = sum(torch.where(x.isinf(), 0, x).sin().sum() for x in outputs if x.is_floating_point())
    return (*(x.detach() for x in outputs), *gradients(loss, verts, other))


def stacked(rows):
    return tuple(torch.stack(column) for column in zip(*rows, strict=True))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_close(actual, expected):
    """To float64 rounding."""
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-11)
