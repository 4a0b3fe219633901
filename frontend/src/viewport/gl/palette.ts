/** Hands a layer's colors to the shaders, as they are: three's `Color` would convert them from sRGB. */

import { type BufferGeometry, DataTexture, LinearFilter, Vector3 } from "three";

import type { Colors, Points, Surface } from "../scene";
import { setAttribute } from "./arrays";
import type { Features, Uniforms } from "./materials";

function channels(color: string): number[] {
  return [1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16));
}

/** Red, green and blue from 0 to 1, of a color written as "#rrggbb". */
export function rgb(color: string): Vector3 {
  return new Vector3(...channels(color)).divideScalar(255);
}

export function colorFeatures(colors: Colors | null): Features {
  return { LEVELS: colors !== null && "levels" in colors, RGB: colors !== null && "rgb" in colors };
}

export function setColorAttribute(geometry: BufferGeometry, colors: Colors | null): void {
  if (colors && "levels" in colors) setAttribute(geometry, "level", colors.levels, 1);
  else if (colors) setAttribute(geometry, "rgb", colors.rgb, 3);
}

/** The colors that are uniform over one layer, among them its ramp. */
export class Palette {
  #ramp: DataTexture | null = null;
  #stops = "";

  apply(uniforms: Uniforms, { color, colors, opacity }: Surface | Points): void {
    uniforms.baseColor.value = rgb(color);
    uniforms.opacity.value = opacity;
    if (!colors || !("levels" in colors)) return;
    uniforms.ramp.value = this.#rampOf(colors.ramp);
    uniforms.rampLength.value = colors.ramp.length;
    uniforms.zeroColor.value = rgb(colors.zero);
    uniforms.nonfiniteColor.value = rgb(colors.nonfinite);
  }

  dispose(): void {
    this.#ramp?.dispose();
  }

  #rampOf(stops: string[]): DataTexture {
    if (!this.#ramp || stops.join() !== this.#stops) {
      this.dispose();
      this.#stops = stops.join();
      this.#ramp = new DataTexture(
        new Uint8Array(stops.flatMap((stop) => [...channels(stop), 255])),
        stops.length,
        1,
      );
      this.#ramp.magFilter = this.#ramp.minFilter = LinearFilter;
      this.#ramp.needsUpdate = true;
    }
    return this.#ramp;
  }
}
