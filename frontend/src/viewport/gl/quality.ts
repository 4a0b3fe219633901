/** How finely a shot is drawn, and how much work that is. */

import { countOf, hasDraft, type Layer, roleOf } from "../scene";
import type { Shot } from "../shot";
import type { Speed } from "./speed";

/** A whole frame that would take longer than this is preceded by a draft. */
const MAX_WHOLE_MS = 60;
const DRAFT_MS = 40;
const SLICE_MS = 60;
/** A draft's work is this times a power of four, so that a wavering speed seldom asks for a new coarse version. */
const MIN_DRAFT_WORK = 16_000;
/** A coarse version has to save this factor to be worth its looks. */
const MIN_SAVING = 3;
/** A coarse version gains nothing from more pixels than this for each triangle or point. */
const DRAFT_PIXELS_EACH = 11;
/** Above this many device pixels, they are small enough to do without supersampling. */
const MAX_SUPERSAMPLED_PIXELS = 3e6;
/** The work of a structure for each sample of its cell, of which it usually covers a part. */
export const SAMPLE_WORK = 0.03;

export interface Quality {
  /** Pixels of the canvas in a CSS pixel. */
  pixelRatio: number;
  /** Samples along the side of a pixel. */
  supersampling: 1 | 2;
  /** For each layer. */
  maxWork: number;
}

export function wholeQuality({ width, height }: Shot): Quality {
  const pixels = width * height * devicePixelRatio ** 2;
  return {
    pixelRatio: devicePixelRatio,
    supersampling: pixels > MAX_SUPERSAMPLED_PIXELS ? 1 : 2,
    maxWork: Infinity,
  };
}

/** The best quality that can be drawn without a noticeable wait. */
export function quickQuality(shot: Shot, speed: Speed): Quality {
  const whole = wholeQuality(shot);
  const layers = shot.views.flatMap((view) => view.layers);
  const work = layers.reduce((sum, layer) => sum + countOf(layer) + fillWork(layer, shot, whole), 0);
  if (work <= speed.workIn(hasDraft(shot.scene) ? DRAFT_MS / 4 : MAX_WHOLE_MS)) return whole;

  let draftWork = MIN_DRAFT_WORK;
  while (4 * draftWork <= speed.workIn(DRAFT_MS)) draftWork *= 4;
  const largeLayers = layers.filter((layer) => needsCoarsening(layer, draftWork)).length;
  const draft: Quality = { pixelRatio: Math.min(devicePixelRatio, 1), supersampling: 1, maxWork: draftWork };
  if (largeLayers === 0) return draft;
  const usefulRatio = Math.sqrt((DRAFT_PIXELS_EACH * draftWork) / (shot.width * shot.height));
  return {
    ...draft,
    pixelRatio: Math.min(draft.pixelRatio, usefulRatio),
    maxWork: Math.ceil(draftWork / Math.min(largeLayers, 2)),
  };
}

/** Whether a layer is drawn with only about `maxWork` triangles or points. Annotations never are. */
export function needsCoarsening(layer: Layer, maxWork: number): boolean {
  return roleOf(layer) !== "annotation" && !layer.isDraft && countOf(layer) > MIN_SAVING * maxWork;
}

/** It has a floor, or the fixed cost of a draw would make small slices look slow, and so ever smaller. */
export function sliceWork(speed: Speed): number {
  return Math.max(speed.workIn(SLICE_MS), 2 * MIN_DRAFT_WORK);
}

/** The work of a layer's pixels, as opposed to its vertices. */
export function fillWork(layer: Layer, { width, height, views }: Shot, quality: Quality): number {
  if (roleOf(layer) === "annotation" || (layer.kind === "surface" && layer.raised)) return 0;
  const samples = (width * height * (quality.pixelRatio * quality.supersampling) ** 2) / views.length;
  return samples * SAMPLE_WORK;
}
