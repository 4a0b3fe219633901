"""Converts between glTF's vertex attributes and vertex data: names, color space and the direction of v."""

import re

import numpy as np

# A custom attribute with the rounding error of the float32 positions, for meshes that need float64.
POSITION_REMAINDER = "_POSITION_REMAINDER"
# glTF forbids NaN, so a placeholder is written. The attribute with this prefix is 1 where that happened.
NAN_MASK_PREFIX = "_WORKBENCH_NAN_"

_DATA_NAMES = {"COLOR": "colors", "NORMAL": "normals", "TANGENT": "tangents", "TEXCOORD": "uv"}
_SHAPES = {"COLOR": [(3,), (4,)], "NORMAL": [(3,)], "TANGENT": [(4,)], "TEXCOORD": [(2,)]}
_NUMBERED = ("COLOR", "TEXCOORD")  # COLOR_0 is "colors", and COLOR_1 is "colors_1".


def data_name(attribute: str) -> str | None:
    """The key in `vertex_data` for an attribute, if it is read."""
    if attribute.startswith("_"):
        return attribute[1:]
    if (match := re.fullmatch(r"([A-Z]+)(?:_0|(_\d+))?", attribute)) and match[1] in _DATA_NAMES:
        return _DATA_NAMES[match[1]] + (match[2] or "")
    return None


def attribute_names(vertex_data: dict[str, np.ndarray]) -> dict[str, str]:
    """For each key, glTF's own attribute if the values fit it, and otherwise a custom one."""
    attributes = {name: f"_{name}" for name in vertex_data}
    for semantic, stem in _DATA_NAMES.items():
        for number in range(len(vertex_data) if semantic in _NUMBERED else 1):
            name = f"{stem}_{number}" if number else stem
            values = vertex_data.get(name)
            if values is None or values.shape[1:] not in _SHAPES[semantic] or values.dtype == bool:
                break  # Sets are numbered without gaps.
            attributes[name] = f"{semantic}_{number}" if semantic in _NUMBERED else semantic
    return attributes


def flip_v(uv: np.ndarray) -> np.ndarray:
    """glTF's v runs downwards, and that of every other format upwards."""
    return (uv * [1, -1] + [0, 1]).astype(np.float32)


def linear_from_srgb(colors: np.ndarray) -> np.ndarray:
    """Convert colors (V, 3 or 4) from sRGB to glTF's linear values. Alpha is not changed."""
    rgb = colors[:, :3].astype(np.float64)
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((abs(rgb) + 0.055) / 1.055) ** 2.4)
    return np.column_stack([linear, colors[:, 3:]]).astype(np.float32)


def srgb_from_linear(colors: np.ndarray) -> np.ndarray:
    """The inverse of `linear_from_srgb`."""
    linear = colors[:, :3].astype(np.float64)
    rgb = np.where(linear <= 0.04045 / 12.92, linear * 12.92, 1.055 * abs(linear) ** (1 / 2.4) - 0.055)
    # Colors that were bytes come back as exactly those, so that PLY can hold them as bytes again.
    levels = (rgb * 255).round() / 255
    rgb = np.where(abs(rgb - levels) <= 2e-7 * levels, levels, rgb)
    return np.column_stack([rgb, colors[:, 3:]]).astype(np.float32)
