/** Everything that decides one picture: a scene, a camera and a size. */

import { Vector2, Vector3 } from "three";

import type { CameraSpec, Up, Vector } from "../protocol";
import { gridCells } from "./grid";
import { type Hit, pointHits, surfaceHits } from "./picking/raycast";
import { type Layer, LIFT, roleOf, type Scene } from "./scene";
import { type Cutaway, View } from "./view";

/** The radius of a cutaway, as a share of the shorter side of its cell. */
const CUTAWAY_SIZE = 0.36;
/** The pixels around a focus in which the points of a cloud can hide it. */
const CLOUD_REACH = 10;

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

  const solids = view.layers.filter((layer) => roleOf(layer) === "solid");
  const occluders = solids.flatMap((layer) => occludersIn(view, layer, place, depth));
  if (occluders.length === 0) return null;
  const gap = occluders.reduce((least, hit) => Math.min(least, depth - hit.depth), Infinity);

  const radius = CUTAWAY_SIZE * Math.min(view.rect.width, view.rect.height) * view.pixelSize;
  // It stops short of the focus, to leave the surroundings standing.
  const margin = Math.min(gap / 2, radius * depth);
  return { center: new Vector2(point.x / depth, point.y / depth), radius, depth: depth - margin };
}

/** What a layer has in front of a depth, at a place on screen. A point's own surface does not hide it. */
function occludersIn(view: View, layer: Layer, place: Vector2, depth: number): Hit[] {
  if (layer.kind === "lines") return [];
  const limit = depth * (1 - LIFT.mark);
  if (layer.kind === "surface") return surfaceHits(view, layer, place).filter((hit) => hit.depth < limit);
  const cloudLimit = limit * (1 - 4 * CLOUD_REACH * view.pixelSize);
  const hits = pointHits(view, layer, place, CLOUD_REACH).filter((hit) => hit.depth < cloudLimit);
  // A few stray points hide nothing, and would open and shut the window as the view turns.
  const coverage = hits.length * (view.diameterOf(layer) / 2 / CLOUD_REACH) ** 2;
  return coverage > 0.7 ? hits : [];
}
