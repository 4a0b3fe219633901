/** An animated move from one camera to another. */

import { MathUtils, Vector3 } from "three";

import type { CameraSpec, Up } from "../../protocol";
import { bearingOf, eyeAt } from "./orbit";

const FLIGHT_MS = 650;

export class Flight {
  readonly to: CameraSpec;
  readonly #from: CameraSpec;
  readonly #up: Up;
  #start: number | null = null;

  constructor(from: CameraSpec, to: CameraSpec, up: Up) {
    this.#from = from;
    this.to = to;
    this.#up = up;
  }

  /** The camera at a time in milliseconds, or `to` itself on arrival. The first call starts the clock. */
  cameraAt(time: number): CameraSpec {
    this.#start ??= time;
    const share = (time - this.#start) / FLIGHT_MS;
    if (share >= 1 || matchMedia("(prefers-reduced-motion: reduce)").matches) return this.to;
    return between(this.#from, this.to, this.#up, (1 - Math.cos(Math.PI * share)) / 2);
  }
}

/** The camera a share of the way from one to another. It swings around the mesh rather than through it. */
function between(from: CameraSpec, to: CameraSpec, up: Up, share: number): CameraSpec {
  const start = bearingOf(from, up);
  const end = bearingOf(to, up);
  const swing = MathUtils.euclideanModulo(end.theta - start.theta + Math.PI, 2 * Math.PI) - Math.PI;
  const first = new Vector3(...from.center);
  const last = new Vector3(...to.center);
  const retreat = 0.6 * first.distanceTo(last) * Math.sin(Math.PI * share);
  return {
    eye: eyeAt(MathUtils.lerp(start.phi, end.phi, share), start.theta + swing * share, up),
    distance: MathUtils.lerp(from.distance, to.distance, share) + retreat,
    center: first.lerp(last, share).toArray(),
  };
}
