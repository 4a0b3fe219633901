/** Turns pointer and wheel events into gestures. Places are in CSS pixels from the top left of the element. */

import { MathUtils, Vector2 } from "three";

/** A press that moves farther than this many pixels is a drag, not a click. */
const CLICK_SLOP = 4;
/** A wheel has no event for its end. This long a pause stands for one. */
const WHEEL_PAUSE_MS = 150;
const ZOOM_PER_PIXEL = 0.0018;
/** For each `WheelEvent.deltaMode`. */
const PIXELS_PER_UNIT = [1, 33, 400];

export interface GestureListeners {
  turn(by: Vector2): void;
  pan(by: Vector2): void;
  /** A factor below 1 moves closer. */
  zoom(at: Vector2, factor: number): void;
  /** A turn, pan or zoom is over. */
  end(): void;
  click(at: Vector2, withShift: boolean): void;
  /** The pointer has moved with no button down, or with null, is no longer hovering. */
  hover(at: Vector2 | null, withShift: boolean): void;
}

export class Gestures {
  readonly #element: HTMLElement;
  readonly #listeners: GestureListeners;
  readonly #pointers = new Map<number, Vector2>();
  #isDragging = false;
  #wheelTimer = 0;

  /** It listens until `signal` aborts. */
  constructor(element: HTMLElement, listeners: GestureListeners, signal: AbortSignal) {
    this.#element = element;
    this.#listeners = listeners;
    element.addEventListener("pointerdown", (event) => this.#press(event), { signal });
    element.addEventListener("pointermove", (event) => this.#move(event), { signal });
    element.addEventListener("pointerup", (event) => this.#release(event), { signal });
    element.addEventListener("pointercancel", (event) => this.#release(event), { signal });
    element.addEventListener("pointerleave", () => listeners.hover(null, false), { signal });
    element.addEventListener("wheel", (event) => this.#wheel(event), { signal, passive: false });
    // JupyterLab would open its menu on the right button, and select a range of cells on a shift-click.
    element.addEventListener("contextmenu", consume, { signal });
    element.addEventListener("mousedown", (event) => event.shiftKey && consume(event), { signal });
    signal.addEventListener("abort", () => clearTimeout(this.#wheelTimer));
  }

  #press(event: PointerEvent): void {
    this.#element.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.#placeOf(event));
    this.#isDragging = this.#pointers.size > 1;
    this.#listeners.hover(null, false);
  }

  #move(event: PointerEvent): void {
    const place = this.#placeOf(event);
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) {
      if (event.buttons === 0) this.#listeners.hover(place, event.shiftKey);
      return;
    }
    this.#isDragging ||= place.distanceTo(previous) > CLICK_SLOP;
    if (!this.#isDragging) return;
    this.#pointers.set(event.pointerId, place);

    const step = place.clone().sub(previous);
    const otherFinger = [...this.#pointers.values()].find((other) => other !== place);
    if (otherFinger) {
      const factor =
        Math.max(previous.distanceTo(otherFinger), 1) / Math.max(place.distanceTo(otherFinger), 1);
      this.#listeners.pan(step.divideScalar(2));
      this.#listeners.zoom(place.clone().lerp(otherFinger, 0.5), factor);
    } else if (event.buttons === 1 && !event.ctrlKey && !event.shiftKey) {
      this.#listeners.turn(step);
    } else {
      this.#listeners.pan(step);
    }
  }

  #release(event: PointerEvent): void {
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size > 0) return;
    if (this.#isDragging) this.#listeners.end();
    else if (event.type === "pointerup" && event.button === 0)
      this.#listeners.click(this.#placeOf(event), event.shiftKey);
  }

  #wheel(event: WheelEvent): void {
    consume(event);
    // A pinch on a trackpad arrives as small wheel steps with the control key.
    const pixels = event.deltaY * PIXELS_PER_UNIT[event.deltaMode] * (event.ctrlKey ? 5 : 1);
    this.#listeners.hover(null, false);
    this.#listeners.zoom(this.#placeOf(event), Math.exp(MathUtils.clamp(pixels * ZOOM_PER_PIXEL, -1, 1)));
    clearTimeout(this.#wheelTimer);
    this.#wheelTimer = window.setTimeout(() => this.#listeners.end(), WHEEL_PAUSE_MS);
  }

  #placeOf({ clientX, clientY }: MouseEvent): Vector2 {
    const { left, top } = this.#element.getBoundingClientRect();
    return new Vector2(clientX - left, clientY - top);
  }
}

function consume(event: Event): void {
  event.preventDefault();
  event.stopPropagation();
}
