/** The camera of one viewport, which the user moves and the kernel sends on flights. */

import type { CameraSpec, Up } from "../../protocol";
import type { Scene } from "../scene";
import { Flight } from "./flight";

export class CameraRig {
  camera: CameraSpec;
  up: Up;
  #scene: Scene;
  #flight: Flight | null = null;

  constructor(scene: Scene) {
    this.camera = scene.camera;
    this.up = scene.up;
    this.#scene = scene;
  }

  get isFlying(): boolean {
    return this.#flight !== null;
  }

  /** Where the camera will come to rest. */
  get destination(): CameraSpec {
    return this.#flight?.to ?? this.camera;
  }

  /**
   * Keep a camera that the user has moved, unless the next scene asks for a flight or for another upright axis.
   * An unmoved one was fitted to the last scene's shape, so it is fitted again when the scene's is.
   */
  follow(scene: Scene): void {
    const last = this.#scene;
    if (scene.flight !== last.flight || scene.up !== last.up) this.goTo(scene.camera, scene.up);
    else if (isSame(this.destination, last.camera) && !isSame(scene.camera, last.camera))
      this.moveTo(scene.camera);
    this.#scene = scene;
  }

  /** Fly to a camera. There is no path between two upright axes, so a change of axis is a jump. */
  goTo(camera: CameraSpec, up: Up): void {
    if (up === this.up) this.#flight = new Flight(this.camera, camera, up);
    else this.moveTo(camera);
    this.up = up;
  }

  moveTo(camera: CameraSpec): void {
    this.camera = camera;
    this.#flight = null;
  }

  /** Bring a flight up to a time in milliseconds. */
  advance(time: number): void {
    if (!this.#flight) return;
    this.camera = this.#flight.cameraAt(time);
    if (this.camera === this.#flight.to) this.#flight = null;
  }
}

function isSame(first: CameraSpec, second: CameraSpec): boolean {
  const numbers = ({ eye, distance, center }: CameraSpec) => [...eye, distance, ...center].join();
  return numbers(first) === numbers(second);
}
