/** The buffers of line segments. */

import { BufferGeometry } from "three";

import { countOf, type Layer, LIFT, type Lines } from "../scene";
import { lastResult, setAttribute } from "./arrays";
import { type Batch, type Drawable, XRAY_OPACITY } from "./drawable";
import { rgb } from "./palette";

const CORNERS = 6;

export class LinesDrawable implements Drawable {
  readonly #count: number;
  readonly #geometry = new BufferGeometry();
  readonly #ends = lastResult((positions: Float32Array) => [
    endAtCorners(positions, 0),
    endAtCorners(positions, 1),
  ]);

  constructor(layer: Lines) {
    this.#count = countOf(layer);
  }

  fits(layer: Layer): boolean {
    return layer.kind === "lines" && countOf(layer) === this.#count;
  }

  batch(layer: Lines): Batch {
    const [starts, ends] = this.#ends(layer.positions);
    setAttribute(this.#geometry, "start", starts, 3);
    setAttribute(this.#geometry, "end", ends, 3);
    return {
      geometry: this.#geometry,
      primitive: "triangles",
      count: this.#count,
      verticesEach: CORNERS,
      workEach: 3,
      bind: (materials) => {
        const { uniforms } = materials;
        uniforms.baseColor.value = rgb(layer.color);
        uniforms.diameter.value = layer.width;
        uniforms.lift.value = LIFT.line;
        uniforms.hiddenOpacity.value = layer.xray ? XRAY_OPACITY : 0;
        return materials.get("lines", "annotation", {});
      },
    };
  }

  dispose(): void {
    this.#geometry.dispose();
  }
}

/** One end of each segment, once for each corner. Instancing would save the copies, but is very slow in software. */
function endAtCorners(positions: Float32Array, end: 0 | 1): Float32Array {
  return new Float32Array((positions.length / 2) * CORNERS).map((_, index) => {
    const segment = Math.floor(index / (3 * CORNERS));
    return positions[6 * segment + 3 * end + (index % 3)];
  });
}
