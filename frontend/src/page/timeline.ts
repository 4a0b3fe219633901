/** The controls of a replay: play, the loss curves with a cursor, and a slider over the steps. */

import type { Viewport } from "../viewport";
import { ChartView, type Figure, type LoadPlotly } from "./chart";
import { button, element } from "./dom";

export interface TimelineSpec {
  /** The numbers of the steps that can be shown, in order. A position is an index into them. */
  steps: number[];
  firstBad: number | null;
  firstTangled: number | null;
  chart: Figure;
}

export interface Playback {
  position: number;
  playing: boolean;
}

export interface TimelineState extends Playback {
  spec: TimelineSpec | null;
  /** The position of the scene that has arrived. */
  shownPosition: number;
}

export interface TimelineOptions {
  loadPlotly: LoadPlotly;
  viewport(): Viewport;
  /** The owner answers by calling `show`. */
  setPlayback(playback: Playback): void;
}

const FRAME_MS = 90;
/** plotly's own limit for the two clicks of a double-click. */
const DOUBLE_CLICK_MS = 300;
const KEY_MOVES: Record<string, number> = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

export class TimelineView {
  readonly node: HTMLElement;
  readonly #options: TimelineOptions;
  readonly #play = button("wb-play", "", "Play", () => this.#togglePlaying());
  readonly #jump = button(
    "wb-tool wb-jump",
    "First bad step",
    "Go to the step where the run went wrong",
    () => this.#seek(this.#state.spec?.firstBad ?? 0),
  );
  readonly #jumpToTangle = button(
    "wb-tool wb-jump wb-tangled",
    "First tangled step",
    "Go to the first kept step at which faces pass through each other",
    () => this.#seek(this.#state.spec?.firstTangled ?? 0),
  );
  readonly #cursor = element("div", "wb-cursor");
  /** It covers the chart's plotting area. */
  readonly #area = element("div", "wb-cursor-area", this.#cursor);
  readonly #slider = element("input", "wb-scrubber");
  readonly #chart: ChartView;
  #state: TimelineState = { spec: null, position: 0, shownPosition: 0, playing: false };
  #playTimer: number | undefined;
  #clickTimer: number | undefined;

  /** `status` is the node that says what happened at the step. */
  constructor(status: HTMLElement, options: TimelineOptions) {
    this.#options = options;
    const chart = element("div", "");
    const curves = element("div", "wb-curves", this.#area, chart);
    const transport = element("div", "wb-transport", this.#play, status, this.#jumpToTangle, this.#jump);
    this.node = element("div", "wb-timeline", transport, curves, this.#slider);
    this.node.hidden = true;
    this.#chart = new ChartView(chart, {
      loadPlotly: options.loadPlotly,
      viewport: options.viewport,
      onRange: () => this.#placeCursor(),
    });

    curves.addEventListener("click", (event) => this.#clickCurves(event));
    this.#slider.type = "range";
    this.#slider.ariaLabel = "Step";
    // The slider runs over step numbers, as the curves do, but only the kept steps can be shown.
    this.#slider.addEventListener("input", () => this.#seekStep(this.#slider.valueAsNumber));
    this.#slider.addEventListener("keydown", (event) => {
      const move = KEY_MOVES[event.key];
      if (move === undefined) return;
      event.preventDefault();
      event.stopPropagation();
      this.#seek(this.#state.position + move);
    });
  }

  show(state: TimelineState): void {
    this.#state = state;
    const { spec, playing } = state;
    this.node.hidden = !spec;
    this.#chart.show(spec?.chart ?? {});
    this.#keepTime(playing && spec !== null);
    if (!spec) return;

    this.#play.title = playing ? "Pause" : "Play";
    this.#play.ariaLabel = this.#play.title;
    this.#play.classList.toggle("wb-playing", playing);
    this.#jump.hidden = spec.firstBad === null;
    this.#jumpToTangle.hidden = spec.firstTangled === null;
    const [first, last] = [spec.steps[0] ?? 0, spec.steps.at(-1) ?? 0];
    Object.assign(this.#slider, { min: first, max: last, value: this.#step });
    this.#slider.style.setProperty("--wb-progress", `${(100 * (this.#step - first)) / (last - first || 1)}%`);
    const { l, r, t, b } = spec.chart.layout.margin;
    this.#area.style.inset = `${t}px ${r}px ${b}px ${l}px`;
    this.#placeCursor();
  }

  dispose(): void {
    this.#keepTime(false);
    clearTimeout(this.#clickTimer);
    this.#chart.dispose();
  }

  get #steps(): number[] {
    return this.#state.spec?.steps ?? [];
  }

  get #step(): number {
    return this.#steps[this.#state.position] ?? 0;
  }

  get #isAtEnd(): boolean {
    return this.#state.position >= this.#steps.length - 1;
  }

  #placeCursor(): void {
    const [low, high] = this.#chart.xRange ?? [0, 1];
    this.#cursor.hidden = this.#step < low || this.#step > high;
    this.#cursor.style.left = `${(100 * (this.#step - low)) / (high - low)}%`;
  }

  #clickCurves(event: MouseEvent): void {
    const [low, high] = this.#chart.xRange ?? [0, 1];
    const { left, width } = this.#area.getBoundingClientRect();
    const step = low + ((high - low) * (event.clientX - left)) / width;
    // A double-click on a zoomed chart resets the zoom, and should leave the step alone.
    if (this.#clickTimer !== undefined) {
      clearTimeout(this.#clickTimer);
      this.#clickTimer = undefined;
    } else if (this.#chart.isZoomed) {
      this.#clickTimer = window.setTimeout(() => {
        this.#clickTimer = undefined;
        this.#seekStep(step);
      }, DOUBLE_CLICK_MS);
    } else {
      this.#seekStep(step);
    }
  }

  #seekStep(step: number): void {
    const gaps = this.#steps.map((kept) => Math.abs(kept - step));
    this.#seek(gaps.indexOf(gaps.reduce((least, gap) => Math.min(least, gap))));
  }

  #seek(position: number): void {
    const inRange = Math.max(0, Math.min(position, this.#steps.length - 1));
    this.#options.setPlayback({ position: inRange, playing: false });
    // The handle goes back to a kept step even if the position has not changed.
    this.show(this.#state);
  }

  #togglePlaying(): void {
    const playing = !this.#state.playing;
    this.#options.setPlayback({ playing, position: playing && this.#isAtEnd ? 0 : this.#state.position });
  }

  #keepTime(isRunning: boolean): void {
    if (isRunning) {
      this.#playTimer ??= window.setInterval(() => this.#advance(), FRAME_MS);
    } else {
      clearInterval(this.#playTimer);
      this.#playTimer = undefined;
    }
  }

  /** Playing never outruns the kernel or the drawing. */
  #advance(): void {
    const { position, shownPosition } = this.#state;
    if (position !== shownPosition || this.#options.viewport().isBusy) return;
    if (this.#isAtEnd) this.#options.setPlayback({ position, playing: false });
    else this.#options.setPlayback({ position: position + 1, playing: true });
  }
}
