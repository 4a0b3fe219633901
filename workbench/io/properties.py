"""Vertex and face data from named columns, in any format: which names belong together, and color scales."""

import numpy as np

from workbench.mesh.foreign_data import corner_normals, scale_to_unit, widen_unsigned

_RGB = ["red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b", "rf gf bf"]
_ALPHA = ["alpha", "diffuse_alpha", "a", "af"]
_NORMALS = [
    "nx ny nz",
    "normal_x normal_y normal_z",
    "normalx normaly normalz",
    "normals:0 normals:1 normals:2",
]
_UV = ["s t", "u v", "texture_u texture_v", "texture_s texture_t"]
# The column names that are read as part of a position, a color, a normal or a UV
GROUPED_NAMES = frozenset(" ".join(["x y z", *_RGB, *_ALPHA, *_NORMALS, *_UV]).split())


def group_vertex_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Columns (V, ...) as vertex data: "colors", "normals" and "uv" stacked, and the rest as they are."""
    columns = dict(columns)
    groups = _pop_colors_and_normals(columns)
    is_velocity = {"u", "v", "w"} <= {name.lower() for name in columns}
    if not is_velocity and (uv := pop_columns(columns, _UV)) is not None:
        groups["uv"] = uv
    return {name: widen_unsigned(values) for name, values in (columns | groups).items()}


def group_face_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Columns (F, ...) as face data: "colors" stacked, and "normals" repeated for each corner (F, 3, 3)."""
    columns = dict(columns)
    groups = corner_normals(_pop_colors_and_normals(columns))
    return {name: widen_unsigned(values) for name, values in (columns | groups).items()}


def _pop_colors_and_normals(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    groups = {}
    if (rgb := pop_columns(columns, _RGB)) is not None:
        alpha = pop_columns(columns, _ALPHA)
        groups["colors"] = unit_colors(rgb, None if alpha is None else alpha[:, 0])
    if (normals := pop_columns(columns, _NORMALS)) is not None:
        groups["normals"] = normals
    return groups


def pop_columns(columns: dict[str, np.ndarray], groups: list[str]) -> np.ndarray | None:
    """Remove and stack (V, n) the first complete group of columns, such as "x y z", in any letter case."""
    scalars = [name for name, values in columns.items() if values.ndim == 1]
    names = {name.lower(): name for name in scalars} | {name: name for name in scalars}
    for group in map(str.split, groups):
        if all(name in names for name in group):
            return np.column_stack([columns.pop(names[name]) for name in group])
    return None


def unit_colors(rgb: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """Float32 colors from 0 to 1: (V, 3), or (V, 4) if `alpha` (V,) makes any vertex transparent."""
    colors = scale_to_unit(rgb)
    if alpha is not None and ((opacity := scale_to_unit(alpha)) < 1).any():
        return np.column_stack([colors, opacity])
    return colors


def as_colors(values: np.ndarray | None) -> np.ndarray | None:
    """`unit_colors` of an array (V, 3) or (V, 4), and None for anything else."""
    if values is None or values.shape[1:] not in [(3,), (4,)] or values.dtype == bool:
        return None
    return unit_colors(values[:, :3], values[:, 3] if values.shape[1] == 4 else None)
