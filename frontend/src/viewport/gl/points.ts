/** The buffers of a cloud or of marks. */

import { BufferAttribute, BufferGeometry } from "three";

import { countOf, type Layer, LIFT, type Points, roleOf } from "../scene";
import { setAttribute } from "./arrays";
import { randomRows } from "./coarsen";
import { type Batch, type Drawable, XRAY_OPACITY } from "./drawable";
import type { Uniforms } from "./materials";
import { colorFeatures, Palette, rgb, setColorAttribute } from "./palette";
import { needsCoarsening } from "./quality";
import { SHAPES } from "./shaders/marks";

/** A subset's points are drawn larger, to cover what the whole would, but no larger than this many pixels. */
const MAX_SUBSET_DIAMETER = 4.5;

export class PointsDrawable implements Drawable {
  readonly #count: number;
  readonly #whole = new BufferGeometry();
  /** By their number of points. */
  readonly #subsets = new Map<number, BufferGeometry>();
  readonly #palette = new Palette();

  constructor(layer: Points) {
    this.#count = countOf(layer);
  }

  fits(layer: Layer): boolean {
    return layer.kind === "points" && countOf(layer) === this.#count;
  }

  batch(layer: Points, maxWork: number): Batch {
    setAttribute(this.#whole, "point", layer.positions, 3);
    setColorAttribute(this.#whole, layer.colors);
    const isCoarse = needsCoarsening(layer, maxWork);
    const count = isCoarse ? maxWork : this.#count;

    return {
      geometry: isCoarse ? this.#subset(count) : this.#whole,
      primitive: "points",
      count,
      verticesEach: 1,
      workEach: 1,
      bind: (materials, view) => {
        const { uniforms } = materials;
        const diameter = view.diameterOf(layer);
        const enlarged = Math.min(diameter * Math.sqrt(this.#count / count), MAX_SUBSET_DIAMETER);
        uniforms.diameter.value = Math.max(diameter, enlarged);
        uniforms.lift.value = layer.raised ? LIFT.mark : 0;
        this.#palette.apply(uniforms, layer);
        if (layer.raised) setSymbol(uniforms, layer);
        return materials.get(layer.raised ? "marks" : "cloud", roleOf(layer), colorFeatures(layer.colors));
      },
    };
  }

  dispose(): void {
    for (const part of [this.#whole, ...this.#subsets.values(), this.#palette]) part.dispose();
  }

  #subset(count: number): BufferGeometry {
    let subset = this.#subsets.get(count);
    if (!subset) {
      subset = new BufferGeometry().setIndex(new BufferAttribute(randomRows(this.#count, count), 1));
      this.#subsets.set(count, subset);
    }
    for (const [name, attribute] of Object.entries(this.#whole.attributes))
      subset.setAttribute(name, attribute);
    return subset;
  }
}

function setSymbol(uniforms: Uniforms, { symbol, outline, xray }: Points): void {
  const [shape, open] = symbol.split("-");
  uniforms.shape.value = SHAPES.indexOf(shape);
  uniforms.isOpen.value = open === "open";
  uniforms.outline.value.set(...rgb(outline ?? "#000000").toArray(), outline ? 1 : 0);
  uniforms.hiddenOpacity.value = xray ? XRAY_OPACITY : 0;
}
