/** What each gesture does to the camera, the selection and the hover label. */

import type { Vector2, Vector3 } from "three";

import type { CameraSpec, Pick } from "../protocol";
import type { GestureListeners } from "./camera/gestures";
import { panned, turned, zoomed } from "./camera/orbit";
import type { CameraRig } from "./camera/rig";
import { HoverLabel } from "./overlay/hover";
import { hitAt, pickOf } from "./picking/pick";
import { countOf } from "./scene";
import type { Shot } from "./shot";

const RADIANS_PER_PIXEL = 0.008;
/** With more elements than this, the hover label waits for the pointer to rest. */
const MAX_INSTANT_HOVER = 200_000;
const HOVER_REST_MS = 120;
/** A zoom keeps its anchor until the pointer has moved this many pixels. */
const ANCHOR_SLOP = 12;

export interface ControlTarget {
  /** The picture on show and the camera, which may be ahead of it. Null until there is a picture. */
  current(): { shot: Shot; rig: CameraRig } | null;
  onMove(): void;
  onMoveEnd(): void;
  onPick(pick: Pick): void;
}

export class Controls implements GestureListeners {
  readonly label = new HoverLabel();
  readonly #target: ControlTarget;
  #anchor: { place: Vector2; point: Vector3 } | null = null;
  #hoverTimer = 0;

  constructor(target: ControlTarget) {
    this.#target = target;
  }

  turn({ x, y }: Vector2): void {
    this.#move(({ camera, up }) => turned(camera, up, x * RADIANS_PER_PIXEL, y * RADIANS_PER_PIXEL));
  }

  pan({ x, y }: Vector2): void {
    this.#move(({ camera, up }, shot) => {
      const length = shot.views[0].pixelSize * camera.distance;
      return panned(camera, up, x * length, y * length);
    });
  }

  zoom(place: Vector2, factor: number): void {
    this.#move(({ camera }, shot) => {
      if (!this.#anchor || this.#anchor.place.distanceTo(place) > ANCHOR_SLOP) {
        this.#anchor = { place, point: anchorAt(shot, place) };
      }
      return zoomed(camera, this.#anchor.point, factor);
    });
  }

  end(): void {
    this.#anchor = null;
    this.#target.onMoveEnd();
  }

  click(place: Vector2, withShift: boolean): void {
    const pick = this.#pickAt(place, withShift);
    if (pick) this.#target.onPick(pick);
  }

  hover(place: Vector2 | null, withShift: boolean): void {
    clearTimeout(this.#hoverTimer);
    this.label.hide();
    const shot = this.#target.current()?.shot;
    if (!place || !shot) return;
    const showLabel = () => this.label.show(this.#pickAt(place, withShift), place, shot);
    const count = shot.scene.layers.reduce((sum, layer) => sum + countOf(layer), 0);
    if (count <= MAX_INSTANT_HOVER) showLabel();
    else this.#hoverTimer = window.setTimeout(showLabel, HOVER_REST_MS);
  }

  #move(move: (rig: CameraRig, shot: Shot) => CameraSpec): void {
    const current = this.#target.current();
    if (!current) return;
    current.rig.moveTo(move(current.rig, current.shot));
    this.#target.onMove();
  }

  #pickAt(place: Vector2, preferFace: boolean): Pick | null {
    const view = this.#target.current()?.shot.views.find((cell) => cell.contains(place));
    const hit = view && hitAt(view, place, preferFace);
    return view && hit ? pickOf(view, hit, preferFace) : null;
  }
}

/** In frame coordinates, what is under a place on screen, or else that place at the depth of the camera's center. */
function anchorAt({ views }: Shot, place: Vector2): Vector3 {
  const view = views.find((cell) => cell.contains(place)) ?? views[0];
  const point = hitAt(view, place, true)?.point ?? view.fromScreen(place, view.distance);
  return point.applyMatrix4(view.frameToView.clone().invert());
}
