/** Everything that decides one picture: a scene, a camera and a size. */

import { Vector2, Vector3 } from "three";

import type { CameraSpec, Up, Vector } from "../protocol";
import { gridCells } from "./grid";
import { pointHits, surfaceHits } from "./picking/raycast";
import { LIFT, roleOf, type Scene } from "./scene";
import { type Cutaway, View } from "./view";

/** The radius of a cutaway, as a share of the shorter side of its cell. */
const CUTAWAY_SIZE = 0.36;

export interface Shot {
  scene: Scene;
  camera: CameraSpec;
  up: Up;
  /** In CSS pixels. */
  width: number;
  height: number;
  /** One for each cell. */
  views: View[];
}

export function composeShot(scene: Scene, camera: CameraSpec, up: Up, width: number, height: number): Shot {
  const rects = gridCells(scene.cells.length, width, height);
  const views = scene.cells.map((cell, index) => new View(scene, cell, rects[index], camera, up));
  for (const view of views) view.cutaway = scene.focus && cutawayFor(view, scene.focus);
  return { scene, camera, up, width, height, views };
}

/** The window that uncovers a point in frame coordinates, or null if nothing hides it. */
function cutawayFor(view: View, focus: Vector): Cutaway | null {
  const point = new Vector3(...focus).applyMatrix4(view.frameToView);
  if (view.isClipped(point)) return null;
  const depth = -point.z;
  const place = view.toScreen(point);

  let gap = Infinity;
  for (const layer of view.layers) {
    if (layer.kind === "lines" || roleOf(layer) !== "solid") continue;
    const reach = layer.kind === "points" ? view.diameterOf(layer) / 2 : 0;
    const hits =
      layer.kind === "points" ? pointHits(view, layer, place, reach) : surfaceHits(view, layer, place);
    // The focus lies on a surface or among points, which do not count as hiding it.
    const ownDepth = depth * (LIFT.mark + 4 * reach * view.pixelSize);
    for (const hit of hits) {
      if (depth - hit.depth > ownDepth) gap = Math.min(gap, depth - hit.depth);
    }
  }
  if (gap === Infinity) return null;

  const radius = CUTAWAY_SIZE * Math.min(view.rect.width, view.rect.height) * view.pixelSize;
  // It stops short of the focus, to leave the surroundings standing.
  const margin = Math.min(gap / 2, radius * depth);
  return { center: new Vector2(point.x / depth, point.y / depth), radius, depth: depth - margin };
}
