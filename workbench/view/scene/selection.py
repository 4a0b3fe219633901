"""The highlight on the selected element, and the camera's flights to it."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from workbench.view.model.arrays import Floats, Indices, all_of_three, mask_of, subsample
from workbench.view.model.camera import close_up
from workbench.view.model.geometry import Element
from workbench.view.model.selection import nearest_rows
from workbench.view.model.transitions import State
from workbench.view.scene import palette
from workbench.view.scene.layers import Layer, Lines
from workbench.view.scene.placement import Placement

_NUM_WIRED = 160


def highlight(placement: Placement, element: Element, rows: Indices, *, is_defect: bool) -> list[Layer]:
    """A defect gets a ring, which leaves its own mark in sight."""
    marker = palette.HALO if is_defect else palette.SELECTED
    mark = placement.marks("Selected", element, rows, marker)
    if element == "vertex":
        return [mark]
    return [placement.outlines("Selected: outline", element, rows, palette.HEAD, 3), mark]


def edges_around(placement: Placement, spot: Floats) -> Lines:
    """The edges drawn around a spot (3,). Shading alone does not show them where the surface is flat."""
    positions, faces = placement.surface_positions, placement.body.faces
    is_near = mask_of(nearest_rows(positions, spot, _NUM_WIRED), len(positions))
    sides = faces[all_of_three(is_near[faces])][: _NUM_WIRED * 4, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    return Lines("Edges", positions[np.unique(np.sort(sides), axis=0)], palette.WIRE, 0.8)


def follow_camera(state: State, changed: Set[str], placement: Placement | None, spot: Floats | None) -> State:
    """Plan the flight that a change calls for. `spot` (3,) is where the selected element is drawn."""
    home = replace(state, camera=None, flight=state.flight + 1, is_close_up=False, needs_flight=False)
    if state.needs_flight:
        if placement is None or spot is None:
            return home
        frame = state.frame
        rows = np.union1d(
            nearest_rows(placement.verts, spot, 2000), subsample(placement.body.vertices, 40_000)
        )
        points = frame.normalized(placement.verts[rows[placement.shown[rows]]])
        camera = close_up(frame.normalized(spot), points, frame.homes[state.up])
        return replace(home, camera=camera, is_close_up=True)
    if "up" in changed or (state.is_close_up and changed & {"defect", "item"}):
        return home
    if changed & {"selected", "structure"} or spot is None:
        return replace(state, is_close_up=False)
    return state
