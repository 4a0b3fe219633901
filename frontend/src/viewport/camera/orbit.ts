/** The moves of a turntable camera. Lengths are in radii of the frame, and positions are measured from its center. */

import { MathUtils, Spherical, Vector3 } from "three";

import type { CameraSpec, Up } from "../../protocol";

const MIN_DISTANCE = 1e-4;
const MAX_DISTANCE = 50;
/** How close to a pole the camera may come, in radians. At the pole "up" would mean nothing. */
const POLE_GAP = 0.002;

export interface Axes {
  right: Vector3;
  up: Vector3;
  /** Towards the camera. */
  back: Vector3;
}

export function axesOf(camera: CameraSpec, up: Up): Axes {
  const back = new Vector3(...camera.eye);
  const right = new Vector3(0, Number(up === "y"), Number(up === "z")).cross(back);
  if (right.lengthSq() === 0) right.set(1, 0, 0);
  right.normalize();
  return { right, up: back.clone().cross(right), back };
}

/** The camera's direction, as angles from and about the upright axis. */
export function bearingOf({ eye: [x, y, z] }: CameraSpec, up: Up): Spherical {
  return new Spherical().setFromVector3(up === "y" ? new Vector3(x, y, z) : new Vector3(y, z, x));
}

export function eyeAt(phi: number, theta: number, up: Up): CameraSpec["eye"] {
  const { x, y, z } = new Vector3().setFromSphericalCoords(
    1,
    MathUtils.clamp(phi, POLE_GAP, Math.PI - POLE_GAP),
    theta,
  );
  return up === "y" ? [x, y, z] : [z, x, y];
}

/** The camera after the scene has been turned rightwards and downwards by these angles. */
export function turned(camera: CameraSpec, up: Up, right: number, down: number): CameraSpec {
  const { phi, theta } = bearingOf(camera, up);
  return { ...camera, eye: eyeAt(phi - down, theta - right, up) };
}

/** The camera after the scene has been moved rightwards and downwards by these lengths. */
export function panned(camera: CameraSpec, up: Up, right: number, down: number): CameraSpec {
  const axes = axesOf(camera, up);
  const center = new Vector3(...camera.center)
    .addScaledVector(axes.right, -right)
    .addScaledVector(axes.up, down);
  return { ...camera, center: center.toArray() };
}

/** The camera and its center, `factor` times as far from `anchor`, which so keeps its place on screen. */
export function zoomed(camera: CameraSpec, anchor: Vector3, factor: number): CameraSpec {
  const eye = new Vector3(...camera.eye);
  const center = new Vector3(...camera.center);
  let { distance } = camera;
  // The near plane and the speed of a pan follow the distance, so the center must not be far behind the anchor.
  const depth = distance - anchor.clone().sub(center).dot(eye);
  if (factor < 1 && depth > 0 && depth < distance / 3) {
    center.addScaledVector(eye, distance - depth);
    distance = depth;
  }
  const next = MathUtils.clamp(distance * factor, MIN_DISTANCE, MAX_DISTANCE);
  return { eye: camera.eye, distance: next, center: center.lerp(anchor, 1 - next / distance).toArray() };
}
