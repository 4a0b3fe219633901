"""Removing the padding rows from faces."""

from torch import Tensor

from workbench.dispatch.custom_op import custom_op
from workbench.dispatch.modes import is_tracing


def without_padding(faces: Tensor) -> Tensor:
    """Faces (F, 3) without the rows that are all -1. Any other negative index is a defect, and stays."""
    if is_tracing():
        return _copy_if_unpadded(faces)
    is_real = (faces != -1).any(-1)
    return faces if is_real.all() else faces[is_real]


@custom_op(
    "unpadded(Tensor faces) -> Tensor", fake=lambda faces: faces.new_empty(faces.shape), core_dims=(None,)
)
def _copy_if_unpadded(faces: Tensor) -> Tensor:
    """A copy of the faces. A compiled graph fixes their number, so this raises if they have padding."""
    if (faces == -1).all(-1).any():
        raise ValueError(
            "Meshes: a compiled function cannot take the padding off faces. Pass them as a list without any, "
            "or build the Meshes outside and call update_padded or offset_verts inside."
        )
    return faces.new_empty(faces.shape).copy_(faces)
