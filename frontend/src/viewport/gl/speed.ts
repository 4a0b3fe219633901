/** How fast the graphics are, from how long recent draws took. Work is counted in plain triangles. */

import { MathUtils } from "three";

/** Where the estimate starts, in work per millisecond. */
const SOFTWARE_RATE = 800;
const HARDWARE_RATE = 200_000;
/** How long it can take for the end of a draw to reach the page. */
const LATENCY_MS = 16;
const SAMPLES = 5;

export class Speed {
  readonly #rates: number[];

  constructor(rendererName: string) {
    const isSoftware = /swiftshader|llvmpipe|software|basic render/i.test(rendererName);
    this.#rates = Array<number>(SAMPLES).fill(isSoftware ? SOFTWARE_RATE : HARDWARE_RATE);
  }

  /** How much work fits in a time. It goes by the median, which one compilation or one busy moment does not move. */
  workIn(milliseconds: number): number {
    return milliseconds * [...this.#rates].sort((a, b) => a - b)[Math.floor(SAMPLES / 2)];
  }

  /**
   * Note a draw that was last seen under way after `busyFor` milliseconds, and was seen finished after `doneBy`.
   * The estimate moves only as far as those bounds demand, so a page that was too busy to look does not lower it.
   */
  record(work: number, busyFor: number, doneBy: number): void {
    const slowest = work / Math.max(doneBy, 1);
    const fastest = work / Math.max(busyFor - LATENCY_MS, 0);
    this.#rates.push(MathUtils.clamp(this.workIn(1), slowest, fastest));
    this.#rates.shift();
  }
}
