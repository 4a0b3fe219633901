/**
 * What lies along a line of sight. Each query walks a whole layer, which takes a few milliseconds for a million
 * elements. A search tree would have to be rebuilt whenever the positions change.
 */

import { Ray, Vector2, Vector3 } from "three";

import { LIFT, type Points, type Surface } from "../scene";
import type { View } from "../view";

export interface Hit {
  layer: Surface | Points;
  /** Of the face or the point. */
  row: number;
  /** In view coordinates. */
  point: Vector3;
  /** As it is drawn, so a raised patch is a little nearer than its `point`. */
  depth: number;
  /** From the line of sight, in CSS pixels. */
  offset: number;
}

type LinearForm = [number, number, number, number];

/** The faces that are drawn at a place on screen, hidden or not. */
export function surfaceHits(view: View, layer: Surface, place: Vector2): Hit[] {
  const { positions, faces } = layer;
  // A line exactly through a vertex or an edge could slip between the faces around it.
  const nudged = new Vector2(place.x + 1e-7, place.y + 3e-7);
  const [[ax, ay, az, aw], [bx, by, bz, bw]] = sightForms(view, nudged);
  // Two planes meet in the line of sight. A face can be hit only if it has corners on both sides of each.
  const sides = new Uint8Array(positions.length / 3);
  for (let row = 0; row < sides.length; row++) {
    const x = positions[3 * row];
    const y = positions[3 * row + 1];
    const z = positions[3 * row + 2];
    sides[row] = (ax * x + ay * y + az * z + aw > 0 ? 1 : 2) | (bx * x + by * y + bz * z + bw > 0 ? 4 : 8);
  }

  const hits: Hit[] = [];
  const ray = new Ray(new Vector3(), view.fromScreen(nudged, 1).normalize());
  for (let corner = 0; corner < faces.length; corner += 3) {
    if (sides[faces[corner]] & sides[faces[corner + 1]] & sides[faces[corner + 2]]) continue;
    const [a, b, c] = Array.from(faces.subarray(corner, corner + 3), (vertex) => view.pointAt(layer, vertex));
    const point = ray.intersectTriangle(a, b, c, false, new Vector3());
    if (!point || view.isClipped(point) || view.isCutAway(point)) continue;
    hits.push({
      layer,
      row: corner / 3,
      point,
      depth: -point.z * (layer.raised ? 1 - LIFT.patch : 1),
      offset: 0,
    });
  }
  return hits;
}

/** The points that are drawn within `reach` pixels of a place on screen, hidden or not. */
export function pointHits(view: View, layer: Points, place: Vector2, reach: number): Hit[] {
  const { positions } = layer;
  const [[ax, ay, az, aw], [bx, by, bz, bw], [dx, dy, dz, dw]] = sightForms(view, place);
  const hits: Hit[] = [];
  for (let start = 0; start < positions.length; start += 3) {
    const x = positions[start];
    const y = positions[start + 1];
    const z = positions[start + 2];
    const across = ax * x + ay * y + az * z + aw;
    const above = bx * x + by * y + bz * z + bw;
    const depth = dx * x + dy * y + dz * z + dw;
    if (across * across + above * above > reach * reach * depth * depth) continue;
    const point = view.pointAt(layer, start / 3);
    if (view.isClipped(point) || (!layer.raised && view.isCutAway(point))) continue;
    hits.push({ layer, row: start / 3, point, depth, offset: Math.hypot(across, above) / depth });
  }
  return hits;
}

/** Three functions of layer coordinates: pixels right of and above a place, each times the depth, and the depth. */
function sightForms(view: View, place: Vector2): [LinearForm, LinearForm, LinearForm] {
  const slope = view.fromScreen(place, 1);
  const { elements } = view.layerToView;
  const form = (x: number, y: number, z: number) =>
    [0, 4, 8, 12].map(
      (column) => x * elements[column] + y * elements[column + 1] + z * elements[column + 2],
    ) as LinearForm;
  const scale = 1 / view.pixelSize;
  return [form(scale, 0, scale * slope.x), form(0, scale, scale * slope.y), form(0, 0, -1)];
}
