/** What each kind of layer provides in order to be drawn. */

import type { BufferGeometry, Material } from "three";

import type { Layer } from "../scene";
import type { View } from "../view";
import type { Materials } from "./materials";

/** How strongly a mark or a line shows through what hides it. */
export const XRAY_OPACITY = 0.3;

/** A layer's triangles, points or segments, or fewer that stand for them. */
export interface Batch {
  geometry: BufferGeometry;
  primitive: "triangles" | "points";
  count: number;
  verticesEach: number;
  /** The work of drawing one of them, where a plain triangle is 1. */
  workEach: number;
  /** Set the layer's uniforms, and give the material to draw it with. */
  bind(materials: Materials, view: View, isCut: boolean): Material;
}

/** The buffers of one layer, which are kept from scene to scene. */
export interface Drawable {
  /** Whether the buffers can be reused for the layer's next version. */
  fits(layer: Layer): boolean;
  /** Take a layer that fits. If it is more work than `maxWork`, the batch may be a coarser version. */
  batch(layer: Layer, maxWork: number): Batch;
  dispose(): void;
}
