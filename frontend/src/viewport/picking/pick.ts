/** Decides which element the user means by a place on screen. */

import type { Vector2 } from "three";

import type { Pick } from "../../protocol";
import { LIFT, type Points, type Role, roleOf, type Surface } from "../scene";
import type { View } from "../view";
import { type Hit, pointHits, surfaceHits } from "./raycast";

/** How many pixels from its center a small point can still be picked. */
const MIN_REACH = 4;
/** A large mark, such as the ring around the selection, must leave the elements inside it within reach. */
const MAX_REACH = 10;

/** Marks come first, then what is solid, then what is translucent. With `preferFace`, marks come last. */
export function hitAt(view: View, place: Vector2, preferFace = false): Hit | null {
  const solid = structureHit(view, place, "solid");
  const structure = () => solid ?? structureHit(view, place, "translucent");
  const mark = () => markHit(view, place, solid);
  return preferFace ? (structure() ?? mark()) : (mark() ?? structure());
}

/** The element of a hit, in the user's numbering. */
export function pickOf(view: View, { layer, row, point }: Hit, preferFace: boolean): Pick {
  const { structure, element, ids } = layer;
  if (layer.kind === "points") {
    const index: Pick["index"] =
      ids && element === "edge" ? [ids[2 * row], ids[2 * row + 1]] : (ids?.[row] ?? row);
    return { structure, element, index };
  }
  if (preferFace || element === "face")
    return { structure, element: "face", index: layer.faceIds?.[row] ?? row };
  const corners = [...layer.faces.subarray(3 * row, 3 * row + 3)];
  const vertex = least(corners, (corner) => view.pointAt(layer, corner).distanceTo(point)) ?? corners[0];
  return { structure, element, index: ids?.[vertex] ?? vertex };
}

/** The front-most face or cloud point of the layers that have a role. */
function structureHit(view: View, place: Vector2, role: Role): Hit | null {
  const layers = view.layers.filter(
    (layer): layer is Surface | Points => layer.kind !== "lines" && roleOf(layer) === role,
  );
  const hits = layers.flatMap((layer) => {
    return layer.kind === "surface" ? surfaceHits(view, layer, place) : (cloudHit(view, layer, place) ?? []);
  });
  return least(hits, (hit) => hit.depth);
}

/** Of the front-most points near a place, the nearest to it. */
function cloudHit(view: View, layer: Points, place: Vector2): Hit | null {
  const reach = Math.max(view.diameterOf(layer) / 2 + 1, MIN_REACH);
  const nearby = pointHits(view, layer, place, reach + MIN_REACH);
  const close = nearby.filter((hit) => hit.offset <= reach);
  const front = least(close, (hit) => hit.depth);
  if (!front) return least(nearby, (hit) => hit.offset);
  const sheetEnd = front.depth * (1 + 4 * reach * view.pixelSize);
  return least(
    close.filter((hit) => hit.depth <= sheetEnd),
    (hit) => hit.offset,
  );
}

/** The nearest mark that can be seen, or else the nearest that shows faintly through `cover`. */
function markHit(view: View, place: Vector2, cover: Hit | null): Hit | null {
  const layers = view.layers.filter((layer): layer is Points => layer.kind === "points" && layer.raised);
  // Of marks in one place, the last is drawn on top.
  const hits = layers.reverse().flatMap((layer) => {
    return pointHits(view, layer, place, Math.min(Math.max(layer.size / 2 + 1, MIN_REACH), MAX_REACH));
  });
  // The cover was measured under the pointer, and may slope away towards the mark.
  const isSeen = (hit: Hit) =>
    !cover || hit.depth * (1 - LIFT.mark - 2 * hit.offset * view.pixelSize) <= cover.depth;
  const isFaint = ({ layer }: Hit) => layer.kind === "points" && layer.xray;
  return least(hits.filter(isSeen), (hit) => hit.offset) ?? least(hits.filter(isFaint), (hit) => hit.offset);
}

/** The first item with the lowest score. */
function least<T>(items: T[], score: (item: T) => number): T | null {
  return items.length === 0 ? null : items.reduce((best, item) => (score(item) < score(best) ? item : best));
}
