/** Flat arrays on the graphics card. Each is uploaded only when it is another object than the last time. */

import {
  BufferAttribute,
  type BufferGeometry,
  DataTexture,
  FloatType,
  RedFormat,
  RedIntegerFormat,
  UnsignedShortType,
} from "three";

export const TEXTURE_WIDTH = 4096;

/** Set an attribute of geometries that share it. An existing one keeps its buffer, so its length must not change. */
export function setAttribute(
  geometry: BufferGeometry,
  name: string,
  array: Float32Array | Uint16Array | Uint8Array,
  itemSize: number,
): void {
  const attribute = geometry.getAttribute(name) as BufferAttribute | undefined;
  if (!attribute) {
    geometry.setAttribute(name, new BufferAttribute(array, itemSize));
  } else if (attribute.array !== array) {
    attribute.array = array;
    attribute.needsUpdate = true;
  }
}

/** An array in a texture, for a shader to index freely. */
export class Table {
  texture: DataTexture | null = null;
  #source: ArrayLike<number> | null = null;

  set(source: Float32Array | Uint16Array | Uint8Array): void {
    if (source === this.#source) return;
    const height = Math.ceil(source.length / TEXTURE_WIDTH);
    if (this.texture?.image.height !== height) {
      this.texture?.dispose();
      const size = TEXTURE_WIDTH * height;
      this.texture =
        source instanceof Float32Array
          ? new DataTexture(new Float32Array(size), TEXTURE_WIDTH, height, RedFormat, FloatType)
          : new DataTexture(
              new Uint16Array(size),
              TEXTURE_WIDTH,
              height,
              RedIntegerFormat,
              UnsignedShortType,
            );
    }
    (this.texture.image.data as Float32Array | Uint16Array).set(source);
    this.texture.needsUpdate = true;
    this.#source = source;
  }

  dispose(): void {
    this.texture?.dispose();
  }
}

/** A function of some objects that is computed again only when one of them is another. */
export function lastResult<Args extends unknown[], Result>(
  compute: (...args: Args) => Result,
): (...args: Args) => Result {
  let last: { args: Args; result: Result } | null = null;
  return (...args) => {
    if (!last || last.args.some((arg, index) => arg !== args[index]))
      last = { args, result: compute(...args) };
    return last.result;
  };
}
