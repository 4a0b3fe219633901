"""How a surface looks, as in `frontend/src/viewport/gl/shaders/surface.ts`.

Vectors are rows (3, N) in the camera's directions: right, down and ahead.
"""

import numpy as np

from workbench.view.model.arrays import Floats, Mask
from workbench.view.render.raster.colors import Channels, channels_of

# Towards the key light, the fill light, and halfway between the key light and the camera. The key light is
# well off the camera's axis, where a small tilt changes the shade most.
_DIRECTIONS = np.array([[-0.5, -0.6, -0.62], [0.8, 0.25, -0.3], [-0.5, -0.6, -1.62]], dtype=np.float32)
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
_AMBIENT = np.array([[0.31], [0.32], [0.35]], dtype=np.float32)
_KEY = np.array([[0.52], [0.51], [0.48]], dtype=np.float32)
_FILL, _HEADLIGHT, _GLOSS = 0.12, 0.27, 23
_INSIDE, _DARK_INK, _PALE_INK = "#9e6b57", "#1a2130", "#b3b3b3"


def lit(colors: Channels, normals: Floats, facing: Floats) -> Channels:
    """Colors in the light. `facing` (N,) is the cosine between each unit normal and the way to the camera."""
    key, fill, halfway = np.maximum(_DIRECTIONS @ normals, 0)
    light = _KEY * key
    light += _AMBIENT
    light += _FILL * fill + _HEADLIGHT * facing
    light *= colors
    light += _GLOSS * np.maximum(halfway, 0.5) ** 40
    return np.minimum(light, 255, out=light)


def inside_colors(colors: Channels) -> Channels:
    """The colors of the backs of faces, where a cut lets them be seen."""
    return 0.425 * (colors + channels_of(_INSIDE))


def ink_on(colors: Channels) -> Channels:
    """The color of edges. Dark ink would be lost on a dark surface."""
    is_dark = np.array([0.3, 0.59, 0.11], dtype=np.float32) @ colors < 56
    return np.where(is_dark, channels_of(_PALE_INK), channels_of(_DARK_INK))


def translucent_opacity(opacity: float, facing: Floats, is_seen: Mask, is_alone: Mask) -> Floats:
    """As in glass, the silhouette is densest. That is what shows the shape, above all where it is hidden.

    Only the nearest sheet is drawn. Where it `is_alone`, over nothing opaque, it stands for two.
    """
    base = 0.3 + np.float32(0.15) * is_seen + np.float32(0.42) * is_alone
    density = (1 + 4 * opacity**2) * (base + 1.9 * (1 - facing) ** 2.5)
    clearness = np.where(is_seen, np.float32(1 - opacity), np.float32(1 - min(opacity, 0.4)))
    return 1 - clearness**density
