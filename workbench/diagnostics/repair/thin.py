"""Collapsing and flipping away degenerate faces and slivers, where that keeps the shape."""

from typing import NamedTuple

import torch
from torch import Tensor

from workbench.checks import FLATNESS_CAP, flatness
from workbench.diagnostics.defects.components import components
from workbench.diagnostics.defects.connectivity import indices
from workbench.diagnostics.defects.geometry import DEGENERATE, SLIVER, thinness
from workbench.diagnostics.repair.draft import Actions, Draft, mask_of
from workbench.diagnostics.repair.editor import edit_away, loose_faces
from workbench.diagnostics.repair.edits import ACTIONS, FLIP, VARIANTS, Edits, Region, following

# A side is collapsed only if it is at most this many times as long as its face is high.
_NEEDLE = 4.0
# The cosine of the most that an edit may turn a face.
_UPRIGHT = 0.8
# A sliver may be the rim of a plate or the side of a pin. So an edit may change the area that it touches by
# only this share, and move that area on average by only this share of the part's volume per area.
_AREA_SHARE, _DEPTH_SHARE = 1e-2, 2e-4
_CHUNK = 1 << 16


def remove_thin_faces(draft: Draft, found: Tensor, grade: int) -> Actions:
    """Get rid of the faces `found`, which are all `DEGENERATE` or all `SLIVER`, as far as that is safe."""
    actions = {}
    with draft.leaving_no_orphans():
        if grade == DEGENERATE:
            unwanted = mask_of(found, len(draft.faces)) & ~_spikes(draft)
            loose = loose_faces(draft.survey.connectivity, unwanted)
            actions["dropped"] = draft.face_ids[loose]
            draft.drop_faces(indices(loose))
        face_ids, planner = draft.face_ids, _Planner(draft, grade)
        was_thin = planner.is_target(torch.arange(len(face_ids)))
        last_actions = edit_away(draft, planner.is_target, planner.propose)
    left = draft.survey.degenerate if grade == DEGENERATE else draft.survey.slivers
    done = was_thin & ~torch.isin(face_ids, draft.face_ids[left])
    for action, name in enumerate(ACTIONS):
        actions[name] = torch.cat([actions.get(name, found[:0]), face_ids[done & (last_actions == action)]])
    return actions


def _spikes(draft: Draft) -> Tensor:
    """Mask (F,) of the faces with edges that reach out to a far vertex. They are long, rather than thin."""
    connectivity = draft.survey.connectivity
    ids = connectivity.proper_ids
    is_far = mask_of(draft.survey.far, connectivity.num_verts)[draft.faces[ids]]
    return mask_of(ids[is_far.any(1) & ~is_far.all(1)], len(draft.faces))


class _Effects(NamedTuple):
    """What each row (R,) of some edits does to its face. Areas are doubled, as cross products give them."""

    old_grade: Tensor
    new_grade: Tensor
    old_area: Tensor
    new_area: Tensor
    offset: Tensor  # From the old face's plane to the new corner
    upright: Tensor


