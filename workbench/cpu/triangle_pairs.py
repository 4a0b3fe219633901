"""Whether two triangles have a point in common, other than a corner or an edge of both.

Corners are shared if their positions are equal. Neither triangle may be degenerate. A triangle's *view* is a
pair of axes (x, y) in which its corners run counterclockwise, stored as 4 x + y.
"""

import numpy as np

from workbench.cpu.jit import inline, inline_source, signed, subroutine, unsigned
from workbench.cpu.predicates import Scratch, certain_turn, orient2d, orient3d
from workbench.cpu.vectors import Vector

Triangle = tuple[Vector, Vector, Vector]

_ALL_CORNERS = 0b111


@inline
def in_view(verts: np.ndarray, faces: np.ndarray, face: int, view: int) -> Triangle:
    """A face's corners, with the axes of a view first."""
    x, y = unsigned(view >> 2), unsigned(view & 3)
    z = unsigned(3) - x - y
    a, b, c = unsigned(faces[face, 0]), unsigned(faces[face, 1]), unsigned(faces[face, 2])
    return (
        (verts[a, x], verts[a, y], verts[a, z]),
        (verts[b, x], verts[b, y], verts[b, z]),
        (verts[c, x], verts[c, y], verts[c, z]),
    )


@inline
def look_apart(p: Triangle, q: Triangle) -> bool:
    """Whether two triangles, both `in_view` of the first, certainly meet in that view only where they join.

    This settles nearly all neighbors on a surface. The flatter that is, the clearer the answer, whereas a
    test in space would be a close call.
    """
    same0, same1, same2 = _corners_at(p[0], q), _corners_at(p[1], q), _corners_at(p[2], q)
    out0, out1, out2 = _right_of(p[0], p[1], q), _right_of(p[1], p[2], q), _right_of(p[2], p[0], q)
    is_beyond_side = (
        (out0 | same0 | same1 == _ALL_CORNERS)
        | (out1 | same1 | same2 == _ALL_CORNERS)
        | (out2 | same2 | same0 == _ALL_CORNERS)
    )
    if is_beyond_side:
        return True

    turn = certain_turn(q[1][0] - q[0][0], q[1][1] - q[0][1], q[2][0] - q[0][0], q[2][1] - q[0][1])
    if turn == 0:
        return False
    a, b, c = q[0], q[1] if turn > 0 else q[2], q[2] if turn > 0 else q[1]
    back0, back1, back2 = _right_of(a, b, p), _right_of(b, c, p), _right_of(c, a, p)
    shared = same0 | same1 | same2
    if shared == 0:
        return back0 == _ALL_CORNERS or back1 == _ALL_CORNERS or back2 == _ALL_CORNERS
    # Two wedges with one tip overlap only if one holds a side of the other.
    outside_p = (out0 | out2) if same0 else (out1 | out0) if same1 else (out2 | out1)
    tip = 1 if same0 else 2 if same1 else 4
    outside_q = back0 | back2 if shared == 1 else back1 | (back0 if (shared == 2) == (turn > 0) else back2)
    return outside_p | shared == _ALL_CORNERS and outside_q | tip == _ALL_CORNERS


@inline
def _corners_at(point: Vector, triangle: Triangle) -> int:
    """One bit for each corner that is at the point."""
    return _is_at(point, triangle[0]) | _is_at(point, triangle[1]) << 1 | _is_at(point, triangle[2]) << 2


@inline
def _is_at(a: Vector, b: Vector) -> int:
    return signed((a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2]))


@inline
def _right_of(tail: Vector, head: Vector, triangle: Triangle) -> int:
    """One bit for each corner that is certainly to the right of a line, in the first two axes."""
    x, y, dx, dy = tail[0], tail[1], head[0] - tail[0], head[1] - tail[1]
    a, b, c = triangle
    return (
        signed(certain_turn(dx, dy, a[0] - x, a[1] - y) < 0)
        | signed(certain_turn(dx, dy, b[0] - x, b[1] - y) < 0) << 1
        | signed(certain_turn(dx, dy, c[0] - x, c[1] - y) < 0) << 2
    )


@subroutine
def intersect(
    verts: np.ndarray, faces: np.ndarray, views: np.ndarray, first: int, second: int, scratch: Scratch
) -> bool:
    """The exact answer for two faces.

    If triangles meet away from a shared corner, then a side without that corner meets the other triangle.
    """
    points = scratch.points
    for corner in range(3):
        for axis in range(3):
            points[corner, axis] = verts[faces[first, corner], axis]
            points[3 + corner, axis] = verts[faces[second, corner], axis]
    shared = num_shared = 0  # Sets of corners have one bit for each row of `points`.
    for i in range(3):
        for j in range(3, 6):
            if points[i, 0] == points[j, 0] and points[i, 1] == points[j, 1] and points[i, 2] == points[j, 2]:
                shared |= 1 << i | 1 << j
                num_shared += 1
    if num_shared == 3:
        return True

    in_front = behind = 0
    for own in range(0, 6, 3):
        other = 3 - own
        for corner in range(own, own + 3):
            if not shared >> corner & 1:
                side = orient3d(scratch, other, other + 1, other + 2, corner)
                in_front |= (side > 0) << corner
                behind |= (side < 0) << corner
        corners = _ALL_CORNERS << own
        if (in_front | shared) & corners == corners or (behind | shared) & corners == corners:
            return False

    for tail in range(6):
        own = tail // 3 * 3
        other, head = 3 - own, own + (tail + 1) % 3
        ends, view = 1 << tail | 1 << head, signed(views[first if own else second])
        if num_shared == 2 and shared & ends == ends:
            # They lie in one plane, and overlap if their third corners are on the same side of the edge.
            x, y = view >> 2, view & 3
            third = 3 if not shared & 8 else 4 if not shared & 16 else 5
            own_side = orient2d(scratch, tail, head, (tail + 2) % 3, x, y)
            return own_side == orient2d(scratch, tail, head, third, x, y)
        if shared & ends or in_front & ends == ends or behind & ends == ends:
            continue
        if _segment_meets(scratch, tail, head, other, view, (in_front | behind) & ends == 0):
            return True
    return False


@inline_source
def _segment_meets(scratch: Scratch, tail: int, head: int, base: int, view: int, is_coplanar: bool) -> bool:
    """Whether a segment that reaches the plane of the triangle `points[base : base + 3]` meets it."""
    x, y = view >> 2, view & 3
    lowest, highest = 1, -1
    for corner in range(3):
        a, b = base + corner, base + (corner + 1) % 3
        if not is_coplanar:
            side = orient3d(scratch, tail, head, a, b)
        elif orient2d(scratch, a, b, tail, x, y) < 0 and orient2d(scratch, a, b, head, x, y) < 0:
            return False
        else:
            side = orient2d(scratch, tail, head, a, x, y)
        lowest, highest = min(lowest, side), max(highest, side)
    # In the plane, the line must pass between the corners. In space, it must pass all sides the same way.
    return lowest * highest <= 0 if is_coplanar else lowest * highest >= 0
