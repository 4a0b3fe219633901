"""The colors that programs put in the two spare bytes of a binary STL's facets, with five bits a channel.

VisCAM and SolidView put blue in the lowest bits, and set the top bit if there is a color. Materialize Magics
puts red there, and sets the top bit for the default color, which follows "COLOR=" in the header.
"""

import numpy as np

_TOP_BIT = 0x8000
_LARGEST = 31
_BLUE_LOWEST = np.array([10, 5, 0], np.uint16)
_UNSET_MEMORY = (0xCCCC, 0xCDCD)  # What a program's debug build leaves there


def facet_colors(header: bytes, attributes: np.ndarray) -> np.ndarray | None:
    """Colors (F, 3), NaN for a facet without one. None unless the attributes (F,) follow one convention."""
    if not attributes.any():
        return None
    is_flagged = attributes >= _TOP_BIT
    _, is_magics, default = header.partition(b"COLOR=")
    if is_magics:
        # MeshLab writes this header with the other meaning of the top bit.
        if len(default) < 3 or len(np.unique(attributes[is_flagged])) > 1:
            return None
        colors = _channels(attributes)[:, ::-1].copy()
        colors[is_flagged] = np.frombuffer(default, np.uint8, 3) / 255
        return colors
    if attributes[~is_flagged].any() or any((attributes == filling).all() for filling in _UNSET_MEMORY):
        return None
    colors = _channels(attributes)
    colors[~is_flagged] = np.nan
    return colors


def color_attributes(colors: np.ndarray) -> np.ndarray:
    """The attributes (F,) for colors (F, 3 or 4), as VisCAM writes them."""
    levels = (np.nan_to_num(colors[:, :3]).clip(0, 1) * _LARGEST).round().astype(np.uint16)
    attributes = (levels << _BLUE_LOWEST).sum(1) | _TOP_BIT
    return np.where(np.isnan(colors[:, :3]).any(1), 0, attributes).astype(np.uint16)


def _channels(attributes: np.ndarray) -> np.ndarray:
    return ((attributes[:, None] >> _BLUE_LOWEST & _LARGEST) / _LARGEST).astype(np.float32)
