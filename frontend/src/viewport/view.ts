/**
 * One cell as its camera sees it. There are four kinds of coordinates:
 * layer (those of `positions`), frame (radii from the scene's center), view (radii from the camera, which looks
 * down -z) and screen (CSS pixels from the top left of the viewport).
 */

import { MathUtils, Matrix4, Plane, Vector2, Vector3 } from "three";

import { type CameraSpec, FITTED_ASPECT, type Up } from "../protocol";
import { axesOf } from "./camera/orbit";
import type { Rect } from "./grid";
import type { Layer, Points, Scene } from "./scene";

const HALF_FIELD = Math.tan(Math.PI / 8);
/** Nothing is drawn farther than this many radii from the frame's center. */
const REACH = 8;

/** A window in what hides a point: a cone from the camera, up to a depth. In view coordinates. */
export interface Cutaway {
  /** Where the cone's axis meets the plane at depth 1, and its radius there. */
  center: Vector2;
  radius: number;
  depth: number;
}

export class View {
  readonly rect: Rect;
  readonly title: string;
  readonly layers: Layer[];
  readonly frameToView: Matrix4;
  readonly layerToView: Matrix4;
  /** The camera's center in layer coordinates. */
  readonly pivot: Vector3;
  readonly distance: number;
  /** The height of a CSS pixel at depth 1. */
  readonly pixelSize: number;
  readonly near: number;
  readonly far: number;
  /** In view coordinates. It hides what is on its positive side. */
  readonly clip: Plane | null;
  cutaway: Cutaway | null = null;
  readonly #magnification: number;

  constructor(scene: Scene, cell: Scene["cells"][number], rect: Rect, camera: CameraSpec, up: Up) {
    this.rect = rect;
    this.title = cell.title;
    this.layers = scene.layers.filter((layer) => cell.structures.includes(layer.structure));

    const axes = axesOf(camera, up);
    const eye = new Vector3(...camera.center).addScaledVector(axes.back, camera.distance);
    const frameToLayer = new Matrix4()
      .makeScale(scene.radius, scene.radius, scene.radius)
      .setPosition(...scene.center);
    this.frameToView = new Matrix4().makeBasis(axes.right, axes.up, axes.back).setPosition(eye).invert();
    this.pivot = new Vector3(...camera.center).applyMatrix4(frameToLayer);
    this.layerToView = this.frameToView.clone().multiply(frameToLayer.invert());

    this.distance = camera.distance;
    this.pixelSize = (2 * HALF_FIELD) / Math.min(rect.height, rect.width / FITTED_ASPECT);
    this.near = camera.distance / 50;
    this.far = eye.length() + REACH;
    this.clip =
      scene.clip &&
      new Plane(new Vector3(...scene.clip.normal), -scene.clip.offset).applyMatrix4(this.frameToView);
    this.#magnification = scene.overviews[up].distance / camera.distance;
  }

  get projection(): Matrix4 {
    const right = (this.rect.width / 2) * this.pixelSize * this.near;
    const top = (this.rect.height / 2) * this.pixelSize * this.near;
    return new Matrix4().makePerspective(-right, right, top, -top, this.near, this.far);
  }

  /** In CSS pixels. A cloud's points grow more slowly than the gaps between them, so that zooming in parts them. */
  diameterOf(points: Points): number {
    return points.raised
      ? points.size
      : points.size * MathUtils.clamp(Math.sqrt(this.#magnification), 0.6, 4);
  }

  contains({ x, y }: Vector2): boolean {
    const { left, top, width, height } = this.rect;
    return x >= left && x < left + width && y >= top && y < top + height;
  }

  /** The view coordinates of one row of a layer's positions. */
  pointAt(layer: Layer, row: number): Vector3 {
    return new Vector3().fromArray(layer.positions, 3 * row).applyMatrix4(this.layerToView);
  }

  toScreen({ x, y, z }: Vector3): Vector2 {
    const { left, top, width, height } = this.rect;
    return new Vector2(left + width / 2 - x / z / this.pixelSize, top + height / 2 + y / z / this.pixelSize);
  }

  /** The view coordinates of what is seen at a place on screen, at a depth. */
  fromScreen({ x, y }: Vector2, depth: number): Vector3 {
    const { left, top, width, height } = this.rect;
    const slope = new Vector3(
      (x - left - width / 2) * this.pixelSize,
      (top + height / 2 - y) * this.pixelSize,
      -1,
    );
    return slope.multiplyScalar(depth);
  }

  /** Whether a point in view coordinates is too near or beyond the clipping plane. */
  isClipped(point: Vector3): boolean {
    return -point.z < this.near || (this.clip !== null && this.clip.distanceToPoint(point) > 0);
  }

  isCutAway({ x, y, z }: Vector3): boolean {
    if (!this.cutaway || -z >= this.cutaway.depth) return false;
    return this.cutaway.center.distanceTo(new Vector2(-x / z, -y / z)) < this.cutaway.radius;
  }
}
