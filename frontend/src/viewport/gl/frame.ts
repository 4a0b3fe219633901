/**
 * Draws one shot. Solid layers go into one target, and translucent ones into another. The two are then combined
 * on the canvas, and annotations are drawn over them. The later passes read the solid depth in their shaders.
 */

import { BufferGeometry, Matrix4, Vector3, Vector4, type WebGLRenderTarget } from "three";

import { countOf, type Layer, type Role, roleOf } from "../scene";
import type { Shot } from "../shot";
import type { View } from "../view";
import type { Device, Targets } from "./device";
import type { Batch } from "./drawable";
import type { Drawables } from "./drawables";
import { fillWork, type Quality, SAMPLE_WORK } from "./quality";

/** How much farther in front marks count in a draft, whose surface strays from theirs. */
const COARSE_LIFT = 0.006;
/** The composite shader makes up its own vertices. */
const NO_GEOMETRY = new BufferGeometry();

export interface LayerCounts {
  structure: string;
  name: string;
  triangles: number;
  points: number;
  segments: number;
}

/** Some of one layer, in one cell. */
interface Draw {
  view: View;
  layer: Layer;
  batch: Batch;
  /** How many of the batch's elements have been drawn. */
  done: number;
}

export class Frame {
  readonly shot: Shot;
  readonly isWhole: boolean;
  readonly counts: LayerCounts[];
  /** Whether its last slice has been drawn, so that the canvas will hold it. */
  isDrawn = false;
  readonly #device: Device;
  readonly #targets: Targets;
  readonly #quality: Quality;
  readonly #draws: Record<Role, Draw[]> = { solid: [], translucent: [], annotation: [] };
  readonly #isCoarse: boolean;
  /** Of the canvas. */
  readonly #width: number;
  readonly #height: number;
  #isStarted = false;

  constructor(device: Device, targets: Targets, shot: Shot, drawables: Drawables, quality: Quality) {
    this.shot = shot;
    this.isWhole = quality.maxWork === Infinity;
    this.#device = device;
    this.#targets = targets;
    this.#quality = quality;
    this.#width = Math.max(Math.round(shot.width * quality.pixelRatio), 1);
    this.#height = Math.max(Math.round(shot.height * quality.pixelRatio), 1);

    const batches = [...drawables.batches(shot.scene.layers, quality.maxWork)];
    this.counts = batches.map(([layer, batch]) => countsOf(layer, batch));
    this.#isCoarse = batches.some(([layer, batch]) => layer.isDraft || batch.count < countOf(layer));
    for (const [layer, batch] of batches) {
      const views = shot.views.filter((view) => view.layers.includes(layer));
      this.#draws[roleOf(layer)].push(...views.map((view) => ({ view, layer, batch, done: 0 })));
    }
  }

  /** Draw the next slice, of about `maxWork`. Returns how much work it was. */
  drawSlice(maxWork: number): number {
    this.#device.resize(this.#width, this.#height);
    if (!this.#isStarted) this.#clearTargets();
    this.#isStarted = true;
    let work = 0;
    for (const role of ["solid", "translucent"] as const) {
      for (const draw of this.#draws[role]) {
        const { layer, batch, done } = draw;
        if (done === batch.count) continue;
        const workEach = batch.workEach + fillWork(layer, this.shot, this.#quality) / batch.count;
        const count = Math.min(batch.count - done, Math.ceil((maxWork - work) / workEach));
        this.#draw(draw, count, this.#targets[role]);
        work += count * workEach;
        if (work >= maxWork) return work;
      }
    }

    this.#composite();
    work += this.#width * this.#height * SAMPLE_WORK;
    for (const draw of this.#draws.annotation) {
      this.#draw(draw, draw.batch.count, null);
      work += draw.batch.count * draw.batch.workEach;
    }
    this.isDrawn = true;
    return work;
  }

  #clearTargets(): void {
    const { solid, translucent } = this.#targets;
    const { supersampling } = this.#quality;
    for (const target of this.#draws.translucent.length > 0 ? [solid, translucent] : [solid]) {
      target.setSize(this.#width * supersampling, this.#height * supersampling);
      this.#aimAt(target, null);
      this.#device.renderer.state.buffers.depth.setMask(true);
      this.#device.renderer.clear();
    }
  }

  #draw(draw: Draw, count: number, target: WebGLRenderTarget | null): void {
    const { view, batch } = draw;
    const { materials } = this.#device;
    this.#aimAt(target, view);
    this.#setViewUniforms(view);
    // A focus counts whether or not it is hidden, so that turning the view needs no other program.
    const material = batch.bind(materials, view, view.clip !== null || this.shot.scene.focus !== null);
    if (this.#isCoarse && !target)
      materials.uniforms.lift.value += COARSE_LIFT / Math.min(view.distance / 2, 1);
    this.#device.draw(
      batch.primitive,
      batch.geometry,
      material,
      draw.done * batch.verticesEach,
      count * batch.verticesEach,
    );
    draw.done += count;
  }

  #composite(): void {
    const { materials } = this.#device;
    const { uniforms } = materials;
    const [view] = this.shot.views;

    this.#aimAt(null, null);
    this.#setViewUniforms(view);

    const diameters = this.#draws.solid.flatMap(({ layer }) =>
      layer.kind === "points" ? view.diameterOf(layer) : [],
    );
    uniforms.diameter.value = Math.max(0, ...diameters);
    uniforms.supersampling.value = this.#quality.supersampling;
    uniforms.solidColor.value = this.#targets.solid.texture;
    uniforms.absorption.value = this.#targets.translucent.texture;
    const features = { CLOUDS: diameters.length > 0, ABSORPTION: this.#draws.translucent.length > 0 };
    this.#device.draw("triangles", NO_GEOMETRY, materials.get("composite", "copy", features), 0, 3);
  }

