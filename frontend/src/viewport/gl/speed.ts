/** How fast the graphics are, from how long recent draws took. Work is counted in plain triangles. */

/** Where the estimate starts, in work per millisecond. */
const SOFTWARE_RATE = 800;
const HARDWARE_RATE = 200_000;
/** A draw that ends sooner than this may have spent all that time waiting to be noticed. */
const LATENCY_MS = 20;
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

  record(work: number, milliseconds: number): void {
    const rate = work / Math.max(milliseconds, 1);
    this.#rates.push(milliseconds < LATENCY_MS ? Math.max(rate, this.workIn(1)) : rate);
    this.#rates.shift();
  }
}
