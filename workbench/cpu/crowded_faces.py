"""The search for intersections among faces whose bounding boxes nearly all overlap.

Three things keep it from being quadratic. Nodes have `tight_bounds`. Faces of very different sizes are in
separate trees, and only the larger look for the smaller, whose nodes are compact. And unless all pairs are
wanted, a face that is known to intersect visits only nodes in which others still depend on it.
"""

from typing import NamedTuple

import numpy as np

from workbench.cpu.face_tree import ROOT, Faces, FaceTree, build_tree, face_box, node_box, touch
from workbench.cpu.jit import as_flat_mask, kernel
from workbench.cpu.near_faces import Found, Search, check_leaf
from workbench.cpu.predicates import Scratch, new_scratch
from workbench.cpu.tight_bounds import TightBounds, fit_tight_bounds, is_beyond_side, is_outside_slabs
from workbench.cpu.tree import LEFT, START, STOP
from workbench.cpu.triangle_pairs import in_view
from workbench.cpu.vectors import as_vector

_LEAF_SIZE = 8
_MIN_HUB_VALENCE = 32
_OCTAVES_PER_GROUP = 3
_PLAIN_VIEW = 1  # The axes in their own order.


class _Groups(NamedTuple):
    """The G trees. A mesh's are consecutive, from its smallest faces to its largest.

    Attributes:
        roots: (G,) the root of each.
        smallest: (G,) the first group of the same mesh.
        by_position: (n,) the group of each face.
        is_all_hit: (M,) the nodes whose faces are all known to intersect. Threads only ever set entries.
    """

    roots: np.ndarray
    smallest: np.ndarray
    by_position: np.ndarray
    is_all_hit: np.ndarray


def crowd_search(faces: Faces, ids: np.ndarray) -> Search:
    """The search that finds once each pair among some faces (n,)."""
    items, levels = faces.offsets.searchsorted(ids, "right"), _size_levels(faces, ids)
    order = np.lexsort((levels, items))
    ids, items, levels = ids[order], items[order], levels[order]
    is_first = np.append(True, (np.diff(items) != 0) | (np.diff(levels) != 0))
    offsets = np.append(np.flatnonzero(is_first), len(ids))
    crowd = Faces(faces.verts, faces.corners[ids], offsets, faces.views[ids], faces.centers[ids])
    # The centroids only break ties between hubs, so two fans that lie close together share no node.
    keys = np.concatenate([_hubs(crowd), crowd.centers * 2.0**-200], 1)
    tree = build_tree(crowd, keys, as_flat_mask(None), _LEAF_SIZE)
    tree, bounds = tree._replace(ids=ids[tree.ids]), fit_tight_bounds(tree)
    groups = _Groups(
        np.unique(tree.nodes[:, ROOT]),
        items[is_first].searchsorted(items[is_first]),
        is_first.cumsum() - 1,
        np.zeros(len(tree.nodes), np.bool_),
    )

    def run(start: int, stop: int, found: Found) -> None:
        stack = np.empty(tree.depth + 2, np.int64)
        _walk(start, stop, tree, bounds, groups, stack, np.empty((4, 3)), new_scratch(), found)

    return Search(run, len(ids), 16)


def _size_levels(faces: Faces, ids: np.ndarray) -> np.ndarray:
    """A logarithm (n,) of each face's size, rounded so that those near the median get the same."""
    a, b, c = (faces.verts[corner] / 2 for corner in faces.corners[ids].T)
    x, y, z = np.maximum(abs(b - a), abs(c - a)).T
    exponents = np.frexp(np.maximum(np.maximum(x, y), z))[1]
    levels: np.ndarray = (exponents - int(np.median(exponents)) + 1) // _OCTAVES_PER_GROUP
    return levels


def _hubs(faces: Faces) -> np.ndarray:
    """For each face, the corner (n, 3) at which many of them meet, or else its centroid."""
    # One number stands for a position, since a collision costs only time.
    labels = sum(faces.verts[faces.corners.ravel(), axis] / (np.pi + axis) for axis in range(3))
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    valences = sizes[groups].reshape(-1, 3)
    rows, corners = np.arange(len(valences)), valences.argmax(1)
    is_in_fan = valences[rows, corners] >= _MIN_HUB_VALENCE
    return np.where(is_in_fan[:, None], faces.verts[faces.corners[rows, corners]] * 0.75, faces.centers)


@kernel
def _walk(
    start: int,
    stop: int,
    tree: FaceTree,
    bounds: TightBounds,
    groups: _Groups,
    stack: np.ndarray,
    spokes: np.ndarray,
    scratch: Scratch,
    found: Found,
) -> None:
    """For the positions `start:stop`, walk the trees of smaller faces, and then the face's own."""
    nodes, is_all_hit, wants_pairs = tree.nodes, groups.is_all_hit, len(found.pairs) > 0
    for position in range(start, stop):
        triangle, box = (
            in_view(tree.verts, tree.corners, position, _PLAIN_VIEW),
            face_box(tree.bounds, position),
        )
        own_group = groups.by_position[position]
        for group in range(groups.smallest[own_group], own_group + 1):
            # A pair is listed by its earlier face. That face may stop early, so a mask needs both to look.
            lowest = position + 1 if wants_pairs and group == own_group else 0
            stack[0], height = groups.roots[group], 1
            while height:
                height -= 1
                node, is_settled = stack[height], not wants_pairs and found.is_hit[tree.ids[position]]
                first, last, left = nodes[node, START], nodes[node, STOP], nodes[node, LEFT]
                if last <= lowest or (is_settled and (group == own_group or is_all_hit[node])):
                    continue
                misses = not touch(box, node_box(tree.boxes, node))
                if not (misses or first <= position < last):
                    misses = is_outside_slabs(triangle, as_vector(tree.boxes[node]), bounds.slabs[node])
                    a, b, c = triangle
                    for _ in range(3):
                        misses = misses or is_beyond_side(a, b, c, bounds.corners[node], spokes)
                        a, b, c = b, c, a
                if misses:
                    continue
                if left:
                    is_right = position >= nodes[left, STOP]
                    stack[height], stack[height + 1] = left + 1 - is_right, left + is_right
                    height += 2
                    is_complete = is_all_hit[left] and is_all_hit[left + 1]
                else:
                    check_leaf(tree, position, max(first, lowest), last, scratch, found)
                    is_complete = True
                    for other in range(first, last):
                        is_complete &= found.is_hit[tree.ids[other]]
                if is_complete:
                    is_all_hit[node] = True
