/** The buffers of all the layers of one viewport. */

import type { Layer } from "../scene";
import type { Batch, Drawable } from "./drawable";
import { LinesDrawable } from "./lines";
import { PointsDrawable } from "./points";
import { SurfaceDrawable } from "./surface";

export class Drawables {
  #byName = new Map<string, Drawable>();

  /** A batch for each layer. The buffers of layers that are no longer there are freed. */
  batches(layers: Layer[], maxWork: number): Map<Layer, Batch> {
    const kept = new Map<string, Drawable>();
    const batches = new Map<Layer, Batch>();
    for (const layer of layers) {
      const name = nameOf(layer, layer.isDraft);
      // A layer and its draft take turns, so the other's buffers will soon be wanted again.
      const otherName = nameOf(layer, !layer.isDraft);
      const other = this.#byName.get(otherName);
      if (other) kept.set(otherName, other);
      this.#byName.delete(otherName);

      const previous = this.#byName.get(name);
      const drawable = previous?.fits(layer) ? previous : drawableFor(layer);
      if (drawable === previous) this.#byName.delete(name);
      kept.set(name, drawable);
      batches.set(layer, drawable.batch(layer, maxWork));
    }
    this.dispose();
    this.#byName = kept;
    return batches;
  }

  dispose(): void {
    for (const drawable of this.#byName.values()) drawable.dispose();
    this.#byName.clear();
  }
}

function nameOf({ structure, name }: Layer, isDraft = false): string {
  return JSON.stringify([structure, name, isDraft]);
}

function drawableFor(layer: Layer): Drawable {
  if (layer.kind === "surface") return new SurfaceDrawable(layer);
  return layer.kind === "points" ? new PointsDrawable(layer) : new LinesDrawable(layer);
}
