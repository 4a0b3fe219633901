/** A plotly chart that keeps out of the 3D view's way. `workbench/view/render/charts.py` makes its figures. */

import type * as Plotly from "plotly.js";
import type { Viewport } from "../viewport";
import { element } from "./dom";
import { waitForViewport } from "./waiting";

export type PlotlyLibrary = Pick<typeof Plotly, "react" | "purge">;
export type LoadPlotly = () => Promise<PlotlyLibrary>;
export type Range = [number, number];

interface AxisSpec {
  type: "linear" | "log";
  range: Range;
  title?: { text: string };
}

export interface Figure {
  data: Plotly.Data[];
  layout: { xaxis: AxisSpec; yaxis: AxisSpec; margin: { l: number; r: number; t: number; b: number } };
}

/** The kernel sends an empty object for no figure. */
export type MaybeFigure = Figure | { data?: undefined };

export interface ChartOptions {
  loadPlotly: LoadPlotly;
  /** The 3D view beside the chart, which is drawn first. */
  viewport(): Viewport | undefined;
  /** Called when `xRange` may have changed. */
  onRange?(): void;
}

const CONFIG: Partial<Plotly.Config> = {
  displayModeBar: false,
  showTips: false,
  showAxisDragHandles: false,
  // plotly would go back to the first figure's ranges, not the latest's.
  doubleClick: false,
  // On a page with MathJax, it would typeset a name with dollar signs in it.
  typesetMath: false,
};
const AXES = ["xaxis", "yaxis"] as const;

/** It draws only while on screen, after the 3D view, and once for all the changes that came meanwhile. */
export class ChartView {
  readonly #node: HTMLElement;
  readonly #plot = element("div", "wb-chart-plot");
  readonly #options: ChartOptions;
  readonly #observers: (IntersectionObserver | ResizeObserver)[];
  #plotly: PlotlyLibrary | null = null;
  #figure: Figure | null = null;
  /** The ranges that the user has zoomed to. plotly's `uirevision` drops them when the figure's own change. */
  #zoom: Partial<Record<(typeof AXES)[number], Range>> = {};
  #isOnScreen = false;
  #isStale = false;
  #isListening = false;
  #isWaiting = false;

  constructor(node: HTMLElement, options: ChartOptions) {
    this.#node = node;
    this.#options = options;
    node.classList.add("wb-chart");
    node.hidden = true;
    node.append(this.#plot);

    const visibility = new IntersectionObserver((entries) => {
      this.#isOnScreen = entries.at(-1)?.isIntersecting ?? false;
      void this.#schedule();
    });
    this.#observers = [visibility, new ResizeObserver(() => this.#invalidate())];
    for (const observer of this.#observers) observer.observe(node);
  }

  /** The range of x that is on show. */
  get xRange(): Range | undefined {
    return this.#zoom.xaxis ?? this.#figure?.layout.xaxis.range;
  }

  get isZoomed(): boolean {
    return Object.keys(this.#zoom).length > 0;
  }

  show(given: MaybeFigure): void {
    const figure = given.data ? given : null;
    if (figure === this.#figure) return;
    const [before, after] = [this.#figure?.layout, figure?.layout];
    if (before?.xaxis.title?.text !== after?.xaxis.title?.text) {
      this.#zoom = {};
      // The last figure was of something else, and must not stand in for this one.
      this.#plot.style.visibility = "hidden";
    }
    if (before?.yaxis.type !== after?.yaxis.type) delete this.#zoom.yaxis;
    this.#figure = figure;
    this.#node.hidden = !figure;
    this.#invalidate();
  }

  dispose(): void {
    for (const observer of this.#observers) observer.disconnect();
    this.#figure = null;
    this.#plotly?.purge(this.#plot);
  }

  #invalidate(): void {
    this.#isStale = true;
    void this.#schedule();
  }

  async #schedule(): Promise<void> {
    if (this.#isWaiting || !this.#isStale || !this.#isOnScreen || !this.#figure) return;
    this.#isWaiting = true;
    await waitForViewport(this.#options.viewport());
    this.#isWaiting = false;
    if (this.#isOnScreen && this.#figure) await this.#draw();
  }

  async #draw(): Promise<void> {
    try {
      this.#plotly ??= await this.#options.loadPlotly();
      await this.#react(this.#plotly);
    } catch (error) {
      console.error(error);
      this.#node.replaceChildren(`The chart failed: ${error instanceof Error ? error.message : error}`);
    }
  }

  async #react(plotly: PlotlyLibrary): Promise<void> {
    const { clientWidth: width, clientHeight: height } = this.#node;
    if (!this.#figure || !this.#isStale || width === 0) return;
    this.#isStale = false;
    if (!this.#plot.isConnected) this.#node.replaceChildren(this.#plot);
    // plotly writes into what it is given.
    const { data, layout } = structuredClone(this.#figure);
    for (const axis of AXES) layout[axis].range = [...(this.#zoom[axis] ?? layout[axis].range)];
    const plot = await plotly.react(this.#plot, data, { ...layout, width, height }, CONFIG);
    this.#plot.style.visibility = "";
    if (!this.#isListening) this.#listen(plot);
    this.#options.onRange?.();
  }

  #listen(plot: Plotly.PlotlyHTMLElement): void {
    this.#isListening = true;
    plot.on("plotly_relayout", (changes) => {
      for (const axis of AXES) {
        const [low, high] = [changes[`${axis}.range[0]`], changes[`${axis}.range[1]`]];
        if (low !== undefined && high !== undefined) this.#zoom[axis] = [low, high];
      }
      this.#options.onRange?.();
    });
    plot.on("plotly_doubleclick", () => {
      this.#zoom = {};
      this.#isStale = true;
      void this.#draw();
    });
  }
}
