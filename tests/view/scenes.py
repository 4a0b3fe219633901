"""Scenes that are made by hand, seen from -y so that x runs right and z up."""

import numpy as np

from workbench.view.model.camera import Camera
from workbench.view.model.frame import Frame
from workbench.view.scene.layers import TOP_LEVEL, Drawing, Levels, Points, Scene, Surface
from workbench.view.scene.palette import Marker
from workbench.view.scene.scale import Scale

RED, BLUE = "#ff0000", "#0000ff"
CAMERA = Camera(np.array([0.0, -1.0, 0.0]), 3)
UNIT_FRAME = Frame(np.zeros(3), 1.0)
SCALE = Scale("height", 0, 10, ramp=(BLUE, RED))


def scene(*layers, frame=UNIT_FRAME, camera=CAMERA, legend=(), notes=(), scales=(), **options):
    drawing = Drawing(list(layers), list(legend), list(notes), list(scales))
    return Scene(frame, drawing, camera, {"z": CAMERA, "y": CAMERA}, **options)


def square(color=RED, *, y=0.0, tilt=0.0, side=1.0, **options):
    """Its first two corners are at the left. Its two faces wind in opposite ways."""
    corners = np.array([[x, y + tilt * x, z] for x in (-side / 2, side / 2) for z in (-side / 2, side / 2)])
    faces = np.array([[0, 1, 2], [1, 2, 3]])
    return Surface("surface", corners, faces, np.arange(10, 14), np.arange(20, 22), color, **options)


def dots(*positions, name="dots", color=RED, size=10, **options):
    ids = np.arange(30, 30 + len(positions))
    return Points(name, np.array(positions, dtype=float), ids, Marker(color, "circle", size), **options)


def levels(*values, scale=SCALE):
    """Floats are places on the ramp from 0 to 1, and integers are levels or codes as they are."""
    numbers = [round(value * TOP_LEVEL) if isinstance(value, float) else value for value in values]
    return Levels(np.array(numbers, dtype=np.uint16), scale)
