/** A viewer in an exported page. It answers clicks from the stored frames, in place of the kernel. */

import { arraySource } from "../page/arrays";
import { CanvasView, HTML_PLACES } from "../page/canvas";
import { ChartView, type PlotlyLibrary } from "../page/chart";
import { element } from "../page/dom";
import { type Actions, type ButtonAction, HtmlView } from "../page/html";
import type { Playback, TimelineSpec } from "../page/timeline";
import type { Pick } from "../protocol";
import { ArrayCache, type Entry, type Frame, type Index, readJson, readPlotly } from "./archive";
import { cardHtml } from "./card";
import { highlight, isHighlight } from "./highlight";

export class ExportedViewer {
  readonly #index: Index;
  readonly #arrays = new ArrayCache();
  readonly #canvas: CanvasView;
  readonly #chart: ChartView;
  readonly #html: Record<"header" | "panel" | "summary" | "code", HtmlView>;
  readonly #side: HTMLElement;
  #plotly: Promise<PlotlyLibrary> | undefined;
  #timeline: { entry: Entry | null; spec: TimelineSpec | null } = { entry: null, spec: null };
  #playback: Playback = { position: 0, playing: false };
  #shownPosition = 0;
  /** The frame that is wanted, which may not be unpacked yet. */
  #entry: Entry | undefined;
  /** Until the first click, each frame shows the selection that it was saved with. */
  #selection: Pick | null | "saved" = "saved";
  #isStale = false;
  #isUpdating = false;

  /** `root` already holds the header, for a reader who allows no scripts. */
  constructor(root: HTMLElement, index: Index) {
    this.#index = index;
    const actions: Actions = {
      send: (action) => this.#act(action),
      supports: (action) => action[0] === "select" || this.#entryFor(action) !== undefined,
    };
    const loadPlotly = () => this.#loadPlotly();
    const htmlView = (className: string) => new HtmlView(element("div", className), actions);
    this.#html = {
      header: new HtmlView(root.querySelector(".wb-heading") as HTMLElement, actions),
      panel: htmlView("wb-readout"),
      summary: htmlView("wb-readout"),
      code: htmlView("wb-code"),
    };
    const { panel, summary, code } = this.#html;
    const [canvas, chart] = [element("div", "wb-canvas"), element("div", "")];
    this.#side = element("div", "wb-side", element("div", "wb-panel", panel.node, chart, summary.node));
    this.#side.hidden = true;
    root.append(element("div", "wb-body", canvas, this.#side), code.node);

    this.#canvas = new CanvasView(canvas, {
      actions,
      loadPlotly,
      setPlayback: (to) => this.#setPlayback(to),
    });
    this.#chart = new ChartView(chart, { loadPlotly, viewport: () => this.#canvas.viewport });
    this.#entry = index.frames[0]?.entry;
    void this.#update();
  }

  #entryFor(action: ButtonAction): Entry | undefined {
    const wanted = JSON.stringify(action);
    return this.#index.frames.find((frame) => JSON.stringify(frame.action) === wanted)?.entry;
  }

  #act(action: ButtonAction): void {
    if (action[0] === "select") {
      const [, structure, element, index] = action;
      this.#selection = index === undefined ? null : ({ structure, element, index } as Pick);
    } else {
      const entry = this.#entryFor(action);
      if (entry === undefined || entry === this.#entry) return;
      this.#entry = entry;
    }
    void this.#update();
  }

  #setPlayback(playback: Playback): void {
    this.#playback = playback;
    this.#showTimeline();
    this.#act(["seek", playback.position]);
  }

  #loadPlotly(): Promise<PlotlyLibrary> {
    if (this.#index.plotly === null) throw new Error("The page was saved without plotly.");
    this.#plotly ??= readPlotly(this.#index.plotly);
    return this.#plotly;
  }

  /** Changes that come while a frame is being unpacked are merged into one more update. */
  async #update(): Promise<void> {
    this.#isStale = true;
    if (this.#isUpdating) return;
    this.#isUpdating = true;
    try {
      while (this.#isStale && this.#entry !== undefined) {
        this.#isStale = false;
        await this.#show(await readJson<Frame>(this.#entry));
      }
    } catch (error) {
      this.#canvas.showFailure("The file could not be read.", error);
    } finally {
      this.#isUpdating = false;
    }
  }

  async #show(frame: Frame): Promise<void> {
    this.#arrays.keepOnly(frame);
    const bytes = new Map<number, ArrayBufferView>();
    for (const [id, stored] of Object.entries(frame.arrays))
      bytes.set(Number(id), await this.#arrays.get(stored));
    if (frame.timeline !== this.#timeline.entry) {
      const spec = frame.timeline === null ? null : await readJson<TimelineSpec>(frame.timeline);
      this.#timeline = { entry: frame.timeline, spec };
    }

    const { scene, html } = frame;
    const selection = this.#selection;
    if (selection !== "saved") {
      scene.layers = scene.layers.filter((layer) => !isHighlight(layer));
      html.card = selection ? await cardHtml(selection, frame.tables, this.#arrays) : "";
    }
    if (selection && selection !== "saved") {
      const mark = highlight(selection, scene.layers, arraySource(bytes), this.#index.highlight);
      scene.layers.push(...mark.layers);
      for (const [id, array] of mark.arrays) bytes.set(id, array);
    }

    for (const place of HTML_PLACES) this.#canvas.html[place].show(html[place]);
    for (const place of ["header", "panel", "summary", "code"] as const) this.#html[place].show(html[place]);
    this.#side.hidden = !(html.panel || html.summary || frame.chart.data);
    this.#chart.show(frame.chart);
    this.#canvas.showScene(scene, arraySource(bytes));
    this.#shownPosition = frame.position;
    // A term's frame may be of another step. But if more is waiting, the slider is already ahead.
    if (!this.#isStale) this.#playback.position = frame.position;
    this.#showTimeline();
  }

  #showTimeline(): void {
    const { spec } = this.#timeline;
    this.#canvas.timeline.show({ ...this.#playback, spec, shownPosition: this.#shownPosition });
  }
}