class _Planner:
    """Chooses an edit for each thin face: a collapse of its short side, or else a flip of its long one."""

    def __init__(self, draft: Draft, grade: int) -> None:
        self._draft, self._grade = draft, grade
        usable = ~_spikes(draft) & ~draft.survey.connectivity.invalid
        self._usable = usable.index_fill_(0, draft.survey.nonfinite_faces, False)
        self._depths = _depths(draft, self._usable) if grade == SLIVER else None

    def is_target(self, ids: Tensor) -> Tensor:
        draft = self._draft
        corners = (draft.input.verts[draft.vertex_map[draft.faces[chunk]]] for chunk in ids.split(_CHUNK))
        return self._usable[ids] & (torch.cat([*map(thinness, corners)]) == self._grade)

    def propose(self, region: Region, ids: Tensor, targets: Tensor) -> Edits:
        shape = _Shape(region)
        shortest, longest = (
            3 * targets + end(1)[targets] for end in (shape.sides.argmin, shape.sides.argmax)
        )
        length = shape.sides.flatten()[shortest]
        needles = shortest[length <= _NEEDLE * shape.heights[targets] + shape.rounding[targets]]

        chosen = [self._harmless_ears(region, shape, longest)]

        def undecided(sides: Tensor) -> Tensor:
            decided = mask_of(torch.cat([edits.edit for edits in chosen]) // VARIANTS, len(ids))
            return sides[~decided[sides // 3]]

        # The later vertex goes first, as in welding. Both faces along an edge then ask for the same edit.
        vertices = region.faces.flatten()
        for later_goes in True, False:
            start = undecided(needles)
            end = following(start)
            forward = (vertices[start] > vertices[end]) == later_goes
            edits = region.collapses(torch.where(forward, start, end), torch.where(forward, end, start))
            chosen.append(self._harmless(shape, ids, edits))
        chosen.append(self._harmless(shape, ids, region.flips(undecided(longest))))
        return Edits.cat(chosen)

    def _harmless_ears(self, region: Region, shape: "_Shape", longest: Tensor) -> Edits:
        faces, neighbors = longest // 3, region.twins[longest] // 3
        if self._grade == SLIVER:
            # It must lie along a much larger face, or a narrow ribbon would be eaten from its end.
            faces = faces[shape.areas[faces] <= _AREA_SHARE * shape.areas[neighbors]]
        return region.ears(faces)

    def _harmless(self, shape: "_Shape", ids: Tensor, edits: Edits) -> Edits:
        """The edits that leave fewer thin faces, and move the surface by at most their target's height."""
        chunks = [edits.rows(slice(start, start + _CHUNK)) for start in range(0, len(edits.edit) + 1, _CHUNK)]
        effects = _Effects(*map(torch.cat, zip(*map(shape.effects, chunks), strict=True)))
        target = edits.edit // VARIANTS

        def gain(grade: int) -> Tensor:
            """How many fewer faces are at least this thin."""
            return edits.total((effects.old_grade >= grade).long() - (effects.new_grade >= grade).long())

        gains = {grade: gain(grade) for grade in (SLIVER, DEGENERATE)}
        progress = (gains[self._grade] > 0) | self._shortens(shape, edits)
        good = progress & (gains[SLIVER] >= 0) & (gains[DEGENERATE] >= 0) & effects.upright
        good &= self._usable[ids[edits.face]]
        good &= effects.offset <= (shape.heights + shape.rounding)[target]
        if self._depths is not None:
            area, swept = edits.total(effects.old_area), edits.total(effects.offset * effects.old_area / 3)
            good &= (edits.total(effects.new_area) - area).abs() <= _AREA_SHARE * area
            good &= swept <= (_DEPTH_SHARE * self._depths[ids[target]] + shape.rounding[target]) * area
        return edits.without(~good)

    def _shortens(self, shape: "_Shape", edits: Edits) -> Tensor:
        """Mask (R,) of flips of two degenerate faces on one long side, which bring each to a real face."""
        target, host = edits.edit // VARIANTS, edits.corner // 3
        longest = shape.sides.amax(1)
        apexes = shape.sides[host].argmax(1) + 2
        diagonal = (shape.points.flatten(0, 1)[edits.donor] - shape.points[host, apexes % 3]).norm(dim=1)
        both_flat = (shape.grades[target] == DEGENERATE) & (shape.grades[host] == DEGENERATE)
        shorter = (longest[host] == longest[target]) & (diagonal < longest[target] - shape.rounding[target])
        return (edits.action == FLIP) & both_flat & shorter


class _Shape:
    """The sizes of a region's faces (N,), in float64."""

    def __init__(self, region: Region) -> None:
        self._given, self.points = region.points, region.points.double()
        self.grades = thinness(region.points)
        self.normals = area_vectors(self.points)
        self.areas = self.normals.norm(dim=1)
        self.sides = (self.points.roll(-1, 1) - self.points).norm(dim=2)
        longest = self.sides.amax(1)
        self.heights = self.areas / torch.where(longest > 0, longest, 1)
        rounding = 2 * flatness(region.points.dtype) * self.points.abs().flatten(1).amax(1)
        self.rounding = rounding.minimum(FLATNESS_CAP * longest)

    def effects(self, edits: Edits) -> _Effects:
        face, host, new = edits.face, edits.corner // 3, edits.moved(self._given)
        grades, normals = thinness(new) * edits.kept, area_vectors(new.double()) * edits.kept[:, None]
        areas = normals.norm(dim=1)
        # A degenerate face has no plane to leave, and no normal to turn.
        step = self.points.flatten(0, 1)[edits.donor] - self.points[face, 0]
        offset = (step * self.normals[face]).sum(1).abs() / self.areas[face]
        offset = offset.masked_fill(self.grades[face] == DEGENERATE, 0)
        upright = (normals * self.normals[host]).sum(1) >= _UPRIGHT * areas * self.areas[host]
        upright |= (grades == DEGENERATE) | (self.grades[host] == DEGENERATE)
        return _Effects(self.grades[face], grades, self.areas[face], areas, offset, upright)


def area_vectors(corners: Tensor) -> Tensor:
    """The normals (N, 3) of triangles (N, 3, 3), as long as twice their areas."""
    return torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _depths(draft: Draft, usable: Tensor) -> Tensor:
    """For each face (F,), the volume per area of its connected part: half the thickness of a plate.

    An open part has no volume to lose, so it is given more in proportion to its opening.
    """
    connectivity, ids = draft.survey.connectivity, indices(usable)
    faces = connectivity.joined_faces[ids]
    parts = components(connectivity.num_verts, faces[:, 0].repeat(2), faces[:, 1:].T.flatten())[faces[:, 0]]

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(connectivity.num_verts, *values.shape[1:]).index_add_(0, parts, values)[parts]

    corners = draft.survey.verts[draft.faces[ids]].double()
    normals = area_vectors(corners) / 2
    areas, middles = normals.norm(dim=1), corners.mean(1)
    area = total(areas)
    centers = total(middles * areas[:, None]) / area[:, None]
    volume = total(((middles - centers) * normals).sum(1) / 3).abs()
    opening = total(normals).norm(dim=1)
    depths = (volume + opening * area.sqrt() / 6) / area
    return depths.new_zeros(len(usable)).index_put_((ids,), depths)
