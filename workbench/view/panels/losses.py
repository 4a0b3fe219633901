"""The losses that the explorer offers by name."""

from collections.abc import Callable

from torch import Tensor

from workbench.mesh import Mesh
from workbench.ops import edge_loss, laplacian_loss, laplacian_smooth, normal_consistency_loss
from workbench.view.panels.step_gradients import Loss
from workbench.view.panels.target import Target

LABELS = {
    "chamfer": "Chamfer to the target",
    "laplacian": "Roughness",
    "edge": "Edge length",
    "normal_consistency": "Normal consistency",
}
_OF_FACES: dict[str, Callable[..., Tensor]] = {
    "laplacian": laplacian_loss,
    "edge": edge_loss,
    "normal_consistency": normal_consistency_loss,
}


def offered(*, is_cloud: bool, has_target: bool) -> list[str]:
    names = ["laplacian"] if is_cloud else list(_OF_FACES)
    return ["chamfer", *names] if has_target else names


def built_in(name: str, k: int | None, target: Target | None, policy: str) -> tuple[Loss, list[str]]:
    """A loss, and the lines of Python that compute it from `smoothed`. Only a cloud has a `k`."""
    if name == "chamfer":
        assert target is not None
        return target.terms, target.lines()
    if k is None:
        function = _OF_FACES[name]
        return lambda mesh: function(mesh, nan_policy="omit"), [
            f"return wb.{function.__name__}(smoothed{policy})"
        ]
    return lambda cloud: _roughness(cloud, k), [
        "points = smoothed.verts[smoothed.verts.isfinite().all(-1)]",
        f"means = wb.laplacian_smooth(points, lam=1.0, steps=1, k={k}).verts",
        "return (means - points).square().sum(-1).mean()",
    ]


def _roughness(cloud: Mesh, k: int) -> Tensor:
    """`laplacian_loss`, over the k nearest."""
    points = cloud.verts[cloud.verts.isfinite().all(-1)]
    means = laplacian_smooth(points, lam=1.0, steps=1, k=k).verts
    return (means - points).square().sum(-1).mean()