  /** Direct drawing to a target or else the canvas, and there to one cell or else all of it. */
  #aimAt(target: WebGLRenderTarget | null, view: View | null): void {
    const { renderer, materials } = this.#device;
    const { uniforms } = materials;
    const samples = target ? this.#quality.supersampling : 1;
    const size = new Vector4(this.#width, this.#height, this.#width, this.#height);
    const box = view ? this.#pixelsOf(view) : new Vector4(0, 0, this.#width, this.#height);
    uniforms.cellBox.value.copy(box).divide(size);
    uniforms.targetSize.value.set(this.#width * samples, this.#height * samples);
    uniforms.pixelRatio.value = this.#quality.pixelRatio * samples;
    // A texture must not be read while it is drawn to.
    uniforms.solidDepth.value = target === this.#targets.solid ? null : this.#targets.solid.depthTexture;

    box.multiplyScalar(samples);
    if (target) {
      target.viewport.copy(box);
      target.scissor.copy(box);
      target.scissorTest = true;
      renderer.setRenderTarget(target);
    } else {
      renderer.setRenderTarget(null);
      renderer.setViewport(box);
      renderer.setScissor(box);
      renderer.setScissorTest(true);
    }
  }

  /** A cell's bottom left corner and size, in pixels of the canvas. */
  #pixelsOf({ rect }: View): Vector4 {
    const column = (x: number) => Math.round((x / this.shot.width) * this.#width);
    const row = (y: number) => Math.round((1 - y / this.shot.height) * this.#height);
    const left = column(rect.left);
    const bottom = row(rect.top + rect.height);
    return new Vector4(left, bottom, column(rect.left + rect.width) - left, row(rect.top) - bottom);
  }

  #setViewUniforms(view: View): void {
    const { uniforms } = this.#device.materials;
    const { clip, cutaway } = view;
    // Rounded here, so that the matrix makes up for exactly what the shader subtracts.
    uniforms.pivot.value = new Vector3(...view.pivot.toArray().map(Math.fround));
    uniforms.pivotToView.value.multiplyMatrices(
      view.layerToView,
      new Matrix4().makeTranslation(uniforms.pivot.value),
    );
    uniforms.projection.value = view.projection;
    uniforms.depthRange.value.set(view.near, view.far);
    uniforms.cameraDistance.value = view.distance;
    uniforms.pixelSize.value = view.pixelSize;
    uniforms.clipPlane.value.fromArray(clip ? [...clip.normal, clip.constant] : [0, 0, 0, 0]);
    uniforms.cutaway.value.fromArray(
      cutaway ? [...cutaway.center, cutaway.radius, cutaway.depth] : [0, 0, 0, 0],
    );
  }
}

function countsOf({ structure, name, kind }: Layer, { count }: Batch): LayerCounts {
  const countIf = (wanted: Layer["kind"]) => (kind === wanted ? count : 0);
  return {
    structure,
    name,
    triangles: countIf("surface"),
    points: countIf("points"),
    segments: countIf("lines"),
  };
}
