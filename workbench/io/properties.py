"""Vertex and face data from columns that have names, whichever format they come from."""

import numpy as np

from workbench.io.colors import unit_colors

_RGB = ["red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b", "rf gf bf"]
_ALPHA = ["alpha", "diffuse_alpha", "a", "af"]
_NORMALS = [
    "nx ny nz",
    "normal_x normal_y normal_z",
    "normalx normaly normalz",
    "normals:0 normals:1 normals:2",
]
_UV = ["s t", "u v", "texture_u texture_v", "texture_s texture_t"]
# The names that may be read as part of something else
GROUPED_NAMES = frozenset(" ".join(["x y z", *_RGB, *_ALPHA, *_NORMALS, *_UV]).split())
# torch can hold these dtypes but hardly compute with them.
_WIDER = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}


def grouped(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Columns (V, ...) as vertex data: "colors", "normals" and "uv" put together, the rest as it is."""
    columns = dict(columns)
    groups = _take_colors_and_normals(columns)
    is_velocity = {"u", "v", "w"} <= {name.lower() for name in columns}
    if not is_velocity and (uv := take(columns, _UV)) is not None:
        groups["uv"] = uv
    return {name: widened(values) for name, values in (columns | groups).items()}


def grouped_for_faces(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Columns (F, ...) as face data: "colors" put together, and a normal given to each corner (F, 3, 3)."""
    columns = dict(columns)
    groups = _take_colors_and_normals(columns)
    if "normals" in groups:
        groups["normals"] = groups["normals"][:, None].repeat(3, axis=1)
    return {name: widened(values) for name, values in (columns | groups).items()}


def _take_colors_and_normals(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    groups = {}
    if (rgb := take(columns, _RGB)) is not None:
        alpha = take(columns, _ALPHA)
        groups["colors"] = unit_colors(rgb, None if alpha is None else alpha[:, 0])
    if (normals := take(columns, _NORMALS)) is not None:
        groups["normals"] = normals
    return groups


def take(columns: dict[str, np.ndarray], spellings: list[str]) -> np.ndarray | None:
    """Remove the first group of columns (V,) that is all there, in any letter case, and stack it (V, n)."""
    scalars = [name for name, values in columns.items() if values.ndim == 1]
    names = {name.lower(): name for name in scalars} | {name: name for name in scalars}
    for group in map(str.split, spellings):
        if all(name in names for name in group):
            return np.column_stack([columns.pop(names[name]) for name in group])
    return None


def widened(values: np.ndarray) -> np.ndarray:
    return values.astype(_WIDER.get(values.dtype.name, values.dtype), copy=False)
