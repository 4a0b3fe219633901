"""Measures of pictures, which are arrays (H, W, 3 or 4) of channels from 0 to 255."""

import numpy as np

from workbench.view.scene import palette


def drawn(pixels):
    """Where (H, W) the picture differs from its background, leaving out the corners with the guides."""
    is_drawn = np.abs(pixels - pixels[0, 0]).max(-1) > 8
    is_drawn[-90:, :140] = is_drawn[-40:, -140:] = False
    return is_drawn


def colored(pixels, color, tolerance=20):
    """Where (H, W) the picture has a color that is written as "#rrggbb"."""
    return drawn(pixels) & (np.abs(pixels[..., :3] - palette.rgb(color)).max(-1) < tolerance)


def has_hue(channels, color):
    """Whether (...) colors (..., 3 or 4) are the color "#rrggbb", in whatever light."""
    found, wanted = channels[..., :3] + 1e-9, palette.rgb(color)
    return np.abs(found / found.max(-1, keepdims=True) - wanted / wanted.max()).max(-1) < 0.1


def share(pixels, color):
    """How much of what is drawn has a hue."""
    return has_hue(pixels[drawn(pixels)], color).mean()


def height(pixels):
    """How many rows have something drawn in them."""
    return int(drawn(pixels).any(1).sum())


def changed(first, second):
    """The share of the pixels that differ visibly."""
    return (np.abs(first - second).max(-1) > 8).mean()
